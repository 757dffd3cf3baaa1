//! CSV and its kin: any one-byte delimiter, any line ends, a title above the header.

mod split;

use split::{Extent, Piece, Split, load, split};

use crate::header::{self, Header};
use crate::limits::{MAX_HEADER_ROWS, MAX_RECORD_BYTES, check_columns, record_too_large};
use crate::reader::{Opened, Rows};
use crate::record::{Record, Row};
use crate::text::{Text, line_feeds};
use crate::{Format, InputOptions, Layout, Packing, Refusal, Wanted};

const DELIMITERS: &[u8] = b",;\t|";
const QUOTE_HINT: &str = "; a quote may be left unclosed there";

pub(crate) fn open(
    mut text: Text,
    format: Format,
    options: &InputOptions,
    wanted: &[Wanted],
) -> Result<Opened, Refusal> {
    if options
        .delimiter
        .is_some_and(|byte| !byte.is_ascii() || b"\"\r\n".contains(&byte))
    {
        return Err(Refusal::new(
            "`input.delimiter` must be an ASCII character other than a quote or a line break",
        ));
    }
    skip_empty_lines(&mut text)?;
    let announced = take_announced_delimiter(&mut text);
    let delimiters = match options.delimiter.or(announced) {
        Some(delimiter) => vec![delimiter],
        None if format == Format::Tsv => [b"\t", DELIMITERS].concat(),
        None => DELIMITERS.to_vec(),
    };
    // Reversed, since of equals `max_by_key` keeps the last.
    let samples = delimiters
        .iter()
        .rev()
        .map(|&delimiter| Sample::new(&text, delimiter));

    let (delimiter, header);
    if let Some(columns) = &options.columns {
        let fitting = |sample: &Sample| {
            sample
                .rows
                .iter()
                .filter(|row| row.len() == columns.len())
                .count()
        };
        delimiter = samples
            .max_by_key(fitting)
            .map_or(b',', |sample| sample.delimiter);
        header = Header::new(columns, wanted)?;
    } else {
        let samples: Vec<_> = samples.collect();
        if samples.iter().any(Sample::is_all_blank) {
            return Ok(None);
        }
        let located = samples
            .iter()
            .filter_map(|sample| Some((header::locate(&sample.rows, wanted)?, sample)));
        let Some(((index, _), sample)) = located.max_by_key(|((_, fit), _)| *fit) else {
            return samples[0].stop.clone().map_or(Ok(None), Err);
        };
        delimiter = sample.delimiter;
        header =
            Header::at(&sample.rows, index, wanted).map_err(|refusal| sample.explain(refusal))?;
        let (start, extent) = sample.extents[index];
        let len = start + extent.consumed;
        text.advance_lines(len, line_breaks(&text.rest()[..len]));
    }
    let layout = Layout {
        member: None,
        columns: header.distinct_names(),
        packing: Packing::Delimited(delimiter),
    };
    Ok(Some((
        layout,
        Box::new(CsvRows {
            text,
            delimiter,
            header,
            pieces: Vec::new(),
        }),
    )))
}

/// Leaves the window starting at the first line with anything on it, and as wide as a record can be.
fn skip_empty_lines(text: &mut Text) -> Result<(), Refusal> {
    loop {
        while !text.is_last() && text.rest().len() <= MAX_RECORD_BYTES {
            text.fill()?;
        }
        let rest = text.rest();
        let empty = &rest[..rest.len() - rest.trim_start_matches(['\r', '\n']).len()];
        let Some(last) = empty.rfind('\n') else {
            return Ok(());
        };
        text.advance(last + 1);
    }
}

/// Excel's `sep=;` line.
fn take_announced_delimiter(text: &mut Text) -> Option<u8> {
    let line = text.rest().split(['\r', '\n']).next()?;
    let &[b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] =
        line.trim_matches('"').as_bytes()
    else {
        return None;
    };
    text.advance(line.len());
    Some(delimiter)
}

/// The first rows that have anything in them, as one delimiter splits them.
struct Sample {
    delimiter: u8,
    rows: Vec<Vec<String>>,
    /// Where each row starts in the window, and how far it reaches.
    extents: Vec<(usize, Extent)>,
    /// What ended the sample early.
    stop: Option<Refusal>,
}

