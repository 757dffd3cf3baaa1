//! An exact fraction, so that a division inside an expression loses nothing.

use std::{cmp::Ordering, fmt};

use ethnum::I256;

use super::decimal::{Decimal, POWERS_OF_TEN, SCALE_MAX};

/// `above / below`, with a positive `below`. It is reduced only where it would not fit otherwise.
/// Each operation gives `None` on overflow.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    above: i128,
    below: i128,
}

impl From<Decimal> for Ratio {
    #[inline]
    fn from(decimal: Decimal) -> Ratio {
        let (above, scale) = decimal.parts();
        let below = POWERS_OF_TEN[usize::from(scale)];
        Ratio { above, below }
    }
}

impl Ratio {
    fn whole(above: i128) -> Ratio {
        Ratio { above, below: 1 }
    }

    /// `below` is positive. `i128::MIN` is kept out, as it has no opposite.
    fn new(above: I256, below: I256) -> Option<Ratio> {
        let narrow = |above: I256, below: I256| {
            let above = i128::try_from(above).ok()?.checked_neg()?.checked_neg()?;
            let below = below.try_into().ok()?;
            Some(Ratio { above, below })
        };
        narrow(above, below).or_else(|| {
            let common = greatest_common_divisor(above.abs(), below);
            narrow(above / common, below / common)
        })
    }

    pub fn is_zero(self) -> bool {
        self.above == 0
    }

    #[inline(always)]
    pub fn compare(self, other: Ratio) -> Ordering {
        if self.below == other.below {
            return self.above.cmp(&other.above);
        }
        product(self.above, other.below).cmp(&product(other.above, self.below))
    }

    pub fn negated(self) -> Ratio {
        Ratio {
            above: -self.above,
            ..self
        }
    }

    pub fn abs(self) -> Ratio {
        Ratio {
            above: self.above.abs(),
            ..self
        }
    }

    /// The parts, if they are small enough for the processor's own arithmetic.
    #[inline(always)]
    fn narrow(self) -> Option<(i64, i64)> {
        Some((self.above.try_into().ok()?, self.below.try_into().ok()?))
    }

    #[inline(always)]
    pub fn plus(self, other: Ratio) -> Option<Ratio> {
        if self.below == other.below
            && let Some(above) = self.above.checked_add(other.above)
            && above != i128::MIN
        {
            return Some(Ratio { above, ..self });
        }
        self.plus_wide(other)
    }

    fn plus_wide(self, other: Ratio) -> Option<Ratio> {
        let above = product(self.above, other.below) + product(other.above, self.below);
        Ratio::new(above, product(self.below, other.below))
    }

    #[inline(always)]
    pub fn times(self, other: Ratio) -> Option<Ratio> {
        match (self.narrow(), other.narrow()) {
            (Some(left), Some(right)) => Some(Ratio {
                above: i128::from(left.0) * i128::from(right.0),
                below: i128::from(left.1) * i128::from(right.1),
            }),
            _ => self.times_wide(other),
        }
    }

    fn times_wide(self, other: Ratio) -> Option<Ratio> {
        Ratio::new(
            product(self.above, other.above),
            product(self.below, other.below),
        )
    }

    /// `other` is not zero.
    #[inline(always)]
    pub fn over(self, other: Ratio) -> Option<Ratio> {
        self.times(Ratio {
            above: if other.above < 0 {
                -other.below
            } else {
                other.below
            },
            below: other.above.abs(),
        })
    }

    /// It has this number's sign, as in SQL. `other` is not zero.
    pub fn remainder(self, other: Ratio) -> Option<Ratio> {
        let above = product(self.above, other.below) % product(other.above, self.below);
        Ratio::new(above, product(self.below, other.below))
    }

    #[inline(always)]
    pub fn floor(self) -> Ratio {
        Ratio::whole(match self.narrow() {
            Some((above, below)) => above.div_euclid(below).into(),
            None => self.above.div_euclid(self.below),
        })
    }

    #[inline(always)]
    pub fn ceil(self) -> Ratio {
        self.negated().floor().negated()
    }

    /// Half away from zero. Negative places round to tens, hundreds and so on.
    pub fn round(self, places: i8) -> Option<Ratio> {
        let power = *POWERS_OF_TEN.get(usize::from(places.unsigned_abs()))?;
        let (finer, coarser) = if places < 0 { (1, power) } else { (power, 1) };
        let below = product(self.below, coarser);
        let (quotient, remainder) = product(self.above.abs(), finer).div_rem(below);
        let steps = quotient + i128::from(remainder >= below - remainder);
        let above = steps.checked_mul(I256::new(coarser * self.above.signum()))?;
        Ratio::new(above, I256::new(finer))
    }

    /// `None` if the division does not end, or a decimal cannot hold the result.
    #[inline]
    pub fn to_decimal(self) -> Option<Decimal> {
        match self.below {
            1 => Decimal::from_parts(self.above, 0),
            _ => self.divided_out(),
        }
    }

    fn divided_out(self) -> Option<Decimal> {
        if let Ok(scale) = POWERS_OF_TEN.binary_search(&self.below) {
            return Decimal::from_parts(self.above, scale as u8);
        }
        let Ratio { above, below } = self.reduced();
        let scale =
            (0..=SCALE_MAX).find(|&scale| POWERS_OF_TEN[usize::from(scale)] % below == 0)?;
        let mantissa = above.checked_mul(POWERS_OF_TEN[usize::from(scale)] / below)?;
        Decimal::from_parts(mantissa, scale)
    }

    /// Why `to_decimal` gives nothing.
    #[cold]
    pub fn why_no_decimal(self) -> String {
        match self.round(0).and_then(Ratio::to_decimal) {
            Some(_) => format!(
                "{self} has no exact decimal result; use `round`, `ceil` or `floor` in the expression, or leave the division to `divide`"
            ),
            None => format!("{self} is too large"),
        }
    }

    fn reduced(self) -> Ratio {
        let common = greatest_common_divisor(self.above.abs(), self.below);
        Ratio {
            above: self.above / common,
            below: self.below / common,
        }
    }
}

/// Two factors of 128 bits never overflow, nor does the sum of two such products.
#[inline]
fn product(left: i128, right: i128) -> I256 {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => I256::new(i128::from(left) * i128::from(right)),
        _ => I256::new(left).wrapping_mul(I256::new(right)),
    }
}

fn greatest_common_divisor<T>(mut one: T, mut other: T) -> T
where
    T: Copy + PartialEq<i128> + std::ops::Rem<Output = T>,
{
    while other != 0 {
        (one, other) = (other, one % other);
    }
    one
}

impl fmt::Display for Ratio {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.to_decimal(), self.reduced()) {
            (Some(decimal), _) => write!(out, "{decimal}"),
            (None, Ratio { above, below: 1 }) => write!(out, "{above}"),
            (None, Ratio { above, below }) => write!(out, "{above}/{below}"),
        }
    }
}
