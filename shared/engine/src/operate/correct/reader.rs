//! Reads a record from the JSON that the vendor gets, by the roles of the vendor's fields.

use std::borrow::Cow;

use jiff::Timestamp;
use meterpost_core::{Decimal, Role, write_json_text};
use meterpost_formats::{members_of, text_of};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::records::{Form, NO_MARKER, Place, Record, Single};
use crate::setup::Route;
use crate::vendor::Item;
use crate::{Error, Result};

pub struct RecordReader {
    /// The fields that have a role, with those that the encoder writes itself.
    fields: Vec<Field>,
    /// Only offsets need them.
    keeps_members: bool,
}

struct Field {
    name: String,
    role: Role,
    /// It is written beside an item's members: a quantity, a time or part of a marker.
    is_written: bool,
}

impl RecordReader {
    pub fn new(route: &Route, keeps_members: bool) -> Result<Self> {
        let bare = Item {
            members: &[],
            quantity: Decimal::ZERO,
            start: Timestamp::UNIX_EPOCH,
            end: Some(Timestamp::UNIX_EPOCH),
            marker: NO_MARKER,
            update: false,
        };
        let mut json = Vec::new();
        route.encoder.write_record(&bare, "marker", &mut json);
        let json = String::from_utf8_lossy(&json);
        let written = members_of(&json).map_err(unreadable)?;
        let fields = route.fields.iter().map(|field| Field {
            name: field.name.clone(),
            role: field.role,
            is_written: written.iter().any(|(name, _)| *name == field.name),
        });
        let fields = fields.filter(|field| field.is_written || field.role != Role::Other);
        Ok(Self {
            fields: fields.collect(),
            keeps_members,
        })
    }

    /// Its name, and what only a log knows of it, are left to the caller.
    pub fn single(&self, place: Place, json: &str, marker: &str) -> Result<Record> {
        let members = members_of(json).map_err(unreadable)?;
        let mut single = Single::default();
        let mut content = 0u128;
        let mut start = Timestamp::UNIX_EPOCH;
        for (index, (name, value)) in members.iter().enumerate() {
            let field = self.fields.iter().find(|field| field.name == *name);
            let role = field.map_or(Role::Other, |field| field.role);
            // Where the user chooses the marker's field, it stands last.
            if (role == Role::Marker || index + 1 == members.len()) && text_of(value) == marker {
                continue;
            }
            let hash = xxh3_128_with_seed(value.as_bytes(), xxh3_64(name.as_bytes()));
            content = content.wrapping_add(hash);
            match role {
                Role::Quantity => single.quantity = text_of(value).parse().map_err(unreadable)?,
                Role::Start => start = text_of(value).parse().map_err(unreadable)?,
                Role::Account | Role::Identity | Role::Unit => {
                    single.charged = single.charged.wrapping_add(hash as u64)
                }
                Role::End | Role::Marker | Role::Other => {}
            }
            if field.is_none_or(|field| !field.is_written) {
                single.fields = single.fields.wrapping_add(hash as u64);
                if self.keeps_members {
                    add_member(name, value, &mut single.members);
                }
            }
        }
        let (account, unit) = self.names(&members);
        Ok(Record {
            place,
            account,
            unit,
            start_ms: start.as_millisecond(),
            content,
            name: 0,
            form: Form::Single(single),
        })
    }

    /// The account and the unit among an item's members.
    pub fn names_in(&self, members: &str) -> Result<(String, String)> {
        let json = ["{", members, "}"].concat();
        Ok(self.names(&members_of(&json).map_err(unreadable)?))
    }

    fn names(&self, members: &[(Cow<'_, str>, &str)]) -> (String, String) {
        let first = |role| {
            let mut fields = self.fields.iter().filter(|field| field.role == role);
            let member =
                fields.find_map(|field| members.iter().find(|(name, _)| *name == field.name));
            member.map_or(String::new(), |(_, value)| text_of(value).into())
        };
        (first(Role::Account), first(Role::Unit))
    }
}

fn add_member(name: &str, value: &str, members: &mut Vec<u8>) {
    members.extend((!members.is_empty()).then_some(b','));
    write_json_text(name, members);
    members.push(b':');
    members.extend_from_slice(value.as_bytes());
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::Unreadable(format!("a record cannot be read: {cause}"))
}
