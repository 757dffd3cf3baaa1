//! What a replayed error becomes. It is one record again, unless a fix changes a session's pieces
//! or the stream has gained `charges` or `split` since.

use jiff::Timestamp;
use meterpost_core::{Mapped, Mapper};

use crate::Key;
use crate::stored::part::{PiecePlace, part_bytes};
use crate::stored::run::Plan;

/// An error, as its log has it.
#[derive(Debug, Clone, Copy)]
pub struct Replayed<'a> {
    pub row: u32,
    /// It is among the plan's.
    pub charge: Option<&'a str>,
    pub piece: Option<PiecePlace>,
    /// Its key. A query has none.
    pub identity: Option<Key>,
    /// A person has changed its row.
    pub is_fixed: bool,
}

/// Relates a row's records to the error that they replay.
pub struct Succession {
    piece: Option<PiecePlace>,
    identity: Option<Key>,
    /// The key that the row had, whatever a fix has changed.
    row_key: Option<Key>,
    /// The charge and the period of the one record that takes the error's place.
    heir: (usize, Option<Timestamp>),
}

pub struct Successor {
    /// It keeps the error's ordinal, so that the error counts as settled when it is.
    pub is_heir: bool,
    pub piece: Option<PiecePlace>,
    pub identity: Option<Key>,
    pub replaces: Option<Key>,
}

impl Replayed<'_> {
    /// Narrows a mapper that has begun the row.
    pub fn select(self, plan: &Plan, mapper: &mut Mapper<'_>) -> Succession {
        let charge = (self.charge).and_then(|name| plan.charge_named(name));
        let reach = (self.piece).map_or(Timestamp::MIN..=Timestamp::MAX, PiecePlace::reach);
        mapper.narrow(charge, reach);
        let periods = || mapper.pieces().iter().map(|piece| piece.period);
        let same = periods().find(|period| Some(*period) == self.piece.map(|piece| piece.period));
        let part = part_bytes(self.charge, self.piece);
        Succession {
            piece: self.piece,
            identity: self.identity,
            row_key: self.identity.map(|key| key.of_part(&part)),
            heir: (charge.unwrap_or(0), same.or(periods().next())),
        }
    }
}

impl Succession {
    pub fn of(&self, mapped: &Mapped) -> Successor {
        let own = mapped.piece().map(PiecePlace::from);
        let is_heir = self.heir == (mapped.charge(), own.map(|piece| piece.period));
        // A further replay must reach no pieces but those that this one could.
        let (piece, identity) = match (own, self.piece) {
            (None, Some(named)) => (Some(named), self.identity),
            (own, named) => (
                own.map(|own| PiecePlace {
                    is_first: own.is_first && named.is_none_or(|named| named.is_first),
                    is_last: own.is_last && named.is_none_or(|named| named.is_last),
                    ..own
                }),
                self.row_key.map(|key| key.of_part(mapped.part())),
            ),
        };
        Successor {
            is_heir,
            piece,
            identity,
            replaces: self
                .identity
                .filter(|key| is_heir && Some(*key) != identity),
        }
    }
}
