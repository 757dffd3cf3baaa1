//! A SAP connection's own settings, and those of its streams.

use std::sync::Arc;

use meterpost_core::{
    Connection, FieldSpec, Mistakes, Node, Schema, Settings, Shape, Stream, endpoint,
};
use meterpost_engine::vendor::{Call, Contract, Destination, Encode, Wire};
use meterpost_http::{Session, api_base, authority};

use crate::{
    client::Client,
    filter,
    login::ServiceKey,
    query::{Encoder, ID, Param, Part, Query},
};

const CONCURRENCY_DEFAULT: usize = 10;

const CUSTOMERS: &str = "/business-partner/v3/customers";
const SUBSCRIPTIONS: &str = "/subscription/v1/subscriptions";
pub const BILLS: &str = "/bill/v2/bills";

/// Each with its collection, and whether it asks for one resource by its id.
const QUERIES: [(&str, (&str, bool)); 7] = [
    ("customers", (CUSTOMERS, false)),
    ("customer", (CUSTOMERS, true)),
    ("subscriptions", (SUBSCRIPTIONS, false)),
    ("subscription", (SUBSCRIPTIONS, true)),
    ("bills", (BILLS, false)),
    ("bill", (BILLS, true)),
    ("usage-records", ("/usage-record/v1/usage-records", false)),
];

pub struct Tenant {
    connection: Connection,
    base: String,
    host: String,
}

impl Tenant {
    pub fn compile(connection: &Connection, mistakes: &mut Mistakes) -> Self {
        let settings = &connection.settings;
        settings.allow_only(&["tenant", "region", "url"], mistakes);
        let (base, host) = base_and_host(settings, mistakes).unwrap_or_default();
        Self {
            connection: connection.clone(),
            base,
            host,
        }
    }
}

fn base_and_host(settings: &Settings, mistakes: &mut Mistakes) -> Option<(String, String)> {
    if let Some(node) = settings.get("url") {
        for name in ["tenant", "region"] {
            settings.refuse(name, "and `url` both say where SAP is; keep one", mistakes);
        }
        let url = endpoint(node, mistakes)?;
        return Some((api_base(&url, "/api"), authority(&url).into()));
    }
    let mut label = |name, what: &str| {
        let node = settings.require(name, &format!("give {what}, or a `url`"), mistakes)?;
        node.read(what, mistakes, |text| {
            text.chars()
                .all(|char| char.is_ascii_alphanumeric() || char == '-')
                .then(|| text.to_ascii_lowercase())
        })
    };
    let (tenant, region) = (
        label(
            "tenant",
            "the tenant's subdomain, which is the service key's `identityzone`",
        ),
        label("region", "a region such as `eu10` or `us10`"),
    );
    let host = format!("{}.{}.revenue.cloud.sap", tenant?, region?);
    Some((format!("https://{host}/api"), host))
}

impl Destination for Tenant {
    fn address(&self) -> &str {
        &self.base
    }

    fn concurrency(&self) -> usize {
        self.connection.concurrency.unwrap_or(CONCURRENCY_DEFAULT)
    }

    fn contract(&self, stream: &Stream, mistakes: &mut Mistakes) -> Option<Contract> {
        let settings = &stream.settings;
        settings.allow_only(&["query", "id", "params", "expect", "as"], mistakes);
        settings.refuse(
            "on_existing",
            "applies only to Gotransverse; a query stores nothing",
            mistakes,
        );
        let advice = format!("choose from {}", QUERIES.map(|(name, _)| name).join(", "));
        let (collection, by_id) = settings
            .require("query", &advice, mistakes)?
            .pick(&QUERIES, mistakes)?;
        let mut extra = Vec::new();
        if by_id {
            let id = settings.require(ID, "name the source field that holds it", mistakes);
            extra.extend(
                id.map(|node| (FieldSpec::text(ID).required().check(check_id), node.clone())),
            );
        } else {
            settings.refuse(ID, "applies only to `customer`, `subscription` and `bill`; narrow a list with `params`", mistakes);
        }
        let query = Query {
            collection: collection.into(),
            by_id,
            params: params(settings.get("params"), &mut extra, mistakes),
            expects_one: settings
                .get("expect")
                .and_then(|node| node.choice(&["one"], mistakes))
                .is_some(),
            nest_under: settings
                .get("as")
                .and_then(|node| node.text(mistakes))
                .map(String::from),
        };
        Some(Contract {
            schema: Schema {
                extra,
                ..Schema::default()
            },
            dialect: query.to_dialect(),
        })
    }

    fn encoder(&self, dialect: &str) -> Result<Arc<dyn Encode>, String> {
        Ok(Arc::new(Encoder {
            base: self.base.clone(),
            query: Query::from_dialect(dialect)?,
        }))
    }

    fn client(&self, wire: Wire) -> Arc<dyn Call> {
        Arc::new(Client {
            session: Session::new(
                &self.connection,
                wire,
                ServiceKey {
                    host: self.host.clone(),
                },
            ),
            base: self.base.clone(),
            heeded: Default::default(),
        })
    }
}

/// Each is required, since leaving out a condition would widen the query.
fn params(
    node: Option<&Node>,
    extra: &mut Vec<(FieldSpec, Node)>,
    mistakes: &mut Mistakes,
) -> Vec<Param> {
    let mut params = Vec::new();
    for entry in node
        .and_then(|node| node.entries(mistakes))
        .unwrap_or_default()
    {
        if let Some([only]) = entry.value.as_map()
            && only.name == "value"
            && matches!(&only.value.shape, Shape::List(values) if !values.is_empty())
        {
            let values = only.value.items().iter();
            params.extend(values.filter_map(|node| {
                Some(Param {
                    name: entry.name.clone(),
                    parts: vec![Part::Text(node.text(mistakes)?.into())],
                })
            }));
            continue;
        }
        let field = format!("params.{}", entry.name);
        let template = entry
            .name
            .eq_ignore_ascii_case(filter::NAME)
            .then(|| filter::compile(&entry.value, extra, mistakes))
            .flatten();
        let parts = template.unwrap_or_else(|| {
            extra.push((
                FieldSpec::text(&field).required().check(check_filled),
                entry.value.clone(),
            ));
            vec![Part::Field(field)]
        });
        params.push(Param {
            name: entry.name.clone(),
            parts,
        });
    }
    params
}

fn check_filled(text: &str) -> Result<(), String> {
    if text.trim().is_empty() {
        Err("is blank, which would widen the query".into())
    } else {
        Ok(())
    }
}

/// Servers resolve dots in a path even when they are escaped, and some do so after unescaping `/`.
fn check_id(id: &str) -> Result<(), String> {
    check_filled(id)?;
    let leaves_place = id
        .split(['/', '\\'])
        .any(|segment| matches!(segment.split(';').next(), Some("" | "." | "..")));
    if leaves_place {
        Err("is no id: in an address it would name something else".into())
    } else {
        Ok(())
    }
}
