//! One source record, in buffers that the next one reuses.

use std::sync::Arc;

use crate::cell::{Cell, Row, Value};
use crate::content_hash::{self, ColumnOrder};
use crate::json_text::{self, Reached};
use crate::layout::{self, Layout, Packing};
use crate::path::{self, Found, Wanted};
use crate::refusal::Refusal;

const NOT_WHOLE: usize = usize::MAX;
/// The longest value that is kept in case the next record has the same.
pub(crate) const REMEMBERED_BYTES_MAX: usize = 16 << 10;

/// The records of one file in one format.
pub(crate) trait Rows: Send {
    /// Overwrites `record` with the next one, or returns false at the end.
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal>;
}

/// A file that is ready to be read, or `None` for one with nothing in it.
pub(crate) type Opened = Option<(Layout, Box<dyn Rows>)>;

/// A row, JSON object or XML element, with the wanted fields picked out.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub(crate) row: Row,
    /// How much of the row's text is the record as the source wrote it. Decoded values follow.
    pub(crate) source_len: usize,
    /// What parts the cells in that text, if some of them may hold a comma.
    pub(crate) comma_cells_separator: Option<u8>,
    /// See [`as_keyed`](Self::as_keyed).
    pub(crate) keyed: Option<Box<Record>>,
    /// For each wanted field its index among the row's values, or [`NOT_WHOLE`].
    slots: Vec<usize>,
    /// By slot, the fields that are not whole values of the row. Those past its end are missing.
    reached: Vec<Value>,
    /// The [`Supplied`] fields, as the members of a JSON object.
    supplied: String,
    fault: Option<String>,
    is_framing: bool,
    layout: Arc<Layout>,
    column_order: ColumnOrder,
    scratch: String,
    /// By slot. Neighbours often have the same object or tags.
    followed: Vec<Followed>,
}

/// The last cell that a path led into, and what it reached there.
#[derive(Clone, Debug, Default)]
struct Followed {
    /// How much of the path named that cell.
    used: usize,
    /// The two, or nothing.
    cells: Row,
}

impl Followed {
    fn follow<'a>(
        &'a mut self,
        cell: Cell<'_>,
        path: &str,
        used: usize,
        scratch: &'a mut String,
    ) -> Result<Cell<'a>, &'static str> {
        if self.used != used || self.cells.cells().next() != Some(cell) {
            let reached = json_text::follow(cell, &path[used..], scratch)?;
            if matches!(cell, Cell::Text(text) | Cell::Nested(text) if text.len() > REMEMBERED_BYTES_MAX)
            {
                return Ok(reached);
            }
            self.used = used;
            self.cells.text.clear();
            self.cells.values.clear();
            self.cells.push(cell);
            self.cells.push(reached);
        }
        Ok(self.cells.cell(&self.cells.values[1]))
    }
}

/// The wanted fields, and where they are among a row's values.
#[derive(Debug)]
pub(crate) struct Picks {
    pub wanted: Vec<Wanted>,
    pub places: Vec<Found>,
    /// A record's first slots.
    whole: Vec<usize>,
    /// No field lies inside a value, or appears twice.
    is_flat: bool,
}

impl Picks {
    pub fn new(wanted: &[Wanted]) -> Self {
        Self {
            wanted: wanted.to_vec(),
            places: vec![Found::Nowhere; wanted.len()],
            whole: vec![NOT_WHOLE; wanted.len()],
            is_flat: true,
        }
    }

    pub fn locate(&mut self, find: impl Fn(&str) -> Found) {
        for (slot, field) in self.wanted.iter().enumerate() {
            let path = field.path.as_str();
            self.places[slot] = find(path);
            self.whole[slot] = match self.places[slot] {
                Found::At { index, used } if used == path.len() => index,
                _ => NOT_WHOLE,
            };
        }
        let mut fields = self.places.iter().zip(&self.whole);
        self.is_flat = fields.all(|(place, whole)| *whole != NOT_WHOLE || *place == Found::Nowhere);
    }
}

