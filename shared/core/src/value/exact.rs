//! A fraction of any size, so that an aggregate loses nothing under any `divide`.

use std::cmp::Ordering;
use std::ops::{Add, Sub};

use ethnum::I256;
use num_bigint::{BigInt, Sign};
use num_integer::Integer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::decimal::{Decimal, SCALE_MAX};
use super::sum::Sum;

/// `above / below`, with a positive `below`. It is not reduced, as most terms share their `below`.
#[derive(Clone, Debug)]
pub struct Exact {
    above: BigInt,
    below: BigInt,
}

fn power_of_ten(exponent: u8) -> BigInt {
    BigInt::from(10u128.pow(exponent.into()))
}

impl Exact {
    /// `divide` is not zero.
    pub fn scaled(self, multiply: Decimal, divide: Decimal) -> Exact {
        if multiply == divide {
            return self;
        }
        let (multiply, multiply_scale) = multiply.parts();
        let (divide, divide_scale) = divide.parts();
        Exact {
            above: self.above * (multiply * divide.signum()) * power_of_ten(divide_scale),
            below: self.below * divide.abs() * power_of_ten(multiply_scale),
        }
    }

    /// `count` is not zero.
    pub fn per(self, count: u64) -> Exact {
        Exact {
            below: self.below * count,
            ..self
        }
    }

    pub fn is_zero(&self) -> bool {
        self.above.sign() == Sign::NoSign
    }

    /// To at most 38 places, half away from zero.
    pub fn round(&self, places: u8) -> Exact {
        let below = power_of_ten(places);
        let (quotient, remainder) = (&self.above * &below).div_rem(&self.below);
        let step = match remainder.sign() {
            _ if remainder.magnitude() * 2u8 < *self.below.magnitude() => 0,
            Sign::Minus => -1,
            _ => 1,
        };
        Exact {
            above: quotient + step,
            below,
        }
    }

    /// `None` if the division does not end within 38 places, or the result is too large.
    pub fn to_sum(&self) -> Option<Sum> {
        let (units, remainder) = (&self.above * power_of_ten(SCALE_MAX)).div_rem(&self.below);
        let digits = units.to_signed_bytes_le();
        let mut bytes = [if units.sign() == Sign::Minus { 0xff } else { 0 }; 32];
        bytes.get_mut(..digits.len())?.copy_from_slice(&digits);
        (remainder.sign() == Sign::NoSign).then(|| Sum::from_units(I256::from_le_bytes(bytes)))
    }
}

impl Default for Exact {
    fn default() -> Exact {
        0.into()
    }
}

impl From<u64> for Exact {
    fn from(count: u64) -> Exact {
        Exact {
            above: count.into(),
            below: 1.into(),
        }
    }
}

impl From<Decimal> for Exact {
    fn from(decimal: Decimal) -> Exact {
        let (above, scale) = decimal.parts();
        Exact {
            above: above.into(),
            below: power_of_ten(scale),
        }
    }
}

impl From<Sum> for Exact {
    fn from(sum: Sum) -> Exact {
        let wide = || Exact {
            above: BigInt::from_signed_bytes_le(&sum.units().to_le_bytes()),
            below: power_of_ten(SCALE_MAX),
        };
        sum.to_decimal().map_or_else(wide, Exact::from)
    }
}

impl Add<&Exact> for Exact {
    type Output = Exact;

    fn add(self, other: &Exact) -> Exact {
        if self.below == other.below {
            return Exact {
                above: self.above + &other.above,
                ..self
            };
        }
        let below = self.below.lcm(&other.below);
        Exact {
            above: self.above * (&below / self.below) + &other.above * (&below / &other.below),
            below,
        }
    }
}

impl Sub<&Exact> for Exact {
    type Output = Exact;

    fn sub(self, other: &Exact) -> Exact {
        if other.is_zero() {
            return self;
        }
        self + &Exact {
            above: -&other.above,
            below: other.below.clone(),
        }
    }
}

impl Ord for Exact {
    fn cmp(&self, other: &Exact) -> Ordering {
        if self.below == other.below {
            return self.above.cmp(&other.above);
        }
        (&self.above * &other.below).cmp(&(&other.above * &self.below))
    }
}

impl PartialOrd for Exact {
    fn partial_cmp(&self, other: &Exact) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Exact {
    fn eq(&self, other: &Exact) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Exact {}

/// Stored as the two numbers' bytes, least first.
impl Serialize for Exact {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        [&self.above, &self.below]
            .map(BigInt::to_signed_bytes_le)
            .serialize(out)
    }
}

impl<'de> Deserialize<'de> for Exact {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Exact, D::Error> {
        let [above, below] =
            <[Vec<u8>; 2]>::deserialize(input)?.map(|bytes| BigInt::from_signed_bytes_le(&bytes));
        match below.sign() {
            Sign::Plus => Ok(Exact { above, below }),
            _ => Err(Error::custom("a fraction's divisor is not positive")),
        }
    }
}