impl Sample {
    fn new(text: &Text, delimiter: u8) -> Self {
        let mut sample = Self {
            delimiter,
            rows: Vec::new(),
            extents: Vec::new(),
            stop: None,
        };
        let (mut start, mut pieces) = (0, Vec::new());
        while sample.rows.len() < MAX_HEADER_ROWS && !(text.is_last() && start == text.rest().len())
        {
            let (above, rest) = text.rest().split_at(start);
            let line = || text.line() + line_breaks(above);
            let extent = match split(rest, delimiter, text.is_last(), &mut pieces) {
                Split::Row(extent) => extent,
                Split::NeedsMore => {
                    return Self {
                        stop: sample
                            .rows
                            .is_empty()
                            .then(|| record_too_large(line(), QUOTE_HINT)),
                        ..sample
                    };
                }
                Split::Runaway => {
                    return Self {
                        stop: Some(runaway(line())),
                        ..sample
                    };
                }
            };
            let mut row = Row {
                text: rest[..extent.len].to_owned(),
                ..Row::default()
            };
            load(rest, &pieces, &mut row);
            if !header::is_blank(&row) {
                sample.rows.push(header::texts(&row));
                sample.extents.push((start, extent));
            }
            start += extent.consumed;
        }
        sample
    }

    /// Whether the whole file has nothing but delimiters and space.
    fn is_all_blank(&self) -> bool {
        self.rows.is_empty() && self.stop.is_none()
    }

    fn explain(&self, mut refusal: Refusal) -> Refusal {
        if let Some(stop) = &self.stop {
            return stop.clone();
        }
        if self.rows.iter().all(|row| row.len() == 1) {
            refusal.reason +=
                ". If its cells are not split by , ; | or a tab, set `input.delimiter`";
        }
        refusal
    }
}

struct CsvRows {
    text: Text,
    delimiter: u8,
    header: Header,
    pieces: Vec<Piece>,
}

impl Rows for CsvRows {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        while let Some(extent) = self.split_next()? {
            let source = &self.text.rest()[..extent.len];
            record.begin(self.text.line(), source);
            load(source, &self.pieces, &mut record.row);
            let inner_breaks = if extent.has_quotes {
                line_breaks(source)
            } else {
                0
            };
            self.text.advance_lines(extent.consumed, inner_breaks + 1);
            if header::is_blank(&record.row) || self.header.is_repeated_by(&record.row)? {
                continue;
            }
            if inner_breaks > 0 && self.has_swallowed_rows(record, extent)? {
                record.reject(
                    "a quoted cell spans lines that look like rows of their own".to_owned(),
                );
            } else if extent.has_stray_quote && self.delimiter != b'\t' {
                // Most writers of TSV never quote, so there such a cell is plain text.
                record.reject("a cell has text after its closing quote".to_owned());
            } else {
                self.header.pick(record);
            }
            return Ok(true);
        }
        Ok(false)
    }
}

impl CsvRows {
    fn split_next(&mut self) -> Result<Option<Extent>, Refusal> {
        loop {
            let (rest, is_last) = (self.text.rest(), self.text.is_last());
            if is_last && rest.is_empty() {
                return Ok(None);
            }
            // Joined files keep their byte-order marks.
            if rest.starts_with('\u{feff}') {
                self.text.advance_lines('\u{feff}'.len_utf8(), 0);
                continue;
            }
            match split(rest, self.delimiter, is_last, &mut self.pieces) {
                Split::Row(extent) if extent.len <= MAX_RECORD_BYTES => {
                    return check_columns(self.pieces.len()).map(|()| Some(extent));
                }
                Split::Row(_) => return Err(record_too_large(self.text.line(), QUOTE_HINT)),
                Split::NeedsMore => self.text.fill_for_record(QUOTE_HINT)?,
                Split::Runaway => return Err(runaway(self.text.line())),
            }
        }
    }

    /// Judges a row that spans lines. Two stray quotes can make valid CSV of several rows.
    fn has_swallowed_rows(&self, record: &Record, extent: Extent) -> Result<bool, Refusal> {
        let width = self.header.width();
        let lines = record
            .source()
            .split(['\n', '\r'])
            .filter(|line| !line.is_empty());
        let mut widths = lines.map(|line| line.split(char::from(self.delimiter)).count());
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

fn runaway(line: u64) -> Refusal {
    Refusal::new(format!(
        "a quote in the row at line {line} is not closed, so the rows after it cannot be told apart; the file may be cut off"
    ))
}

/// Counts LF, CRLF and lone CR.
fn line_breaks(text: &str) -> u64 {
    let bytes = text.as_bytes();
    let lone_returns =
        memchr::memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
    line_feeds(text) + lone_returns.count() as u64
}

/// Splits a packed row again.
pub(crate) fn unpack(source: &str, delimiter: u8, row: &mut Row) {
    let mut pieces = Vec::new();
    split(source, delimiter, true, &mut pieces);
    row.text.push_str(source);
    load(source, &pieces, row);
}
