//! Finds a table's header among its first rows, and the wanted columns in that header.

use std::cmp::Reverse;
use std::collections::HashSet;

use crate::cell::{Cell, Row, Value};
use crate::limits::check_columns;
use crate::path::{self, Found, Wanted, same_name, trim_name};
use crate::record::{Picks, Record};
use crate::refusal::{Refusal, listed};

/// A table's columns, and where the wanted fields are among them.
#[derive(Debug)]
pub(crate) struct Header {
    names: Vec<String>,
    picks: Picks,
    /// By [`outline`], whether any name has it.
    outlines: [bool; 256],
}

impl Header {
    pub fn new(names: &[String], wanted: &[Wanted]) -> Result<Self, Refusal> {
        check_columns(names.len())?;
        let name = |(index, name): (usize, &String)| match trim_name(name) {
            "" => format!("column_{}", index + 1),
            name => name.to_owned(),
        };
        let names: Vec<String> = names.iter().enumerate().map(name).collect();
        let mut picks = Picks::new(wanted);
        picks.locate(|path| find_column(path, &names));
        let mut outlines = [false; 256];
        for outline in names.iter().filter_map(|name| outline(name.as_bytes())) {
            outlines[usize::from(outline)] = true;
        }

        let (mut missing, mut twice) = (Vec::new(), Vec::new());
        for (field, place) in wanted.iter().zip(&picks.places) {
            match place {
                Found::Nowhere if field.required => missing.push(field.path.as_str()),
                Found::Twice => twice.push(field.path.as_str()),
                _ => {}
            }
        }
        let problem = if !missing.is_empty() {
            format!("there is no column {}", listed(missing))
        } else if !twice.is_empty() {
            format!("the column {} appears twice", listed(twice))
        } else {
            return Ok(Self {
                names,
                picks,
                outlines,
            });
        };
        Err(Refusal::new(format!(
            "{problem}; the columns found are {}",
            listed(&names)
        )))
    }

    /// Takes the row at `index` as the header, and the rows above it as a title.
    pub fn at(rows: &[Vec<String>], index: usize, wanted: &[Wanted]) -> Result<Self, Refusal> {
        let names = &rows[index];
        let header = Self::new(names, wanted).map_err(|mut refusal| {
            if matched(names, wanted) == 0 && !wanted.is_empty() {
                refusal.reason += ". If the file has no header, set `input.columns`";
            }
            refusal
        })?;
        // Of joined files, the first may lack a column that the next one has.
        let is_header =
            |row: &[String]| filled(row) > 1 && matched(row, wanted) * 2 > matched(names, wanted);
        let is_record = |row: &&Vec<String>| {
            looks_like_data(row, names) || is_header(&rows[0]) && looks_like_data(row, &rows[0])
        };
        if let Some(row) = rows[..index].iter().find(is_record) {
            return Err(Refusal::new(format!(
                "a row above the header looks like a record: {}. Move the header to the top",
                listed(row)
            )));
        }
        Ok(header)
    }

    pub fn width(&self) -> usize {
        self.names.len()
    }

    /// The names, with repeats numbered so that they can be the members of one object.
    pub fn distinct_names(&self) -> Vec<String> {
        let mut taken: HashSet<String> = self.names.iter().cloned().collect();
        let mut seen = HashSet::new();
        let distinct = |name: &'_ String| {
            if seen.insert(name.clone()) {
                return name.clone();
            }
            let mut numbered = (2..).map(|number| format!("{name}_{number}"));
            numbered
                .find(|candidate| taken.insert(candidate.clone()))
                .unwrap_or_default()
        };
        self.names.iter().map(distinct).collect()
    }

    /// The name of the column at `index`, if a wanted field reads it.
    pub fn wanted_name(&self, index: usize) -> Option<&str> {
        let is_here = |place: &Found| matches!(place, Found::At { index: at, .. } if *at == index);
        self.picks
            .places
            .iter()
            .any(is_here)
            .then(|| self.names[index].as_str())
    }

    /// A quick test that nearly every record passes: one that does is neither blank nor a header.
    #[inline]
    pub fn is_surely_data(&self, row: &Row) -> bool {
        let is_data = |value: &Value| {
            matches!(value, Value::Text(span) if outline(&row.text.as_bytes()[span.range()])
                .is_some_and(|outline| !self.outlines[usize::from(outline)]))
        };
        matches!(&row.values[..], [first, second, ..] if is_data(first) && is_data(second))
    }

    /// Whether the row is this header once more, as in files that were joined.
    /// Another header would change the meaning of every row below, so it refuses the file.
    pub fn is_repeated_by(&self, row: &Row) -> Result<bool, Refusal> {
        let is_name = |cell: Cell<'_>| matches!(cell, Cell::Text(text) if self.names.iter().any(|name| name.eq_ignore_ascii_case(text.trim_ascii())));
        let filled = || {
            row.cells()
                .enumerate()
                .filter(|(_, cell)| *cell != Cell::Text(""))
        };
        // Two cells are enough to let nearly every record pass.
        if !filled().take(2).any(|(_, cell)| is_name(cell))
            || row.values.len() != self.width()
            || filled().filter(|(_, cell)| is_name(*cell)).count() * 2 <= self.width()
        {
            return Ok(false);
        }
        if filled().all(|(index, cell)| same_name(&cell.to_text(), &self.names[index])) {
            return Ok(true);
        }
        Err(Refusal::new(format!(
            "line {} is a second header, with other columns or another order: {}",
            row.line,
            listed(texts(row))
        )))
    }

    /// Picks the wanted fields from the record's row, or rejects a row of another width.
    #[inline]
    pub fn pick(&self, record: &mut Record) {
        let (cells, width) = (record.row.values.len(), self.width());
        if cells == width {
            record.pick(&self.picks);
        } else {
            record.reject(format!(
                "the row has {cells} cells, but the header has {width}"
            ));
        }
    }
}

