//! `meterpost simulator`.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use meterpost_local::secret_variable;
use meterpost_simulator::{Options, Simulator};
use serde_json::json;

use crate::context::{Context, shell_words};
use crate::exit::{Exit, wrong_call};

/// The examples name it.
pub const PORT_DEFAULT: u16 = 8799;

const EXAMPLES: &str = r#"Examples:
  meterpost simulator
  meterpost simulator --port 0 --json
  meterpost simulator --options '{"faults":{"lost_reply":0.1},"latency":{"zuora_ms":200}}'"#;

/// Serve stand-ins for Zuora, Gotransverse and SAP on 127.0.0.1
///
/// It prints its address and its credentials, and runs until it is interrupted.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// 0 picks a free one
    #[arg(long, default_value_t = PORT_DEFAULT)]
    port: u16,
    /// Faults, latency and limits: a JSON object, or a file that holds one
    #[arg(long, value_name = "JSON|FILE")]
    options: Option<String>,
}

pub async fn execute(Arguments { port, options }: Arguments, context: &Context) -> Result<Exit> {
    let options = options.map(read_options).transpose()?;
    let (out, simulator) = (&context.out, Simulator::new(options.unwrap_or_default()));
    let server = simulator.serve(port).await.map_err(|cause| {
        wrong_call(format!(
            "cannot listen on port {port}: {cause}; choose another with --port"
        ))
    })?;
    let url = server.url();
    let secrets = secrets(&simulator, &url);
    if out.is_json() {
        out.json(&json!({ "url": url, "secrets": secrets }));
    } else {
        out.line(format_args!(
            "Zuora and Gotransverse are at {url}, and SAP is at {url}/api"
        ));
        out.line("Credentials, for connections that are named after their vendors:");
        out.line("");
        for (vendor, secret) in &secrets {
            out.line(format_args!(
                "export {}={}",
                secret_variable(vendor),
                shell_words([secret.as_str()])
            ));
        }
        out.line("");
        out.line(format_args!("What was billed: {url}/_simulator/totals"));
    }
    out.finish()?;
    std::future::pending().await
}

/// By vendor.
pub fn secrets(simulator: &Simulator, url: &str) -> BTreeMap<&'static str, String> {
    BTreeMap::from([
        ("zuora", simulator.zuora_secret()),
        ("gotransverse", simulator.gotransverse_secret()),
        ("sap", simulator.sap_secret(url)),
    ])
}

fn read_options(given: String) -> Result<Options> {
    let json = match given.trim_start().starts_with('{') {
        true => given,
        false => fs::read_to_string(&given)
            .map_err(|cause| wrong_call(format!("cannot read {given}: {cause}")))?,
    };
    serde_json::from_str(&json).map_err(|cause| wrong_call(format!("--options: {cause}")))
}
