//! The JSON endpoints under `/_simulator/`, for tests and users in other processes.

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::routes::Kind;
use crate::wire::{self, Reply};
use crate::{Fault, Simulator, Vendor};

pub(crate) const PREFIX: &str = "/_simulator/";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Script {
    vendor: Vendor,
    #[serde(default)]
    on: Kind,
    faults: Vec<Fault>,
}

pub(crate) fn handle(simulator: &Simulator, name: &str, request: &http::Request<Bytes>) -> Reply {
    let outcome = match request.method().as_str() {
        "GET" => Ok(report(simulator, name, request)),
        "POST" | "PUT" => change(simulator, name, request.body()),
        _ => Ok(None),
    };
    match outcome {
        Ok(Some(reply)) => reply,
        Ok(None) => wire::json(
            404,
            json!({"error": format!("no endpoint is {} {PREFIX}{name}", request.method())}),
        ),
        Err(error) => wire::json(400, json!({"error": error})),
    }
}

fn report(simulator: &Simulator, name: &str, request: &http::Request<Bytes>) -> Option<Reply> {
    Some(match name {
        "books" => wire::json(200, simulator.books()),
        "totals" => wire::json(200, simulator.totals()),
        "stats" => wire::json(200, simulator.stats()),
        "violations" => wire::json(200, simulator.violations()),
        "faults" => wire::json(200, simulator.options().faults),
        "options" => wire::json(200, simulator.options()),
        "tokens" => wire::json(200, simulator.issued_tokens()),
        "secrets" => {
            let host = request
                .headers()
                .get("host")
                .and_then(|host| host.to_str().ok())
                .unwrap_or("127.0.0.1");
            let sap = simulator.sap_secret(&format!("http://{host}"));
            wire::json(
                200,
                json!({"zuora": simulator.zuora_secret(), "gotransverse": simulator.gotransverse_secret(), "sap": sap}),
            )
        }
        _ => return None,
    })
}

fn change(simulator: &Simulator, name: &str, body: &[u8]) -> Result<Option<Reply>, String> {
    let mut id = Value::Null;
    match name {
        "faults" => simulator.set_faults(parse(body)?),
        "outage" => simulator.set_outage(parse(body)?),
        "script" => {
            let script: Script = parse(body)?;
            simulator.add_script(script.vendor, script.on, script.faults);
        }
        "edits" => id = simulator.edit(parse(body)?)?.into(),
        "rotate-secrets" => simulator.rotate_secrets(),
        "reset" if body.is_empty() => simulator.reset(),
        "reset" => {
            let options = parse(body)?;
            simulator.world().reset(options);
        }
        _ => return Ok(None),
    }
    Ok(Some(wire::json(
        200,
        if id.is_null() {
            json!({})
        } else {
            json!({"id": id})
        },
    )))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| error.to_string())
}
