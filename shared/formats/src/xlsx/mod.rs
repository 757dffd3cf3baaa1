//! Excel workbooks.

mod cell;
mod formulas;
mod sheet;

use std::collections::BTreeMap;
use std::io::BufReader;

use calamine::{DataRef, Reader as _, SheetType, Xlsx};
use formulas::Signs;
use roaring::RoaringBitmap;
use sheet::{Sheet, Workbook, damaged};

use crate::archive::Archive;
use crate::cell::{Cell, Row};
use crate::header::{self, Header};
use crate::layout::{Layout, Packing};
use crate::limits::{MAX_RECORD_BYTES, MAX_WORKBOOK_PART_BYTES};
use crate::options::InputOptions;
use crate::path::{Found, Wanted, find};
use crate::record::{Opened, Record, Rows};
use crate::refusal::{Refusal, listed};
use crate::source::{SharedFile, read_up_to};

/// A label and its value.
const NOTE_CELLS_MAX: usize = 2;

pub(crate) fn open(
    file: SharedFile,
    parts: Archive,
    options: &InputOptions,
    wanted: &[Wanted],
) -> Result<Opened, Refusal> {
    let signs = verify(parts)?;
    let mut workbook = Xlsx::new(BufReader::new(file.at(0))).map_err(damaged)?;
    let Some(name) = choose_sheet(&mut workbook, options.sheet.as_deref(), wanted)? else {
        return Ok(None);
    };
    let mut uncalculated = formulas::uncalculated(&mut workbook, &name, signs).map_err(damaged)?;
    let mut sheet = Sheet::start(workbook, name.clone())?;
    let (header, header_line) = match &options.columns {
        Some(columns) => (Header::new(columns, wanted)?, 0),
        None => match sheet.take_header(wanted)? {
            Some(found) => found,
            None => return Ok(None),
        },
    };
    uncalculated.retain(|column, rows| {
        rows.remove_range(..=header_line as u32);
        header.wanted_name(*column).is_some()
    });
    let layout = Layout {
        member: Some(name),
        columns: header.distinct_names(),
        packing: Packing::Cells,
    };
    Ok(Some((
        layout,
        Box::new(SheetRows {
            sheet,
            header,
            uncalculated,
        }),
    )))
}

/// calamine stops short of each part's end, where its checksum is compared, so all are read once here.
fn verify(mut parts: Archive) -> Result<Signs, Refusal> {
    // Markup can make a character several times as long.
    const SPAN_BYTES: usize = 4 * MAX_RECORD_BYTES;
    let mut span = Vec::new();
    let mut signs = Signs::default();
    while let Some(mut part) = parts.next_member()? {
        let too_large = |what: &str, limit: u64| {
            Refusal::new(format!(
                "{what} `{}` is larger than the limit of {} MiB; save the sheet as CSV",
                part.name,
                limit >> 20
            ))
        };
        // Sheets, pictures and pivot caches lie in deeper folders.
        let is_held = part.name.matches('/').count() < 2;
        if is_held && part.size > MAX_WORKBOOK_PART_BYTES {
            return Err(too_large("the workbook's", MAX_WORKBOOK_PART_BYTES));
        }
        while read_up_to(&mut part.stream, SPAN_BYTES, &mut span)? == SPAN_BYTES {
            // calamine would gather a text of any length.
            if part.name.ends_with(".xml") && !span.contains(&b'<') {
                return Err(too_large("a cell in", MAX_RECORD_BYTES as u64));
            }
            signs.note(&part.name, &span);
            span.clear();
        }
        signs.note(&part.name, &span);
        span.clear();
    }
    Ok(signs)
}

