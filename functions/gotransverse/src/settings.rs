//! A Gotransverse connection's own settings, and those of its streams.

use std::sync::Arc;

use meterpost_core::{Connection, Mistakes, Node, Stream, endpoint};
use meterpost_engine::vendor::{Call, Contract, Destination, Encode, Wire};
use meterpost_http::api_base;

use crate::{
    client::Client,
    encode::{Mode, schema},
};

const CONCURRENCY_MAX: usize = 10;

pub struct Tenant {
    connection: Connection,
    base: String,
}

impl Tenant {
    pub fn compile(connection: &Connection, mistakes: &mut Mistakes) -> Self {
        let settings = &connection.settings;
        settings.allow_only(&["environment", "host", "url"], mistakes);
        if connection.concurrency > Some(CONCURRENCY_MAX) {
            settings.refuse(
                "concurrency",
                "is over 10, the most requests that Gotransverse gets at once",
                mistakes,
            );
        }
        // Hosts differ from tenant to tenant, so this only tells the reader which one `host` is.
        if let Some(node) = settings.get("environment") {
            node.choice(&["sandbox", "production"], mistakes);
        }
        let url = if let Some(node) = settings.get("url") {
            settings.refuse(
                "host",
                "and `url` both say where Gotransverse is; keep one",
                mistakes,
            );
            endpoint(node, mistakes)
        } else {
            settings
                .require(
                    "host",
                    "give the tenant's own host name, or a `url`",
                    mistakes,
                )
                .and_then(|node| {
                    let host = node.text(mistakes)?;
                    let scheme = if host.contains("://") { "" } else { "https://" };
                    endpoint(
                        &Node::from_text(&format!("{scheme}{host}"), node.place()),
                        mistakes,
                    )
                })
        };
        Self {
            connection: connection.clone(),
            base: url
                .map(|url| api_base(&url, "/billing/2"))
                .unwrap_or_default(),
        }
    }
}

impl Destination for Tenant {
    fn address(&self) -> &str {
        &self.base
    }

    fn concurrency(&self) -> usize {
        self.connection.concurrency.unwrap_or(CONCURRENCY_MAX)
    }

    fn contract(&self, stream: &Stream, mistakes: &mut Mistakes) -> Option<Contract> {
        stream.settings.allow_only(&[], mistakes);
        let mode = if stream.overwrite {
            Mode::Overwrite
        } else {
            Mode::Fail
        };
        Some(Contract {
            schema: schema(stream, mistakes),
            dialect: mode.word().into(),
        })
    }

    fn encoder(&self, dialect: &str) -> Result<Arc<dyn Encode>, String> {
        Ok(Arc::new(dialect.parse::<Mode>()?))
    }

    fn client(&self, wire: Wire) -> Arc<dyn Call> {
        Arc::new(Client::new(&self.connection, &self.base, wire))
    }
}
