//! Puts structs, lists and maps together again from their leaf columns.

use std::ops::Range;

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;

use super::column::Column;
use super::damage::damaged;
use crate::cell::{Cell, Row};
use crate::json_text::{self, ObjectWriter};
use crate::limits::{MAX_RECORD_BYTES, check_nesting};
use crate::refusal::Refusal;

/// A field of the schema.
pub(super) struct Shape {
    kind: Kind,
    /// The leaf columns under it. The first one's levels tell what is present.
    leaves: Range<usize>,
    /// The definition level below which the field is null or, if repeated, empty.
    definition: i16,
}

enum Kind {
    Leaf,
    Struct(Vec<(String, Shape)>),
    /// A group that only wraps its one field.
    Wrapper(Box<Shape>),
    List {
        item: Box<Shape>,
        repetition: i16,
    },
    Map {
        key: Box<Shape>,
        value: Box<Shape>,
        repetition: i16,
    },
}

/// How many fields there are above a field: optional or repeated ones, repeated ones, and all.
#[derive(Clone, Copy, Default)]
pub(super) struct Above {
    definition: i16,
    repetition: i16,
    depth: usize,
}

impl Shape {
    /// `next_leaf` is the index of the field's first leaf column, and is moved past its last.
    pub fn new(
        field: &Type,
        parent: Option<&Type>,
        mut above: Above,
        next_leaf: &mut usize,
    ) -> Result<Self, Refusal> {
        let info = field.get_basic_info();
        let mode = if info.has_repetition() {
            info.repetition()
        } else {
            Repetition::REQUIRED
        };
        above.depth += 1;
        above.definition += i16::from(mode != Repetition::REQUIRED);
        above.repetition += i16::from(mode == Repetition::REPEATED);
        check_nesting(above.depth)?;

        let first_leaf = *next_leaf;
        let mut fields = Vec::new();
        if field.is_primitive() {
            *next_leaf += 1;
        } else {
            for child in field.get_fields() {
                fields.push((
                    child.name().to_owned(),
                    Self::new(child, Some(field), above, next_leaf)?,
                ));
            }
        }
        if first_leaf == *next_leaf {
            return Err(damaged(format_args!("`{}` has no columns", field.name())));
        }
        let shape = |kind| Self {
            kind,
            leaves: first_leaf..*next_leaf,
            definition: above.definition,
        };
        let is_repeated = mode == Repetition::REPEATED;
        let repetition = above.repetition;
        let count = fields.len();
        let mut last = || {
            fields
                .pop()
                .map(|(_, shape)| Box::new(shape))
                .ok_or_else(|| damaged("a group is empty"))
        };
        let kind = match count {
            0 => Kind::Leaf,
            2 if is_repeated && parent.is_some_and(is_map) => {
                return Ok(shape(Kind::Map {
                    value: last()?,
                    key: last()?,
                    repetition,
                }));
            }
            1 if is_list(field) || is_map(field) => Kind::Wrapper(last()?),
            1 if is_repeated && parent.is_some_and(|list| wraps_item(list, field)) => {
                Kind::Wrapper(last()?)
            }
            _ => Kind::Struct(fields),
        };
        Ok(shape(if is_repeated {
            Kind::List {
                item: Box::new(shape(kind)),
                repetition,
            }
        } else {
            kind
        }))
    }

    /// Adds this top-level field's next value to the row. `json` is a buffer to reuse.
    #[inline]
    pub fn push(
        &self,
        columns: &mut [Column],
        row: &mut Row,
        json: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        if matches!(self.kind, Kind::Leaf) {
            row.push(self.leaf(columns)?);
            return Ok(());
        }
        json.clear();
        self.write(columns, json)?;
        row.push(match str::from_utf8(json).map_err(damaged)? {
            "null" => Cell::Null,
            nested => Cell::Nested(nested),
        });
        Ok(())
    }

    #[inline]
    fn leaf<'a>(&self, columns: &'a mut [Column]) -> Result<Cell<'a>, Refusal> {
        if self.skip_if_absent(columns) {
            Ok(Cell::Null)
        } else {
            columns[self.leaves.start].take()
        }
    }

    #[inline]
    fn skip_if_absent(&self, columns: &mut [Column]) -> bool {
        let is_absent = columns[self.leaves.start].definition() < self.definition;
        if is_absent {
            columns[self.leaves.clone()]
                .iter_mut()
                .for_each(Column::skip);
        }
        is_absent
    }

    fn write(&self, columns: &mut [Column], out: &mut Vec<u8>) -> Result<(), Refusal> {
        if out.len() > MAX_RECORD_BYTES {
            return Err(Refusal::new(format!(
                "a nested value is larger than the limit of {} MiB",
                MAX_RECORD_BYTES >> 20
            )));
        }
        let is_absent = self.skip_if_absent(columns);
        let goes_on = |columns: &[Column], repetition: i16| {
            columns[self.leaves.start].repetition() == repetition
        };
        match &self.kind {
            Kind::List { .. } if is_absent => out.extend_from_slice(b"[]"),
            Kind::Map { .. } if is_absent => out.extend_from_slice(b"{}"),
            _ if is_absent => out.extend_from_slice(b"null"),
            Kind::Leaf => json_text::write_cell(columns[self.leaves.start].take()?, out),
            Kind::Wrapper(inner) => inner.write(columns, out)?,
            Kind::Struct(fields) => {
                let mut object = ObjectWriter::new(out);
                for (name, field) in fields {
                    field.write(columns, object.member(name))?;
                }
                object.finish();
            }
            Kind::List { item, repetition } => {
                out.push(b'[');
                item.write(columns, out)?;
                while goes_on(columns, *repetition) {
                    out.push(b',');
                    item.write(columns, out)?;
                }
                out.push(b']');
            }
            Kind::Map {
                key,
                value,
                repetition,
            } => {
                let (mut object, mut name) = (ObjectWriter::new(out), Vec::new());
                while name.is_empty() || goes_on(columns, *repetition) {
                    name.clear();
                    key.write(columns, &mut name)?;
                    value.write(
                        columns,
                        object.member(&json_text::text_of(str::from_utf8(&name).map_err(damaged)?)),
                    )?;
                }
                object.finish();
            }
        }
        Ok(())
    }
}

fn is_list(field: &Type) -> bool {
    field.get_basic_info().converted_type() == ConvertedType::LIST
}

fn is_map(field: &Type) -> bool {
    matches!(
        field.get_basic_info().converted_type(),
        ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE
    )
}

/// A list's repeated group wraps the item, except under the two names that old writers gave to a
/// group that is itself the item.
fn wraps_item(list: &Type, group: &Type) -> bool {
    is_list(list) && group.name() != "array" && group.name() != format!("{}_tuple", list.name())
}
