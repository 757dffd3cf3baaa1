//! CSV and its kin: any one-byte delimiter, any line ends, a title above the header.

mod framing;
mod rows;
mod sample;

use framing::Framing;
use rows::{CsvRows, line_breaks};
use sample::Sample;

use crate::header::{self, Header};
use crate::layout::{Layout, Packing};
use crate::limits::{MAX_RECORD_BYTES, check_empty_lines};
use crate::options::{Format, InputOptions, Quote};
use crate::path::Wanted;
use crate::record::Opened;
use crate::refusal::Refusal;
use crate::split::Dialect;
use crate::text::Text;

const DELIMITERS: &[u8] = b",;\t|";

pub(crate) fn open(
    mut text: Text,
    format: Format,
    options: &InputOptions,
    wanted: &[Wanted],
) -> Result<Opened, Refusal> {
    let quote = match options.quote {
        Quote::Double => Some(b'"'),
        Quote::Single => Some(b'\''),
        Quote::None => None,
    };
    let is_taken = |sign: u8| !sign.is_ascii() || b"\r\n".contains(&sign) || Some(sign) == quote;
    if options.delimiter.is_some_and(is_taken) {
        return Err(Refusal::new(
            "`input.delimiter` must be an ASCII character other than a quote or a line break",
        ));
    }
    // A quote that escapes itself is the standard.
    let escape = options.escape.filter(|escape| !is_taken(*escape));
    skip_empty_lines(&mut text)?;
    let announced = take_announced_delimiter(&mut text);
    let declared = framing::declared_columns(text.rest());
    let delimiters = match options.delimiter.or(announced) {
        Some(delimiter) => vec![delimiter],
        None if format == Format::Tsv => [b"\t", DELIMITERS].concat(),
        None if declared.is_some() => [DELIMITERS, b" "].concat(),
        None => DELIMITERS.to_vec(),
    };
    // Reversed, since of equals `max_by_key` keeps the last.
    let dialects = delimiters.iter().rev().map(|&delimiter| Dialect {
        delimiter,
        quote,
        escape,
    });
    let samples: Vec<_> = dialects
        .map(|dialect| Sample::new(&text, dialect))
        .collect();
    let declared =
        declared.filter(|names| samples.iter().any(|sample| is_log(sample, names, wanted)));

    let (dialect, header) = match options.columns.as_ref().or(declared.as_ref()) {
        Some(columns) => {
            let fitting = |sample: &&Sample| {
                let rows = sample.rows.iter();
                rows.filter(|row| row.len() == columns.len()).count()
            };
            let sample = samples.iter().max_by_key(fitting).unwrap_or(&samples[0]);
            (sample.dialect, Header::new(columns, wanted)?)
        }
        None => match take_header(&mut text, &samples, wanted)? {
            Some(found) => found,
            None => return Ok(None),
        },
    };
    let layout = Layout {
        member: None,
        columns: header.distinct_names(),
        packing: match dialect == Dialect::standard(dialect.delimiter) {
            true => Packing::Delimited(dialect.delimiter),
            false => Packing::Cells,
        },
    };
    let rows = CsvRows::new(text, dialect, header, Framing::new(declared));
    Ok(Some((layout, Box::new(rows))))
}

/// Whether the rows below the remarks fit the names that these declare, and have no header of their own.
fn is_log(sample: &Sample, names: &[String], wanted: &[Wanted]) -> bool {
    let mut rows = sample
        .rows
        .iter()
        .filter(|row| !row[0].starts_with('#'))
        .peekable();
    rows.peek().is_none()
        || rows.clone().any(|row| row.len() == names.len())
            && rows.all(|row| header::matched(row, wanted) * 2 <= header::matched(names, wanted))
}

/// Leaves the window after the header. `None` for a file with nothing in it.
fn take_header(
    text: &mut Text,
    samples: &[Sample],
    wanted: &[Wanted],
) -> Result<Option<(Dialect, Header)>, Refusal> {
    if samples.iter().any(Sample::is_all_blank) {
        return Ok(None);
    }
    let located = samples
        .iter()
        .filter_map(|sample| Some((header::locate(&sample.rows, wanted)?, sample)));
    let Some(((index, _), sample)) = located.max_by_key(|((_, fit), _)| *fit) else {
        return samples[0].stop.clone().map_or(Ok(None), Err);
    };
    let header =
        Header::at(&sample.rows, index, wanted).map_err(|refusal| sample.explain(refusal))?;
    let (start, extent) = sample.extents[index];
    let len = start + extent.consumed;
    text.advance_lines(len, line_breaks(&text.rest()[..len]));
    Ok(Some((sample.dialect, header)))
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
        check_empty_lines(text.line() - 1)?;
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
