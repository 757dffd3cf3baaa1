//! Gathers an XML element, and writes it as JSON.

use std::ops::Range;

use crate::json_text::{OWN_TEXT, ObjectWriter, write_text};
use crate::limits::check_columns;
use crate::refusal::Refusal;

/// An open element. Its buffers serve every later element at the same depth.
#[derive(Default)]
pub(super) struct Element {
    pub name: String,
    pub text: String,
    pub is_nil: bool,
    pub holds_records: bool,
    /// It is a record or lies around one.
    pub leads_to_records: bool,
    /// Its content is needed: it is a record, a `_parent` field, or inside either.
    pub is_kept: bool,
    /// It has text of its own, and lies outside every record.
    pub has_loose_text: bool,
    members: Vec<Member>,
    names: String,
    values: Vec<u8>,
}

/// An attribute or a child, with its value as JSON.
struct Member {
    name: Range<usize>,
    value: Range<usize>,
    is_attribute: bool,
    is_written: bool,
}

impl Element {
    pub fn reset(&mut self, name: &str) {
        name.clone_into(&mut self.name);
        self.text.clear();
        self.is_nil = false;
        self.holds_records = false;
        self.leads_to_records = false;
        self.has_loose_text = false;
        self.members.clear();
        self.names.clear();
        self.values.clear();
    }

    pub fn add_attribute(&mut self, name: &str, value: &str) {
        let start = self.values.len();
        write_text(value, &mut self.values);
        self.add(name, start, true);
    }

    /// A child that has only text.
    #[inline]
    pub fn add_leaf(&mut self, name: &str, text: &str) {
        let start = self.values.len();
        write_text(text.trim_ascii(), &mut self.values);
        self.add(name, start, false);
    }

    pub fn size(&self) -> usize {
        self.text.len() + self.names.len() + self.values.len()
    }

    pub fn add_child(&mut self, child: &mut Self) -> Result<(), Refusal> {
        let start = self.values.len();
        match (child.members.is_empty(), child.is_nil) {
            (_, true) if child.text.trim_ascii().is_empty() => {
                self.values.extend_from_slice(b"null")
            }
            (true, _) => write_text(child.text.trim_ascii(), &mut self.values),
            (false, _) => child.write_object(&mut self.values)?,
        }
        self.add(&child.name, start, false);
        Ok(())
    }

    #[inline]
    fn add(&mut self, name: &str, value_start: usize, is_attribute: bool) {
        self.names.push_str(name);
        self.members.push(Member {
            name: self.names.len() - name.len()..self.names.len(),
            value: value_start..self.values.len(),
            is_attribute,
            is_written: false,
        });
    }

    /// Children of one name become an array. An attribute that shares a child's name gets an `@`.
    pub fn write_object(&mut self, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let mut object = ObjectWriter::new(out);
        if let text = self.text.trim_ascii()
            && !text.is_empty()
        {
            write_text(text, object.member(OWN_TEXT));
        }
        let mut distinct_names = 0;
        let mut rest = self.members.as_mut_slice();
        while let Some((member, later)) = rest.split_first_mut() {
            if !member.is_written {
                distinct_names += 1;
                check_columns(distinct_names)?;
                let name = &self.names[member.name.clone()];
                let value = &self.values[member.value.clone()];
                let mut namesakes = later
                    .iter_mut()
                    .filter(|other| {
                        other.name.len() == name.len()
                            && self.names.as_bytes()[other.name.clone()] == *name.as_bytes()
                    })
                    .peekable();
                if namesakes.peek().is_none() {
                    object.member(name).extend_from_slice(value);
                } else if member.is_attribute {
                    object.member(&format!("@{name}")).extend_from_slice(value);
                } else {
                    let out = object.member(name);
                    out.push(b'[');
                    out.extend_from_slice(value);
                    for namesake in namesakes {
                        namesake.is_written = true;
                        out.push(b',');
                        out.extend_from_slice(&self.values[namesake.value.clone()]);
                    }
                    out.push(b']');
                }
            }
            rest = later;
        }
        object.finish();
        Ok(())
    }
}
