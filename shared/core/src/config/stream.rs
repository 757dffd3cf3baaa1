//! The settings that every vendor's stream has. `Mapping` reads `fields`, `map`, `custom`,
//! `where` and `version`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{
    check_name,
    connection::Connection,
    input::Input,
    limits::{self, MaxGrowth},
    location::{BucketPath, LogPlace, TableAddress, endpoint},
    meter::{self, ChargeSettings, Split},
    mistakes::{Mistakes, Place},
    node::{Entry, Node, Shape, parse_duration},
    settings::Settings,
};
use crate::{
    Aggregate, Moment, NotBefore, Retry, TimeReader,
    value::{quoted, time::iso},
};

pub(crate) const STREAM_SETTINGS: &[&str] = &[
    "connection",
    "was",
    "key",
    "input",
    "split",
    "fields",
    "where",
    "not_before",
    "late",
    "remember",
    "max_rejected",
    "max_growth",
    "max_silence",
    "map",
    "custom",
    "charges",
    "aggregate",
    "on_existing",
    "version",
    "retry",
    "on_error",
    "responses",
    "then",
    "files",
    "logs",
];
pub(crate) const RETRY_SETTINGS: &[&str] = &["times", "first_wait"];
pub(crate) const RESPONSES_SETTINGS: &[&str] = &["queue", "stream"];

/// What makes two records the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyKind {
    Fields(Vec<String>),
    Content,
    /// Stands in where there is no stream. A configuration must name its `key`.
    #[default]
    Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    #[default]
    Ignore,
    Stop,
}

/// What becomes of usage for a period that is closed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Late {
    #[default]
    Reject,
    Send,
    /// To the first open day.
    Move,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Responses {
    Queue(String),
    Stream(String),
}

/// A mapping onto a connection.
#[derive(Clone, Debug)]
pub struct Stream {
    pub name: String,
    pub connection: String,
    pub place: Place,
    pub was: Option<String>,
    pub key: KeyKind,
    pub not_before: Option<NotBefore>,
    pub late: Late,
    pub remember: Option<Duration>,
    pub max_rejected: u64,
    pub max_growth: Option<MaxGrowth>,
    pub max_silence: Option<Duration>,
    /// `on_existing: overwrite`.
    pub overwrite: bool,
    /// As written, so that a vendor without it can refuse it.
    pub on_existing: Option<Node>,
    pub split: Option<Split>,
    /// Empty if the stream has just one, without a name.
    pub charges: Vec<ChargeSettings>,
    /// For each charge without its own.
    pub aggregate: Option<Aggregate>,
    pub retry: Retry,
    pub on_error: OnError,
    pub responses: Option<Responses>,
    pub then: Option<String>,
    pub files: Option<BucketPath>,
    pub logs: Option<LogPlace>,
    pub input: Input,
    /// Of its tables in S3, by address. Without them, a mapping rejects each record that needs one.
    pub table_contents: BTreeMap<String, Arc<[u8]>>,
    pub settings: Settings,
}

