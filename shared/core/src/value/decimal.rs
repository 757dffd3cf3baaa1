//! An exact decimal number.

use std::{cmp::Ordering, fmt, str::FromStr};

use ethnum::I256;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// With these two bounds, 5 × 10^10 decimals add up within 256 bits.
pub(crate) const SCALE_MAX: u8 = 38;
const INTEGER_DIGITS_MAX: usize = 28;

pub(crate) const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Up to 38 digits: at most 28 before the point and 38 after it.
///
/// It never holds trailing zeros after the point, so equal numbers have equal parts.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Decimal {
    mantissa: i128,
    scale: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecimalError {
    #[error("is not a number")]
    NotANumber,
    #[error("has too many digits (at most 38, of which 28 before the point)")]
    TooManyDigits,
}

impl Decimal {
    pub const ZERO: Decimal = Decimal {
        mantissa: 0,
        scale: 0,
    };
    pub const ONE: Decimal = Decimal {
        mantissa: 1,
        scale: 0,
    };

    /// `mantissa / 10^scale`, or `None` if that is out of range.
    #[inline]
    pub fn from_parts(mut mantissa: i128, mut scale: u8) -> Option<Decimal> {
        // Dividing 128 bits is several times slower, and most quantities are small.
        if let Ok(mut small) = i64::try_from(mantissa) {
            while scale > 0 && small % 10 == 0 {
                small /= 10;
                scale -= 1;
            }
            return (scale <= SCALE_MAX).then_some(Decimal {
                mantissa: small.into(),
                scale,
            });
        }
        while scale > 0 && mantissa % 10 == 0 {
            mantissa /= 10;
            scale -= 1;
        }
        let bound = POWERS_OF_TEN[(INTEGER_DIGITS_MAX + usize::from(scale)).min(38)];
        (scale <= SCALE_MAX && mantissa.unsigned_abs() < bound.unsigned_abs())
            .then_some(Decimal { mantissa, scale })
    }

    /// `mantissa / 10^scale`, where the scale may be negative.
    pub(crate) fn from_wide(mut mantissa: I256, mut scale: i32) -> Option<Decimal> {
        if mantissa == 0 {
            return Some(Decimal::ZERO);
        }
        if scale < 0 {
            mantissa = mantissa.checked_mul(wide_power_of_ten(scale.unsigned_abs())?)?;
            scale = 0;
        }
        loop {
            if let (Ok(mantissa), Ok(scale)) = (i128::try_from(mantissa), u8::try_from(scale)) {
                return Decimal::from_parts(mantissa, scale);
            }
            if scale == 0 || mantissa % 10 != 0 {
                return None;
            }
            mantissa /= 10;
            scale -= 1;
        }
    }

    pub fn parts(self) -> (i128, u8) {
        (self.mantissa, self.scale)
    }

    /// Whether it has at most 15 digits, on both sides of the point together.
    #[inline(always)]
    pub(crate) fn is_short(self) -> bool {
        self.mantissa.unsigned_abs() < POWERS_OF_TEN[15].unsigned_abs() && self.scale <= 15
    }

    pub fn is_zero(self) -> bool {
        self.mantissa == 0
    }

    pub fn is_negative(self) -> bool {
        self.mantissa < 0
    }

    pub fn checked_add(self, other: Decimal) -> Option<Decimal> {
        let scale = self.scale.max(other.scale);
        Decimal::from_wide(self.at_scale(scale) + other.at_scale(scale), scale.into())
    }

    /// The mantissa that this number has at a scale no smaller than its own.
    #[inline]
    pub(crate) fn at_scale(self, scale: u8) -> I256 {
        I256::new(self.mantissa)
            .wrapping_mul(I256::new(POWERS_OF_TEN[usize::from(scale - self.scale)]))
    }

    /// Appends the number in plain notation, which is also JSON.
    pub fn write(self, out: &mut Vec<u8>) {
        self.spell(|part| out.extend_from_slice(part.as_bytes()));
    }

    pub(crate) fn spell(self, emit: impl FnMut(&str)) {
        let mut buffer = itoa::Buffer::new();
        let digits = match u64::try_from(self.mantissa.unsigned_abs()) {
            Ok(small) => buffer.format(small),
            Err(_) => buffer.format(self.mantissa.unsigned_abs()),
        };
        spell_digits(self.is_negative(), digits, self.scale.into(), emit);
    }
}

