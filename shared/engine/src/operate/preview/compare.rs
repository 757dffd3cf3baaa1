//! What two previews bill differently, by account, charge and unit, in bounded memory.

use std::sync::Arc;

use meterpost_core::{Decimal, Sum};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::Sent;
use crate::setup::Route;
use crate::spool::{InOrder, SortedSpool};
use crate::vendor::Encode;
use crate::{Error, Key, Result};

/// What one preview has sent.
pub struct Bill {
    encoder: Arc<dyn Encode>,
    lines: SortedSpool<Line>,
    /// Under `overwrite` the lines are kept by marker at first, as only the last of each counts.
    overwrites: bool,
}

#[derive(Serialize, Deserialize)]
struct Line {
    account: String,
    charge: Option<String>,
    unit: String,
    quantity: Decimal,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Change {
    pub account: String,
    pub charge: Option<String>,
    pub unit: String,
    pub old: Sum,
    pub new: Sum,
    pub difference: Sum,
}

impl Bill {
    pub fn new(route: &Route) -> Result<Self> {
        if route.is_query() {
            return Err(Error::WrongCall(format!(
                "the stream `{}` runs queries, so it has no bill to compare",
                route.stream.name
            )));
        }
        Ok(Self {
            encoder: route.encoder.clone(),
            lines: SortedSpool::default(),
            overwrites: route.stream.overwrite,
        })
    }

    pub fn add(&mut self, sent: &Sent<'_>) -> Result<()> {
        let (head, tail) = self.encoder.frame();
        let request = [head, &String::from_utf8_lossy(sent.json), tail].concat();
        for usage in (self.encoder.read_request(&request)).map_err(Error::Unreadable)? {
            let line = Line {
                account: usage.account.or(usage.account_id).unwrap_or_default(),
                charge: sent.charge.map(String::from),
                unit: usage.unit,
                quantity: usage.quantity,
            };
            let key = match self.overwrites {
                true => xxh3_128(sent.marker.as_bytes()),
                false => line.group(),
            };
            self.lines.push(key, &line)?;
        }
        Ok(())
    }

    /// Where this bill differs from `old`, the largest difference first.
    pub fn changes_from(self, old: Self) -> Result<InOrder<Change>> {
        let mut sides = [old.by_group()?, self.by_group()?];
        let mut changes = SortedSpool::default();
        while let Some(group) = sides.iter().filter_map(InOrder::next_key).min() {
            let mut totals = [Sum::ZERO; 2];
            let mut last = None;
            for (side, total) in sides.iter_mut().zip(&mut totals) {
                while let Some(line) = side.next_with(group)? {
                    *total += line.quantity;
                    last = Some(line);
                }
            }
            let [old, new] = totals;
            if let Some(Line {
                account,
                charge,
                unit,
                ..
            }) = last.filter(|_| old != new)
            {
                let difference = new - old;
                let change = Change {
                    account,
                    charge,
                    unit,
                    old,
                    new,
                    difference,
                };
                changes.push(change.rank(), &change)?;
            }
        }
        changes.sorted()
    }

    fn by_group(self) -> Result<InOrder<Line>> {
        let mut lines = self.lines.sorted()?;
        if !self.overwrites {
            return Ok(lines);
        }
        let mut standing = SortedSpool::default();
        while let Some(marker) = lines.next_key() {
            if let Some(line) = lines.next_with(marker)?
                && lines.next_key() != Some(marker)
            {
                standing.push(line.group(), &line)?;
            }
        }
        standing.sorted()
    }
}

impl Line {
    fn group(&self) -> u128 {
        let charge = self.charge.as_deref().unwrap_or_default();
        Key::of(
            "group",
            &[&*self.account, charge, &self.unit].map(str::as_bytes),
        )
        .value()
    }
}

impl Change {
    /// The bits of a positive float order as it does, and that is exact enough for an order.
    fn rank(&self) -> u128 {
        let size: f64 = self.difference.to_string().parse().unwrap_or(f64::MAX);
        (!size.abs().to_bits()).into()
    }
}
