//! From a number as it was read to the number that is sent.

use ethnum::I256;
use serde::{Deserialize, Serialize};

use super::{
    decimal::{Decimal, wide_power_of_ten},
    exact::Exact,
    ratio::Ratio,
    sum::Sum,
};
use crate::Kind;

/// The places that a receipt shows of a division that does not end.
const ENDLESS_PLACES: u8 = 18;

/// What a vendor's number field holds. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digits {
    pub integer: Option<u8>,
    pub fraction: Option<u8>,
    /// The length in plain notation, with sign and point.
    pub chars: Option<u8>,
}

impl Digits {
    #[inline]
    fn check(self, number: Decimal) -> Result<Decimal, String> {
        let (mantissa, scale) = number.parts();
        let magnitude = mantissa.unsigned_abs();
        let log = u64::try_from(magnitude)
            .map_or_else(|_| magnitude.checked_ilog10(), u64::checked_ilog10);
        let integer = (log.unwrap_or(0) as u8 + 1).saturating_sub(scale);
        let chars = u8::from(mantissa < 0) + integer.max(1) + scale + u8::from(scale > 0);
        let passed = |limit: Option<u8>, count| limit.filter(|&limit| count > limit);
        if let Some(limit) = passed(self.integer, integer) {
            Err(format!(
                "{number} has {integer} digits before the point, and the vendor holds {limit}"
            ))
        } else if let Some(limit) = passed(self.fraction, scale) {
            Err(format!(
                "{number} has {scale} decimal places, and the vendor holds {limit}; set `round`"
            ))
        } else if let Some(limit) = passed(self.chars, chars) {
            let advice = if scale > 0 {
                "; set `round` to fewer places"
            } else {
                ""
            };
            Err(format!(
                "{number} has {chars} characters, and the vendor holds {limit}{advice}"
            ))
        } else {
            Ok(number)
        }
    }
}

/// What is left of a [`Scaling`] to apply to an aggregate, whose records are scaled already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rounding {
    places: Option<u8>,
    digits: Digits,
}

impl Rounding {
    /// A division that does not end is cut as in a receipt, and comes with the reason not to send it.
    pub fn round(self, value: &Exact) -> (Exact, Option<String>) {
        match self.places {
            Some(places) => (value.round(places), None),
            None if value.to_sum().is_some() => (value.clone(), None),
            None => (
                value.round(ENDLESS_PLACES),
                Some("it has no exact decimal result; set `round`".into()),
            ),
        }
    }

    /// Whether the vendor holds a quantity.
    pub fn check(self, quantity: Sum) -> Result<Decimal, String> {
        let too_long = || format!("{quantity} has too many digits");
        self.digits
            .check(quantity.to_decimal().ok_or_else(too_long)?)
    }
}

/// A field's `multiply`, `divide` and `round`, and the vendor's limits on the result.
///
/// The ratio is kept as `factor / 10^scale / divisor`, where the divisor shares nothing with ten.
/// So a division ends exactly when the divisor divides the product.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Scaling {
    written: Written,
    factor: I256,
    scale: i32,
    divisor: I256,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Written {
    multiply: Decimal,
    divide: Decimal,
    round: Option<u8>,
    digits: Digits,
}

impl Scaling {
    pub fn new(
        multiply: Decimal,
        divide: Decimal,
        round: Option<u8>,
        digits: Digits,
    ) -> Result<Scaling, String> {
        Written {
            multiply,
            divide,
            round,
            digits,
        }
        .try_into()
    }

    /// It changes no number, and holds each to the limits of its kind.
    pub(crate) fn of_kind(kind: Kind) -> Scaling {
        let mut scaling = Scaling::default();
        if let Kind::Decimal(digits) = kind {
            scaling.written.digits = digits;
        }
        scaling
    }

    /// Whether `read` succeeds on every number that [is short](Decimal::is_short).
    pub(crate) fn is_moderate(&self) -> bool {
        let Written {
            multiply, divide, ..
        } = self.written;
        let is_plain = |(mantissa, scale): (i128, u8)| mantissa.abs() <= 1 << 42 && scale <= 9;
        let ratio = Ratio::from(multiply).over(divide.into());
        let limit = Ratio::from(Decimal::from(10_000));
        is_plain(multiply.parts())
            && is_plain(divide.parts())
            && ratio.is_some_and(|ratio| ratio.abs().compare(limit).is_le())
    }

    pub(crate) fn rounds(&self) -> bool {
        self.written.round.is_some()
    }

    /// After `multiply` and `divide`, before rounding: exact, or to 18 places where the division
    /// does not end. `None` on overflow.
    #[inline]
    pub fn read(&self, raw: Decimal) -> Option<Decimal> {
        self.exact(raw)
            .or_else(|| self.rounded(raw, ENDLESS_PLACES))
    }

    /// The places to which a total of so many results of `read` is right. `None`: it is exact.
    pub fn sound_places(&self, terms: u64) -> Option<u8> {
        let digits = terms.max(1).ilog10() as u8 + 1;
        (self.divisor != I256::ONE).then(|| ENDLESS_PLACES.saturating_sub(digits))
    }

