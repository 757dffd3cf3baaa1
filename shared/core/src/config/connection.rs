//! The settings that every vendor's connection has.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::{
    location::secret_name,
    mistakes::{Mistakes, Place},
    node::{Entry, Node},
    settings::Settings,
};

pub(crate) const CONNECTION_SETTINGS: &[&str] = &[
    "type",
    "secret",
    "timezone",
    "concurrency",
    "timeout",
    "settle",
    "same_as",
    "other_than",
];

/// The way to one tenant.
#[derive(Clone, Debug)]
pub struct Connection {
    pub name: String,
    /// `type`. The caller checks that it is known.
    pub vendor: String,
    pub place: Place,
    pub secret: Option<String>,
    pub timezone: Option<TimeZone>,
    pub concurrency: Option<usize>,
    pub timeout: Duration,
    pub settle: Duration,
    /// The name under which the ledger knows this tenant from an earlier address.
    pub same_as: Option<String>,
    /// The names of tenants in the ledger that this is not.
    pub other_than: Vec<String>,
    pub settings: Settings,
}

impl Connection {
    pub(super) fn parse(entry: &Entry, mistakes: &mut Mistakes) -> Option<Connection> {
        let settings = Settings::open(&entry.value, CONNECTION_SETTINGS, mistakes)?;
        let secret = settings
            .get("secret")
            .and_then(|node| secret_name(node, mistakes));
        // A misspelt zone is reported here, and not again by each setting that needs a zone.
        let timezone = settings
            .get("timezone")
            .map(|node| node.timezone(mistakes).unwrap_or(TimeZone::UTC));
        let concurrency = settings
            .get("concurrency")
            .and_then(|node| node.whole(1..=1000, mistakes));
        let timeout = settings
            .get("timeout")
            .and_then(|node| timeout(node, mistakes));
        let settle = settings
            .get("settle")
            .and_then(|node| node.duration(mistakes));
        let same_as =
            (settings.get("same_as")).and_then(|node| node.text(mistakes).map(String::from));
        let other_than = (settings.get("other_than").into_iter().flat_map(Node::items))
            .filter_map(|node| node.text(mistakes).map(String::from))
            .collect();
        let vendor = settings
            .require("type", "name the vendor, as in `type: zuora`", mistakes)?
            .text(mistakes)?;
        Some(Connection {
            name: entry.name.clone(),
            vendor: vendor.into(),
            place: entry.place.clone(),
            secret,
            timezone,
            concurrency,
            timeout: timeout.unwrap_or(Duration::from_secs(125)),
            settle: settle.unwrap_or(Duration::from_secs(180)),
            same_as,
            other_than,
            settings,
        })
    }
}

/// A request has to end within one invocation of a function, which lasts 15 minutes at most.
fn timeout(node: &Node, mistakes: &mut Mistakes) -> Option<Duration> {
    let timeout = node.duration(mistakes)?;
    let fits = !timeout.is_zero() && timeout <= Duration::from_secs(600);
    mistakes.check(
        node,
        fits.then_some(timeout)
            .ok_or("`timeout` must be from 1ms to 10m"),
    )
}
