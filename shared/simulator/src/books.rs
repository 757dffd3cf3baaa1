//! The records that the vendors hold, in order of arrival, with their indexes and totals.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::value::RawValue;

use crate::decimal::Decimal;
use crate::wire::{self, Object};
use crate::{Api, Booked, Total, Totals, Vendor};

/// A checked record, still borrowed from its request.
pub(crate) struct Draft<'a> {
    pub api: Api,
    pub account: Cow<'a, str>,
    pub unit: Cow<'a, str>,
    pub quantity: Decimal,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub marker: Option<Cow<'a, str>>,
    pub sequence: Option<Cow<'a, str>>,
    pub json: &'a RawValue,
}

/// Where and when a record came in.
#[derive(Clone)]
pub(crate) struct Origin {
    /// The Zuora entity's name; empty at Gotransverse.
    pub entity: String,
    pub request: u64,
    pub stored_at: Timestamp,
    pub visible_at: Timestamp,
    pub billable: bool,
    /// When look-ups stop showing it, once a client has deleted or voided it.
    pub gone_at: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Posted,
    Voided,
    Deleted,
}

pub(crate) struct Entry {
    pub number: usize,
    pub api: Api,
    pub account: String,
    pub unit: String,
    pub quantity: Decimal,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub marker: Option<String>,
    pub sequence: Option<String>,
    pub json: Box<RawValue>,
    pub origin: Origin,
    pub state: State,
    pub billed: bool,
}

const FIRST_EVENT_ID: usize = 5_100_001;

/// Ids spell out the record's number, so finding one needs no index.
pub(crate) fn id(api: Api, number: usize) -> String {
    match api {
        Api::Usage => format!("8a90{number:028x}"),
        Api::ActiveRating => wire::uuid(0xac71_0000, number as u64),
        Api::UsageEvents => (FIRST_EVENT_ID + number).to_string(),
    }
}

impl Entry {
    pub(crate) fn id(&self) -> String {
        id(self.api, self.number)
    }

    pub(crate) fn draft(&self) -> Draft<'_> {
        Draft {
            api: self.api,
            account: Cow::Borrowed(&self.account),
            unit: Cow::Borrowed(&self.unit),
            quantity: self.quantity,
            start: self.start,
            end: self.end,
            marker: self.marker.as_deref().map(Cow::Borrowed),
            sequence: self.sequence.as_deref().map(Cow::Borrowed),
            json: &self.json,
        }
    }

    pub(crate) fn received(&self) -> Object<'_> {
        Object::of(&self.json).unwrap_or_default()
    }

    /// The fields as received, with Active Rating's custom fields among the others.
    pub(crate) fn flattened(&self) -> Object<'_> {
        let mut fields = self.received();
        let custom = fields
            .get("customFields")
            .and_then(Object::of)
            .unwrap_or_default();
        fields.0.retain(|(name, _)| name != "customFields");
        fields.0.extend(custom.0);
        fields
    }

    pub(crate) fn shows(&self, api: Api, entity: &str, now: Timestamp) -> bool {
        self.api == api
            && (self.state == State::Posted || self.origin.gone_at.is_some_and(|gone| now < gone))
            && self.origin.entity == entity
            && self.origin.visible_at <= now
    }

    pub(crate) fn booked(&self) -> Booked {
        Booked {
            vendor: self.api.vendor(),
            api: self.api,
            entity: Some(self.origin.entity.clone()).filter(|name| !name.is_empty()),
            id: self.id(),
            account: self.account.clone(),
            unit: self.unit.clone(),
            quantity: self.quantity.to_string(),
            start: self.start,
            end: self.end,
            marker: self.marker.clone(),
            sequence_id: self.sequence.clone(),
            fields: self
                .flattened()
                .0
                .iter()
                .map(|(name, value)| (name.to_string(), wire::text(value).into_owned()))
                .collect(),
            json: self.json.get().to_owned(),
            request: self.origin.request,
            stored_at: self.origin.stored_at,
            voided: self.state == State::Voided,
            billed: self.billed,
            billable: self.origin.billable,
        }
    }
}

/// A record's place in the order of look-ups: by start time, then by arrival.
pub(crate) type Position = (Timestamp, usize);

/// Indexes hold lower-case text and are never pruned, so each hit is checked against its entry.
#[derive(Default)]
pub(crate) struct Books {
    pub entries: Vec<Entry>,
    /// Records that were only counted.
    unkept: usize,
    totals: BTreeMap<Vendor, BTreeMap<String, (u64, Decimal)>>,
    pub by_start: BTreeSet<Position>,
    pub by_account: HashMap<String, BTreeSet<Position>>,
    /// Markers, custom fields and request ids.
    by_value: HashMap<String, Vec<usize>>,
}

impl Books {
    /// Adds to the totals without keeping the record, and gives its number.
    pub(crate) fn count(&mut self, draft: &Draft) -> usize {
        self.tally(draft.api, &draft.unit, 1, draft.quantity);
        self.unkept += 1;
        self.unkept - 1
    }

