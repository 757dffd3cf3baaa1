//! From exec until the first AWS call arrives, with a stand-in for Lambda's runtime and for AWS.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::routing::{get, post};
use meterpost_core::{Config, Mistakes};
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::process::{binary, peer};
use crate::report::{Report, at_least};
use crate::streams;

/// The median counts, so Python's first start, which compiles its modules, does not.
const STARTS: usize = 15;

pub async fn measure(report: &mut Report) -> Result<()> {
    let (folder, layer) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let connection = "{ type: zuora, environment: us1-api-sandbox, secret: meterpost/zuora }";
    let yaml = format!(
        "stack: meterpost\nconnections:\n  zuora: {connection}\nstreams:\n{}",
        streams::zuora("[id]")
    );
    let (path, mut mistakes) = (folder.path().join("meterpost.yaml"), Mistakes::default());
    std::fs::write(&path, yaml)?;
    let config = Config::load(&path, &mut mistakes);
    ensure!(mistakes.is_empty(), mistakes);
    meterpost_aws::write_layer(&config, layer.path())?;

    let mut times_ms = [Vec::new(), Vec::new()];
    for _ in 0..STARTS {
        times_ms[0].push(first_call_ms(&[binary("meterpost-zuora")?], layer.path()).await?);
        times_ms[1].push(first_call_ms(&peer("emulator", "first_call.py"), layer.path()).await?);
    }
    let [ours, peers] =
        times_ms.map(|mut times| *times.select_nth_unstable_by(STARTS / 2, f64::total_cmp).1);
    report.target(
        "Lambda binary, from exec to its first AWS call",
        "10x faster than Python with boto3",
        format!(
            "{}x: {ours:.1} ms against {peers:.0} ms",
            at_least(peers / ours, 1)
        ),
        peers / ours >= 10.0,
    );
    Ok(())
}

async fn first_call_ms(words: &[PathBuf], layer: &Path) -> Result<f64> {
    let (arrivals, mut arrived) = tokio::sync::mpsc::unbounded_channel();
    let invocation = async || {
        let deadline = (jiff::Timestamp::now().as_millisecond() + 900_000).to_string();
        let headers = [
            ("lambda-runtime-aws-request-id", "1".into()),
            ("lambda-runtime-deadline-ms", deadline),
        ];
        (headers, r#"{"wake":{}}"#)
    };
    // It is never answered, so the function goes no further.
    let aws_call = move || {
        let _ = arrivals.send(Instant::now());
        std::future::pending::<()>()
    };
    let routes = Router::new()
        .route("/2018-06-01/runtime/invocation/next", get(invocation))
        .route("/", post(aws_call));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?.to_string();
    let server = tokio::spawn(axum::serve(listener, routes).into_future());

    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .env_clear()
        .env("METERPOST_LAYER", layer)
        .envs([
            ("AWS_LAMBDA_RUNTIME_API", &*address),
            ("AWS_ENDPOINT_URL", &format!("http://{address}")),
            ("AWS_LAMBDA_FUNCTION_NAME", "meterpost-zuora"),
            ("AWS_LAMBDA_FUNCTION_VERSION", "1"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1024"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_DEFAULT_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("METERPOST_STACK", "meterpost"),
            ("METERPOST_BUCKET", "bucket"),
            ("METERPOST_QUEUE", &format!("http://{address}/queue")),
            (
                "METERPOST_DEAD_LETTER_QUEUE",
                &format!("http://{address}/dead"),
            ),
        ]);
    let started = Instant::now();
    let mut child = command.kill_on_drop(true).spawn()?;
    let arrival = tokio::time::timeout(Duration::from_secs(60), arrived.recv()).await;
    child.kill().await?;
    server.abort();
    let arrival = arrival
        .ok()
        .flatten()
        .with_context(|| format!("{words:?} called nothing"))?;
    Ok((arrival - started).as_secs_f64() * 1000.0)
}
