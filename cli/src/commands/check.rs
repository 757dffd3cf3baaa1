//! `meterpost check`.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use meterpost_aws::{Aws, Stack};
use meterpost_core::{Home, Mistakes};
use meterpost_engine::vendor::{Call, Catalog, Trouble};
use meterpost_engine::{Endpoint, Setup};
use serde::Serialize;
use serde_json::json;

use crate::context::Context;
use crate::exit::Exit;
use crate::expectations::{print_results, run_tests};
use crate::home::wire;
use crate::print::{Table, count};

const EXAMPLES: &str = "\
Examples:
  meterpost check
  meterpost check --connect --config production.yaml";

/// Report every mistake in the configuration, each with its line, and run its tests
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Also try each connection with a read, and see that the stack has this configuration
    #[arg(long)]
    connect: bool,
}

/// Of a connection, its catalog or the stack.
#[derive(Serialize)]
struct Trial {
    kind: &'static str,
    name: String,
    #[serde(flatten)]
    result: Reach,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Reach {
    Reached(String),
    Error(String),
    /// Usage is delivered all the same.
    Unreadable(String),
}

pub async fn execute(Arguments { connect }: Arguments, context: &Context) -> Result<Exit> {
    let out = &context.out;
    let setup = context.setup().inspect_err(|error| {
        if let Some(mistakes) = error.downcast_ref::<Mistakes>().filter(|_| out.is_json()) {
            out.json(&json!({ "ok": false, "mistakes": mistakes.iter().collect::<Vec<_>>() }));
        }
    })?;
    let tests = run_tests(context, &setup).await?;
    let trials = if connect {
        try_all(&setup).await
    } else {
        Vec::new()
    };
    let ok = tests.iter().all(|test| test.ok)
        && trials
            .iter()
            .all(|trial| !matches!(trial.result, Reach::Error(_)));
    if out.is_json() {
        let streams: Vec<_> = setup.routes.keys().collect();
        out.json(&json!({ "ok": ok, "mistakes": [], "streams": streams, "tests": tests, "trials": trials }));
        return Ok(Exit::well_if(ok));
    }
    out.line(format_args!(
        "{} has no mistakes: {}, {}.",
        context.config.display(),
        count(setup.endpoints.len(), "connection"),
        count(setup.routes.len(), "stream")
    ));
    let mut table = Table::new(["stream", "connection", "type", "address"]);
    for (name, route) in &setup.routes {
        let connection = &route.stream.connection;
        let address = setup.endpoints[connection].destination.address();
        table.row([name, connection, route.vendor(), address]);
    }
    out.lines(table.lines());
    print_results(out, &tests);
    for Trial { kind, name, result } in &trials {
        out.line(match result {
            Reach::Reached(what) => format!("The {kind} `{name}` works: {what}"),
            Reach::Error(why) => format!("The {kind} `{name}` does not work: {why}"),
            Reach::Unreadable(why) => {
                format!("The {kind} `{name}` cannot be read, so records go unchecked: {why}")
            }
        });
    }
    Ok(Exit::well_if(ok))
}

async fn try_all(setup: &Setup) -> Vec<Trial> {
    let aws = Aws::new();
    let wire = &wire(&aws);
    let trials = setup.endpoints.iter().map(|(name, endpoint)| async move {
        let client = endpoint.destination.client(wire.clone());
        let reached = try_connection(setup, endpoint, &*client).await;
        let catalog = client.catalog().filter(|_| reached.is_ok());
        let mut trials = vec![Trial::new("connection", name, reached)];
        if let Some(catalog) = catalog {
            trials.push(try_catalog(name, catalog).await);
        }
        trials
    });
    let mut trials = Vec::from_iter(
        futures::future::join_all(trials)
            .await
            .into_iter()
            .flatten(),
    );
    if let Home::Stack(name) = &setup.config.home {
        trials.push(Trial::new(
            "stack",
            name,
            try_stack(setup, &aws, name).await,
        ));
    }
    trials
}

async fn try_stack(setup: &Setup, aws: &Aws, name: &str) -> Result<String> {
    let stack = Stack::connect(aws, name).await?;
    let inspection = stack.inspect(setup).await?;
    match inspection.difference.or(inspection.unanswered) {
        Some(fault) => bail!(fault),
        None => Ok(format!(
            "it has this configuration, and its bucket is {}",
            stack.bucket()
        )),
    }
}

/// Reads from each API that the connection's streams use, and names the tenant.
async fn try_connection(
    setup: &Setup,
    endpoint: &Endpoint,
    client: &dyn Call,
) -> Result<String, Trouble> {
    let tenant = client.identify().await?;
    let dialects: BTreeSet<_> = (setup.routes.values())
        .filter(|route| route.stream.connection == endpoint.connection.name)
        .map(|route| route.dialect())
        .collect();
    if dialects.is_empty() {
        client.probe(None).await?;
    }
    for dialect in dialects {
        client.probe(Some(dialect)).await?;
    }
    Ok(tenant)
}

async fn try_catalog(connection: &str, catalog: &dyn Catalog) -> Trial {
    Trial {
        kind: "catalog",
        name: connection.into(),
        result: match catalog.probe().await {
            Ok(()) => Reach::Reached("accounts, subscriptions and charges can be read".into()),
            Err(Trouble::Impossible(why)) => Reach::Unreadable(why),
            Err(trouble) => Reach::Error(trouble.to_string()),
        },
    }
}

impl Trial {
    fn new(kind: &'static str, name: &str, result: Result<String, impl ToString>) -> Self {
        Self {
            kind,
            name: name.into(),
            result: result.map_or_else(|why| Reach::Error(why.to_string()), Reach::Reached),
        }
    }
}