/// The sheet that is named, or else the only one that could hold records.
fn choose_sheet(
    workbook: &mut Workbook,
    named: Option<&str>,
    wanted: &[Wanted],
) -> Result<Option<String>, Refusal> {
    let sheets = workbook
        .sheets_metadata()
        .iter()
        .filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let mut names: Vec<String> = sheets.map(|sheet| sheet.name.clone()).collect();
    if let Some(named) = named {
        return match find(named, names.iter()) {
            Found::At { index, used } if used == named.len() => Ok(Some(names.swap_remove(index))),
            _ => Err(Refusal::new(format!(
                "`input.sheet` names `{named}`, but the sheets are {}",
                listed(names)
            ))),
        };
    }
    // A sheet of notes has no row as wide as a record. Headers are no guide: a sheet that
    // continues another may have none.
    let required = wanted.iter().filter(|field| field.required).count();
    let mut candidates = sheets_as_wide(workbook, &names, required.clamp(1, NOTE_CELLS_MAX + 1))?;
    if candidates.is_empty() {
        candidates = sheets_as_wide(workbook, &names, 1)?;
    }
    if candidates.len() > 1 {
        return Err(Refusal::new(format!(
            "the workbook has the sheets {}; set `input.sheet` to the one to read",
            listed(candidates)
        )));
    }
    Ok(candidates.pop())
}

/// The sheets that have a row with this many values.
fn sheets_as_wide(
    workbook: &mut Workbook,
    names: &[String],
    width: usize,
) -> Result<Vec<String>, Refusal> {
    let mut found = Vec::new();
    for name in names {
        let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
        let (mut row, mut values) = (0, 0);
        while values < width
            && let Some(cell) = cells.next_cell().map_err(damaged)?
        {
            if cell.get_position().0 != row {
                (row, values) = (cell.get_position().0, 0);
            }
            values += usize::from(*cell.get_value() != DataRef::Empty);
        }
        found.extend((values == width).then(|| name.clone()));
    }
    Ok(found)
}

struct SheetRows {
    sheet: Sheet,
    header: Header,
    /// By wanted column, the rows still to come whose formula was never calculated.
    uncalculated: BTreeMap<usize, RoaringBitmap>,
}

impl Rows for SheetRows {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        let width = self.header.width();
        while let Some(mut row) = self.next_row()? {
            // A sheet's cells cannot shift, so those to the right of the table are remarks.
            let has_remark = row.values.len() > width;
            row.values.truncate(width);
            while row.values.len() < width {
                row.push(Cell::Text(""));
            }
            let fault = self.fault_of(&row);
            let is_header = self.header.is_repeated_by(&row)?;
            if is_header && !has_remark {
                continue;
            }
            record.begin(row.line, "");
            record.row = row;
            match fault {
                Some(fault) => record.reject(fault),
                None if is_header || header::is_blank(&record.row) => record.mark_as_framing(),
                None => self.header.pick(record),
            }
            return Ok(true);
        }
        Ok(false)
    }
}

impl SheetRows {
    /// Rows that hold nothing but formulas without a result come last, so that the others keep their numbers.
    fn next_row(&mut self) -> Result<Option<Row>, Refusal> {
        Ok(self.sheet.next_row()?.or_else(|| {
            let line = self
                .uncalculated
                .values()
                .filter_map(RoaringBitmap::min)
                .min()?;
            Some(Row {
                line: line.into(),
                ..Row::default()
            })
        }))
    }

    fn fault_of(&mut self, row: &Row) -> Option<String> {
        let mut formula = None;
        for (column, rows) in &mut self.uncalculated {
            if rows.remove(row.line as u32) {
                formula = formula.or(self.header.wanted_name(*column));
            }
        }
        if let Some(name) = formula {
            return Some(format!(
                "`{name}` is a formula that was never calculated; open the workbook in a spreadsheet and save it, or write values"
            ));
        }
        let mut inexact = row
            .cells()
            .enumerate()
            .filter(|(_, cell)| cell::has_lost_digits(*cell));
        let name = inexact.find_map(|(index, _)| self.header.wanted_name(index))?;
        Some(format!(
            "`{name}` is a number of more than 15 digits, which a spreadsheet does not keep exactly; store it as text"
        ))
    }
}
