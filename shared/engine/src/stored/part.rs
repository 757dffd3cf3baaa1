//! Which of its row's records a record is, in a stream with `charges` or `split`.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use meterpost_core::{Periods, Piece, push_record_part};
use serde::{Deserialize, Serialize};

use super::fixed::Fixed;
use super::run::Plan;

#[derive(Debug, Clone, Copy)]
pub struct Part {
    /// The row's place in its source, or the ordinal under which it was handed over.
    pub row: u32,
    /// A place in [`Plan::charges`].
    pub charge: u16,
    /// A row that cannot be split has none.
    pub piece: Option<PiecePlace>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PiecePlace {
    /// The start of its period.
    pub period: Timestamp,
    pub is_first: bool,
    pub is_last: bool,
}

impl Part {
    /// For [`Key::of_part`](crate::Key::of_part).
    pub fn key_bytes(self, plan: &Plan) -> Vec<u8> {
        part_bytes(plan.charge_name(self.charge.into()), self.piece)
    }
}

pub fn part_bytes(charge: Option<&str>, piece: Option<PiecePlace>) -> Vec<u8> {
    let mut bytes = Vec::new();
    push_record_part(charge, piece.map(|piece| piece.period), &mut bytes);
    bytes
}

impl PiecePlace {
    /// The periods that a replay of it covers. A fix can lengthen a session at either end, and the
    /// new pieces have no error of their own.
    pub fn reach(self) -> RangeInclusive<Timestamp> {
        let or_beyond = |is_at_end, beyond| if is_at_end { beyond } else { self.period };
        or_beyond(self.is_first, Timestamp::MIN)..=or_beyond(self.is_last, Timestamp::MAX)
    }

    /// As logs and errors name it: the start of its period, on the tenant's clock.
    pub fn name(self, periods: Option<&Periods>) -> String {
        let offset = periods.map(|periods| periods.zone.to_offset(self.period));
        let offset = offset.unwrap_or(jiff::tz::Offset::UTC);
        self.period.display_with_offset(offset).to_string()
    }
}

impl From<Piece> for PiecePlace {
    fn from(piece: Piece) -> Self {
        Self {
            period: piece.period,
            is_first: piece.is_first,
            is_last: piece.is_last,
        }
    }
}

impl Fixed<'_> for Part {
    fn put(self, out: &mut Vec<u8>) {
        self.row.put(out);
        self.charge.put(out);
        self.piece.put(out);
    }

    fn take(rest: &mut &[u8]) -> Option<Self> {
        Some(Self {
            row: Fixed::take(rest)?,
            charge: Fixed::take(rest)?,
            piece: Fixed::take(rest)?,
        })
    }
}

impl Fixed<'_> for PiecePlace {
    fn put(self, out: &mut Vec<u8>) {
        self.period.as_second().put(out);
        u8::from(self.is_first).put(out);
        u8::from(self.is_last).put(out);
    }

    fn take(rest: &mut &[u8]) -> Option<Self> {
        Some(Self {
            period: Timestamp::from_second(Fixed::take(rest)?).ok()?,
            is_first: u8::take(rest)? != 0,
            is_last: u8::take(rest)? != 0,
        })
    }
}
