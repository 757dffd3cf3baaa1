//! Aligned columns.

use std::fmt::Display;
use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::harmless;

pub struct Table {
    rows: Vec<Vec<String>>,
    numeric: Range<usize>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl Display>) -> Self {
        let mut table = Self {
            rows: Vec::new(),
            numeric: 0..0,
        };
        table.row(header);
        table
    }

    /// Aligns these columns to the right.
    pub fn numeric(self, numeric: Range<usize>) -> Self {
        Self { numeric, ..self }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Display>) {
        let cells = cells.into_iter().map(|cell| cell.to_string());
        let cells = cells.map(|cell| harmless(&cell).into_owned());
        self.rows.push(cells.collect());
    }

    pub fn labelled_row(&mut self, label: &str, cells: impl IntoIterator<Item = impl Display>) {
        let cells = cells.into_iter().map(|cell| cell.to_string());
        self.row([label.to_owned()].into_iter().chain(cells));
    }

    /// Each indented by two spaces.
    pub fn lines(&self) -> Vec<String> {
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.width()).max().unwrap_or_default()
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        let line = |row: &Vec<String>| {
            let mut line = String::new();
            for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
                let padding = " ".repeat(width - cell.width());
                let (first, second) = match self.numeric.contains(&column) {
                    true => (&padding, cell),
                    false => (cell, &padding),
                };
                line.extend(["  ", first, second]);
            }
            line.trim_end().to_owned()
        };
        self.rows.iter().map(line).collect()
    }
}