    /// As the vendor gets it. The exact value is rounded once, half away from zero.
    #[inline]
    pub fn send(&self, raw: Decimal) -> Result<Decimal, String> {
        let result = match self.written.round {
            Some(places) => self.rounded(raw, places),
            None => self.exact(raw),
        };
        match result {
            Some(number) => self.written.digits.check(number),
            None if self.written.round.is_none() && self.read(raw).is_some() => Err(format!(
                "{} has no exact decimal result; set `round`",
                self.formula(raw)
            )),
            None => Err(self.overflow(raw)),
        }
    }

    /// For a fraction that is no decimal: what stands for it in totals, and what is sent, which is
    /// rounded from the exact value.
    pub(crate) fn send_endless(&self, raw: Ratio) -> Result<(Decimal, Decimal), String> {
        let scaled = || {
            let exact =
                (raw.times(self.written.multiply.into())?).over(self.written.divide.into())?;
            let sent =
                (self.written.round).map_or(Some(exact), |places| exact.round(places as i8))?;
            let near = raw.round(ENDLESS_PLACES as i8)?.to_decimal()?;
            self.read(near).and(Some((near, sent.to_decimal()?)))
        };
        let (near, sent) = scaled().ok_or_else(|| raw.why_no_decimal())?;
        Ok((near, self.written.digits.check(sent)?))
    }

    /// After `multiply` and `divide`, with nothing lost.
    pub fn scale(&self, raw: Exact) -> Exact {
        raw.scaled(self.written.multiply, self.written.divide)
    }

    pub fn rounding(&self) -> Rounding {
        Rounding {
            places: self.written.round,
            digits: self.written.digits,
        }
    }

    pub(crate) fn overflow(&self, raw: Decimal) -> String {
        format!("{} is too large", self.formula(raw))
    }

    fn formula(&self, raw: Decimal) -> String {
        let steps = [("×", self.written.multiply), ("/", self.written.divide)];
        (steps.iter().filter(|(_, operand)| *operand != Decimal::ONE))
            .fold(raw.to_string(), |text, (sign, operand)| {
                format!("{text} {sign} {operand}")
            })
    }

    #[inline]
    fn keeps_value(&self) -> bool {
        self.written.multiply == self.written.divide
    }

    fn product(&self, raw: Decimal) -> Option<(I256, i32)> {
        let (mantissa, scale) = raw.parts();
        Some((
            times(I256::new(mantissa), self.factor)?,
            i32::from(scale) + self.scale,
        ))
    }

    #[inline]
    fn exact(&self, raw: Decimal) -> Option<Decimal> {
        if self.keeps_value() {
            return Some(raw);
        }
        let (product, scale) = self.product(raw)?;
        match divided(product, self.divisor) {
            (quotient, I256::ZERO) => Decimal::from_wide(quotient, scale),
            _ => None,
        }
    }

    #[inline]
    fn rounded(&self, raw: Decimal, places: u8) -> Option<Decimal> {
        if self.keeps_value() && raw.parts().1 <= places {
            return Some(raw);
        }
        let (product, scale) = self.product(raw)?;
        let shift = wide_power_of_ten(scale.abs_diff(places.into()))?;
        let (above, below) = if scale > places.into() {
            (product, times(self.divisor, shift)?)
        } else {
            (times(product, shift)?, self.divisor)
        };
        let (quotient, remainder) = divided(above, below);
        let away = remainder.abs() >= below - remainder.abs();
        Decimal::from_wide(
            if away {
                quotient + above.signum()
            } else {
                quotient
            },
            places.into(),
        )
    }
}

/// Both operands, if they are small enough for the processor's own arithmetic.
#[inline]
fn narrow(left: I256, right: I256) -> Option<(i64, i64)> {
    Some((left.try_into().ok()?, right.try_into().ok()?))
}

#[inline]
fn times(left: I256, right: I256) -> Option<I256> {
    match narrow(left, right) {
        Some((left, right)) => Some(I256::new(i128::from(left) * i128::from(right))),
        None => left.checked_mul(right),
    }
}

/// Quotient and remainder. `below` is positive.
#[inline]
fn divided(above: I256, below: I256) -> (I256, I256) {
    match narrow(above, below) {
        Some((above, below)) => ((above / below).into(), (above % below).into()),
        None => above.div_rem(below),
    }
}

impl Default for Scaling {
    fn default() -> Scaling {
        let written = Written {
            multiply: Decimal::ONE,
            divide: Decimal::ONE,
            round: None,
            digits: Digits::default(),
        };
        Scaling {
            written,
            factor: I256::ONE,
            scale: 0,
            divisor: I256::ONE,
        }
    }
}

impl TryFrom<Written> for Scaling {
    type Error = String;

    fn try_from(written: Written) -> Result<Scaling, String> {
        let ((multiply, multiply_scale), (divide, divide_scale)) =
            (written.multiply.parts(), written.divide.parts());
        if divide == 0 {
            return Err("`divide` cannot be 0".into());
        }
        let (mut factor, mut divisor) = (I256::new(multiply * divide.signum()), divide.abs());
        let mut scale = i32::from(multiply_scale) - i32::from(divide_scale);
        for (part, complement) in [(10, 1), (2, 5), (5, 2)] {
            while divisor % part == 0 {
                divisor /= part;
                scale += 1;
                factor = factor
                    .checked_mul(I256::new(complement))
                    .ok_or("`divide` has too many digits")?;
            }
        }
        Ok(Scaling {
            written,
            factor,
            scale,
            divisor: I256::new(divisor),
        })
    }
}

impl From<Scaling> for Written {
    fn from(scaling: Scaling) -> Written {
        scaling.written
    }
}