pub(crate) fn spell_digits(negative: bool, digits: &str, scale: usize, mut emit: impl FnMut(&str)) {
    const ZEROS: &str = "0.00000000000000000000000000000000000000";
    if negative {
        emit("-");
    }
    if scale == 0 {
        emit(digits);
    } else if digits.len() > scale {
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        emit(whole);
        emit(".");
        emit(fraction);
    } else {
        emit(&ZEROS[..2 + scale - digits.len()]);
        emit(digits);
    }
}

pub(crate) fn wide_power_of_ten(exponent: u32) -> Option<I256> {
    match POWERS_OF_TEN.get(exponent as usize) {
        Some(&power) => Some(I256::new(power)),
        None => I256::new(10).checked_pow(exponent),
    }
}

impl FromStr for Decimal {
    type Err = DecimalError;

    #[inline]
    fn from_str(text: &str) -> Result<Decimal, DecimalError> {
        match parse_short(text.as_bytes()) {
            Some(decimal) => Ok(decimal),
            None => {
                let (mantissa, scale) = parse_wide(text)?;
                Decimal::from_wide(mantissa, scale).ok_or(DecimalError::TooManyDigits)
            }
        }
    }
}

/// The usual quantity: no sign, no exponent, and within 64 bits.
#[inline(always)]
pub(crate) fn parse_short(text: &[u8]) -> Option<Decimal> {
    if text.len() > 19 || !text.first()?.is_ascii_digit() {
        return None;
    }
    let mut mantissa = 0u64;
    let mut point = None;
    for (index, &byte) in text.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => mantissa = mantissa * 10 + u64::from(digit),
            _ if byte == b'.' && point.is_none() => point = Some(index),
            _ => return None,
        }
    }
    let mut scale = point.map_or(0, |point| text.len() - point - 1) as u8;
    while scale > 0 && mantissa.is_multiple_of(10) {
        mantissa /= 10;
        scale -= 1;
    }
    Some(Decimal {
        mantissa: mantissa.into(),
        scale,
    })
}

/// Any number, as a mantissa and a scale that may be negative.
pub(crate) fn parse_wide(text: &str) -> Result<(I256, i32), DecimalError> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (digits, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exponent: i16 = exponent.parse().map_err(|_| DecimalError::NotANumber)?;
    let all_digits = whole
        .bytes()
        .chain(fraction.bytes())
        .all(|byte| byte.is_ascii_digit());
    if !all_digits || whole.len() + fraction.len() == 0 {
        return Err(DecimalError::NotANumber);
    }
    let (whole, fraction) = (
        whole.trim_start_matches('0'),
        fraction.trim_end_matches('0'),
    );
    if whole.len() + fraction.len() > 76 {
        return Err(DecimalError::TooManyDigits);
    }
    let mantissa = (whole.bytes().chain(fraction.bytes())).fold(I256::ZERO, |sum, digit| {
        sum.wrapping_mul(I256::new(10)) + i128::from(digit - b'0')
    });
    let signed = if text.starts_with('-') {
        -mantissa
    } else {
        mantissa
    };
    Ok((signed, fraction.len() as i32 - i32::from(exponent)))
}

impl From<i64> for Decimal {
    fn from(whole: i64) -> Decimal {
        Decimal {
            mantissa: whole.into(),
            scale: 0,
        }
    }
}

impl std::ops::Neg for Decimal {
    type Output = Decimal;

    fn neg(self) -> Decimal {
        Decimal {
            mantissa: -self.mantissa,
            ..self
        }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Decimal) -> Ordering {
        let scale = self.scale.max(other.scale);
        self.at_scale(scale).cmp(&other.at_scale(scale))
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Decimal) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        self.spell(|part| text.push_str(part));
        formatter.pad(&text)
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.parts().serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Decimal, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?
                .parse()
                .map_err(Error::custom)
        } else {
            let (mantissa, scale) = Deserialize::deserialize(deserializer)?;
            Decimal::from_parts(mantissa, scale)
                .ok_or_else(|| Error::custom(DecimalError::TooManyDigits))
        }
    }
}