impl Stream {
    pub(super) fn parse(
        entry: &Entry,
        connections: &[Connection],
        mistakes: &mut Mistakes,
    ) -> Option<Stream> {
        let settings = Settings::open(&entry.value, STREAM_SETTINGS, mistakes)?;
        let get = |name| settings.get(name);
        let connection = settings.require("connection", "name one of the `connections`", mistakes);
        let connection = connection
            .and_then(|node| node.text(mistakes))
            .unwrap_or_default();
        let tenant = connections.iter().find(|known| known.name == connection);
        let advice = "say what makes two records the same: a list of id fields such as `[event_id]`, `content` or `source`";
        let key = settings
            .require("key", advice, mistakes)
            .and_then(|node| key(node, mistakes));
        let on_existing = [("fail", false), ("overwrite", true)];
        let overwrite =
            get("on_existing").map_or(Some(false), |node| node.pick(&on_existing, mistakes));
        let charges = get("charges").and_then(|node| meter::charges(node, tenant, mistakes));
        let charges = charges.unwrap_or_default();
        check_combinations(&settings, &charges, key.as_ref(), overwrite, mistakes);
        let late = [
            ("reject", Late::Reject),
            ("send", Late::Send),
            ("move", Late::Move),
        ];
        let on_error = [("ignore", OnError::Ignore), ("stop", OnError::Stop)];
        Some(Stream {
            name: entry.name.clone(),
            connection: connection.into(),
            place: entry.place.clone(),
            was: get("was").and_then(|node| {
                let name = node.text(mistakes)?;
                check_name(name, node, mistakes);
                Some(name.into())
            }),
            key: key.unwrap_or(KeyKind::Fields(Vec::new())),
            not_before: get("not_before").and_then(|node| not_before(node, tenant, mistakes)),
            late: get("late")
                .and_then(|node| node.pick(&late, mistakes))
                .unwrap_or_default(),
            remember: get("remember").and_then(|node| days_or_hours(node, mistakes)),
            max_rejected: get("max_rejected")
                .and_then(|node| node.whole(0..=1_000_000_000, mistakes))
                .unwrap_or(0),
            max_growth: get("max_growth").and_then(|node| MaxGrowth::parse(node, tenant, mistakes)),
            max_silence: get("max_silence").and_then(|node| limits::max_silence(node, mistakes)),
            overwrite: overwrite == Some(true),
            on_existing: get("on_existing").cloned(),
            split: get("split").and_then(|node| meter::split(node, tenant, mistakes)),
            charges,
            aggregate: get("aggregate").and_then(|node| meter::aggregate(node, tenant, mistakes)),
            retry: get("retry")
                .and_then(|node| retry(node, mistakes))
                .unwrap_or_default(),
            on_error: get("on_error")
                .and_then(|node| node.pick(&on_error, mistakes))
                .unwrap_or_default(),
            responses: get("responses").and_then(|node| responses(node, mistakes)),
            then: get("then")
                .and_then(|node| node.text(mistakes))
                .map(String::from),
            files: get("files").and_then(|node| BucketPath::parse(node, mistakes)),
            logs: get("logs").and_then(|node| LogPlace::parse(node, mistakes)),
            input: Input::parse(get("input"), mistakes),
            table_contents: BTreeMap::new(),
            settings,
        })
    }

    /// A setting such as `map`, of the stream and of each charge that has it.
    pub fn blocks(&self, name: &str) -> impl Iterator<Item = &Node> {
        self.all_settings()
            .filter_map(move |settings| settings.get(name))
    }

    /// A form for one of the vendor's fields, if the stream or any charge has one.
    pub fn mapped(&self, field_name: &str) -> Option<&Node> {
        self.blocks("map").find_map(|map| map.get(field_name))
    }

    pub fn tables_in_s3(&self) -> BTreeSet<TableAddress> {
        let tables = self.all_settings().flat_map(super::tables);
        tables
            .filter(|table| TableAddress::is_meant(table))
            .filter_map(|table| TableAddress::parse(table, &mut Mistakes::default()))
            .collect()
    }

    pub(super) fn all_settings(&self) -> impl Iterator<Item = &Settings> {
        let charges = self.charges.iter().map(|charge| &charge.settings);
        std::iter::once(&self.settings).chain(charges)
    }
}

/// `None` is a setting that has its own mistake already.
fn check_combinations(
    settings: &Settings,
    charges: &[ChargeSettings],
    key: Option<&KeyKind>,
    overwrite: Option<bool>,
    mistakes: &mut Mistakes,
) {
    match key {
        Some(KeyKind::Source) => settings.refuse(
            "remember",
            "needs record keys, and `key: source` keeps none; remove it",
            mistakes,
        ),
        Some(_) => settings.refuse(
            "max_rejected",
            "applies only to `key: source`; with record keys, good rows always go on",
            mistakes,
        ),
        None => {}
    }
    if overwrite == Some(true) {
        for settings in (charges.iter().map(|charge| &charge.settings)).chain([settings]) {
            settings.refuse(
                "aggregate",
                "excludes `on_existing: overwrite`, as a sum cannot be corrected by one record",
                mistakes,
            );
        }
        settings.refuse(
            "split",
            "excludes `on_existing: overwrite`, as a shortened session would leave its later pieces billed",
            mistakes,
        );
        if matches!(key, Some(KeyKind::Content | KeyKind::Source)) {
            settings.refuse(
                "on_existing",
                "can overwrite only with `key: [fields]`, which recognises a changed record",
                mistakes,
            );
        }
    } else if overwrite == Some(false) {
        settings.refuse(
            "version",
            "applies only to `on_existing: overwrite`",
            mistakes,
        );
    }
}

