//! Reads the CSV of `errors` back, as a person has changed it and a spreadsheet has saved it.

use meterpost_core::quoted;
use meterpost_formats::{
    FAULT_MEMBER, FieldPath, InputOptions, Reader, Refusal, Source, TEXT_MEMBER, Wanted,
};
use serde::{Deserialize, Serialize};

use super::errors::{ID_COLUMN, is_source_column, read_id};
use super::members::Members;
use super::sheet::{has_lost_digits, is_resaved, unshield};
use crate::spool::{InOrder, SortedSpool};
use crate::{Error, Result, RunId};

/// A file of fixed records.
pub struct Fixed<'a> {
    pub name: &'a str,
    pub file: Box<dyn Source>,
}

/// One of its rows.
#[derive(Serialize, Deserialize)]
pub struct Fix {
    /// The file and the line.
    place: String,
    /// As a JSON object.
    cells: String,
}

pub struct Applied {
    pub record: String,
    /// Those that changed.
    pub columns: Vec<String>,
}

impl Fixed<'_> {
    /// The rows, by the ordinals of their records.
    pub(super) fn read(self, run: RunId) -> Result<InOrder<Fix>> {
        let Self { name, file } = self;
        let refused = |refusal: Refusal| {
            // A stream's `input` does not apply to this file, so advice to set it would mislead.
            let reason = match refusal.reason.split_once("set `input.encoding`") {
                Some((cause, _)) => format!("{cause}save it as \"CSV UTF-8\" or as a workbook"),
                None if refusal.reason.contains(ID_COLUMN) => format!(
                    "it needs the column `{ID_COLUMN}`, once. Start from the file that `meterpost errors {run}` writes"
                ),
                None => refusal.reason,
            };
            Error::WrongCall(format!("{name}: {reason}"))
        };
        let wanted = [Wanted {
            path: FieldPath::parse(ID_COLUMN).expect("it is not blank"),
            required: true,
        }];
        let mut reader =
            Reader::open(file, name, &InputOptions::default(), &wanted).map_err(refused)?;
        let (mut spool, mut packed) = (SortedSpool::default(), Vec::new());
        while let Some(record) = reader.next_record().map_err(refused)? {
            let mut cells = Vec::new();
            packed.clear();
            record.pack(&mut packed);
            record.layout().write_json(&packed, &mut cells);
            let fix = Fix {
                place: format!("{name}, line {}", record.line()),
                cells: String::from_utf8(cells).expect("JSON is text"),
            };
            if let Some(fault) = record.fault() {
                return Err(fix.mistake(fault));
            }
            let id = Members::parse(&fix.cells)?.text(ID_COLUMN);
            match read_id(&unshield(&id)) {
                Some((of, ordinal)) if of == run => spool.push(ordinal.into(), &fix)?,
                Some((of, _)) => {
                    return Err(fix.mistake(format!("this row is from run {of}, not {run}")));
                }
                None => {
                    return Err(fix.mistake(format!(
                        "`{ID_COLUMN}` holds {}, which names no record. New usage goes in with `meterpost run`",
                        quoted(&id)
                    )));
                }
            }
        }
        spool.sorted()
    }
}

impl Fix {
    pub fn mistake(&self, what: impl std::fmt::Display) -> Error {
        Error::WrongCall(format!("{}: {what}", self.place))
    }

    /// The record with this row's changes, if it has any. A cell that nobody touched keeps the
    /// logged value, with its type and all its digits.
    pub fn apply(&self, record: &str) -> Result<Option<Applied>> {
        let (mut members, mut changed) = (Members::parse(record)?, Vec::new());
        let cells = Members::parse(&self.cells)?;
        for (name, cell) in cells.texts() {
            let is_number = cells.is_number(name);
            let (name, text) = (unshield(name), unshield(&cell));
            let before = members.cell(&name);
            if !is_source_column(&name) || is_resaved(&before, &text) {
                continue;
            }
            let column = quoted(&name);
            if !cell.starts_with('\'') && has_lost_digits(&before, &text) {
                return Err(self.mistake(format!(
                    "{column} was {} and is now {}, so a spreadsheet seems to have dropped digits. Write the value \
                     in full, behind an apostrophe (in Excel, type two)",
                    quoted(&before),
                    quoted(&text)
                )));
            }
            (members.set(&name, &text, is_number))
                .map_err(|why| self.mistake(format!("{column} {why}")))?;
            changed.push(name);
        }
        // A line that was no JSON has been mended in its one cell.
        if changed.iter().any(|name| name == TEXT_MEMBER)
            && members.text(FAULT_MEMBER).is_empty()
            && let Ok(mended) = Members::parse(&members.text(TEXT_MEMBER))
        {
            members = mended;
        }
        Ok((!changed.is_empty()).then(|| Applied {
            record: members.to_json(),
            columns: changed,
        }))
    }
}
