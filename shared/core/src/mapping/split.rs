//! A stream's `split`: a session, cut where the tenant's periods end.

use jiff::Timestamp;

use super::{
    Compiler,
    computed::Definition,
    expression::Expression,
    source::{Row, Slot, same_name},
};
use crate::{Fault, Periods};

/// The places of `from` and `to` among the computed fields, where they hide the source's own.
pub(super) const ENDS: [usize; 2] = [0, 1];
const PIECES_MAX: usize = 10_000;

/// The part of a session that lies in one period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The start of that period.
    pub period: Timestamp,
    pub from: Timestamp,
    /// The first instant that is not in the piece.
    pub to: Timestamp,
    pub session_start: Timestamp,
    pub is_first: bool,
    pub is_last: bool,
}

pub(super) struct Splitter {
    /// In the source.
    ends: [Slot; 2],
    periods: Periods,
}

impl Splitter {
    pub fn compile(compiler: &mut Compiler, definitions: &mut Vec<Definition>) -> Option<Splitter> {
        let split = compiler.stream.split.as_ref()?;
        let [from, to] =
            [&split.from, &split.to].map(|node| compiler.slots.at(node, true, compiler.mistakes));
        let ends = [from?, to?];
        if same_name(&ends[0].name, &ends[1].name) {
            let message = "`from` and `to` name the same field";
            compiler.mistakes.add(&split.to, message);
        }
        for end in &ends {
            compiler.slots.add_computed(&end.name);
            definitions.push(Definition {
                name: end.name.clone(),
                expression: Expression::Field(end.clone()),
                reads: vec![end.clone()],
                written: None,
            });
        }
        Some(Splitter {
            ends,
            periods: split.periods.clone(),
        })
    }

    /// Fills `pieces`, which is empty and stays so on a fault. `check` vets each end: with a wrong
    /// year in one, the pieces up to today would look right.
    pub fn cut(
        &self,
        row: Row,
        check: impl Fn(Timestamp) -> Result<(), Fault>,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), Fault> {
        let [start, end] = self.ends.each_ref().map(|slot| {
            let value = row.require(slot)?;
            let time = value.time(row.input);
            time.and_then(|time| check(time).map(|()| time))
                .map_err(|fault| fault.reword(|why| format!("in `{}`, {why}", slot.name)))
        });
        let (start, end) = (start?, end?);
        if end < start {
            return Err(Fault::Record(format!(
                "the end {end} is before the start {start}"
            )));
        }
        let mut from = start;
        while pieces.len() < PIECES_MAX {
            let period = self.periods.around(from);
            let to = period.end.min(end);
            pieces.push(Piece {
                period: period.start,
                from,
                to,
                session_start: start,
                is_first: from == start,
                is_last: to == end,
            });
            if to == end {
                return Ok(());
            }
            from = to;
        }
        pieces.clear();
        Err(Fault::Record(format!(
            "from {start} to {end} there are more than {PIECES_MAX} pieces"
        )))
    }
}