fn key(node: &Node, mistakes: &mut Mistakes) -> Option<KeyKind> {
    let kind = match (&node.shape, node.as_text()) {
        (_, Some("content")) => Ok(KeyKind::Content),
        (_, Some("source")) => Ok(KeyKind::Source),
        (Shape::List(items), _) if !items.is_empty() => Ok(KeyKind::Fields(
            items
                .iter()
                .filter_map(|item| item.text(mistakes))
                .map(String::from)
                .collect(),
        )),
        (_, Some(text)) if !text.is_empty() => Err(format!(
            "`key` is `content`, `source` or a list of fields; for a field, write {}",
            quoted(&format!("[{text}]"))
        )),
        _ => Err("`key` is `content`, `source` or a list of fields such as `[event_id]`".into()),
    };
    mistakes.check(node, kind)
}

/// The tenant's zone, which `what` needs. An unknown connection has its own mistake.
pub(super) fn tenant_zone(
    tenant: Option<&Connection>,
    what: &str,
    node: &Node,
    mistakes: &mut Mistakes,
) -> Option<TimeZone> {
    let tenant = tenant?;
    let missing = || {
        format!(
            "{what} needs the tenant's time zone; set `timezone` on the connection `{}`",
            tenant.name
        )
    };
    mistakes.check(node, tenant.timezone.clone().ok_or_else(missing))
}

/// Refuses `3m`, which is three minutes, and would be meant as three months.
fn days_or_hours(node: &Node, mistakes: &mut Mistakes) -> Option<Duration> {
    node.read("an age in days or hours, such as 90d", mistakes, |text| {
        parse_duration(text).filter(|age| text.ends_with(['d', 'h']) && !age.is_zero())
    })
}

fn not_before(
    node: &Node,
    tenant: Option<&Connection>,
    mistakes: &mut Mistakes,
) -> Option<NotBefore> {
    if node.as_text().and_then(parse_duration).is_some() {
        return days_or_hours(node, mistakes).map(NotBefore::Age);
    }
    let moment = node.read(
        "a date such as 2026-01-01, or an age such as 35d",
        mistakes,
        iso,
    )?;
    if let Moment::Instant(instant) = moment {
        return Some(NotBefore::Fixed(instant));
    }
    let zone = tenant_zone(tenant, "a `not_before` date", node, mistakes)?;
    let instant = TimeReader {
        zone: Some(&zone),
        format: None,
    }
    .resolve(moment);
    mistakes
        .check(
            node,
            instant.map_err(|fault| format!("this time {}", fault.into_reason())),
        )
        .map(NotBefore::Fixed)
}

fn retry(node: &Node, mistakes: &mut Mistakes) -> Option<Retry> {
    let default = Retry::default();
    if node.as_text() == Some("0") {
        return Some(Retry {
            times: 0,
            ..default
        });
    }
    let settings = Settings::closed(node, RETRY_SETTINGS, mistakes)?;
    let times = settings
        .get("times")
        .and_then(|node| node.whole(0..=100, mistakes));
    let first_wait = settings.get("first_wait").and_then(|node| {
        node.read("a duration from 1ms to 68m", mistakes, |text| {
            parse_duration(text).filter(|wait| !wait.is_zero() && *wait <= Retry::WINDOW)
        })
    });
    Some(Retry {
        times: times.unwrap_or(default.times),
        first_wait: first_wait.unwrap_or(default.first_wait),
    })
}

fn responses(node: &Node, mistakes: &mut Mistakes) -> Option<Responses> {
    let settings = Settings::closed(node, RESPONSES_SETTINGS, mistakes)?;
    match (settings.get("queue"), settings.get("stream")) {
        (Some(queue), None) => endpoint(queue, mistakes).map(|url| Responses::Queue(url.into())),
        (None, Some(stream)) => stream
            .text(mistakes)
            .map(|name| Responses::Stream(name.into())),
        _ => mistakes.check(node, Err("`responses` takes either `queue` or `stream`")),
    }
}
