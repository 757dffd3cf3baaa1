//! The fields from around a nested record: `_parent.start`, `_parent._parent.id` and `_name`.
//!
//! An element may have such a field after its records, so they wait until it has ended.

use std::io;

use super::object::ObjectReader;
use crate::json_text::{Reached, reach};
use crate::limits::MAX_RECORD_BYTES;
use crate::path::{self, Wanted};
use crate::queue::Queue;
use crate::record::{Record, Supplied};
use crate::refusal::Refusal;

pub const PARENT_FIELD: &str = "_parent";
pub const NAME_FIELD: &str = "_name";

struct Field {
    slot: usize,
    wanted: Wanted,
    /// How many elements out from the record it lies. 0 for the record's own name.
    level: usize,
    /// The path within that element.
    rest: String,
    /// Its value, and the number of the element that has it.
    known: Option<(u64, Result<Option<Supplied>, String>)>,
}

/// The elements at one depth.
#[derive(Default)]
struct Depth {
    /// Records wait for the open one.
    is_awaited: bool,
    /// Those that have ended and that records still wait for, as JSON objects.
    ended: Queue,
    /// That of the record last released, and its number among all elements.
    current: String,
    current_number: u64,
}

pub(crate) struct Parents {
    fields: Vec<Field>,
    depths: Vec<Depth>,
    /// For each record three numbers, its name and its text. The numbers are its line, how many
    /// elements enclose it, and a bit for each of those that no earlier record awaits.
    records: Queue,
    awaited: usize,
    elements_released: u64,
    is_xml: bool,
}

fn unwritable(cause: io::Error) -> Refusal {
    Refusal::io("use a temporary file", cause)
}

impl Parents {
    pub fn new(wanted: &[Wanted], is_xml: bool) -> Self {
        let field = |(slot, wanted): (usize, &Wanted)| {
            let mut rest = wanted.path.as_str();
            let mut level = 0;
            while let Some(after) = path::after_name(rest, PARENT_FIELD) {
                rest = path::next_name(after);
                level += 1;
            }
            (level > 0 || rest == NAME_FIELD).then(|| Field {
                slot,
                wanted: wanted.clone(),
                level,
                rest: rest.to_owned(),
                known: None,
            })
        };
        Self {
            fields: wanted.iter().enumerate().filter_map(field).collect(),
            depths: Vec::new(),
            records: Queue::default(),
            awaited: 0,
            elements_released: 0,
            is_xml,
        }
    }

    /// Unless it is, records need not be held.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        !self.fields.is_empty()
    }

    /// Whether an enclosing element's member of this name must be kept.
    pub fn wants(&self, name: &str) -> bool {
        let mut fields = self.fields.iter().filter(|field| field.level > 0);
        fields.any(|field| field.rest.is_empty() || path::starts_at(&field.rest, name))
    }

    pub fn check_size(kept_bytes: usize) -> Result<(), Refusal> {
        if kept_bytes > MAX_RECORD_BYTES {
            return Err(Refusal::new(format!(
                "the `{PARENT_FIELD}` fields of one element are larger than the limit of {} MiB",
                MAX_RECORD_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// `enclosing` counts the elements that are open around the record.
    pub fn hold(
        &mut self,
        enclosing: usize,
        line: u64,
        name: &str,
        json: &str,
    ) -> Result<(), Refusal> {
        if self.depths.len() < enclosing {
            self.depths.resize_with(enclosing, Depth::default);
        }
        let mut newly_awaited = 0;
        for field in self.fields.iter().filter(|field| field.level > 0) {
            if let Some(depth) = enclosing.checked_sub(field.level)
                && !std::mem::replace(&mut self.depths[depth].is_awaited, true)
            {
                newly_awaited |= 1 << depth;
                self.awaited += 1;
            }
        }
        let numbers = [line, enclosing as u64, newly_awaited].map(u64::to_le_bytes);
        [numbers.as_flattened(), name.as_bytes(), json.as_bytes()]
            .into_iter()
            .try_for_each(|part| self.records.push(part))
            .map_err(unwritable)
    }

    /// Whether records wait for the open element that has `depth` others around it.
    pub fn awaits(&self, depth: usize) -> bool {
        self.depths.get(depth).is_some_and(|depth| depth.is_awaited)
    }

    /// Ends an element that is awaited.
    pub fn end(&mut self, depth: usize, json: &[u8]) -> Result<(), Refusal> {
        self.depths[depth].is_awaited = false;
        self.awaited -= 1;
        self.depths[depth].ended.push(json).map_err(unwritable)
    }

    /// Gives the next record that has nothing left to wait for. Nothing more may be held until it gives none.
    pub fn release(
        &mut self,
        objects: &mut ObjectReader,
        record: &mut Record,
    ) -> Result<bool, Refusal> {
        if self.awaited > 0 {
            return Ok(false);
        }
        let Some(numbers) = self.records.pop().map_err(unwritable)? else {
            return Ok(false);
        };
        let numbers = numbers.as_chunks().0;
        let [line, enclosing, newly_awaited] = [0, 1, 2].map(|at| u64::from_le_bytes(numbers[at]));
        for (index, depth) in self.depths.iter_mut().enumerate() {
            if newly_awaited >> index & 1 == 1 {
                pop_text(&mut depth.ended)?.clone_into(&mut depth.current);
                self.elements_released += 1;
                depth.current_number = self.elements_released;
            }
        }
        let name = pop_text(&mut self.records)?.to_owned();
        objects.read(pop_text(&mut self.records)?, line, record)?;
        for field in &mut self.fields {
            if field.level == 0 {
                if !name.is_empty() {
                    let json = serde_json::Value::from(name.as_str()).to_string();
                    record.supply(&Supplied::new(field.slot, &field.wanted, &json));
                }
            } else if let Some(depth) = (enclosing as usize).checked_sub(field.level) {
                match field.value_in(&self.depths[depth], self.is_xml) {
                    Ok(Some(value)) => record.supply(value),
                    Err(fault) if record.fault().is_none() => record.reject(fault.clone()),
                    _ => {}
                }
            }
        }
        Ok(true)
    }
}

impl Field {
    fn value_in(&mut self, depth: &Depth, is_xml: bool) -> &Result<Option<Supplied>, String> {
        self.known
            .take_if(|(number, _)| *number != depth.current_number);
        let find = || {
            let path = self.wanted.path.as_str();
            match reach(&depth.current, &self.rest) {
                Ok(Reached::Json(json)) => Ok(Some(Supplied::new(self.slot, &self.wanted, &json))),
                Ok(Reached::NotJson(text)) if !is_xml || path::may_hold_members(&text) => Err(
                    format!("`{path}` leads into `{text:.80}`, which is not JSON"),
                ),
                Ok(_) => Ok(None),
                Err(problem) => Err(format!("`{path}` {problem}")),
            }
        };
        &self
            .known
            .get_or_insert_with(|| (depth.current_number, find()))
            .1
    }
}

fn pop_text(queue: &mut Queue) -> Result<&str, Refusal> {
    let text = queue.pop().map_err(unwritable)?;
    text.and_then(|text| str::from_utf8(text).ok())
        .ok_or_else(|| unwritable(io::ErrorKind::InvalidData.into()))
}