/// A wanted field from around the record, such as its file's folder. It becomes a member of the
/// record, so that the logs, a replay and `key: content` have it.
#[derive(Clone, Debug)]
pub(crate) struct Supplied {
    pub slot: usize,
    /// `"name":value`
    pub member: String,
    value_start: usize,
}

impl Supplied {
    pub fn new(slot: usize, field: &Wanted, json: &str) -> Self {
        let name = serde_json::Value::from(field.path.as_str()).to_string();
        Self {
            slot,
            member: format!("{name}:{json}"),
            value_start: name.len() + 1,
        }
    }
}

impl Record {
    /// The wanted field with this index. A record with a fault has only missing fields.
    #[inline(always)]
    pub fn get(&self, slot: usize) -> Cell<'_> {
        let whole = |index: &usize| self.row.values.get(*index);
        match self
            .slots
            .get(slot)
            .and_then(whole)
            .or_else(|| self.reached.get(slot))
        {
            Some(value) => self.row.cell(value),
            None => Cell::Missing,
        }
    }

    /// A quick `get` for the usual field: one that is a whole cell or member, and holds text or a
    /// number. With it comes whether it is a typed number.
    #[inline(always)]
    pub fn get_spelled(&self, slot: usize) -> Option<(&str, bool)> {
        let value = self.row.values.get(*self.slots.get(slot)?)?;
        let (Value::Text(span) | Value::Number(span)) = value else {
            return None;
        };
        let is_number = matches!(value, Value::Number(_));
        Some((self.row.text.get(span.range())?, is_number))
    }

    /// The physical line on which the record starts, its sheet row, or its row number, from 1.
    #[inline]
    pub fn line(&self) -> u64 {
        self.row.line
    }

    /// The same `Arc` for all records of one file, archive member or sheet.
    #[inline]
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// Why the record must be rejected whatever the mapping is.
    #[inline]
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    /// Whether this is a remark or a manifest, given only under
    /// [`counts_framing`](crate::InputOptions::counts_framing). It has a fault, but is no error.
    #[inline]
    pub fn is_framing(&self) -> bool {
        self.is_framing
    }

    /// The record from which keys are made. It differs only in Parquet's fixed-length values, which
    /// ledgers know by their bytes in hex.
    #[inline]
    pub fn as_keyed(&self) -> &Self {
        self.keyed.as_deref().unwrap_or(self)
    }

    /// The pieces of a CSV row that hold a comma of their own, mapped or not. Every such cell that
    /// has no quote or delimiter in it is among them.
    #[inline]
    pub fn cells_with_comma(&self) -> impl Iterator<Item = &str> {
        (self.comma_cells_separator.into_iter())
            .filter(|_| memchr::memchr(b',', self.source().as_bytes()).is_some())
            .flat_map(|separator| self.source().split(char::from(separator)))
            .filter(|piece| piece.contains(','))
            .map(|piece| piece.trim_matches(['"', ' ']))
    }

    /// Appends the whole source record, for [`Layout::write_json`] to unpack.
    pub fn pack(&self, out: &mut Vec<u8>) {
        if let Some(fault) = &self.fault {
            layout::pack_fault(fault, out);
        }
        self.pack_values(out);
    }

    fn pack_values(&self, out: &mut Vec<u8>) {
        if !self.supplied.is_empty() {
            layout::pack_members(&self.supplied, out);
        }
        match self.layout.packing {
            Packing::Cells => self
                .row
                .cells()
                .for_each(|cell| layout::pack_cell(cell, out)),
            Packing::Json | Packing::Delimited(_) => {
                out.extend_from_slice(self.source().as_bytes())
            }
        }
    }

    /// Identifies the record by its names and values, however the file spells or orders them.
    pub fn content_hash(&self) -> [u8; 16] {
        let record = self.as_keyed();
        if record.fault.is_none() && record.supplied.is_empty() {
            return match record.layout.packing {
                Packing::Json => content_hash::of_json(record.source()),
                _ => content_hash::of_row(&record.row, &record.column_order),
            };
        }
        let mut packed = Vec::new();
        record.pack_values(&mut packed);
        if record.fault.is_some() {
            return content_hash::of_faulty(&packed);
        }
        let mut json = Vec::new();
        record.layout.write_json(&packed, &mut json);
        content_hash::of_json(&String::from_utf8_lossy(&json))
    }

    #[inline]
    pub(crate) fn source(&self) -> &str {
        &self.row.text[..self.source_len]
    }

    pub(crate) fn set_layout(&mut self, layout: Layout) {
        self.column_order = ColumnOrder::new(&layout.columns);
        self.layout = Arc::new(layout);
        self.keyed = None;
    }

    /// Starts the next record. Typed formats have no `source` text.
    #[inline]
    pub(crate) fn begin(&mut self, line: u64, source: &str) {
        self.row.line = line;
        self.row.text.clear();
        self.row.text.push_str(source);
        self.row.values.clear();
        self.source_len = source.len();
        self.comma_cells_separator = None;
        self.slots.clear();
        self.reached.clear();
        self.supplied.clear();
        self.fault = None;
        self.is_framing = false;
    }

    pub(crate) fn reject(&mut self, fault: String) {
        self.slots.clear();
        self.reached.clear();
        self.fault = Some(fault);
    }

    pub(crate) fn mark_as_framing(&mut self) {
        self.reject("this is no record".to_owned());
        self.is_framing = true;
    }

    /// Fills the slots from the row's values.
    #[inline]
    pub(crate) fn pick(&mut self, picks: &Picks) {
        self.slots.extend_from_slice(&picks.whole);
        let is_raw = |index: &usize| matches!(self.row.values.get(*index), Some(Value::Nested(_)));
        if !picks.is_flat || picks.whole.iter().any(is_raw) {
            self.pick_nested(picks);
        }
    }

    fn pick_nested(&mut self, picks: &Picks) {
        self.followed
            .resize_with(picks.wanted.len(), Followed::default);
        for (slot, field) in picks.wanted.iter().enumerate() {
            let path = field.path.as_str();
            let found = match picks.places[slot] {
                Found::At { index, used }
                    if used < path.len() || matches!(self.row.values[index], Value::Nested(_)) =>
                {
                    let cell = self.row.cell(&self.row.values[index]);
                    self.followed[slot].follow(cell, path, used, &mut self.scratch)
                }
                Found::Twice => Err(json_text::TWICE),
                _ => continue,
            };
            match found {
                Ok(cell) => {
                    let value = self.row.store(cell);
                    self.set(slot, value);
                }
                Err(problem) => return self.reject(format!("`{path}` {problem}")),
            }
        }
    }

    fn set(&mut self, slot: usize, value: Value) {
        self.reached.resize(self.slots.len(), Value::Missing);
        self.reached[slot] = value;
        self.slots[slot] = NOT_WHOLE;
    }

    /// A field of the record's own comes first.
    pub(crate) fn supply(&mut self, field: &Supplied) {
        if let Some(keyed) = &mut self.keyed {
            keyed.supply(field);
        }
        if self.get(field.slot) != Cell::Missing {
            return;
        }
        if !self.supplied.is_empty() {
            self.supplied.push(',');
        }
        self.supplied.push_str(&field.member);
        if self.fault.is_none() {
            let json = Reached::Json(field.member[field.value_start..].into());
            match json.to_cell(&mut self.scratch) {
                Ok(cell) => {
                    let value = self.row.store(cell);
                    self.set(field.slot, value);
                }
                Err(problem) => self.reject(format!("{} {problem}", field.member)),
            }
        }
    }

    pub(crate) fn has_supplied_fields(&self) -> bool {
        !self.supplied.is_empty()
    }

    /// XML cannot tell a text from an element that has no attributes or children, so there a path
    /// into plain text finds no value. The null says so to a replay, which reads JSON.
    pub(crate) fn take_text_for_elements(&mut self, wanted: &[Wanted]) {
        for (slot, field) in wanted.iter().enumerate() {
            if matches!(self.get(slot), Cell::NotJson(text) if !path::may_hold_members(text)) {
                self.set(slot, Value::Missing);
                self.supply(&Supplied::new(slot, field, "null"));
                self.set(slot, Value::Missing);
            }
        }
    }
}
