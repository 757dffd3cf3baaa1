//! The lines that tools write around their rows, and that cannot be records.

use crate::cell::Row;
use crate::refusal::{Refusal, listed};

/// Those of the W3C's extended log format.
const DIRECTIVES: [&str; 7] = [
    "#Version:",
    "#Fields:",
    "#Software:",
    "#Date:",
    "#Start-Date:",
    "#End-Date:",
    "#Remark:",
];

/// The names in a `#Fields:` line among a text's first remarks.
pub(super) fn declared_columns(text: &str) -> Option<Vec<String>> {
    let remarks = text.split(['\r', '\n']).filter(|line| !line.is_empty());
    remarks
        .take_while(|line| line.starts_with('#'))
        .find_map(fields_of)
}

/// A line whose names are parted otherwise than its tag is an ordinary header.
fn fields_of(line: &str) -> Option<Vec<String>> {
    let (names, separator) = match line.strip_prefix("#Fields: ") {
        Some(names) => (names, ' '),
        None => (line.strip_prefix("#fields\t")?, '\t'),
    };
    let is_delimiter = |char| char != separator && ",;|\t".contains(char);
    let split = names.split(separator).filter(|name| !name.is_empty());
    (!names.contains(is_delimiter)).then(|| split.map(String::from).collect())
}

pub(super) struct Framing {
    /// What a log's first `#Fields:` line names.
    declared: Option<Vec<String>>,
}

impl Framing {
    pub fn new(declared: Option<Vec<String>>) -> Self {
        Self { declared }
    }

    /// A row that is as wide as the header can be framing only if it starts with one of these.
    #[inline]
    pub fn may_start(source: &str) -> bool {
        matches!(source.as_bytes(), [b'#' | b'-' | b'+', ..])
    }

    pub fn includes(&self, source: &str, row: &Row, width: usize) -> Result<bool, Refusal> {
        let cells = row.values.len();
        if let Some(remark) = source.strip_prefix('#') {
            if let (Some(first), Some(names)) = (&self.declared, fields_of(source))
                && *first != names
            {
                return Err(Refusal::new(format!(
                    "line {} is a second header, with other columns or another order: {}",
                    row.line,
                    listed(names)
                )));
            }
            let has_digit = |text: &str| text.contains(|char: char| char.is_ascii_digit());
            // A row whose id is `#1001` has its quantity and its time further on.
            let is_prose = remark.starts_with(|first: char| !first.is_ascii_digit())
                && row.cells().skip(1).all(|cell| !has_digit(&cell.to_text()));
            return Ok(DIRECTIVES.iter().any(|tag| source.starts_with(tag))
                || self.declared.is_some() && is_zeek_directive(remark)
                || cells != width && is_prose);
        }
        let is_rule = source.contains("--") && !source.contains(char::is_alphanumeric);
        Ok(is_rule || cells == 1 && width > 1 && is_footer(source.trim()))
    }
}

fn is_zeek_directive(remark: &str) -> bool {
    matches!(
        remark.split(['\t', ' ']).next(),
        Some(
            "separator"
                | "set_separator"
                | "empty_field"
                | "unset_field"
                | "path"
                | "open"
                | "fields"
                | "types"
                | "close"
        )
    )
}

/// What psql, sqlcmd and SQL*Plus print below a result.
fn is_footer(line: &str) -> bool {
    let count = line.trim_matches(['(', ')', '.']).split_once(' ');
    let is_count = count.is_some_and(|(number, words)| {
        number.parse::<u64>().is_ok()
            && matches!(words.split(' ').next(), Some("row" | "rows" | "row(s)"))
    });
    is_count || line == "\\." || line.starts_with("Completion time: ")
}
