//! A run's rejected and failed records, from its Error log.

use std::collections::BTreeSet;
use std::io::Write;

use futures::TryStreamExt;
use meterpost_formats::FAULT_MEMBER;
use meterpost_formats::limits::MAX_COLUMNS;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::causes::{Cause, Causes};
use super::members::Members;
use super::sheet::Sheet;
use crate::logs::Log;
use crate::spool::{InOrder, SortedSpool};
use crate::stored::part::PiecePlace;
use crate::stored::run::{Phase, Run};
use crate::{Engine, Error, Key, Outcome, Receipt, Result, RunId};

/// Ties a row of the CSV to its record, wherever the row is moved.
pub const ID_COLUMN: &str = "meterpost_id";
const CHARGE_COLUMN: &str = "meterpost_charge";
const PIECE_COLUMN: &str = "meterpost_piece";
/// They follow the source's columns.
const OWN_COLUMNS: [&str; 6] = [
    CHARGE_COLUMN,
    PIECE_COLUMN,
    "meterpost_reason",
    "meterpost_outcome",
    "meterpost_line",
    ID_COLUMN,
];

/// A record that is certainly not billed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unbilled {
    pub line: u64,
    pub member: Option<String>,
    pub key: String,
    pub charge: Option<String>,
    /// The start of its period.
    pub piece: Option<String>,
    pub outcome: Outcome,
    pub reason: String,
    /// The source record, as a JSON object.
    pub record: String,
    pub(super) ordinal: u32,
    pub(super) row: u32,
    pub(super) piece_place: Option<PiecePlace>,
    pub(super) identity: Option<Key>,
    pub(super) content: Option<Key>,
}

pub struct Errors {
    pub receipt: Receipt,
    pub count: u64,
    /// Those that are left out, as a replay has since settled them.
    pub settled: u64,
    /// The commonest first.
    pub causes: Vec<Cause>,
    /// The runs that have replayed them so far.
    pub replays: Vec<RunId>,
    /// Not those of a refused file, which is to be fixed and sent again whole.
    pub can_replay: bool,
    /// In source order.
    pub records: InOrder<Unbilled>,
    columns: Vec<String>,
    has_charges: bool,
    has_pieces: bool,
}

impl Engine {
    pub async fn errors(&self, id: RunId, lists_settled: bool) -> Result<Errors> {
        let run = self.named_run(id).await?;
        let settled = match lists_settled {
            true => RoaringBitmap::new(),
            false => self.settled_since(&run).await?,
        };
        self.errors_of(&run, &settled).await
    }

    pub(super) async fn errors_of(&self, run: &Run, left_out: &RoaringBitmap) -> Result<Errors> {
        let (mut spool, mut causes, mut count) = (SortedSpool::default(), Causes::default(), 0);
        let (mut columns, mut known, mut settled) = (Vec::new(), BTreeSet::new(), 0);
        let mut parts = self.read_log(&[run], Log::Error).await?;
        while let Some(part) = parts.try_next().await? {
            for line in part.lines() {
                for logged in line?.records {
                    if !logged.outcome.is_unbilled() {
                        continue;
                    }
                    if left_out.contains(logged.ordinal) {
                        settled += 1;
                        continue;
                    }
                    let piece_place = logged.piece();
                    let unbilled = Unbilled {
                        line: logged.line,
                        member: logged.member,
                        key: logged.key.into(),
                        charge: logged.charge,
                        piece: piece_place.map(|piece| piece.name(run.plan.split.as_ref())),
                        outcome: logged.outcome,
                        reason: logged.reason.unwrap_or_default(),
                        record: logged.record.map_or("{}", |record| record.get()).into(),
                        ordinal: logged.ordinal,
                        row: logged.row.unwrap_or(logged.ordinal),
                        piece_place,
                        identity: logged.identity,
                        content: logged.content,
                    };
                    for name in Members::parse(&unbilled.record)?.names() {
                        // A member without a column keeps its value in a replay.
                        let has_room = columns.len() + OWN_COLUMNS.len() < MAX_COLUMNS;
                        if has_room && is_source_column(name) && known.insert(name.to_owned()) {
                            columns.push(name.to_owned());
                        }
                    }
                    causes.add(&unbilled.reason);
                    spool.push(unbilled.ordinal.into(), &unbilled)?;
                    count += 1;
                }
            }
        }
        let expected = run.tally.records.rejected + run.tally.records.failed;
        let logged = count + settled;
        if logged < expected && run.phase == Phase::Closed && run.logs_every_row() {
            return Err(Error::Unreadable(format!(
                "run {} has {expected} rejected or failed record(s), and its Error log holds {logged}; the rest of that log is gone",
                run.id
            )));
        }
        Ok(Errors {
            receipt: run.receipt(self.now()),
            count,
            settled,
            causes: causes.commonest(),
            replays: self.replays_of(run.id).await?,
            can_replay: run.logs_every_row(),
            records: spool.sorted()?,
            columns,
            has_charges: run.plan.charge_name(0).is_some(),
            has_pieces: run.plan.split.is_some(),
        })
    }
}

/// A name that is blank or padded would not come back from the CSV as it is.
pub fn is_source_column(name: &str) -> bool {
    !name.is_empty() && name.trim() == name && !OWN_COLUMNS.contains(&name)
}

impl Errors {
    /// Some could not be read as records. They stay rejected until a fix empties that member.
    pub fn has_faults(&self) -> bool {
        self.columns.iter().any(|name| name == FAULT_MEMBER)
    }

    pub fn write_csv(&mut self, out: impl Write, delimiter: u8) -> Result<()> {
        let unwritable = |cause| Error::store("write the CSV", cause);
        let mut sheet = Sheet::new(out, delimiter).map_err(unwritable)?;
        let mut write_row = |cells: Vec<&str>| sheet.header(&cells).map_err(unwritable);
        let shown = OWN_COLUMNS.map(|name| match name {
            CHARGE_COLUMN => self.has_charges,
            PIECE_COLUMN => self.has_pieces,
            _ => true,
        });
        let names = self.columns.iter().map(String::as_str);
        write_row(names.chain(shown_cells(OWN_COLUMNS, shown)).collect())?;
        for unbilled in &mut self.records {
            let unbilled = unbilled?;
            let members = Members::parse(&unbilled.record)?;
            let cells: Vec<_> = (self.columns.iter())
                .map(|name| members.cell(name))
                .collect();
            let place = match &unbilled.member {
                Some(member) => format!("{member}, line {}", unbilled.line),
                None => unbilled.line.to_string(),
            };
            let id = format!("{}#{}", self.receipt.run, unbilled.ordinal);
            let own = [
                unbilled.charge.as_deref().unwrap_or_default(),
                unbilled.piece.as_deref().unwrap_or_default(),
                &unbilled.reason,
                unbilled.outcome.name(),
                &place,
                &id,
            ];
            let cells = cells.iter().map(String::as_str);
            write_row(cells.chain(shown_cells(own, shown)).collect())?;
        }
        sheet.finish().map_err(unwritable)
    }
}

fn shown_cells<const N: usize>(cells: [&str; N], shown: [bool; N]) -> impl Iterator<Item = &str> {
    (cells.into_iter().zip(shown)).filter_map(|(cell, is_shown)| is_shown.then_some(cell))
}

/// The run and the ordinal in a cell of [`ID_COLUMN`].
pub fn read_id(cell: &str) -> Option<(RunId, u32)> {
    let (run, ordinal) = cell.trim().split_once('#')?;
    run.parse().ok().zip(ordinal.parse().ok())
}
