//! Splits delimited text into cells.
//!
//! The `csv` crate never fails on quoting: it reads an unclosed quote to the end of the file and a
//! stray one as text, so rows can vanish into a cell. This splitter reports both.

use memchr::{memchr, memchr2, memchr3};

use crate::limits::MAX_COLUMNS;
use crate::record::{Row, Value};

/// A cell's place in its row, without its quotes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    start: usize,
    end: usize,
    /// The character that escapes quotes in this cell, if it has any.
    escape: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Split {
    Row(Extent),
    /// The text ends before it is clear where the row does.
    NeedsMore,
    /// A quote opens a cell, and nothing on its line closes it properly.
    Runaway,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent {
    pub len: usize,
    /// The length with the line break.
    pub consumed: usize,
    pub has_quotes: bool,
    /// A cell has text after its closing quote, and was taken as it stands.
    pub has_stray_quote: bool,
}

/// Splits the first row of `text`. `is_last` says that no more text follows.
pub(super) fn split(text: &str, delimiter: u8, is_last: bool, pieces: &mut Vec<Piece>) -> Split {
    let scan = Scan {
        bytes: text.as_bytes(),
        delimiter,
        is_last,
    };
    let bytes = scan.bytes;
    let mut extent = Extent::default();
    let mut start = 0;
    pieces.clear();
    loop {
        let mut quoted = None;
        let opening = scan.skip_spaces(start);
        if bytes.get(opening) == Some(&b'"') {
            extent.has_quotes = true;
            match scan.quoted_cell(opening + 1) {
                Closing::Found(piece, end) => quoted = Some((piece, end)),
                Closing::NeedsMore => return Split::NeedsMore,
                Closing::Stray(at) if memchr2(b'\n', b'\r', &bytes[start..at]).is_none() => {
                    extent.has_stray_quote = true
                }
                Closing::Stray(_) | Closing::None => return Split::Runaway,
            }
        }
        let (piece, end) = quoted.unwrap_or_else(|| {
            let end = memchr3(delimiter, b'\n', b'\r', &bytes[start..])
                .map_or(bytes.len(), |at| start + at);
            (
                Piece {
                    start,
                    end,
                    escape: None,
                },
                end,
            )
        });
        // One cell past the limit is enough to refuse the row.
        if pieces.len() <= MAX_COLUMNS {
            pieces.push(piece);
        }
        let line_break = match bytes[end..] {
            [next, ..] if next == delimiter => {
                start = end + 1;
                continue;
            }
            [] | [b'\r'] if !is_last => return Split::NeedsMore,
            [] => 0,
            [b'\r', b'\n', ..] => 2,
            _ => 1,
        };
        return Split::Row(Extent {
            len: end,
            consumed: end + line_break,
            ..extent
        });
    }
}

enum Closing {
    /// The cell, and the place of the delimiter or line break after it.
    Found(Piece, usize),
    Stray(usize),
    None,
    NeedsMore,
}

struct Scan<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    is_last: bool,
}

impl Scan<'_> {
    #[inline]
    fn skip_spaces(&self, mut at: usize) -> usize {
        while self.bytes.get(at) == Some(&b' ') && self.delimiter != b' ' {
            at += 1;
        }
        at
    }

    /// Spark escapes a quote as `\"`. That reading is tried only where the standard one fails.
    fn quoted_cell(&self, start: usize) -> Closing {
        let standard = self.close(start, b'"');
        if matches!(standard, Closing::Stray(_) | Closing::None)
            && let first_quote = memchr(b'"', &self.bytes[start..])
            && first_quote.is_some_and(|at| self.bytes[start + at - 1] == b'\\')
            && let escaped @ (Closing::Found(..) | Closing::NeedsMore) = self.close(start, b'\\')
        {
            return escaped;
        }
        standard
    }

    fn close(&self, start: usize, escape: u8) -> Closing {
        let mut piece = Piece {
            start,
            end: start,
            escape: None,
        };
        while let Some(offset) = memchr2(b'"', escape, &self.bytes[piece.end..]) {
            piece.end += offset;
            match self.bytes[piece.end..] {
                [first, second, ..] if first == escape && (second == b'"' || second == escape) => {
                    piece.escape = Some(escape);
                    piece.end += 2;
                }
                [b'"', ..] => {
                    let end = self.skip_spaces(piece.end + 1);
                    return match self.bytes.get(end) {
                        None | Some(b'\n' | b'\r') => Closing::Found(piece, end),
                        Some(&next) if next == self.delimiter => Closing::Found(piece, end),
                        Some(_) => Closing::Stray(piece.end),
                    };
                }
                _ => piece.end += 1,
            }
        }
        if self.is_last {
            Closing::None
        } else {
            Closing::NeedsMore
        }
    }
}

/// Gives `row`, whose text must be a copy of `source`, the cells that were split from `source`.
#[inline]
pub(super) fn load(source: &str, pieces: &[Piece], row: &mut Row) {
    for piece in pieces {
        let range = match piece.escape {
            None => piece.start..piece.end,
            Some(escape) => {
                let start = row.text.len();
                unescape(
                    &source[piece.start..piece.end],
                    escape.into(),
                    &mut row.text,
                );
                start..row.text.len()
            }
        };
        row.values.push(Value::Text(range));
    }
}

fn unescape(mut text: &str, escape: char, out: &mut String) {
    while let Some((before, after)) = text.split_once(escape) {
        let escaped = after
            .chars()
            .next()
            .filter(|&next| next == '"' || next == escape);
        out.push_str(before);
        out.push(escaped.unwrap_or(escape));
        text = &after[usize::from(escaped.is_some())..];
    }
    out.push_str(text);
}
