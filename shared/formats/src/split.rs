//! Splits delimited text into cells.
//!
//! The `csv` crate never fails on quoting: it reads an unclosed quote to the end of the file and a
//! stray one as text, so rows can vanish into a cell. This splitter reports both.

use memchr::{memchr, memchr2};

use crate::cell::{Row, Span, Value};
use crate::limits::MAX_COLUMNS;
use crate::scan::{self, Places, any_of};

/// The signs of a delimited text. All are ASCII.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
}

impl Dialect {
    pub fn standard(delimiter: u8) -> Self {
        Self {
            delimiter,
            quote: Some(b'"'),
            escape: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Split {
    Row(Extent),
    /// The text ends before it is clear where the row does.
    NeedsMore,
    /// A quote opens a cell, and nothing on its line closes it properly.
    Runaway,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent {
    pub len: usize,
    /// The length with the line break.
    pub consumed: usize,
    pub has_quotes: bool,
    pub has_escapes: bool,
    /// A cell has text after its closing quote, and was taken as it stands.
    pub has_stray_quote: bool,
}

/// How a cell writes the signs that it holds.
#[derive(Clone, Copy, Debug)]
enum Escapes {
    /// Before a quote, or before itself.
    OfQuotes(u8),
    /// `input.escape`, and in a quoted cell a doubled quote too.
    Stated { is_quoted: bool },
}

pub(crate) struct Splitter {
    pub dialect: Dialect,
    /// The row's cells that are not their own text, by index.
    escaped: Vec<(usize, Escapes)>,
}

impl Splitter {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            escaped: Vec::new(),
        }
    }

    /// Overwrites `row` with the first row of `text`. `is_last` says that no more text follows.
    #[inline]
    pub fn split(&mut self, text: &str, is_last: bool, row: &mut Row) -> Split {
        let bytes = text.as_bytes();
        let Dialect {
            delimiter,
            quote,
            escape,
        } = self.dialect;
        let [quote, escape] = [quote, escape].map(|sign| sign.unwrap_or(b'\n'));
        let mut signs = Places::new(bytes, any_of([delimiter, b'\n', b'\r', quote, escape]));
        let mut extent = Extent::default();
        let mut start = 0;
        row.values.clear();
        self.escaped.clear();
        let end = loop {
            let mut end = signs.next().unwrap_or(bytes.len());
            let mut cell = Span::new(start, end);
            match bytes.get(end) {
                Some(&sign) if sign == delimiter => {}
                None | Some(b'\n' | b'\r') => {}
                Some(_) => {
                    let index = row.values.len();
                    match self.cell_with_signs(bytes, is_last, start, index, &mut extent) {
                        Ok(found) => (cell, end) = found,
                        Err(split) => return split,
                    }
                    signs.skip_to(end + 1);
                }
            }
            // One cell past the limit is enough to refuse the row.
            if row.values.len() <= MAX_COLUMNS {
                row.values.push(Value::Text(cell));
            }
            if bytes.get(end) != Some(&delimiter) {
                break end;
            }
            start = end + 1;
        };
        let line_break = match bytes[end..] {
            [] | [b'\r'] if !is_last => return Split::NeedsMore,
            [] => 0,
            [b'\r', b'\n', ..] => 2,
            _ => 1,
        };
        row.text.clear();
        row.text.push_str(&text[..end]);
        if !self.escaped.is_empty() {
            self.unescape(text, row);
        }
        Split::Row(Extent {
            len: end,
            consumed: end + line_break,
            ..extent
        })
    }

    /// A cell that has a quote or an escape, and the place of the delimiter or line break after it.
    fn cell_with_signs(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        start: usize,
        index: usize,
        extent: &mut Extent,
    ) -> Result<(Span, usize), Split> {
        let scan = Scan {
            bytes,
            dialect: self.dialect,
            is_last,
        };
        let opening = scan.skip_spaces(start);
        let mut quoted = None;
        if let Some(quote) = self.dialect.quote
            && bytes.get(opening) == Some(&quote)
        {
            extent.has_quotes = true;
            match scan.quoted_cell(opening + 1, quote) {
                Closing::Found(cell) => quoted = Some(cell),
                Closing::NeedsMore => return Err(Split::NeedsMore),
                Closing::Stray(at) if memchr2(b'\n', b'\r', &bytes[start..at]).is_none() => {
                    extent.has_stray_quote = true
                }
                Closing::Stray(_) | Closing::None => return Err(Split::Runaway),
            }
        }
        let cell = quoted.unwrap_or_else(|| scan.unquoted_cell(start));
        if let Some(escapes) = cell.escapes
            && index <= MAX_COLUMNS
        {
            extent.has_escapes = true;
            self.escaped.push((index, escapes));
        }
        Ok((cell.text, cell.end))
    }

    fn unescape(&self, source: &str, row: &mut Row) {
        let Dialect { quote, escape, .. } = self.dialect;
        let is = |sign: Option<u8>, char: char| sign.map(char::from) == Some(char);
        for &(index, escapes) in &self.escaped {
            let Value::Text(cell) = &mut row.values[index] else {
                continue;
            };
            let start = row.text.len();
            let mut chars = source[cell.range()].chars().peekable();
            while let Some(char) = chars.next() {
                let meant = chars.peek().and_then(|&next| match escapes {
                    Escapes::OfQuotes(sign) => {
                        (is(Some(sign), char) && (is(quote, next) || next == char)).then_some(next)
                    }
                    Escapes::Stated { .. } if is(escape, char) => match next {
                        'n' => Some('\n'),
                        'r' => Some('\r'),
                        't' => Some('\t'),
                        // `\N` is for `input.nulls` to read.
                        'N' => None,
                        _ => Some(next),
                    },
                    Escapes::Stated { is_quoted } => {
                        (is_quoted && is(quote, char) && next == char).then_some(next)
                    }
                });
                if meant.is_some() {
                    chars.next();
                }
                row.text.push(meant.unwrap_or(char));
            }
            *cell = Span::new(start, row.text.len());
        }
    }
}

struct FoundCell {
    /// Without its quotes.
    text: Span,
    escapes: Option<Escapes>,
    /// The place of the delimiter or line break after it.
    end: usize,
}

enum Closing {
    Found(FoundCell),
    Stray(usize),
    None,
    NeedsMore,
}

struct Scan<'a> {
    bytes: &'a [u8],
    dialect: Dialect,
    is_last: bool,
}

impl Scan<'_> {
    #[inline]
    fn skip_spaces(&self, mut at: usize) -> usize {
        while self.bytes.get(at) == Some(&b' ') && self.dialect.delimiter != b' ' {
            at += 1;
        }
        at
    }

