//! A stream's `max_growth` and `max_silence`.

use std::{fmt, time::Duration};

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{
    connection::Connection,
    mistakes::Mistakes,
    node::{Node, parse_duration},
};
use crate::{Decimal, Sum};

/// How many times its usual total a unit may reach in a day.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaxGrowth {
    tenths: u32,
    /// Of the days.
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub zone: TimeZone,
}

impl MaxGrowth {
    pub(super) fn parse(
        node: &Node,
        tenant: Option<&Connection>,
        mistakes: &mut Mistakes,
    ) -> Option<Self> {
        let tenths = node.read(
            "a multiple from 1.1x to 1000x, such as 5x",
            mistakes,
            |text| {
                let tenths = match text.strip_suffix('x')?.parse::<Decimal>().ok()?.parts() {
                    (whole, 0) => whole.checked_mul(10)?,
                    (tenths, 1) => tenths,
                    _ => return None,
                };
                (11..=10_000).contains(&tenths).then_some(tenths as u32)
            },
        )?;
        let zone = tenant.and_then(|tenant| tenant.timezone.clone());
        Some(Self {
            tenths,
            zone: zone.unwrap_or(TimeZone::UTC),
        })
    }

    pub fn limit(&self, usual: Sum) -> Sum {
        usual.scaled(self.tenths, 10)
    }
}

impl fmt::Display for MaxGrowth {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}x", f64::from(self.tenths) / 10.0)
    }
}

pub(super) fn max_silence(node: &Node, mistakes: &mut Mistakes) -> Option<Duration> {
    node.read("a duration such as 26h", mistakes, |text| {
        parse_duration(text).filter(|silence| !silence.is_zero())
    })
}