/// A digest of a text that starts and ends with visible ASCII. Its case plays no part.
#[inline]
fn outline(text: &[u8]) -> Option<u8> {
    let (first, last) = (*text.first()?, *text.last()?);
    let digest = (first | 0x20).wrapping_mul(31) ^ (last | 0x20).wrapping_mul(7) ^ text.len() as u8;
    (first.is_ascii_graphic() && last.is_ascii_graphic()).then_some(digest)
}

/// Some tools write the header as a remark: `# account,gb`, or `#Fields: account,gb`.
fn find_column(path: &str, names: &[String]) -> Found {
    match path::find(path, names.iter()) {
        Found::Nowhere
            if let Some(remark) = names.first().and_then(|name| name.strip_prefix('#')) =>
        {
            let name = remark.strip_prefix("Fields:").unwrap_or(remark);
            path::find(path, [name].into_iter())
        }
        found => found,
    }
}

/// How well a row serves as the header. More is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fit {
    wanted_columns: usize,
    rows_as_wide: usize,
    width: usize,
}

/// The index of the row that names the most wanted columns, or else of the first plausible one.
pub(crate) fn locate(rows: &[Vec<String>], wanted: &[Wanted]) -> Option<(usize, Fit)> {
    let as_wide = |row: &[String]| rows.iter().filter(|other| other.len() == row.len()).count();
    let fullest = rows.iter().map(|row| filled(row)).max()?;
    let rank = |&(index, row): &(usize, &Vec<String>)| {
        let is_full = filled(row) * 2 > fullest;
        // A header that names wanted columns needs no support from the rows below it.
        match matched(row, wanted) {
            0 => (0, is_full, as_wide(row), row.len(), Reverse(index)),
            count => (count, is_full, 0, 0, Reverse(index)),
        }
    };
    let (index, row) = rows.iter().enumerate().max_by_key(rank)?;
    let rows_as_wide = if row.len() > 1 { as_wide(row) } else { 0 };
    Some((
        index,
        Fit {
            wanted_columns: matched(row, wanted),
            rows_as_wide,
            width: row.len(),
        },
    ))
}

/// Optional fields count only if none is required. Or else a later header that has one more of them
/// would win, and all the rows above it would pass for a title.
pub(crate) fn matched(row: &[String], wanted: &[Wanted]) -> usize {
    let has_required = wanted.iter().any(|field| field.required);
    wanted
        .iter()
        .filter(|field| field.required == has_required)
        .filter(|field| find_column(field.path.as_str(), row) != Found::Nowhere)
        .count()
}

fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// Sorting a sheet can sink its header, and the rows above it must not pass for a title.
fn looks_like_data(row: &[String], header: &[String]) -> bool {
    let is_number = |cell: &String| {
        cell.contains(|c: char| c.is_ascii_digit())
            && cell.trim().replace(',', "").parse::<f64>().is_ok()
    };
    row.len() == header.len() && filled(row) * 2 > filled(header) && row.iter().any(is_number)
}

/// Whether the row has nothing in it, like the `,,,` that spreadsheets leave below a table.
#[inline]
pub(crate) fn is_blank(row: &Row) -> bool {
    row.cells()
        .all(|cell| matches!(cell, Cell::Text(text) if trim_name(text).is_empty()))
}

pub(crate) fn texts(row: &Row) -> Vec<String> {
    row.cells().map(Cell::to_text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_test_passes_no_header_and_no_blank_row() {
        const TEXTS: [&str; 12] = [
            "id", "ID", " id", "gb", "Gb ", "é", "É", "", " ", "\u{a0}", "a1", "7",
        ];
        let mut passed = 0;
        for seed in 0..5000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut texts = || [(); 3].map(|()| TEXTS[random.usize(..TEXTS.len())]);
            let header = Header::new(&texts().map(String::from), &[]).unwrap();
            let mut row = Row::default();
            texts().iter().for_each(|text| row.push(Cell::Text(text)));
            if header.is_surely_data(&row) {
                assert!(
                    !is_blank(&row) && header.is_repeated_by(&row) == Ok(false),
                    "{row:?}"
                );
                passed += 1;
            }
        }
        assert!(passed > 100, "{passed}");
    }
}
