//! Addresses: of an API, and of a folder or a table in a bucket.

use std::fmt;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::{mistakes::Mistakes, node::Node, settings::Settings};

pub(crate) const LOG_SETTINGS: &[&str] = &["to", "role", "secret", "region"];

/// An address that credentials may be sent to. No mistake repeats it, as it may hold a password.
pub fn endpoint(node: &Node, mistakes: &mut Mistakes) -> Option<Url> {
    let url = Url::parse(node.text(mistakes)?)
        .map_err(|_| "expected an address that starts with https://");
    let url = mistakes.check(node, url)?;
    let loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    let checked = if !url.username().is_empty() || url.password().is_some() {
        Err("an address cannot hold a user name or password; put them in the connection's `secret`")
    } else if url.scheme() == "http" && !loopback {
        Err(
            "plain http would expose the credentials, so it is allowed only to this machine; use https://",
        )
    } else if !["http", "https"].contains(&url.scheme()) {
        Err("expected an address that starts with https://")
    } else if url.query().is_some() || url.fragment().is_some() {
        Err("an address cannot hold `?` or `#`; remove that part")
    } else {
        Ok(url)
    };
    mistakes.check(node, checked)
}

/// A folder in a bucket. The prefix is empty or ends in `/`, so `usage` never takes in `usage-old`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BucketPath {
    pub bucket: String,
    pub prefix: String,
}

impl BucketPath {
    pub(super) fn parse(node: &Node, mistakes: &mut Mistakes) -> Option<BucketPath> {
        node.read(
            "a folder such as s3://my-bucket/usage/ (without wildcards)",
            mistakes,
            |text| {
                let path = text
                    .strip_prefix("s3://")
                    .filter(|path| !path.contains('*'))?;
                let (bucket, folder) = path.split_once('/').unwrap_or((path, ""));
                let slash = if folder.is_empty() || folder.ends_with('/') {
                    ""
                } else {
                    "/"
                };
                is_bucket_name(bucket).then(|| BucketPath {
                    bucket: bucket.into(),
                    prefix: format!("{folder}{slash}"),
                })
            },
        )
    }

    pub fn contains(&self, bucket: &str, key: &str) -> bool {
        self.bucket == bucket && key.starts_with(&self.prefix)
    }
}

impl fmt::Display for BucketPath {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "s3://{}/{}", self.bucket, self.prefix)
    }
}

/// A table that is read from S3 for each run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableAddress {
    pub bucket: String,
    pub key: String,
}

impl TableAddress {
    pub(crate) fn is_meant(node: &Node) -> bool {
        node.as_text().is_some_and(|text| text.starts_with("s3://"))
    }

    pub(crate) fn parse(node: &Node, mistakes: &mut Mistakes) -> Option<TableAddress> {
        let expected = "a file such as s3://my-bucket/accounts.csv (without wildcards)";
        node.read(expected, mistakes, |text| {
            let (bucket, key) = text.strip_prefix("s3://")?.split_once('/')?;
            let is_file = !key.is_empty() && !key.ends_with('/') && !key.contains('*');
            (is_bucket_name(bucket) && is_file).then(|| TableAddress {
                bucket: bucket.into(),
                key: key.into(),
            })
        })
    }
}

impl fmt::Display for TableAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "s3://{}/{}", self.bucket, self.key)
    }
}

fn is_bucket_name(name: &str) -> bool {
    let allowed =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte);
    (3..=63).contains(&name.len()) && name.bytes().all(allowed)
}

/// A stream's `logs`. The prefix is empty or ends in `/`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LogPlace {
    pub bucket: String,
    pub prefix: String,
    pub role: Option<String>,
    pub secret: Option<String>,
    pub region: Option<String>,
}

impl LogPlace {
    pub(super) fn parse(node: &Node, mistakes: &mut Mistakes) -> Option<LogPlace> {
        let mut folder = Some(node);
        let settings = node
            .as_map()
            .and_then(|_| Settings::closed(node, LOG_SETTINGS, mistakes));
        if let Some(settings) = &settings {
            folder = settings.require("to", "name a folder such as s3://my-bucket/logs/", mistakes);
            if settings.get("role").is_some() {
                settings.refuse("secret", "excludes `role`; keep one of them", mistakes);
            }
        }
        let role = node.get("role").and_then(|role| {
            role.read(
                "a role's ARN, such as arn:aws:iam::123456789012:role/logs",
                mistakes,
                |text| {
                    (text.starts_with("arn:") && text.contains(":role/")).then(|| text.to_owned())
                },
            )
        });
        let secret = node
            .get("secret")
            .and_then(|secret| secret_name(secret, mistakes));
        let region = node
            .get("region")
            .and_then(|region| region.text(mistakes))
            .map(String::from);
        let BucketPath { bucket, prefix } = BucketPath::parse(folder?, mistakes)?;
        Some(LogPlace {
            bucket,
            prefix,
            role,
            secret,
            region,
        })
    }
}

/// A name or ARN in Secrets Manager. The mistake does not repeat what may be the secret itself.
pub(super) fn secret_name(node: &Node, mistakes: &mut Mistakes) -> Option<String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"/_+=.@-:!".contains(&byte);
    let name = node
        .as_text()
        .filter(|name| !name.is_empty() && name.bytes().all(allowed));
    let name = name.ok_or(
        "`secret` takes the name or ARN of a secret in Secrets Manager, never the secret itself",
    );
    mistakes.check(node, name).map(String::from)
}
