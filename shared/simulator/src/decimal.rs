//! Exact decimals, written apart from the product's own so that each checks the other.

use std::fmt;
use std::ops::{AddAssign, Neg};

const PLACES: u32 = 30;
const ONE: i128 = 10_i128.pow(PLACES);

/// `floor + fraction / 10^30`, with up to 30 digits on each side of the point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Decimal {
    floor: i128,
    fraction: i128,
}

impl Decimal {
    pub(crate) const ZERO: Self = Self {
        floor: 0,
        fraction: 0,
    };

    /// Reads a JSON number, exponent included.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-');
        let number = unsigned.unwrap_or(text);
        let (mantissa, exponent) = match number.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
            None => (number, 0),
        };
        let (whole, decimals) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if whole.is_empty() {
            return None;
        }
        let mut value = Self::ZERO;
        let mut power = i64::try_from(whole.len()).ok()? + i64::from(exponent);
        for character in whole.chars().chain(decimals.chars()) {
            power -= 1;
            let digit = i128::from(character.to_digit(10)?);
            match power {
                _ if digit == 0 => {}
                0..30 => value.floor += digit * 10_i128.pow(power as u32),
                -30..0 => value.fraction += digit * 10_i128.pow((power + 30) as u32),
                _ => return None,
            }
        }
        Some(if unsigned.is_some() { -value } else { value })
    }

    fn magnitude(self) -> Self {
        self.max(-self)
    }

    pub(crate) fn has_whole_digits_over(self, digits: u32) -> bool {
        self.magnitude().floor >= 10_i128.pow(digits)
    }

    /// Rounds half away from zero.
    pub(crate) fn round(self, places: u32) -> Self {
        self.cut(places, |step| step / 2)
    }

    pub(crate) fn round_up(self, places: u32) -> Self {
        self.cut(places, |step| step - 1)
    }

    pub(crate) fn round_down(self, places: u32) -> Self {
        self.cut(places, |_| 0)
    }

    /// Adds some of the last place's step to the magnitude, and drops the further places.
    fn cut(self, places: u32, added: fn(i128) -> i128) -> Self {
        let step = 10_i128.pow(PLACES - places);
        let mut rounded = self.magnitude();
        rounded += Self {
            floor: 0,
            fraction: added(step),
        };
        rounded.fraction -= rounded.fraction % step;
        if self < Self::ZERO { -rounded } else { rounded }
    }
}

impl Neg for Decimal {
    type Output = Self;

    fn neg(self) -> Self {
        match self.fraction {
            0 => Self {
                floor: -self.floor,
                fraction: 0,
            },
            fraction => Self {
                floor: -self.floor - 1,
                fraction: ONE - fraction,
            },
        }
    }
}

impl AddAssign for Decimal {
    fn add_assign(&mut self, other: Self) {
        self.floor += other.floor;
        self.fraction += other.fraction;
        if self.fraction >= ONE {
            self.floor += 1;
            self.fraction -= ONE;
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if *self < Self::ZERO { "-" } else { "" };
        let Self { floor, fraction } = self.magnitude();
        match format!("{fraction:030}").trim_end_matches('0') {
            "" => write!(out, "{sign}{floor}"),
            decimals => write!(out, "{sign}{floor}.{decimals}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Decimal;

    #[test]
    fn sums_and_rounds_without_losing_a_digit() {
        let parse = |text| Decimal::parse(text).unwrap();
        let mut sum = parse("9007199254740993.1");
        sum += parse("2e-1");
        sum += parse("-0.000000000000000000001");
        assert_eq!(sum.to_string(), "9007199254740993.299999999999999999999");
        assert_eq!(parse("-1.25").round(1).to_string(), "-1.3");
        assert_eq!(parse("0.9996").round(3).to_string(), "1");
        assert_eq!(parse("1.50E+2").to_string(), "150");
        for bad in ["", "-", "1,5", "1e31", "1e-31", "NaN", "1.2.3"] {
            assert_eq!(Decimal::parse(bad), None, "{bad}");
        }
    }
}
