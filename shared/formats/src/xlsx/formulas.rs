//! Formulas that were never calculated. Libraries that write workbooks leave that to Excel.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use calamine::{DataRef, Xlsx, XlsxError};
use memchr::memmem;
use quick_xml::events::Event;
use roaring::RoaringBitmap;

/// What a workbook's parts say about its formulas.
#[derive(Clone, Copy, Default)]
pub(super) struct Signs {
    may_have_formulas: bool,
    /// It asks to be calculated when it is opened, so a stored 0 is only a stand-in.
    asks_for_calculation: bool,
}

impl Signs {
    /// `span` is a piece of the part, which may be cut anywhere.
    pub fn note(&mut self, part: &str, span: &[u8]) {
        if part == "xl/workbook.xml" {
            self.asks_for_calculation |= asks_for_calculation(span);
        }
        self.may_have_formulas |= span.starts_with(b">")
            || span.starts_with(b"f>")
            || [b"/f>", b":f>"]
                .iter()
                .any(|end| memmem::find(span, *end).is_some());
    }
}

fn asks_for_calculation(xml: &[u8]) -> bool {
    let mut parser = quick_xml::Reader::from_reader(xml);
    loop {
        match parser.read_event() {
            Ok(Event::Start(tag) | Event::Empty(tag)) if tag.local_name().as_ref() == "calcPr" => {
                let setting = tag.try_get_attribute("fullCalcOnLoad").ok().flatten();
                return setting.is_some_and(|setting| matches!(&*setting.value, "1" | "true"));
            }
            Ok(Event::Eof) | Err(_) => return false,
            Ok(_) => {}
        }
    }
}

/// The rows that have such a formula, from 1, by column.
pub(super) fn uncalculated(
    workbook: &mut Xlsx<impl Read + Seek>,
    sheet: &str,
    signs: Signs,
) -> Result<BTreeMap<usize, RoaringBitmap>, XlsxError> {
    let mut found = BTreeMap::<_, RoaringBitmap>::new();
    if !signs.may_have_formulas {
        return Ok(found);
    }
    let mut cells = workbook.worksheet_cells_reader(sheet)?;
    while let Some(cell) = cells.next_cell_with_formula()? {
        let has_no_result = match &cell.value {
            DataRef::Empty => true,
            DataRef::Float(0.0) | DataRef::Int(0) => signs.asks_for_calculation,
            DataRef::DateTime(serial) => signs.asks_for_calculation && serial.as_f64() == 0.0,
            DataRef::String(text) => signs.asks_for_calculation && text.is_empty(),
            _ => false,
        };
        if has_no_result && cell.formula.is_some() {
            let (row, column) = cell.pos;
            found
                .entry(column as usize)
                .or_default()
                .insert(row.saturating_add(1));
        }
    }
    Ok(found)
}
