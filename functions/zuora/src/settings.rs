//! A Zuora connection's own settings, and those of its streams.

use std::sync::Arc;

use meterpost_core::{Connection, Mistakes, Node, Stream, endpoint};
use meterpost_engine::vendor::{Call, Contract, Destination, Encode, Wire};
use meterpost_http::{Session, authority};

use crate::{
    catalog::Cache,
    client::Client,
    dialect::Dialect,
    login::{ZuoraLogin, plain_id},
    rating, usage,
};

/// Each with its host under `zuora.com`. APAC has no API sandbox.
const ENVIRONMENTS: [(&str, &str); 11] = [
    ("us1-production", "rest.na"),
    ("us1-api-sandbox", "rest.sandbox.na"),
    ("us1-central-sandbox", "rest.test"),
    ("us2-production", "rest"),
    ("us2-api-sandbox", "rest.apisandbox"),
    ("us2-central-sandbox", "rest.test"),
    ("eu-production", "rest.eu"),
    ("eu-api-sandbox", "rest.sandbox.eu"),
    ("eu-central-sandbox", "rest.test.eu"),
    ("apac-production", "rest.ap"),
    ("apac-central-sandbox", "rest.test.ap"),
];

/// Half of Zuora's 40, which leaves the rest to the tenant's other traffic.
const CONCURRENCY_DEFAULT: usize = 20;
/// With Performance Booster.
const CONCURRENCY_MAX: usize = 80;

pub struct Tenant {
    connection: Connection,
    login: ZuoraLogin,
    address: String,
    marker_field: String,
    checks_catalog: bool,
}

impl Tenant {
    pub fn compile(connection: &Connection, mistakes: &mut Mistakes) -> Self {
        let settings = &connection.settings;
        settings.allow_only(
            &["environment", "url", "entity", "marker", "catalog"],
            mistakes,
        );
        if connection.concurrency > Some(CONCURRENCY_MAX) {
            settings.refuse(
                "concurrency",
                "is over Zuora's limit, which is 40, or 80 with Performance Booster",
                mistakes,
            );
        }
        let (base, host) = base_and_host(connection, mistakes).unwrap_or_default();
        let entity = settings
            .get("entity")
            .and_then(|node| node.text(mistakes))
            .map(|entity| plain_id(entity).unwrap_or_else(|| entity.into()));
        let marker_field = settings
            .get("marker")
            .and_then(|node| marker_field(node, mistakes));
        Self {
            connection: connection.clone(),
            address: entity.as_ref().map_or_else(
                || base.clone(),
                |entity| format!("{base} (entity {entity})"),
            ),
            login: ZuoraLogin { base, host, entity },
            marker_field: marker_field.unwrap_or_else(|| usage::UNIQUE_KEY.into()),
            checks_catalog: settings
                .get("catalog")
                .and_then(|node| node.boolean(mistakes))
                != Some(false),
        }
    }
}

fn base_and_host(connection: &Connection, mistakes: &mut Mistakes) -> Option<(String, String)> {
    let settings = &connection.settings;
    if let Some(node) = settings.get("url") {
        settings.refuse(
            "environment",
            "and `url` both say where Zuora is; keep one",
            mistakes,
        );
        let url = endpoint(node, mistakes)?;
        // Zuora's documents often give the address with `/v1`, which the login is not under.
        let base = url.as_str().trim_end_matches('/').trim_end_matches("/v1");
        return Some((base.into(), authority(&url).into()));
    }
    let node = settings.require(
        "environment",
        "name one such as `us2-api-sandbox`, or give a `url`",
        mistakes,
    )?;
    if node.as_text() == Some("apac-api-sandbox") {
        return mistakes.check(
            node,
            Err("Zuora has no API sandbox in APAC; use `apac-central-sandbox`"),
        );
    }
    let host = format!("{}.zuora.com", node.pick(&ENVIRONMENTS, mistakes)?);
    Some((format!("https://{host}"), host))
}

fn marker_field(node: &Node, mistakes: &mut Mistakes) -> Option<String> {
    node.read(
        "`UniqueKey` or a custom field's API name, which has letters, digits and `_`",
        mistakes,
        |name| {
            if name.eq_ignore_ascii_case(usage::UNIQUE_KEY) {
                return Some(usage::UNIQUE_KEY.into());
            }
            let stem = name.strip_suffix(usage::CUSTOM_SUFFIX).unwrap_or(name);
            let is_word = stem.starts_with(|char: char| char.is_ascii_alphabetic())
                && stem
                    .chars()
                    .all(|char| char.is_ascii_alphanumeric() || char == '_');
            is_word.then(|| format!("{stem}{}", usage::CUSTOM_SUFFIX))
        },
    )
}

impl Destination for Tenant {
    fn address(&self) -> &str {
        &self.address
    }

    fn concurrency(&self) -> usize {
        self.connection.concurrency.unwrap_or(CONCURRENCY_DEFAULT)
    }

    /// A name is a host, a tenant's id and an entity's id, either of which may be empty.
    fn tells_apart(&self, one: &str, other: &str) -> bool {
        let ids = one.rsplit('/').zip(other.rsplit('/'));
        ids.take(2)
            .any(|(one, other)| !one.is_empty() && !other.is_empty() && one != other)
    }

    fn marker_field(&self) -> &str {
        &self.marker_field
    }

    fn contract(&self, stream: &Stream, mistakes: &mut Mistakes) -> Option<Contract> {
        let settings = &stream.settings;
        settings.allow_only(&["api"], mistakes);
        settings.refuse(
            "on_existing",
            "applies only to Gotransverse; Zuora's API does not replace usage",
            mistakes,
        );
        let api = settings.get("api").map_or(Some("usage"), |node| {
            node.choice(&["usage", "active-rating"], mistakes)
        })?;
        let (schema, dialect) = match api {
            "usage" => (
                usage::schema(stream, &self.marker_field, mistakes),
                Dialect::Usage {
                    wsdl: usage::wsdl_version(stream),
                },
            ),
            _ => (rating::schema(), Dialect::ActiveRating),
        };
        Some(Contract {
            schema,
            dialect: dialect.word(),
        })
    }

    fn encoder(&self, dialect: &str) -> Result<Arc<dyn Encode>, String> {
        Ok(match dialect.parse()? {
            Dialect::Usage { .. } => Arc::new(usage::Encoder),
            Dialect::ActiveRating => Arc::new(rating::Encoder),
        })
    }

    fn client(&self, wire: Wire) -> Arc<dyn Call> {
        Arc::new(Client {
            session: Session::new(&self.connection, wire, self.login.clone()),
            base: self.login.base.clone(),
            marker_field: self.marker_field.clone(),
            checks_catalog: self.checks_catalog,
            catalog: Cache::new(self.connection.timezone.clone()),
        })
    }
}
