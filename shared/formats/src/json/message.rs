//! The records in a queue message.

use crate::json_text::{cause, for_each_member, items, text_of, whole_value};
use crate::refusal::Refusal;

pub(super) const PAYLOAD: &str = "payload";

/// Splits a message into its records. It holds one object, an array of them, `{"payload":{…}}`
/// or `{"payload":{"usageEvents":[…]}}`. An item that is no object is left for
/// [`JsonRecords`](crate::JsonRecords) to reject, so that the others are still billed.
pub fn message_records(body: &str) -> Result<Vec<&str>, Refusal> {
    let body = body.trim_start_matches('\u{feff}');
    let message = whole_value(body).map_err(|error| {
        Refusal::new(format!(
            "the message is not valid JSON: {} at line {} column {}",
            cause(&error, body),
            error.line(),
            error.column()
        ))
    })?;
    let payload = member(message, PAYLOAD)?.filter(|payload| payload.starts_with(['{', '[']));
    let records = match payload {
        Some(payload) => member(payload, "usageEvents")?.unwrap_or(payload),
        None => message,
    };
    match records.as_bytes().first() {
        Some(b'{') => Ok(vec![records]),
        Some(b'[') => Ok(items(records).collect()),
        _ => Err(Refusal::new(
            "the message holds neither a JSON object nor an array of them",
        )),
    }
}

fn member<'a>(object: &'a str, wanted: &str) -> Result<Option<&'a str>, Refusal> {
    let mut found = Vec::new();
    for_each_member(object, |name, value| {
        found.extend((text_of(name) == wanted).then_some(value))
    });
    if found.len() > 1 {
        return Err(Refusal::new(format!("the message has `{wanted}` twice")));
    }
    Ok(found.pop())
}
