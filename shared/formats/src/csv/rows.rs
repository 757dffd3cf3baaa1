//! The rows below the header.

use super::framing::Framing;
use crate::header::{self, Header};
use crate::limits::{MAX_RECORD_BYTES, check_columns, check_empty_lines, record_too_large};
use crate::record::{Record, Rows};
use crate::refusal::Refusal;
use crate::split::{Dialect, Extent, Split, Splitter};
use crate::text::Text;

pub(super) const QUOTE_HINT: &str =
    "; a quote may be left unclosed there. If quotes are plain text, set `input.quote: none`";
const ESCAPE_HINT: &str = "if a backslash escapes it, set `input.escape: '\\'`";

pub(super) struct CsvRows {
    text: Text,
    splitter: Splitter,
    header: Header,
    framing: Framing,
    /// The number of cells in the row above, if that ends in a backslash which may have escaped its line break.
    cells_before_backslash: Option<usize>,
}

impl Rows for CsvRows {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        let mut empty_lines = 0;
        while let Some(extent) = self.split_next(record)? {
            let inner_breaks = match extent.has_quotes || extent.has_escapes {
                true => line_breaks(record.source()),
                false => 0,
            };
            self.text.advance_lines(extent.consumed, inner_breaks + 1);
            self.check_backslash(record)?;
            if !self.header.is_surely_data(&record.row) {
                if header::is_blank(&record.row) {
                    empty_lines += 1;
                    check_empty_lines(empty_lines)?;
                    continue;
                }
                if self.header.is_repeated_by(&record.row)? {
                    continue;
                }
            }
            if record.row.values.len() == self.header.width()
                && inner_breaks == 0
                && !extent.has_stray_quote
                && !Framing::may_start(record.source())
            {
                self.header.pick(record);
            } else {
                self.judge_odd_row(record, extent, inner_breaks)?;
            }
            return Ok(true);
        }
        Ok(false)
    }
}

impl CsvRows {
    pub fn new(text: Text, dialect: Dialect, header: Header, framing: Framing) -> Self {
        Self {
            text,
            splitter: Splitter::new(dialect),
            header,
            framing,
            cells_before_backslash: None,
        }
    }

    #[inline]
    fn split_next(&mut self, record: &mut Record) -> Result<Option<Extent>, Refusal> {
        loop {
            let rest = self.text.rest();
            let is_last = self.text.is_last();
            if is_last && rest.is_empty() {
                return Ok(None);
            }
            // Joined files keep their byte-order marks.
            if rest.starts_with('\u{feff}') {
                self.text.advance_lines('\u{feff}'.len_utf8(), 0);
                continue;
            }
            record.begin(self.text.line(), "");
            match self.splitter.split(rest, is_last, &mut record.row) {
                Split::Row(extent) if extent.len <= MAX_RECORD_BYTES => {
                    let dialect = self.splitter.dialect;
                    record.source_len = extent.len;
                    record.comma_cells_separator = match dialect.delimiter {
                        // There only a quoted cell can hold one.
                        b',' => dialect.quote.filter(|_| extent.has_quotes),
                        delimiter => Some(delimiter),
                    };
                    return check_columns(record.row.values.len()).map(|()| Some(extent));
                }
                Split::Row(_) => return Err(record_too_large(self.text.line(), QUOTE_HINT)),
                Split::NeedsMore => self.text.fill_for_record(QUOTE_HINT)?,
                Split::Runaway => return Err(runaway(self.text.line())),
            }
        }
    }

    /// Of a row that an escaped line break cuts in two, one half can pass for a whole row.
    #[inline]
    fn check_backslash(&mut self, record: &Record) -> Result<(), Refusal> {
        let cells = record.row.values.len();
        let width = self.header.width();
        if let Some(above) = self.cells_before_backslash.take()
            && above + cells - 1 <= width
            && width > 1
            && !record.source().is_empty()
            && !self.framing.includes(record.source(), &record.row, width)?
        {
            return Err(Refusal::new(format!(
                "line {} seems to go on after its line break; {ESCAPE_HINT}",
                record.line() - 1
            )));
        }
        if record.source().ends_with('\\') && self.splitter.dialect.escape.is_none() {
            self.cells_before_backslash = Some(cells);
        }
        Ok(())
    }

    fn judge_odd_row(
        &self,
        record: &mut Record,
        extent: Extent,
        inner_breaks: u64,
    ) -> Result<(), Refusal> {
        let Dialect {
            delimiter, escape, ..
        } = self.splitter.dialect;
        let cells = record.row.values.len();
        let width = self.header.width();
        if inner_breaks > 0 && extent.has_quotes && self.has_swallowed_rows(record, extent)? {
            record.reject(
                "a quoted cell spans lines that look like rows of their own. If quotes are plain text, set `input.quote: none`".to_owned(),
            );
        } else if inner_breaks == 0 && self.framing.includes(record.source(), &record.row, width)? {
            record.mark_as_framing();
        } else if extent.has_stray_quote && delimiter != b'\t' {
            // Most writers of TSV never quote, so there such a cell is plain text.
            record.reject("a cell has text after its closing quote".to_owned());
        } else {
            self.header.pick(record);
            let escaped_delimiter = [b'\\', delimiter];
            if cells > width
                && escape.is_none()
                && memchr::memmem::find(record.source().as_bytes(), &escaped_delimiter).is_some()
                && let Some(fault) = record.fault()
            {
                record.reject(format!("{fault}. One delimiter may be text; {ESCAPE_HINT}"));
            }
        }
        Ok(())
    }

    /// Judges a row that spans lines. Two stray quotes can make valid CSV of several rows.
    fn has_swallowed_rows(&self, record: &Record, extent: Extent) -> Result<bool, Refusal> {
        let width = self.header.width();
        let delimiter = char::from(self.splitter.dialect.delimiter);
        let lines = record
            .source()
            .split(['\n', '\r'])
            .filter(|line| !line.is_empty());
        let mut widths = lines.map(|line| line.split(delimiter).count());
        let is_ragged = record.row.values.len() != width;
        if extent.has_stray_quote
            || (is_ragged && widths.clone().skip(1).any(|cells| cells >= width))
        {
            return Err(runaway(record.line()));
        }
        // With two columns, any line of prose that has one comma would pass for a row.
        Ok(width > 2 && widths.clone().count() > 1 && widths.all(|cells| cells == width))
    }
}

pub(super) fn runaway(line: u64) -> Refusal {
    Refusal::new(format!(
        "a quote in the row at line {line} is not closed, so the rows after it cannot be told apart; the file may be cut off. If quotes are plain text, set `input.quote: none`"
    ))
}

/// Counts LF, CRLF and lone CR.
pub(super) fn line_breaks(text: &str) -> u64 {
    let bytes = text.as_bytes();
    let breaks = memchr::memchr2_iter(b'\n', b'\r', bytes);
    breaks
        .filter(|at| !bytes[*at..].starts_with(b"\r\n"))
        .count() as u64
}
