//! What a queue message holds: records, or news of files, either of them perhaps wrapped by SNS.

use std::borrow::Cow;
use std::collections::HashMap;

use aws_lambda_events::sqs::SqsMessage;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::value::RawValue;

const STREAM_ATTRIBUTE: &str = "stream";

#[derive(Debug, PartialEq)]
pub enum Content<'a> {
    Records {
        stream: Option<String>,
        json: Cow<'a, str>,
    },
    /// None, for a test event or news of anything but a new object.
    Files(Vec<Announced>),
}

/// An object that a notification says was created.
#[derive(Debug, PartialEq)]
pub struct Announced {
    pub bucket: String,
    pub region: Option<String>,
    /// What its key may be, the likeliest first.
    pub keys: Vec<String>,
    pub size: u64,
    pub pin: Pin,
}

/// Tells this upload from any other to the same key.
#[derive(Debug, PartialEq)]
pub enum Pin {
    Version(String),
    /// Without versioning, only the sequencer tells two uploads of the same bytes apart.
    Tag {
        etag: String,
        sequencer: String,
    },
}

/// The members by which AWS's own messages are known. A record may have any one of them too.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Signs<'a> {
    #[serde(rename = "Type", borrow)]
    sns_type: Option<&'a RawValue>,
    #[serde(rename = "TopicArn")]
    topic: Option<&'a RawValue>,
    #[serde(rename = "Event")]
    event: Option<&'a RawValue>,
    #[serde(rename = "Records")]
    records: Option<&'a RawValue>,
    source: Option<&'a RawValue>,
    #[serde(rename = "detail-type")]
    detail_type: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SnsEnvelope {
    message: String,
    #[serde(default)]
    message_attributes: HashMap<String, SnsAttribute>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SnsAttribute {
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct S3Source {
    event_source: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct S3Record {
    event_name: String,
    aws_region: Option<String>,
    s3: Subject,
}

#[derive(Deserialize)]
struct BridgeEvent {
    region: Option<String>,
    detail: Subject,
}

#[derive(Deserialize)]
struct Subject {
    bucket: Named,
    object: Object,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// As S3 spells it, and as EventBridge does.
#[derive(Deserialize)]
struct Object {
    key: String,
    #[serde(default)]
    size: u64,
    #[serde(alias = "eTag")]
    etag: Option<String>,
    #[serde(rename = "versionId", alias = "version-id")]
    version: Option<String>,
    sequencer: Option<String>,
}

/// The error says why the message is unusable.
pub fn content(message: &SqsMessage) -> Result<Content<'_>, String> {
    let stream = message.message_attributes.get(STREAM_ATTRIBUTE);
    read(
        message.body.as_deref().unwrap_or_default().into(),
        stream.and_then(|attribute| attribute.string_value.clone()),
    )
}

fn read(json: Cow<'_, str>, stream: Option<String>) -> Result<Content<'_>, String> {
    // Serde would fill a struct from an array too.
    let signs: Signs<'_> = Some(json.trim_start())
        .filter(|json| json.starts_with('{'))
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default();
    if signs.topic.is_some() && is(signs.sns_type, "Notification") {
        let mut envelope: SnsEnvelope = parse(&json)?;
        let named = envelope.message_attributes.remove(STREAM_ATTRIBUTE);
        let stream = named.map(|attribute| attribute.value).or(stream);
        return read(envelope.message.into(), stream);
    }
    if signs.topic.is_some() && is(signs.sns_type, "SubscriptionConfirmation") {
        return Err("SNS asks to confirm a subscription; open its `SubscribeURL`".into());
    }
    if is(signs.event, "s3:TestEvent") {
        return Ok(Content::Files(Vec::new()));
    }
    if is(signs.source, "aws.s3") && signs.detail_type.is_some() {
        if !is(signs.detail_type, "Object Created") {
            return Ok(Content::Files(Vec::new()));
        }
        let BridgeEvent { region, detail } = parse(&json)?;
        // AWS does not say whether EventBridge encodes keys.
        let mut keys = vec![detail.object.key.clone()];
        keys.extend(form_decoded(&keys[0]).filter(|decoded| *decoded != keys[0]));
        return Ok(Content::Files(vec![detail.announced(region, keys)?]));
    }
    if let Some(records) = signs
        .records
        .map(RawValue::get)
        .filter(|json| is_from_s3(json))
    {
        let created = parse::<Vec<S3Record>>(records)?
            .into_iter()
            .filter(|record| record.event_name.starts_with("ObjectCreated:"))
            .map(|record| {
                let key = form_decoded(&record.s3.object.key)
                    .ok_or("the notification's key is not UTF-8")?;
                record.s3.announced(record.aws_region, vec![key])
            });
        return created.collect::<Result<_, _>>().map(Content::Files);
    }
    Ok(Content::Records { stream, json })
}

impl Subject {
    fn announced(self, region: Option<String>, keys: Vec<String>) -> Result<Announced, String> {
        let object = self.object;
        // The version `null` is whatever was last written while versioning was off.
        let pin = match (object.version.filter(|id| id != "null"), object.etag) {
            (Some(version), _) => Pin::Version(version),
            (None, Some(etag)) => Pin::Tag {
                etag: etag.trim_matches('"').into(),
                sequencer: object.sequencer.unwrap_or_default(),
            },
            (None, None) => return Err("the notification has neither a version nor an ETag".into()),
        };
        Ok(Announced {
            bucket: self.bucket.name,
            region,
            keys,
            size: object.size,
            pin,
        })
    }
}

fn is(value: Option<&RawValue>, text: &str) -> bool {
    value.is_some_and(|value| parse::<String>(value.get()).is_ok_and(|found| found == text))
}

fn is_from_s3(records: &str) -> bool {
    parse::<Vec<S3Source>>(records)
        .is_ok_and(|records| records.iter().any(|record| record.event_source == "aws:s3"))
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|cause| format!("the notification is damaged: {cause}"))
}

fn form_decoded(key: &str) -> Option<String> {
    let spaced = key.replace('+', " ");
    Some(percent_decode_str(&spaced).decode_utf8().ok()?.into_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn from_s3(event: &str, object: Value) -> Value {
        json!({"Records": [{"eventSource": "aws:s3", "eventName": event, "awsRegion": "eu-west-1",
            "s3": {"bucket": {"name": "exports"}, "object": object}}]})
    }

    fn through_sns(message: &Value) -> Value {
        json!({"Type": "Notification", "TopicArn": "arn:aws:sns:eu-west-1:123456789012:usage",
            "Message": message.to_string(),
            "MessageAttributes": {"stream": {"Type": "String", "Value": "calls"}}})
    }

    fn read_json(message: &Value) -> Result<Content<'static>, String> {
        read(message.to_string().into(), None)
    }

    fn file(keys: &[&str], pin: Pin) -> Result<Content<'static>, String> {
        Ok(Content::Files(vec![Announced {
            bucket: "exports".into(),
            region: Some("eu-west-1".into()),
            keys: keys.iter().map(ToString::to_string).collect(),
            size: 7,
            pin,
        }]))
    }

    #[test]
    fn s3_keys_are_decoded_once_with_or_without_sns() {
        let object =
            json!({"key": "a+b%2B%C3%A9%2541.csv", "size": 7, "eTag": "e", "versionId": "v"});
        let plain = from_s3("ObjectCreated:Put", object);
        for message in [through_sns(&plain), plain] {
            let expected = file(&["a b+é%41.csv"], Pin::Version("v".into()));
            assert_eq!(read_json(&message), expected);
        }
    }

    #[test]
    fn eventbridge_keys_are_tried_raw_and_then_decoded() {
        let object = json!({"key": "a+b.csv", "size": 7, "etag": "e", "version-id": "null", "sequencer": "0A"});
        let event = json!({"source": "aws.s3", "detail-type": "Object Created", "region": "eu-west-1",
            "detail": {"bucket": {"name": "exports"}, "object": object}});
        let pin = Pin::Tag {
            etag: "e".into(),
            sequencer: "0A".into(),
        };
        assert_eq!(read_json(&event), file(&["a+b.csv", "a b.csv"], pin));
    }

    #[test]
    fn other_news_from_s3_is_acknowledged() {
        for message in [
            json!({"Service": "Amazon S3", "Event": "s3:TestEvent", "Bucket": "exports"}),
            from_s3("ObjectRemoved:Delete", json!({"key": "a.csv"})),
            json!({"source": "aws.s3", "detail-type": "Object Deleted", "detail": {}}),
        ] {
            assert_eq!(read_json(&message), Ok(Content::Files(Vec::new())));
        }
    }

    #[test]
    fn an_object_that_cannot_be_pinned_is_not_read() {
        let message = from_s3("ObjectCreated:Put", json!({"key": "a.csv"}));
        assert!(
            read_json(&message)
                .unwrap_err()
                .contains("neither a version")
        );
    }

    #[test]
    fn records_that_resemble_notifications_stay_records() {
        for message in [
            json!({"id": 1, "source": "aws.s3"}),
            json!({"id": 1, "Type": "Notification", "Message": "sent"}),
            json!({"id": 1, "Records": 12, "Event": {"kind": "read"}}),
            json!(["Notification", "topic"]),
        ] {
            let (stream, json) = (None, message.to_string().into());
            assert_eq!(read_json(&message), Ok(Content::Records { stream, json }));
        }
    }

    #[test]
    fn records_through_sns_keep_their_stream_and_their_digits() {
        let mut envelope = through_sns(&Value::Null);
        envelope["Message"] = r#"{"n":0.10}"#.into();
        let (stream, json) = (Some("calls".into()), r#"{"n":0.10}"#.into());
        assert_eq!(read_json(&envelope), Ok(Content::Records { stream, json }));
    }
}