    pub(crate) fn add(&mut self, draft: &Draft, origin: Origin) -> usize {
        let number = self.entries.len();
        let entry = self.enter(number, draft, origin);
        self.entries.push(entry);
        number
    }

    /// Puts new content under an existing id.
    pub(crate) fn overwrite(&mut self, number: usize, draft: &Draft, mut origin: Origin) {
        self.withdraw(number, State::Deleted);
        origin.visible_at = origin
            .visible_at
            .min(self.entries[number].origin.visible_at);
        self.entries[number] = self.enter(number, draft, origin);
    }

    fn enter(&mut self, number: usize, draft: &Draft, origin: Origin) -> Entry {
        self.tally(draft.api, &draft.unit, 1, draft.quantity);
        let entry = Entry {
            number,
            api: draft.api,
            account: draft.account.to_string(),
            unit: draft.unit.to_string(),
            quantity: draft.quantity,
            start: draft.start,
            end: draft.end,
            marker: draft.marker.as_deref().map(str::to_owned),
            sequence: draft.sequence.as_deref().map(str::to_owned),
            json: draft.json.to_owned(),
            origin,
            state: State::Posted,
            billed: false,
        };
        self.by_start.insert((entry.start, number));
        self.by_account
            .entry(entry.account.to_lowercase())
            .or_default()
            .insert((entry.start, number));
        if let Some(marker) = &entry.marker {
            self.index(marker, number);
        }
        if entry.api == Api::UsageEvents {
            self.index(&request_id(entry.origin.request), number);
            self.index(
                &event_key(entry.marker.as_deref(), entry.sequence.as_deref()),
                number,
            );
        }
        if entry.json.get().contains("__c") {
            for (_, value) in entry
                .flattened()
                .0
                .iter()
                .filter(|(name, _)| name.ends_with("__c"))
            {
                self.index(&wire::text(value), number);
            }
        }
        entry
    }

    fn index(&mut self, value: &str, number: usize) {
        self.by_value
            .entry(value.to_lowercase())
            .or_default()
            .push(number);
    }

    /// The entries that may hold this marker, custom value or request id.
    pub(crate) fn with_value(&self, value: &str) -> impl Iterator<Item = &Entry> + use<'_> {
        self.by_value
            .get(&value.to_lowercase())
            .into_iter()
            .flatten()
            .map(|number| &self.entries[*number])
    }

    pub(crate) fn with_id(&self, id: &str) -> Option<&Entry> {
        let number = match id.len() {
            32 | 36 => usize::from_str_radix(id.get(id.len() - 12..)?, 16).ok()?,
            _ => id.parse::<usize>().ok()?.checked_sub(FIRST_EVENT_ID)?,
        };
        self.entries
            .get(number)
            .filter(|entry| entry.state != State::Deleted && entry.id() == id)
    }

    /// Voids or deletes.
    pub(crate) fn withdraw(&mut self, number: usize, state: State) {
        let entry = &mut self.entries[number];
        if std::mem::replace(&mut entry.state, state) == State::Posted {
            let (api, unit, quantity) = (entry.api, entry.unit.clone(), entry.quantity);
            self.tally(api, &unit, -1, -quantity);
        }
    }

    pub(crate) fn change_quantity(&mut self, number: usize, quantity: Decimal) {
        let entry = &mut self.entries[number];
        let mut change = -std::mem::replace(&mut entry.quantity, quantity);
        change += quantity;
        if entry.state == State::Posted {
            let (api, unit) = (entry.api, entry.unit.clone());
            self.tally(api, &unit, 0, change);
        }
    }

    fn tally(&mut self, api: Api, unit: &str, records: i64, quantity: Decimal) {
        let units = self.totals.entry(api.vendor()).or_default();
        let total = match units.get_mut(unit) {
            Some(total) => total,
            None => units.entry(unit.to_owned()).or_default(),
        };
        total.0 = total.0.saturating_add_signed(records);
        total.1 += quantity;
    }

    pub(crate) fn totals(&self) -> Totals {
        let mut totals = Totals::new();
        for (vendor, units) in &self.totals {
            for (unit, (records, quantity)) in units.iter().filter(|(_, total)| total.0 > 0) {
                let total = Total {
                    records: *records,
                    quantity: quantity.to_string(),
                };
                totals
                    .entry(*vendor)
                    .or_default()
                    .insert(unit.clone(), total);
            }
        }
        totals
    }
}

/// Both halves of a Gotransverse key, as many events may share one of them.
pub(crate) fn event_key(reference: Option<&str>, sequence: Option<&str>) -> String {
    format!(
        "{}\0{}",
        reference.unwrap_or_default(),
        sequence.unwrap_or_default()
    )
}

pub(crate) fn request_id(serial: u64) -> String {
    wire::uuid(0x3f0c_6d1e, serial)
}
