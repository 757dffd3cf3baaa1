//! Excel workbooks.
//!
//! calamine's cell reader borrows its workbook, so a thread owns both and sends rows in batches.

mod cell;

use std::collections::VecDeque;
use std::io::BufReader;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use calamine::{DataRef, Reader as _, SheetType, Xlsx};

use crate::archive::Archive;
use crate::header::{self, Header};
use crate::limits::{
    MAX_HEADER_ROWS, MAX_RECORD_BYTES, MAX_WORKBOOK_PART_BYTES, check_columns, record_too_large,
};
use crate::path::{Found, find};
use crate::reader::{Opened, Rows};
use crate::record::{Cell, Record, Row, Value};
use crate::refusal::listed;
use crate::source::{SharedFile, read_up_to};
use crate::{InputOptions, Layout, Packing, Refusal, Wanted};

type Workbook = Xlsx<BufReader<SharedFile>>;

/// An empty batch ends the sheet, so that a thread that dies cannot pass for the end.
type Batch = Result<Vec<Row>, Refusal>;

const BATCH_BYTES: usize = 128 * 1024;
/// A label and its value.
const NOTE_CELLS_MAX: usize = 2;

fn damaged(cause: impl std::fmt::Display) -> Refusal {
    Refusal::damaged("workbook", cause)
}

pub(crate) fn open(
    file: SharedFile,
    parts: Archive,
    options: &InputOptions,
    wanted: &[Wanted],
) -> Result<Opened, Refusal> {
    verify(parts)?;
    let mut workbook = Xlsx::new(BufReader::new(file.at(0))).map_err(damaged)?;
    let Some(name) = choose_sheet(&mut workbook, options.sheet.as_deref(), wanted)? else {
        return Ok(None);
    };
    let mut sheet = Sheet::start(workbook, name.clone())?;
    let header = match &options.columns {
        Some(columns) => Header::new(columns, wanted)?,
        None => match sheet.take_header(wanted)? {
            Some(header) => header,
            None => return Ok(None),
        },
    };
    let layout = Layout {
        member: Some(name),
        columns: header.distinct_names(),
        packing: Packing::Cells,
    };
    Ok(Some((layout, Box::new(SheetRows { sheet, header }))))
}

/// calamine stops short of each part's end, where its checksum is compared, so all are read once here.
fn verify(mut parts: Archive) -> Result<(), Refusal> {
    // Markup can make a character several times as long.
    const SPAN_BYTES: usize = 4 * MAX_RECORD_BYTES;
    let mut span = Vec::new();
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
            span.clear();
        }
        span.clear();
    }
    Ok(())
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

/// Sends the sheet's rows that are not blank, until they end or nobody listens.
fn send_rows(
    workbook: &mut Workbook,
    name: &str,
    batches: &SyncSender<Batch>,
) -> Result<(), Refusal> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let paddings: Vec<usize> = cells.styles().iter().map(cell::padding).collect();
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    let (mut row, mut scratch) = (Row::default(), String::new());
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        if matches!(cell.get_value(), DataRef::Empty | DataRef::SharedString(""))
            || matches!(cell.get_value(), DataRef::String(text) if text.is_empty())
        {
            continue;
        }
        let (line, column) = (
            u64::from(cell.get_position().0) + 1,
            cell.get_position().1 as usize,
        );
        if (line, column) < (row.line, row.values.len()) {
            return Err(damaged(format_args!(
                "the cells of row {line} are out of order"
            )));
        }
        if line > row.line {
            if !header::is_blank(&row) {
                batch_bytes += row.text.len() + size_of_val(row.values.as_slice());
                batch.push(row.clone());
            }
            if batch_bytes > BATCH_BYTES {
                batch_bytes = 0;
                batches
                    .send(Ok(std::mem::take(&mut batch)))
                    .map_err(damaged)?;
            }
            row.line = line;
            row.text.clear();
            row.values.clear();
        }
        check_columns(column + 1)?;
        row.values.resize(column, Value::Text(0..0));
        let padding = paddings.get(style).copied().unwrap_or(0);
        cell::push(cell.get_value(), padding, &mut row, &mut scratch);
        if row.text.len() > MAX_RECORD_BYTES {
            return Err(record_too_large(line, ""));
        }
    }
    batch.extend((!header::is_blank(&row)).then_some(row));
    if !batch.is_empty() {
        batches.send(Ok(batch)).map_err(damaged)?;
    }
    Ok(())
}

/// The receiving end of [`send_rows`].
struct Sheet {
    batches: Receiver<Batch>,
    rows: VecDeque<Row>,
    has_ended: bool,
}

impl Sheet {
    fn start(mut workbook: Workbook, name: String) -> Result<Self, Refusal> {
        let (sender, batches) = sync_channel(2);
        let work = move || {
            let end = send_rows(&mut workbook, &name, &sender).map(|()| Vec::new());
            // Sending fails only once the reader is dropped.
            sender.send(end).ok();
        };
        std::thread::Builder::new()
            .spawn(work)
            .map_err(|error| Refusal {
                reason: format!("cannot start a thread: {error}"),
                is_io: true,
            })?;
        Ok(Self {
            batches,
            rows: VecDeque::new(),
            has_ended: false,
        })
    }

    fn receive_at_least(&mut self, count: usize) -> Result<(), Refusal> {
        while self.rows.len() < count && !self.has_ended {
            let batch = self.batches.recv().map_err(damaged)??;
            self.has_ended = batch.is_empty();
            self.rows.extend(batch);
        }
        Ok(())
    }

    fn take_header(&mut self, wanted: &[Wanted]) -> Result<Option<Header>, Refusal> {
        self.receive_at_least(MAX_HEADER_ROWS)?;
        let mut sample: Vec<_> = self
            .rows
            .iter()
            .take(MAX_HEADER_ROWS)
            .map(header::texts)
            .collect();
        // A sheet's rows have no width of their own.
        let widest = sample.iter().map(Vec::len).max().unwrap_or(0);
        sample
            .iter_mut()
            .for_each(|row| row.resize(widest, String::new()));
        let Some((index, _)) = header::locate(&sample, wanted) else {
            return Ok(None);
        };
        sample
            .iter_mut()
            .for_each(|row| row.truncate(self.rows[index].values.len()));
        self.rows.drain(..=index);
        Header::at(&sample, index, wanted).map(Some)
    }
}

struct SheetRows {
    sheet: Sheet,
    header: Header,
}

impl Rows for SheetRows {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        loop {
            self.sheet.receive_at_least(1)?;
            let Some(mut row) = self.sheet.rows.pop_front() else {
                return Ok(false);
            };
            while row.values.len() < self.header.width() {
                row.push(Cell::Text(""));
            }
            if self.header.is_repeated_by(&row)? {
                continue;
            }
            let inexact = row
                .cells()
                .enumerate()
                .filter(|(_, cell)| cell::has_lost_digits(*cell))
                .find_map(|(index, _)| self.header.wanted_name(index));
            record.begin(row.line, "");
            record.row = row;
            match inexact {
                Some(name) => record.reject(format!(
                    "`{name}` is a number of more than 15 digits, which a spreadsheet does not keep exactly; store it as text"
                )),
                None => self.header.pick(record),
            }
            return Ok(true);
        }
    }
}