    fn ends_cell(&self, at: usize) -> bool {
        let ends = |&byte: &u8| matches!(byte, b'\n' | b'\r') || byte == self.dialect.delimiter;
        self.bytes.get(at).is_none_or(ends)
    }

    fn unquoted_cell(&self, start: usize) -> FoundCell {
        let mut end = start;
        let mut escapes = None;
        while !self.ends_cell(end) {
            if Some(self.bytes[end]) == self.dialect.escape && end + 1 < self.bytes.len() {
                escapes = Some(Escapes::Stated { is_quoted: false });
                end += 1;
            }
            end += 1;
        }
        FoundCell {
            text: Span::new(start, end),
            escapes,
            end,
        }
    }

    /// Spark escapes a quote as `\"`. That reading is tried only where the standard one fails.
    fn quoted_cell(&self, start: usize, quote: u8) -> Closing {
        if let Some(escape) = self.dialect.escape {
            return self.close(start, quote, escape);
        }
        let standard = self.close(start, quote, quote);
        if matches!(standard, Closing::Stray(_) | Closing::None)
            && let first_quote = memchr(quote, &self.bytes[start..])
            && first_quote.is_some_and(|at| self.bytes[start + at - 1] == b'\\')
            && let escaped @ (Closing::Found(..) | Closing::NeedsMore) =
                self.close(start, quote, b'\\')
        {
            return escaped;
        }
        standard
    }

    fn close(&self, start: usize, quote: u8, escape: u8) -> Closing {
        let is_stated = self.dialect.escape.is_some();
        let mut at = start;
        let mut escapes = None;
        while let Some(sign) = scan::first(self.bytes, at, any_of([quote, escape])) {
            at = sign;
            match self.bytes[at..] {
                [first, second, ..] if is_stated && (first == escape || second == quote) => {
                    escapes = Some(Escapes::Stated { is_quoted: true });
                    at += 2;
                }
                [first, second, ..] if first == escape && (second == quote || second == escape) => {
                    escapes = Some(Escapes::OfQuotes(escape));
                    at += 2;
                }
                [first, ..] if first == quote => {
                    let end = self.skip_spaces(at + 1);
                    if !self.ends_cell(end) {
                        return Closing::Stray(at);
                    }
                    return Closing::Found(FoundCell {
                        text: Span::new(start, at),
                        escapes,
                        end,
                    });
                }
                _ => at += 1,
            }
        }
        if self.is_last {
            Closing::None
        } else {
            Closing::NeedsMore
        }
    }
}
