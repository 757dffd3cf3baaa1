//! A record in the vendor's terms.

use std::{ops::Range, sync::Arc};

use jiff::Timestamp;
use meterpost_formats::composed;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{
    Mapping,
    schema::{FieldSpec, Kind, Role},
    split::Piece,
};
use crate::{
    Charge, Decimal,
    value::key::{only_part, push_part, push_record_part},
    write_json_text,
};

/// What is the same for every record of a charge.
pub(super) struct Outline {
    members: Vec<Member>,
    /// `"name":{`, if custom fields have an object of their own.
    nest: Option<Vec<u8>>,
    custom_start: usize,
}

struct Member {
    /// Its place among the mapping's fields.
    field: usize,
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
        specs: impl Iterator<Item = (usize, &'a FieldSpec)>,
        custom_start: usize,
        nest_under: Option<&str>,
    ) -> Outline {
        let members = specs.map(|(field, spec)| Member {
            field,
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

    /// Their places among the mapping's fields.
    pub fn custom_fields(&self) -> impl Iterator<Item = usize> {
        let custom = self.members[self.custom_start..].iter();
        custom.map(|member| member.field)
    }
}

/// The last record that a [`Mapper`](crate::Mapper) gave. Of a filtered or rejected one it
/// holds the quantity, unit, times, account and key as far as they could be read.
pub struct Mapped {
    /// One for each charge.
    outlines: Vec<Arc<Outline>>,
    pub(super) charge: usize,
    pub(super) piece: Option<Piece>,
    pub(super) period: Option<i64>,
    pub(super) texts: String,
    /// Each field's part of `texts`. It is empty for a field without a value.
    pub(super) spans: Vec<Range<usize>>,
    pub(super) raw_quantity: Option<Decimal>,
    pub(super) quantity: Option<Decimal>,
    pub(super) start: Option<Timestamp>,
    pub(super) end: Option<Timestamp>,
    pub(super) key: Vec<u8>,
    /// The part of a record with a piece, and that of each charge's records without one.
    pub(super) piece_part: Vec<u8>,
    charge_parts: Vec<Vec<u8>>,
    /// As a key of one part.
    pub(super) of: Vec<u8>,
    pub(super) version: Option<[u8; 16]>,
}

impl Mapped {
    pub(super) fn new(mapping: &Mapping) -> Mapped {
        let charges = mapping.charge_fields.iter();
        let part = |charge: &Charge| {
            let mut part = Vec::new();
            push_record_part(charge.name.as_deref(), None, &mut part);
            part
        };
        Mapped {
            outlines: charges.map(|charge| charge.outline.clone()).collect(),
            charge: 0,
            piece: None,
            period: None,
            texts: String::new(),
            spans: vec![0..0; mapping.fields.len()],
            raw_quantity: None,
            quantity: None,
            start: None,
            end: None,
            key: Vec::new(),
            piece_part: Vec::new(),
            charge_parts: mapping.charges.iter().map(part).collect(),
            of: Vec::new(),
            version: None,
        }
    }

    /// Goes back to what a piece's charges have in common.
    #[inline(always)]
    pub(super) fn reset(
        &mut self,
        text_length: usize,
        start: Option<Timestamp>,
        end: Option<Timestamp>,
    ) {
        self.texts.truncate(text_length);
        self.start = start;
        self.end = end;
        self.of.clear();
        self.period = None;
        self.raw_quantity = None;
        self.quantity = None;
        self.version = None;
    }

    /// Its place in [`Mapping::charges`].
    #[inline]
    pub fn charge(&self) -> usize {
        self.charge
    }

    /// `None` without `split`, and for a row that cannot be split.
    #[inline]
    pub fn piece(&self) -> Option<Piece> {
        self.piece
    }

    /// Under `aggregate`, the second since 1970 at which its period starts.
    #[inline]
    pub fn period(&self) -> Option<i64> {
        self.period
    }

    /// Under `take: distinct`, the value that is counted: UTF-8, spelled as a key would have it.
    #[inline]
    pub fn of(&self) -> Option<&[u8]> {
        only_part(&self.of)
    }

    /// Before `multiply`, `divide` and `round`. [`Scaling::read`](crate::Scaling::read) succeeds on it.
    /// A record of `take: distinct` has none.
    #[inline]
    pub fn raw_quantity(&self) -> Option<Decimal> {
        self.raw_quantity
    }

    /// As it is sent. `None` under `aggregate`, whose value is sent in its place.
    #[inline]
    pub fn quantity(&self) -> Option<Decimal> {
        self.quantity
    }

    #[inline]
    pub fn start(&self) -> Option<Timestamp> {
        self.start
    }

    #[inline]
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

    /// The same bytes as [`key_bytes`](crate::key_bytes) of the row's key fields. `None` unless the
    /// stream has `key: [fields]` and the record has them all.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        (!self.key.is_empty()).then_some(&self.key)
    }

    /// What sets it apart from its row's other records, as from
    /// [`push_record_part`](crate::push_record_part).
    #[inline]
    pub fn part(&self) -> &[u8] {
        match self.piece {
            Some(_) => &self.piece_part,
            None => &self.charge_parts[self.charge],
        }
    }

    /// Appends the names and values of account, identity and unit fields, each behind its length.
    pub fn write_identity(&self, out: &mut Vec<u8>) {
        for (member, text) in self.all_values() {
            if matches!(member.role, Role::Account | Role::Identity | Role::Unit) {
                push_part(member.name.as_bytes(), out);
                push_part(composed(text).as_bytes(), out);
            }
        }
    }

    /// The same for the records of a charge whose fields agree, but for quantity, start and end.
    #[inline(always)]
    pub fn series_hash(&self) -> u128 {
        let lengths = (self.outline().members.iter()).map(|member| self.spans[member.field].len());
        let seed = lengths.fold(self.charge as u64, |seed, length| {
            seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .wrapping_add(length as u64)
        });
        xxh3_128_with_seed(self.texts.as_bytes(), seed)
    }

    /// 16 bytes that order as the `version` field does.
    #[inline]
    pub fn version(&self) -> Option<&[u8]> {
        self.version.as_ref().map(|bytes| &bytes[..])
    }

    /// A field as it is sent, without quotes. Quantity, start and end have their own methods.
    pub fn text(&self, field_name: &str) -> Option<&str> {
        self.all_values()
            .find(|(member, _)| member.name == field_name)
            .map(|(_, text)| text)
    }

    /// Appends `"Name":value,"Other":value` for each field that has a value, custom ones too, but
    /// not for quantity, start, end and markers. The order is fixed.
    pub fn write_members(&self, out: &mut Vec<u8>) {
        let Outline {
            members,
            nest,
            custom_start,
        } = self.outline();
        let count = members.len();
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
        let members = self.outline().members[fields].iter();
        members
            .map(|member| (member, &self.spans[member.field]))
            .filter(|(_, span)| !span.is_empty())
            .map(|(member, span)| (member, &self.texts[span.clone()]))
    }

    #[inline]
    fn all_values(&self) -> impl Iterator<Item = (&Member, &str)> {
        self.values(0..self.outline().members.len())
    }

    #[inline]
    fn outline(&self) -> &Outline {
        &self.outlines[self.charge]
    }

    #[inline]
    fn with_role(&self, role: Role) -> impl Iterator<Item = (&str, &str)> {
        self.all_values()
            .filter(move |(member, _)| member.role == role)
            .map(|(member, text)| (member.name.as_str(), text))
    }
}
