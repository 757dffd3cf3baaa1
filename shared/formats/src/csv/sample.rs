//! A file's first rows, from which its delimiter and header are found.

use super::rows::{QUOTE_HINT, line_breaks, runaway};
use crate::cell::Row;
use crate::header;
use crate::limits::{MAX_HEADER_ROWS, record_too_large};
use crate::refusal::Refusal;
use crate::split::{Dialect, Extent, Split, Splitter};
use crate::text::Text;

/// The first rows that have anything in them, as one delimiter splits them.
pub(super) struct Sample {
    pub dialect: Dialect,
    pub rows: Vec<Vec<String>>,
    /// Where each row starts in the window, and how far it reaches.
    pub extents: Vec<(usize, Extent)>,
    /// What ended the sample early.
    pub stop: Option<Refusal>,
}

impl Sample {
    pub fn new(text: &Text, dialect: Dialect) -> Self {
        let mut sample = Self {
            dialect,
            rows: Vec::new(),
            extents: Vec::new(),
            stop: None,
        };
        let mut splitter = Splitter::new(dialect);
        let mut row = Row::default();
        let mut start = 0;
        while sample.rows.len() < MAX_HEADER_ROWS && !(text.is_last() && start == text.rest().len())
        {
            let (above, rest) = text.rest().split_at(start);
            let line = || text.line() + line_breaks(above);
            let extent = match splitter.split(rest, text.is_last(), &mut row) {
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
            if !header::is_blank(&row) {
                sample.rows.push(header::texts(&row));
                sample.extents.push((start, extent));
            }
            start += extent.consumed;
        }
        sample
    }

    /// Whether the whole file has nothing but delimiters and space.
    pub fn is_all_blank(&self) -> bool {
        self.rows.is_empty() && self.stop.is_none()
    }

    pub fn explain(&self, mut refusal: Refusal) -> Refusal {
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
