//! A sheet's rows.
//!
//! calamine's cell reader borrows its workbook, so a thread owns both and sends rows in batches.

use std::collections::VecDeque;
use std::io::BufReader;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use calamine::{DataRef, Xlsx};

use super::cell;
use crate::cell::{Row, Span, Value};
use crate::header::{self, Header};
use crate::limits::{MAX_HEADER_ROWS, MAX_RECORD_BYTES, check_columns, record_too_large};
use crate::path::Wanted;
use crate::refusal::Refusal;
use crate::source::SharedFile;

pub(super) type Workbook = Xlsx<BufReader<SharedFile>>;

/// An empty batch ends the sheet, so that a thread that dies cannot pass for the end.
type Batch = Result<Vec<Row>, Refusal>;

const BATCH_BYTES: usize = 128 * 1024;

pub(super) fn damaged(cause: impl std::fmt::Display) -> Refusal {
    Refusal::damaged("workbook", cause)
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
        row.values.resize(column, Value::Text(Span::default()));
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
pub(super) struct Sheet {
    batches: Receiver<Batch>,
    rows: VecDeque<Row>,
    has_ended: bool,
}

impl Sheet {
    pub fn start(mut workbook: Workbook, name: String) -> Result<Self, Refusal> {
        let (sender, batches) = sync_channel(2);
        let work = move || {
            let end = send_rows(&mut workbook, &name, &sender).map(|()| Vec::new());
            // Sending fails only once the reader is dropped.
            sender.send(end).ok();
        };
        std::thread::Builder::new()
            .spawn(work)
            .map_err(|error| Refusal::io("start a thread", error))?;
        Ok(Self {
            batches,
            rows: VecDeque::new(),
            has_ended: false,
        })
    }

    pub fn next_row(&mut self) -> Result<Option<Row>, Refusal> {
        self.receive_at_least(1)?;
        Ok(self.rows.pop_front())
    }

    fn receive_at_least(&mut self, count: usize) -> Result<(), Refusal> {
        while self.rows.len() < count && !self.has_ended {
            let batch = self.batches.recv().map_err(damaged)??;
            self.has_ended = batch.is_empty();
            self.rows.extend(batch);
        }
        Ok(())
    }

    /// The header, and its row.
    pub fn take_header(&mut self, wanted: &[Wanted]) -> Result<Option<(Header, u64)>, Refusal> {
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
        let line = self.rows[index].line;
        self.rows.drain(..=index);
        Ok(Some((Header::at(&sample, index, wanted)?, line)))
    }
}
