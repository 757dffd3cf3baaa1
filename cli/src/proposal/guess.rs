//! Which of a sample's fields plays which part, by its name and its values.

use std::cmp::Reverse;

use meterpost_formats::NAME_FIELD;

use super::sample::{Field, Sample};

/// Words in a field's name, and how strongly each speaks for or against a part.
type Hints = &'static [(i32, &'static str)];

const KEY: Hints = &[
    (4, "id identifier uuid guid key"),
    (
        3,
        "event record transaction usage session request reference reading job cdr",
    ),
    (
        -8,
        "account customer subscription charge resource sku product user plan name type",
    ),
];
const ACCOUNT: Hints = &[
    (6, "account acct srid"),
    (5, "customer cust msisdn imsi iccid sim"),
    (
        4,
        "client tenant project workspace team subscriber org organization organisation device subject user",
    ),
    (1, "id number no num identifier"),
    (-3, "name type"),
];
const QUANTITY: Hints = &[
    (6, "quantity qty"),
    (
        4,
        "amount usage units count volume value calls requests bytes mb gb seconds minutes hours duration tokens kwh energy",
    ),
    (2, "consumed used"),
    (-8, "cost price rate id"),
];
const TOTAL: Hints = &[(1, "total sum")];
const UNIT: Hints = &[
    (6, "uom unit"),
    (4, "metric meter units"),
    (1, "consumed usage"),
    (-8, "price cost id"),
];
const START: Hints = &[
    (
        6,
        "start started begin from opened startdate starttime startdatetime",
    ),
    (4, "time timestamp ts date datetime day occurred at"),
    (-2, "billing invoice updated modified"),
    (
        -12,
        "end ended until to closed finished stop enddate endtime enddatetime",
    ),
];
const END: Hints = &[
    (
        6,
        "end ended until closed finished stop enddate endtime enddatetime",
    ),
    (-2, "billing invoice"),
];
const SUBSCRIPTION: Hints = &[(3, "subscription"), (1, "id number no"), (-3, "name type")];
const CHARGE: Hints = &[(2, "charge"), (1, "id number no")];
const DESCRIPTION: Hints = &[(6, "description"), (4, "desc")];
/// Supporting words alone make no candidate.
const SCORE_MIN: i32 = 3;

/// The candidates for each part, the likeliest first.
pub struct Guess<'a> {
    pub key: Vec<&'a Field>,
    pub account: Vec<&'a Field>,
    pub quantity: Vec<&'a Field>,
    /// The likeliest that is only the first of a list, and so is no candidate.
    pub listed_quantity: Option<&'a Field>,
    pub unit: Vec<&'a Field>,
    pub start: Vec<&'a Field>,
    pub end: Vec<&'a Field>,
    pub description: Vec<&'a Field>,
    pub subscription: Vec<&'a Field>,
    pub charge: Vec<&'a Field>,
}

impl<'a> Guess<'a> {
    pub fn new(sample: &'a Sample) -> Self {
        let mut free: Vec<_> = sample
            .fields
            .iter()
            .filter(|field| !field.values.is_empty())
            .collect();
        let mut take = |hints, fits: &dyn Fn(&Field) -> bool| {
            let mut ranked: Vec<_> = free
                .iter()
                .copied()
                .filter(|field| score(field, hints) >= SCORE_MIN && fits(field))
                .collect();
            // Of two times or accounts, the finer one is more likely the usage's own.
            ranked.sort_by_cached_key(|field| Reverse((score(field, hints), field.distinct())));
            if let Some(chosen) = ranked.first() {
                free.retain(|field| field.path != chosen.path);
            }
            ranked
        };
        // An export may repeat a few rows, which is what a key is for.
        let is_key = |field: &Field| {
            !field.is_from_around()
                && field.distinct() * 5 >= sample.records * 4
                && (field.is_number() || !field.is_time())
        };
        let mut guess = Self {
            start: take(START, &Field::is_time),
            end: take(END, &Field::is_time),
            account: take(ACCOUNT, &|_| true),
            quantity: take(QUANTITY, &Field::is_number),
            listed_quantity: None,
            unit: take(UNIT, &|field| !field.is_number()),
            description: take(DESCRIPTION, &|_| true),
            subscription: take(SUBSCRIPTION, &|_| true),
            charge: take(CHARGE, &|_| true),
            key: take(KEY, &is_key),
        };
        let is_listed = |field: &&Field| field.path.contains("[0]");
        guess.listed_quantity = guess.quantity.iter().copied().find(is_listed);
        guess.quantity.retain(|field| !is_listed(field));
        // A page's own count is not the usage of each of its records.
        guess.quantity.sort_by_key(|field| field.is_from_around());
        if guess.account.is_empty() {
            guess
                .account
                .extend(free.iter().find(|field| field.path == NAME_FIELD));
        }
        if guess.start.is_empty() {
            // A written date shows what it is, in whatever language its field is named.
            free.retain(|field| field.is_time() && !field.is_number());
            guess.start = free;
        }
        guess
    }

    pub fn quantity_score(field: &Field) -> i32 {
        score(field, QUANTITY)
    }

    /// Several equally likely quantities, where no field names a unit. A total would bill them twice.
    pub fn separate_quantities(&self) -> Vec<&'a Field> {
        let best = self
            .quantity
            .first()
            .map(|field| Self::quantity_score(field));
        let mut fields = self.quantity.clone();
        fields.retain(|field| {
            Some(Self::quantity_score(field)) == best
                && !field.is_from_around()
                && score(field, TOTAL) == 0
        });
        fields.sort_by_key(|field| &field.path);
        if fields.len() < 2 || !self.unit.is_empty() {
            fields.clear();
        }
        fields
    }
}

fn score(field: &Field, hints: Hints) -> i32 {
    let words = field.words();
    let applies = |known: &str| {
        known
            .split(' ')
            .any(|known| words.iter().any(|word| word == known))
    };
    let hints = hints.iter().filter(|(_, known)| applies(known));
    hints.map(|(weight, _)| weight).sum()
}
