//! The fields of a usage event, and its bytes.

use std::str::FromStr;

use meterpost_core::{Digits, FieldSpec, Mapped, Mistakes, Role, Schema, Stream, write_json_text};
use meterpost_engine::vendor::{Encode, Item, Prepared, Replies, Rules, Shape, Usage};
use meterpost_formats::ObjectWriter;
use meterpost_http::{
    books::floor,
    json::{add_time, read_logged},
};
use serde::Deserialize;

use crate::{event::Event, key};

const REFERENCE: &str = "reference_id";
const SEQUENCE: &str = "sequence_id";
const DATES: [&str; 5] = ["date01", "date02", "date03", "date04", "date05"];
/// How the members begin when they hold a `sequence_id` as an ordinary field.
const SEQUENCE_LABEL: &[u8] = br#""sequence_id":"#;

/// A stream's `on_existing`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Fail,
    Overwrite,
}

impl Mode {
    /// Runs store it as their dialect.
    pub fn word(self) -> &'static str {
        match self {
            Self::Fail => "fail",
            Self::Overwrite => "overwrite",
        }
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let known = [Self::Fail, Self::Overwrite]
            .into_iter()
            .find(|mode| mode.word() == word);
        known.ok_or_else(|| format!("this release does not know the Gotransverse mode `{word}`"))
    }
}

pub fn schema(stream: &Stream, mistakes: &mut Mistakes) -> Schema {
    let passes_through = stream.blocks("map").next().is_none();
    let sequence_role = if passes_through || stream.mapped(REFERENCE).is_some() {
        Role::Marker
    } else {
        Role::Other
    };
    let mut fields = vec![
        // First, for `SEQUENCE_LABEL`.
        FieldSpec::text(SEQUENCE)
            .max_chars(key::PART_CHARS_MAX)
            .role(sequence_role),
        FieldSpec::text(REFERENCE)
            .max_chars(key::PART_CHARS_MAX)
            .role(Role::Marker),
        FieldSpec::text("service_resource_identifier")
            .required()
            .role(Role::Account),
        FieldSpec::text("description").required(),
        FieldSpec::text("usage_uom").required().role(Role::Unit),
        FieldSpec::decimal("usage_amount", Digits::default())
            .required()
            .role(Role::Quantity),
        FieldSpec::time("start_time").required().role(Role::Start),
        FieldSpec::time("end_time").role(Role::End),
    ];
    for (number, date) in (1..).zip(DATES) {
        // Gotransverse's documents have both spellings.
        let spellings = [format!("number0{number}"), format!("number{number}")];
        if let [Some(_), Some(second)] = spellings.each_ref().map(|name| stream.mapped(name)) {
            mistakes.add(
                second,
                format!(
                    "`{}` and `{}` are one field; keep the spelling that the tenant takes",
                    spellings[0], spellings[1]
                ),
            );
        }
        fields.push(FieldSpec::text(format!("text0{number}")));
        fields.extend(spellings.map(|name| FieldSpec::decimal(name, Digits::default())));
        fields.push(FieldSpec::boolean(format!("boolean0{number}")));
        fields.push(FieldSpec::time(date));
    }
    Schema {
        fields,
        pass_through: true,
        ..Schema::default()
    }
}

/// Times go in whole seconds, since a tenant may refuse a fraction.
fn drop_fractions_of_dates(mapped: &Mapped, members: &mut Vec<u8>) {
    for name in DATES {
        if let Some((whole, _)) = mapped.text(name).and_then(|time| time.split_once('.')) {
            // Unescaped quotes occur in no value, so this finds the member itself.
            let before = format!("\"{name}\":\"{whole}");
            let at = memchr::memmem::find(members, before.as_bytes())
                .expect("the date was written")
                + before.len();
            members.drain(at..at + ".000".len());
        }
    }
}

impl Encode for Mode {
    fn rules(&self) -> Rules {
        Rules {
            shape: Shape::Lanes,
            request_records_max: 50,
            // Each event takes a request of its own.
            look_up_records_max: 1,
            refuses_repeats: *self == Self::Fail,
            repeat_codes: &["ALREADY_EXISTS"],
            check_first_run: false,
            stop_at_held: *self == Self::Fail,
            key_memory: None,
        }
    }

    fn prepare(&self, mapped: &Mapped, out: &mut Prepared) -> Result<(), String> {
        let part = |wanted| {
            mapped
                .markers()
                .find(|(name, _)| *name == wanted)
                .map(|(_, text)| text)
        };
        let (reference, sequence) = (part(REFERENCE), part(SEQUENCE));
        out.marker.extend(
            reference
                .map(|reference| key::join(reference, sequence.unwrap_or(key::CONSTANT_SEQUENCE))),
        );
        if let Some(sequence) = sequence.filter(|_| reference.is_none_or(key::is_made_by_engine)) {
            out.members.extend_from_slice(SEQUENCE_LABEL);
            write_json_text(sequence, &mut out.members);
            out.members.push(b',');
        }
        mapped.write_members(&mut out.members);
        drop_fractions_of_dates(mapped, &mut out.members);
        out.lane.push_str(mapped.account().unwrap_or_default());
        Ok(())
    }

    fn write_record(&self, item: &Item<'_>, _: &str, out: &mut Vec<u8>) {
        let (reference, sequence) = key::split(item.marker);
        let mut event = ObjectWriter::after(item.members, out);
        item.quantity.write(event.member("usage_amount"));
        add_time(&mut event, "start_time", Some(floor(item.start)));
        // Gotransverse would fill in its own clock.
        let end = item.end.unwrap_or(item.start);
        add_time(&mut event, "end_time", Some(floor(end)));
        event.text_if_any(REFERENCE, reference);
        if !reference.is_empty() && !item.members.starts_with(SEQUENCE_LABEL) {
            event.text(SEQUENCE, &sequence);
        }
        event.finish();
    }

    fn frame(&self) -> (&str, &str) {
        match self {
            Self::Fail => (r#"{"mode":"FAIL_ON_EXISTING","usage_events":["#, "]}"),
            Self::Overwrite => (r#"{"mode":"OVERWRITE_ON_EXISTING","usage_events":["#, "]}"),
        }
    }

    fn split_reply<'a>(&self, reply: &'a str, items: &[Item<'_>]) -> Option<Replies<'a>> {
        crate::bulk::split_reply(reply, items)
    }

    fn read_request(&self, body: &str) -> Result<Vec<Usage>, String> {
        #[derive(Deserialize)]
        struct Bulk {
            usage_events: Vec<Event>,
        }
        Ok(read_logged::<Bulk>(body)?
            .usage_events
            .iter()
            .map(|event| event.usage(None))
            .collect())
    }
}
