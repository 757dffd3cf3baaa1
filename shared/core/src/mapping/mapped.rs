//! A record in the vendor's terms.

use std::{ops::Range, sync::Arc};

use jiff::Timestamp;

use super::schema::{FieldSpec, Kind, Role};
use crate::{Decimal, write_json_text};

/// What is the same for every record of a mapping.
pub(super) struct Outline {
    members: Vec<Member>,
    /// `"name":{`, if custom fields have an object of their own.
    nest: Option<Vec<u8>>,
    custom_start: usize,
}

struct Member {
    name: String,
    role: Role,
    /// `"name":`
    label: Vec<u8>,
    is_text: bool,
}

fn label(name: &str, after: &[u8]) -> Vec<u8> {
    let mut label = Vec::new();
    write_json_text(name, &mut label);
    [&label, after].concat()
}

impl Outline {
    pub fn new<'a>(
        specs: impl Iterator<Item = &'a FieldSpec>,
        custom_start: usize,
        nest_under: Option<&str>,
    ) -> Outline {
        let members = specs.map(|spec| Member {
            name: spec.name.clone(),
            role: spec.role,
            label: label(&spec.name, b":"),
            is_text: matches!(spec.kind, Kind::Text { .. } | Kind::Time),
        });
        Outline {
            members: members.collect(),
            nest: nest_under.map(|name| label(name, b":{")),
            custom_start,
        }
    }
}

/// The last record that a [`Mapper`](crate::Mapper) was given. Of a filtered or rejected one it
/// holds the quantity, unit, times, account and key as far as they could be read.
pub struct Mapped {
    outline: Arc<Outline>,
    pub(super) texts: String,
    /// Each field's part of `texts`. It is empty for a field without a value.
    pub(super) spans: Vec<Range<usize>>,
    pub(super) raw_quantity: Option<Decimal>,
    pub(super) quantity: Option<Decimal>,
    pub(super) start: Option<Timestamp>,
    pub(super) end: Option<Timestamp>,
    pub(super) key: Vec<u8>,
    pub(super) identity: Vec<u8>,
    pub(super) version: Option<[u8; 16]>,
}

impl Mapped {
    pub(super) fn new(outline: &Arc<Outline>) -> Mapped {
        Mapped {
            outline: outline.clone(),
            texts: String::new(),
            spans: vec![0..0; outline.members.len()],
            raw_quantity: None,
            quantity: None,
            start: None,
            end: None,
            key: Vec::new(),
            identity: Vec::new(),
            version: None,
        }
    }

    pub(super) fn clear(&mut self) {
        self.texts.clear();
        self.spans.fill(0..0);
        self.key.clear();
        self.identity.clear();
        (
            self.raw_quantity,
            self.quantity,
            self.start,
            self.end,
            self.version,
        ) = (None, None, None, None, None);
    }

    /// Before `multiply`, `divide` and `round`. [`Scaling::read`](crate::Scaling::read) succeeds on it.
    pub fn raw_quantity(&self) -> Option<Decimal> {
        self.raw_quantity
    }

    /// As it is sent. `None` in a stream with `aggregate`, where sums are sent.
    pub fn quantity(&self) -> Option<Decimal> {
        self.quantity
    }

    pub fn start(&self) -> Option<Timestamp> {
        self.start
    }

    pub fn end(&self) -> Option<Timestamp> {
        self.end
    }

    pub fn unit(&self) -> Option<&str> {
        self.with_role(Role::Unit).next().map(|(_, text)| text)
    }

    /// The first account field that has a value.
    pub fn account(&self) -> Option<&str> {
        self.with_role(Role::Account).next().map(|(_, text)| text)
    }

    /// The name and value of each marker field that has one.
    pub fn markers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.with_role(Role::Marker)
    }

    /// The same bytes as [`key_bytes`](crate::key_bytes) of the key fields. `None` unless the
    /// stream has `key: [fields]` and the record has them all.
    pub fn key(&self) -> Option<&[u8]> {
        (!self.key.is_empty()).then_some(&self.key)
    }

    /// The names and values of account, identity and unit fields, each behind its length.
    pub fn identity(&self) -> &[u8] {
        &self.identity
    }

    /// 16 bytes that order as the `version` field does.
    pub fn version(&self) -> Option<&[u8]> {
        self.version.as_ref().map(|bytes| &bytes[..])
    }

    /// A field as it is sent, without quotes. Quantity, start and end have their own methods.
    pub fn text(&self, field_name: &str) -> Option<&str> {
        self.values(0..self.spans.len())
            .find(|(member, _)| member.name == field_name)
            .map(|(_, text)| text)
    }

    /// Appends `"Name":value,"Other":value` for each field that has a value, custom ones too, but
    /// not for quantity, start, end and markers. The order is fixed.
    pub fn write_members(&self, out: &mut Vec<u8>) {
        let (
            Outline {
                nest, custom_start, ..
            },
            count,
        ) = (&*self.outline, self.spans.len());
        let Some(nest) = nest else {
            self.write_range(0..count, out);
            return;
        };
        let any = self.write_range(0..*custom_start, out);
        if self.values(*custom_start..count).next().is_some() {
            out.extend(any.then_some(b','));
            out.extend_from_slice(nest);
            self.write_range(*custom_start..count, out);
            out.push(b'}');
        }
    }

    /// Whether anything was written.
    fn write_range(&self, fields: Range<usize>, out: &mut Vec<u8>) -> bool {
        let mut any = false;
        for (member, text) in self
            .values(fields)
            .filter(|(member, _)| member.role != Role::Marker)
        {
            if any {
                out.push(b',');
            }
            any = true;
            out.extend_from_slice(&member.label);
            if member.is_text {
                write_json_text(text, out);
            } else {
                out.extend_from_slice(text.as_bytes());
            }
        }
        any
    }

    #[inline]
    fn values(&self, fields: Range<usize>) -> impl Iterator<Item = (&Member, &str)> {
        let pairs = self.outline.members[fields.clone()]
            .iter()
            .zip(&self.spans[fields]);
        pairs
            .filter(|(_, span)| !span.is_empty())
            .map(|(member, span)| (member, &self.texts[span.clone()]))
    }

    #[inline]
    fn with_role(&self, role: Role) -> impl Iterator<Item = (&str, &str)> {
        let values = self.values(0..self.spans.len());
        values
            .filter(move |(member, _)| member.role == role)
            .map(|(member, text)| (member.name.as_str(), text))
    }
}
