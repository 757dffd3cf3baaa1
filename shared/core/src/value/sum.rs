//! Exact totals.

use std::{
    fmt,
    ops::{Add, AddAssign, Neg, Sub, SubAssign},
    str::FromStr,
};

use ethnum::I256;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::decimal::{
    Decimal, DecimalError, SCALE_MAX, parse_wide, spell_digits, wide_power_of_ten,
};

/// A total in units of 10^-38. It holds 5 × 10^10 of the largest decimals.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sum(I256);

impl Sum {
    pub const ZERO: Sum = Sum(I256::ZERO);

    pub(super) fn from_units(units: I256) -> Sum {
        Sum(units)
    }

    pub(super) fn units(self) -> I256 {
        self.0
    }

    /// Times `numerator / denominator`, cut off at the last place.
    pub fn scaled(self, numerator: u32, denominator: u32) -> Sum {
        Sum(self.0.saturating_mul(numerator.into()) / I256::from(denominator))
    }

    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }

    /// Half away from zero.
    pub fn rounded(self, places: u8) -> Sum {
        let unit = I256::new(10).pow(SCALE_MAX.saturating_sub(places).into());
        Sum((self.0 + unit / 2 * self.0.signum()) / unit * unit)
    }

    /// `None` if the total has more digits than a decimal holds.
    pub fn to_decimal(self) -> Option<Decimal> {
        // Dropping many zeros at once spares a wide division for each of them.
        let coarse = I256::new(10i128.pow(26));
        match self.0.div_rem(coarse) {
            (quotient, I256::ZERO) => Decimal::from_wide(quotient, i32::from(SCALE_MAX) - 26),
            _ => Decimal::from_wide(self.0, SCALE_MAX.into()),
        }
    }
}

impl From<Decimal> for Sum {
    #[inline]
    fn from(decimal: Decimal) -> Sum {
        Sum(decimal.at_scale(SCALE_MAX))
    }
}

impl<T: Into<Sum>> AddAssign<T> for Sum {
    #[inline]
    fn add_assign(&mut self, term: T) {
        self.0 += term.into().0;
    }
}

impl<T: Into<Sum>> SubAssign<T> for Sum {
    #[inline]
    fn sub_assign(&mut self, term: T) {
        self.0 -= term.into().0;
    }
}

impl<T: Into<Sum>> Add<T> for Sum {
    type Output = Sum;

    fn add(self, term: T) -> Sum {
        Sum(self.0 + term.into().0)
    }
}

impl<T: Into<Sum>> Sub<T> for Sum {
    type Output = Sum;

    fn sub(self, term: T) -> Sum {
        Sum(self.0 - term.into().0)
    }
}

impl Neg for Sum {
    type Output = Sum;

    fn neg(self) -> Sum {
        Sum(-self.0)
    }
}

impl<T: Into<Sum>> std::iter::Sum<T> for Sum {
    fn sum<I: Iterator<Item = T>>(terms: I) -> Sum {
        terms.fold(Sum::ZERO, Add::add)
    }
}

impl fmt::Display for Sum {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        let digits = self.0.unsigned_abs().to_string();
        spell_digits(self.0 < 0, &digits, SCALE_MAX.into(), |part| {
            text.push_str(part)
        });
        formatter.pad(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl fmt::Debug for Sum {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for Sum {
    type Err = DecimalError;

    fn from_str(text: &str) -> Result<Sum, DecimalError> {
        let (mantissa, scale) = parse_wide(text)?;
        u32::try_from(i32::from(SCALE_MAX) - scale)
            .ok()
            .and_then(|shift| mantissa.checked_mul(wide_power_of_ten(shift)?))
            .map(Sum)
            .ok_or(DecimalError::TooManyDigits)
    }
}

impl Serialize for Sum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Sum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Sum, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(Error::custom)
    }
}
