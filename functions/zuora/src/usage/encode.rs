//! The fields of a Usage record, and its bytes.

use std::time::Duration;

use meterpost_core::{CustomRule, Digits, FieldSpec, Mapped, Mistakes, Role, Schema, Stream};
use meterpost_engine::vendor::{Encode, Item, Prepared, Replies, Rules, Shape, Usage};
use meterpost_formats::ObjectWriter;
use meterpost_http::json::{add_time, read_logged};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{CUSTOM_SUFFIX, UNIQUE_KEY};
use crate::record::Record;

const DYNAMIC_CHARGE: &str = "ProductRatePlanChargeNumber";
const MARKER_CHARS_MAX: usize = 254;

/// Never below that of `UniqueKey`, since the marker's field is chosen when a record is sent.
pub fn wsdl_version(stream: &Stream) -> u16 {
    if stream.mapped(DYNAMIC_CHARGE).is_some() {
        146
    } else {
        114
    }
}

pub fn schema(stream: &Stream, marker_field: &str, mistakes: &mut Mistakes) -> Schema {
    let unlimited = |name, role| FieldSpec::text(name).role(role).check(check_text);
    let text = |name, chars_max, role| unlimited(name, role).max_chars(chars_max);
    let digits = Digits {
        integer: Some(13),
        fraction: Some(9),
        chars: Some(16),
    };
    let mut fields = vec![
        text("AccountNumber", 50, Role::Account),
        text("AccountId", 32, Role::Account),
        text("SubscriptionNumber", 100, Role::Identity),
        text("SubscriptionId", 32, Role::Identity),
        text("ChargeNumber", 50, Role::Identity),
        text("ChargeId", 32, Role::Identity),
        unlimited(DYNAMIC_CHARGE, Role::Identity),
        unlimited("UOM", Role::Unit).required(),
        FieldSpec::decimal("Quantity", digits)
            .required()
            .role(Role::Quantity),
        FieldSpec::time("StartDateTime")
            .required()
            .role(Role::Start),
        FieldSpec::time("EndDateTime").role(Role::End),
        text("Description", 200, Role::Other),
    ];
    if marker_field != UNIQUE_KEY {
        fields.push(text(UNIQUE_KEY, MARKER_CHARS_MAX, Role::Other));
    }
    let mut custom = stream
        .blocks("custom")
        .filter_map(|node| node.as_map())
        .flatten();
    let stem = marker_field.strip_suffix(CUSTOM_SUFFIX);
    let is_marker = |name: &str| {
        stem.is_some_and(|stem| {
            stem.eq_ignore_ascii_case(name.strip_suffix(CUSTOM_SUFFIX).unwrap_or(name))
        })
    };
    match custom.find(|entry| is_marker(&entry.name)) {
        Some(entry) => mistakes.add(entry, format!("`{marker_field}` is the connection's `marker`; to supply the markers yourself, put it under `map` by that name")),
        None => fields.push(text(marker_field, MARKER_CHARS_MAX, Role::Marker)),
    }
    Schema {
        fields,
        one_of: vec![vec!["AccountNumber".into(), "AccountId".into()]],
        custom: Some(CustomRule {
            suffix: CUSTOM_SUFFIX,
            check: Some(check_text),
            ..CustomRule::default()
        }),
        ..Schema::default()
    }
}

/// One such character can fail the whole call, and so hold up the records beside it.
fn check_text(text: &str) -> Result<(), String> {
    if text
        .bytes()
        .any(|byte| byte < b' ' && !b"\t\n\r".contains(&byte))
    {
        return Err("holds a control character, which Zuora cannot store".into());
    }
    Ok(())
}

pub struct Encoder;

impl Encode for Encoder {
    fn rules(&self) -> Rules {
        Rules {
            shape: Shape::Batches,
            request_records_max: 50,
            look_up_records_max: 50,
            refuses_repeats: false,
            repeat_codes: &["DUPLICATE_VALUE"],
            check_first_run: true,
            stop_at_held: false,
            // Zuora keeps a key for 24 hours.
            key_memory: Some(Duration::from_secs(23 * 3600)),
        }
    }

    fn prepare(&self, mapped: &Mapped, out: &mut Prepared) -> Result<(), String> {
        mapped.write_members(&mut out.members);
        out.marker
            .extend(mapped.markers().map(|(_, marker)| marker));
        Ok(())
    }

    fn write_record(&self, item: &Item<'_>, marker_field: &str, out: &mut Vec<u8>) {
        let mut record = ObjectWriter::after(item.members, out);
        item.quantity.write(record.member("Quantity"));
        add_time(&mut record, "StartDateTime", Some(item.start));
        add_time(&mut record, "EndDateTime", item.end);
        // Last, which is how `read_request` knows it whatever its field was.
        record.text_if_any(marker_field, item.marker);
        record.finish();
    }

    fn frame(&self) -> (&str, &str) {
        (r#"{"type":"Usage","objects":["#, "]}")
    }

    fn split_reply<'a>(&self, reply: &'a str, items: &[Item<'_>]) -> Option<Replies<'a>> {
        let replies: Replies<'_> = serde_json::from_str(reply).ok()?;
        (replies.len() == items.len()).then_some(replies)
    }

    fn read_request(&self, body: &str) -> Result<Vec<Usage>, String> {
        #[derive(Deserialize)]
        struct Create<'a> {
            #[serde(borrow)]
            objects: Vec<&'a RawValue>,
        }
        let create: Create = read_logged(body)?;
        create
            .objects
            .iter()
            .map(|json| Record::of(json))
            .map(|record| record.usage(record.last_name()))
            .collect()
    }
}
