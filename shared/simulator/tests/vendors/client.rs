//! Just enough of a client for each vendor.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use meterpost_simulator::{Dropped, Options, Rule, Simulator};
use serde_json::{Value, json};

pub const START: &str = "2026-03-04T10:00:00+00:00";
pub const CREATE: &str = "/v1/action/create?rejectUnknownFields=true";
pub const BULK: &str = "/billing/2/usage-events/bulk";

#[derive(Clone)]
pub struct Client {
    pub simulator: Simulator,
    headers: Vec<(&'static str, String)>,
}

#[derive(Debug, PartialEq)]
pub struct Reply {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// One field of each item in the list at a JSON pointer.
    pub fn column(&self, list: &str, field: &str) -> Value {
        let body = self.json();
        let items = body
            .pointer(list)
            .and_then(Value::as_array)
            .unwrap_or_else(|| panic!("no list in {body}"));
        items
            .iter()
            .map(|item| item.pointer(field).cloned().unwrap_or_default())
            .collect()
    }
}

fn field(json: &str, pointer: &str) -> String {
    serde_json::from_str::<Value>(json)
        .unwrap()
        .pointer(pointer)
        .unwrap()
        .as_str()
        .unwrap()
        .into()
}

impl Client {
    pub fn anonymous(set_up: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::default();
        set_up(&mut options);
        Self {
            simulator: Simulator::new(options),
            headers: Vec::new(),
        }
    }

    pub async fn zuora(set_up: impl FnOnce(&mut Options)) -> Self {
        let client = Self::anonymous(set_up).with("x-zuora-wsdl-version", "146");
        client.bearing(&client.zuora_token(&client.simulator.zuora_secret()).await)
    }

    pub async fn zuora_token(&self, secret: &str) -> Reply {
        let (id, secret) = (field(secret, "/client_id"), field(secret, "/client_secret"));
        self.post(
            "/oauth/token",
            format!("client_id={id}&client_secret={secret}&grant_type=client_credentials"),
        )
        .await
    }

    pub fn gotransverse(set_up: impl FnOnce(&mut Options)) -> Self {
        let client = Self::anonymous(set_up);
        client.with(
            "x-api-key",
            &field(&client.simulator.gotransverse_secret(), "/api_key"),
        )
    }

    pub async fn sap(set_up: impl FnOnce(&mut Options)) -> Self {
        let client = Self::anonymous(set_up);
        let key = client.simulator.sap_secret("http://127.0.0.1");
        let basic = BASE64_STANDARD.encode(format!(
            "{}:{}",
            field(&key, "/uaa/clientid"),
            field(&key, "/uaa/clientsecret")
        ));
        let url = format!("{}/oauth/token", field(&key, "/uaa/url"));
        client.bearing(
            &client
                .with("authorization", &format!("Basic {basic}"))
                .post(&url, "grant_type=client_credentials")
                .await,
        )
    }

    pub fn bearing(&self, token: &Reply) -> Self {
        self.with(
            "authorization",
            &format!("Bearer {}", field(token.text(), "/access_token")),
        )
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(other, _)| *other != name);
        client.headers.push((name, value.into()));
        client
    }

    pub async fn send(
        &self,
        method: &str,
        url: &str,
        body: impl ToString,
    ) -> Result<Reply, Dropped> {
        let mut request = http::Request::builder()
            .method(method)
            .uri(url.replace(' ', "%20"));
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let (head, body) = self
            .simulator
            .exchange(request.body(body.to_string().into()).unwrap())
            .await?
            .into_parts();
        Ok(Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        })
    }

    pub async fn post(&self, url: &str, body: impl ToString) -> Reply {
        self.send("POST", url, body).await.unwrap()
    }

    pub async fn get(&self, url: &str) -> Reply {
        self.send("GET", url, "").await.unwrap()
    }

    /// Posts all the bodies at once.
    pub async fn post_together(
        &self,
        url: &str,
        bodies: impl IntoIterator<Item = Value>,
    ) -> Vec<Reply> {
        futures::future::join_all(bodies.into_iter().map(|body| self.post(url, body))).await
    }

    pub fn stored(&self) -> usize {
        self.simulator
            .books()
            .iter()
            .filter(|record| !record.voided)
            .count()
    }

    pub fn broken_rules(&self) -> Vec<Rule> {
        self.simulator
            .violations()
            .iter()
            .map(|violation| violation.rule)
            .collect()
    }
}

pub async fn wait_s(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// `record` with the members of `changes` put over its own.
pub fn changed(mut record: Value, changes: Value) -> Value {
    record
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    record
}

pub fn usage(key: impl ToString) -> Value {
    json!({"AccountNumber": "A7", "UOM": "GB", "Quantity": 2, "StartDateTime": START, "UniqueKey": key.to_string()})
}

pub fn create(rows: impl IntoIterator<Item = Value>) -> Value {
    json!({"type": "Usage", "objects": Vec::from_iter(rows)})
}

pub fn event(srid: impl ToString, key: impl ToString) -> Value {
    json!({
        "service_resource_identifier": srid.to_string(), "start_time": START, "end_time": START,
        "usage_uom": "MEGABYTE", "usage_amount": 2, "reference_id": key.to_string(), "sequence_id": "1",
    })
}

pub fn bulk(events: impl IntoIterator<Item = Value>) -> Value {
    json!({"mode": "FAIL_ON_EXISTING", "usage_events": Vec::from_iter(events)})
}
