//! The fields of an Active Rating record, and its bytes.

use meterpost_core::{CustomRule, Digits, FieldSpec, Mapped, Role, Schema, quoted};
use meterpost_engine::vendor::{Encode, Item, Prepared, Replies, Rules, Shape, Usage};
use meterpost_formats::ObjectWriter;
use meterpost_http::json::{add_time, read_logged};

use super::{Data, read::Record};

const TAGS: [&str; 3] = ["AccountNumber:", "SubscriptionNumber:", "ChargeNumber:"];

pub fn schema() -> Schema {
    let text = |name, chars_max| FieldSpec::text(name).max_chars(chars_max);
    let digits = Digits {
        integer: Some(13),
        fraction: Some(9),
        chars: None,
    };
    Schema {
        fields: vec![
            text("accountNumber", 70).required().role(Role::Account),
            text("tag", 255)
                .required()
                .role(Role::Identity)
                .check(check_tag),
            text("unitOfMeasure", 50).required().role(Role::Unit),
            FieldSpec::decimal("quantity", digits)
                .required()
                .role(Role::Quantity),
            FieldSpec::time("startDateTime")
                .required()
                .role(Role::Start),
            text("description", 200),
            text("groupId", 50),
            text("uniqueKey", 50)
                .role(Role::Marker)
                .check(check_filter_text),
        ],
        custom: Some(CustomRule {
            nest_under: Some("customFields"),
            ..CustomRule::default()
        }),
        ..Schema::default()
    }
}

fn check_tag(tag: &str) -> Result<(), String> {
    let is_tag = TAGS
        .iter()
        .filter_map(|kind| tag.strip_prefix(kind))
        .any(|number| !number.is_empty());
    is_tag
        .then_some(())
        .ok_or_else(|| format!("is not a number after `{}`", TAGS.join("`, `")))
}

/// The filter language has no documented escape.
pub fn check_filter_text(text: &str) -> Result<(), String> {
    if text.contains(|char: char| char == '\'' || char == '\\' || char.is_control()) {
        return Err("holds a quote, a backslash or a control character, so it could not be looked up at Zuora".into());
    }
    Ok(())
}

pub struct Encoder;

impl Encode for Encoder {
    fn rules(&self) -> Rules {
        Rules {
            shape: Shape::Batches,
            // Zuora states no maximum, and this is that of its other calls.
            request_records_max: 50,
            look_up_records_max: 50,
            refuses_repeats: true,
            // The status still says it where the reply is cut short.
            repeat_codes: &["DuplicateValue", "HTTP 409"],
            check_first_run: false,
            stop_at_held: false,
            key_memory: None,
        }
    }

    fn prepare(&self, mapped: &Mapped, out: &mut Prepared) -> Result<(), String> {
        let account = mapped.account().unwrap_or_default();
        if let Some(tag) = mapped.text("tag").filter(|tag| {
            tag.strip_prefix(TAGS[0])
                .is_some_and(|tagged| tagged != account)
        }) {
            return Err(format!(
                "tag: {} names another account than accountNumber, {}",
                quoted(tag),
                quoted(account)
            ));
        }
        out.marker
            .push_str(mapped.text("uniqueKey").unwrap_or_default());
        mapped.write_members(&mut out.members);
        Ok(())
    }

    fn write_record(&self, item: &Item<'_>, _: &str, out: &mut Vec<u8>) {
        let mut record = ObjectWriter::after(item.members, out);
        item.quantity.write(record.member("quantity"));
        add_time(&mut record, "startDateTime", Some(item.start));
        record.text_if_any("uniqueKey", item.marker);
        record.finish();
    }

    fn frame(&self) -> (&str, &str) {
        (r#"{"data":["#, "]}")
    }

    fn split_reply<'a>(&self, reply: &'a str, items: &[Item<'_>]) -> Option<Replies<'a>> {
        let Data { data } = serde_json::from_str(reply).ok()?;
        (data.len() == items.len()).then_some(data)
    }

    fn read_request(&self, body: &str) -> Result<Vec<Usage>, String> {
        Ok(read_logged::<Data<Record>>(body)?
            .data
            .into_iter()
            .map(Usage::from)
            .collect())
    }
}
