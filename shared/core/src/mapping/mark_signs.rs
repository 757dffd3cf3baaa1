//! Signs, across a source without `input.decimal`, that a number's point may mark thousands.

use meterpost_formats::Record;

use crate::value::{
    number::{has_decimal_comma, may_group_thousands},
    quoted,
};

/// The first sign of each kind, with its line.
#[derive(Default)]
pub struct MarkSigns {
    point: Option<String>,
    comma: Option<String>,
}

impl MarkSigns {
    /// Whether numbers still need noting.
    #[inline(always)]
    pub fn minds_points(signs: Option<&MarkSigns>) -> bool {
        signs.is_some_and(|signs| signs.point.is_none())
    }

    /// `text` is what a numeric field has read.
    #[inline]
    pub fn note_number(&mut self, text: &str, record: &Record) {
        if self.point.is_none() && may_group_thousands(text) {
            self.point = Some(placed(text, record));
        }
    }

    /// Any column counts, since one program wrote them all.
    #[inline]
    pub fn note_record(&mut self, record: &Record) {
        if self.comma.is_none() {
            self.comma = record
                .cells_with_comma()
                .find(|text| has_decimal_comma(text))
                .map(|text| placed(text, record));
        }
    }

    #[inline(always)]
    pub fn doubt(&self) -> Option<String> {
        Some(doubt(self.comma.as_ref()?, self.point.as_ref()?))
    }
}

#[cold]
fn doubt(comma: &str, point: &str) -> String {
    format!(
        "the point in {point} may mark thousands, as the file also has {comma}; set `input.decimal` to \",\" or \".\""
    )
}

fn placed(text: &str, record: &Record) -> String {
    format!("{} (line {})", quoted(text), record.line())
}
