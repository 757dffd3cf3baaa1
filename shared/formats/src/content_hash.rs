//! A record's identity under `key: content`.
//!
//! Ledgers store these hashes, so any change to the bytes that are hashed bills old usage again.
//! They are the record's non-empty members, sorted by lower-case name. A member is its name, a tag
//! and its value; name and value each follow their length, as four little-endian bytes.

use crate::json;
use crate::path::trim_name;
use crate::record::{Cell, Record, Row};

const TEXT: u8 = b't';
const OBJECT: u8 = b'o';
const ARRAY: u8 = b'a';

/// A table's columns as they are hashed: each name with its index.
#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnOrder(Vec<(String, usize)>);

impl ColumnOrder {
    pub fn new(columns: &[String]) -> Self {
        let mut order: Vec<_> = columns
            .iter()
            .map(|name| hashed_name(name))
            .zip(0..)
            .collect();
        order.sort();
        Self(order)
    }
}

pub(crate) fn of_row(row: &Row, order: &ColumnOrder) -> [u8; 16] {
    let mut bytes = Vec::with_capacity(row.text.len() + 32 * order.0.len());
    for (name, index) in &order.0 {
        write_member(name, row.cell(&row.values[*index]), &mut bytes);
    }
    digest(&bytes)
}

pub(crate) fn of_json(object: &str) -> [u8; 16] {
    let mut bytes = Vec::with_capacity(2 * object.len());
    write_members(object, &mut bytes);
    digest(&bytes)
}

/// Such a record's values cannot be told apart, so its packed form stands for it.
pub(crate) fn of_faulty(record: &Record) -> [u8; 16] {
    let mut bytes = Vec::new();
    record.pack(&mut bytes);
    digest(&bytes)
}

fn digest(bytes: &[u8]) -> [u8; 16] {
    std::array::from_fn({
        let hash = blake3::hash(bytes);
        move |index| hash.as_bytes()[index]
    })
}

fn hashed_name(name: &str) -> String {
    trim_name(name).to_lowercase()
}

fn write_members(object: &str, out: &mut Vec<u8>) {
    let mut members = Vec::with_capacity(16);
    json::for_each_member(object, |name, value| {
        members.push((hashed_name(&json::text_of(name)), name, value))
    });
    members.sort_unstable();
    for (name, _, value) in members {
        write_member(&name, Cell::Nested(value), out);
    }
}

fn write_member(name: &str, cell: Cell<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    framed(out, |out| out.extend_from_slice(name.as_bytes()));
    if write_value(cell, out) == 0 {
        out.truncate(start);
    }
}

/// Returns the length of the value, which is 0 for an empty one.
fn write_value(cell: Cell<'_>, out: &mut Vec<u8>) -> usize {
    let mut write_text = |text: &str| {
        out.push(TEXT);
        framed(out, |out| {
            out.extend_from_slice(text.trim_ascii().as_bytes())
        })
    };
    match cell {
        Cell::Text(text) | Cell::Number(text) => write_text(text),
        Cell::Nested(object) if object.starts_with('{') => {
            out.push(OBJECT);
            framed(out, |out| write_members(object, out))
        }
        Cell::Nested(array) if array.starts_with('[') => {
            out.push(ARRAY);
            framed(out, |out| {
                for item in json::items(array) {
                    write_value(Cell::Nested(item), out);
                }
            })
        }
        Cell::Nested("null") => write_text(""),
        Cell::Nested(scalar) => write_text(&json::text_of(scalar)),
        typed => write_text(&typed.to_text()),
    }
}

fn framed(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> usize {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write(out);
    let len = out.len() - start;
    out[start - 4..start].copy_from_slice(&(len as u32).to_le_bytes());
    len
}
