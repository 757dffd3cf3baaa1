//! The Lambda entry point. A function stages what its queue brings, and delivers when it is woken.

mod delivery;
mod deploy_check;
mod description;
mod fetch;
mod files;
mod message;
mod metrics;
mod queue;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use aws_lambda_events::sqs::SqsMessage;
use jiff::Timestamp;
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use meterpost_core::Home;
use meterpost_engine::ports::{Ports, SystemClock, Transport};
use meterpost_engine::vendor::Vendor;
use meterpost_engine::{Engine, Scope, Setup};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tracing::{Instrument, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::deploy_check::DeployCheck;
use self::metrics::Metrics;
use crate::stack::Wake;
use crate::{Aws, Stack, layer};

/// Where Lambda unpacks layers.
const LAYERS: &str = "/opt";

struct Function {
    vendor: &'static str,
    stack: Stack,
    queue_url: String,
    dead_letter_url: String,
    engine: Engine,
    metrics: Arc<Metrics>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "not an event of this function's queue or schedule"
)]
enum Event {
    Queue {
        #[serde(rename = "Records")]
        messages: Vec<SqsMessage>,
    },
    Wake {
        wake: Wake,
    },
    /// From the schedule, once a minute.
    Tick {
        tick: Wake,
    },
    /// From the command, which waits for the answer.
    Describe {
        #[serde(rename = "describe")]
        _nothing: IgnoredAny,
    },
    DeployCheck(DeployCheck),
}

/// Serves one vendor's invocations until Lambda ends the process.
#[tokio::main(flavor = "current_thread")]
pub async fn run(vendor: &dyn Vendor, transport: Arc<dyn Transport>) -> ExitCode {
    start_logging();
    // A function that cannot work still starts, so that it can tell CloudFormation why.
    let function = Function::start(vendor, transport.clone()).map_err(|why| format!("{why:#}"));
    let (function, transport) = (function.as_ref(), &*transport);
    let serve = service_fn(|event: LambdaEvent<Event>| {
        let span = tracing::info_span!("invocation", request = event.context.request_id);
        async move {
            invoke(function, transport, event).await.map_err(|error| {
                let error_message = format!("{error:#}");
                tracing::error!(error = error_message, "the invocation failed");
                Diagnostic {
                    error_type: "Meterpost".into(),
                    error_message,
                }
            })
        }
        .instrument(span)
    });
    match lambda_runtime::run(serve).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(%error, "cannot take invocations");
            ExitCode::FAILURE
        }
    }
}

async fn invoke(
    function: Result<&Function, &String>,
    transport: &dyn Transport,
    LambdaEvent { payload, context }: LambdaEvent<Event>,
) -> Result<Value> {
    let deadline = Timestamp::try_from(context.deadline())?;
    let (function, answer) = match (payload, function) {
        (Event::DeployCheck(check), _) => {
            return check
                .answer(function, transport)
                .await
                .map(|()| Value::Null);
        }
        (_, Err(fault)) => bail!("{fault}"),
        (Event::Describe { .. }, Ok(function)) => {
            return Ok(serde_json::to_value(function.describe().await?)?);
        }
        (Event::Queue { messages }, Ok(function)) => {
            let taken = function.take_batch(&messages, deadline).await;
            (
                function,
                taken.and_then(|reply| Ok(serde_json::to_value(reply)?)),
            )
        }
        (Event::Wake { wake }, Ok(function)) => {
            let delivered = function.deliver(wake, false, deadline).await;
            (function, delivered.map(|()| Value::Null))
        }
        (Event::Tick { tick }, Ok(function)) => {
            let measured = function.measure().await;
            let delivered = function.deliver(tick, true, deadline).await;
            (function, delivered.and(measured).map(|()| Value::Null))
        }
    };
    function.metrics.flush();
    answer
}

impl Function {
    /// Calls nothing: clients and secrets wait for their first use.
    fn start(vendor: &dyn Vendor, transport: Arc<dyn Transport>) -> Result<Self> {
        let variable = |name| std::env::var(name).with_context(|| format!("cannot read {name}"));
        let aws = Aws::new();
        let stack = Stack {
            aws: aws.clone(),
            name: variable("METERPOST_STACK")?,
            bucket: variable("METERPOST_BUCKET")?,
        };
        let layer = variable("METERPOST_LAYER").unwrap_or_else(|_| LAYERS.into());
        let config = layer::config_path(Path::new(&layer))?;
        let setup = Setup::load(&config, &[vendor], Scope::OwnStreams)?;
        check_home(&setup.config.home, &stack.name)?;
        let metrics = Arc::new(Metrics::new(&stack.name, vendor.name()));
        let ports = Ports {
            objects: stack.objects(),
            ledger: stack.ledger(),
            log_places: Arc::new(aws.clone()),
            tables: Arc::new(aws.clone()),
            outbox: Arc::new(aws.clone()),
            secrets: Arc::new(aws),
            transport,
            clock: Arc::new(SystemClock),
            observer: metrics.clone(),
        };
        Ok(Self {
            vendor: vendor.name(),
            stack,
            queue_url: variable("METERPOST_QUEUE")?,
            dead_letter_url: variable("METERPOST_DEAD_LETTER_QUEUE")?,
            engine: Engine::new(setup, ports),
            metrics,
        })
    }
}

/// Two ledgers for one configuration would each bill the same usage.
fn check_home(home: &Home, stack: &str) -> Result<()> {
    let named = match home {
        Home::Stack(name) if name == stack => return Ok(()),
        Home::Stack(name) => format!("the stack `{name}`"),
        Home::State(_) => "a state folder".into(),
    };
    Err(anyhow!(
        "this is the stack `{stack}`, and the configuration belongs to {named}; deploy the one that says `stack: {stack}`"
    ))
}

/// The SDK's lesser events name access keys, so only its warnings pass.
fn start_logging() {
    let levels = Targets::new()
        .with_default(Level::WARN)
        .with_target("meterpost", Level::INFO);
    let lines = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_target(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(levels)
        .init();
}
