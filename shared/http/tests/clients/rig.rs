//! One stream's encoder and client, joined to the simulator with no socket.

use std::io::Cursor;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use meterpost_core::{Decimal, Verdict};
use meterpost_engine::ports::{Clock, Secrets, Transport, TransportError};
use meterpost_engine::vendor::{
    Answer, Attempt, Call, Destination, Finding, Item, Listing, Parcel, Prepared, RowResult,
    Trouble, Usage, Wire,
};
use meterpost_engine::{Route, Scope, Setup};
use meterpost_formats::Reader;
use meterpost_gotransverse::Gotransverse;
use meterpost_sap::Sap;
use meterpost_simulator::{Dropped, Options, Simulator, Vendor};
use meterpost_zuora::Zuora;
use secrecy::SecretString;
use serde_json::{Value, json};

pub const URL: &str = "https://vendor.test";
pub const START: &str = "2026-03-04T10:00:00Z";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Usage,
    Rating,
    Events,
    Overwrite,
    Customer,
}

pub const BILLERS: [Api; 4] = [Api::Usage, Api::Rating, Api::Events, Api::Overwrite];
pub const ALL: [Api; 5] = [
    Api::Usage,
    Api::Rating,
    Api::Events,
    Api::Overwrite,
    Api::Customer,
];

impl Api {
    pub fn vendor(self) -> Vendor {
        match self {
            Self::Usage | Self::Rating => Vendor::Zuora,
            Self::Events | Self::Overwrite => Vendor::Gotransverse,
            Self::Customer => Vendor::Sap,
        }
    }

    /// The settings of a stream that reads [`record`]s, with `more` in its `map`.
    pub fn stream(self, more: &str) -> String {
        let (settings, map) = match self {
            Self::Usage => (
                "api: usage",
                "AccountNumber: account, UOM: unit, Quantity: quantity, StartDateTime: time",
            ),
            Self::Rating => (
                "api: active-rating",
                r#"accountNumber: account, tag: {template: "AccountNumber:{account}"}, unitOfMeasure: unit, quantity: quantity, startDateTime: time"#,
            ),
            Self::Events => ("on_existing: fail", EVENT),
            Self::Overwrite => ("on_existing: overwrite", EVENT),
            Self::Customer => return "query: customer, id: account".into(),
        };
        format!("{settings}, map: {{{map}, {more}}}")
    }

    pub fn rig(self, options: Options) -> Rig {
        Rig::new(options, self.vendor(), "", &self.stream(""))
    }
}

const EVENT: &str = "service_resource_identifier: account, description: {value: data}, usage_uom: unit, usage_amount: quantity, start_time: time";

/// Its account is also a SAP customer. `changes` replace or add fields.
pub fn record(id: usize, changes: Value) -> Value {
    let mut record = json!({"id": id, "account": "4000000017", "unit": "MEGABYTE", "quantity": format!("{id}.5"), "time": START});
    for (name, value) in changes.as_object().unwrap() {
        record[name] = value.clone();
    }
    record
}

/// Both arguments are the inside of a YAML flow mapping.
pub fn setup(connection: &str, stream: &str) -> Result<Setup, String> {
    let yaml = format!(
        "connections:\n  c: {{{connection}}}\nstreams:\n  s: {{connection: c, key: [id], {stream}}}\n"
    );
    Setup::parse(
        Path::new("m.yaml"),
        &yaml,
        &[&Zuora, &Gotransverse, &Sap],
        Scope::Whole,
    )
    .map_err(|mistakes| mistakes.to_string())
}

pub fn address(connection: &str, api: Api) -> String {
    let setup = setup(connection, &api.stream("")).unwrap();
    setup.endpoints["c"].destination.address().into()
}

pub fn mistakes(connection: &str, stream: &str) -> String {
    setup(connection, stream).map(drop).unwrap_err()
}

#[track_caller]
pub fn assert_says(found: impl std::fmt::Debug, part: &str) {
    let found = format!("{found:?}");
    assert!(found.contains(part), "`{part}` is not in {found}");
}

pub type Request = http::Request<Bytes>;
pub type Response = http::Response<Bytes>;
pub type Transcript = Vec<(http::StatusCode, http::HeaderMap, Bytes)>;
type Outcome = Result<Response, TransportError>;
type Intercept = Box<dyn Fn(&Request) -> Option<Outcome> + Send>;

pub fn response(status: u16, body: impl ToString) -> Response {
    http::Response::builder()
        .status(status)
        .body(body.to_string().into())
        .unwrap()
}

/// The client's ports. It keeps every request, and lets a test answer in the simulator's place.
struct Tap {
    simulator: Simulator,
    vendor: Vendor,
    requests: Mutex<Vec<Request>>,
    replies: Mutex<Vec<Response>>,
    intercept: Mutex<Option<Intercept>>,
    secret: Mutex<Option<String>>,
}

#[async_trait]
impl Transport for Tap {
    async fn exchange(&self, request: Request, timeout: Duration) -> Outcome {
        self.requests.lock().unwrap().push(request.clone());
        let canned = self
            .intercept
            .lock()
            .unwrap()
            .as_ref()
            .and_then(|answer| answer(&request));
        if let Some(outcome) = canned {
            return outcome;
        }
        match tokio::time::timeout(timeout, self.simulator.exchange(request)).await {
            Ok(Ok(response)) => {
                self.replies.lock().unwrap().push(response.clone());
                Ok(response)
            }
            Ok(Err(Dropped::BeforeSend)) => Err(TransportError::NotSent("refused".into())),
            _ => Err(TransportError::MaybeSent("no reply".into())),
        }
    }
}

#[async_trait]
impl Secrets for Tap {
    async fn get(&self, _: &str, _: Option<&str>) -> meterpost_engine::Result<SecretString> {
        let secret = self.secret.lock().unwrap().clone();
        Ok(secret
            .unwrap_or_else(|| match self.vendor {
                Vendor::Zuora => self.simulator.zuora_secret(),
                Vendor::Gotransverse => self.simulator.gotransverse_secret(),
                Vendor::Sap => self.simulator.sap_secret(URL),
            })
            .into())
    }
}

impl Clock for Tap {
    fn now(&self) -> Timestamp {
        self.simulator.now()
    }

    fn random(&self) -> u64 {
        unreachable!("no client draws on chance")
    }
}

/// An [`Item`] that owns its parts.
#[derive(Debug, Clone)]
pub struct Row {
    pub members: Vec<u8>,
    pub quantity: Decimal,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub marker: String,
    pub update: bool,
}

pub fn items(rows: &[Row]) -> Vec<Item<'_>> {
    rows.iter()
        .map(|row| Item {
            members: &row.members,
            quantity: row.quantity,
            start: row.start,
            end: row.end,
            marker: &row.marker,
            update: row.update,
        })
        .collect()
}

pub struct Rig {
    pub simulator: Simulator,
    pub call: Arc<dyn Call>,
    setup: Setup,
    tap: Arc<Tap>,
    sends: AtomicU32,
}

impl Rig {
    pub fn new(options: Options, vendor: Vendor, connection: &str, stream: &str) -> Self {
        let kind = format!("{vendor:?}").to_lowercase();
        let setup = setup(&format!("type: {kind}, url: '{URL}', {connection}"), stream).unwrap();
        let simulator = Simulator::new(options);
        let tap = Arc::new(Tap {
            simulator: simulator.clone(),
            vendor,
            requests: Mutex::default(),
            replies: Mutex::default(),
            intercept: Mutex::default(),
            secret: Mutex::default(),
        });
        let wire = Wire {
            transport: tap.clone(),
            secrets: tap.clone(),
            clock: tap.clone(),
        };
        let call = setup.endpoints["c"].destination.client(wire);
        Self {
            simulator,
            call,
            setup,
            tap,
            sends: 0.into(),
        }
    }

    pub fn route(&self) -> &Route {
        &self.setup.routes["s"]
    }

    pub fn destination(&self) -> &dyn Destination {
        &*self.setup.endpoints["c"].destination
    }

    pub fn set_secret(&self, secret: impl ToString) {
        *self.tap.secret.lock().unwrap() = Some(secret.to_string());
    }

    pub fn intercept(&self, answer: impl Fn(&Request) -> Option<Outcome> + Send + 'static) {
        *self.tap.intercept.lock().unwrap() = Some(Box::new(answer));
    }

    /// Answers every request whose path ends so.
    pub fn answer(&self, path: &'static str, status: u16, body: impl ToString) {
        let canned = response(status, body);
        self.intercept(move |request| {
            request
                .uri()
                .path()
                .ends_with(path)
                .then(|| Ok(canned.clone()))
        });
    }

    /// The requests so far whose path ends so.
    pub fn requests(&self, path: &str) -> Vec<Request> {
        let mut requests = self.tap.requests.lock().unwrap().clone();
        requests.retain(|request| request.uri().path().ends_with(path));
        requests
    }

    /// All that the simulator has said so far.
    pub fn transcript(&self) -> Transcript {
        let replies = self.tap.replies.lock().unwrap();
        replies
            .iter()
            .map(|reply| {
                (
                    reply.status(),
                    reply.headers().clone(),
                    reply.body().clone(),
                )
            })
            .collect()
    }

    /// Maps and encodes a source record as staging does, or says why it is rejected.
    pub fn prepare(&self, source: &Value) -> Result<Row, String> {
        let Route {
            stream,
            mapping,
            encoder,
            ..
        } = self.route();
        let file = Box::new(Cursor::new(source.to_string()));
        let mut reader =
            Reader::open(file, "usage.jsonl", &stream.input.options, mapping.wanted()).unwrap();
        let mut mapper = mapping.mapper(Options::DEFAULT_EPOCH);
        let record = reader.next_record().unwrap().unwrap();
        mapper.begin(record);
        match mapper.next(record).unwrap() {
            Verdict::Mapped => {}
            Verdict::Rejected(why) => return Err(why),
            other => panic!("{other:?}"),
        }
        let (mapped, mut prepared) = (mapper.mapped(), Prepared::default());
        encoder.prepare(mapped, &mut prepared)?;
        if prepared.marker.is_empty() {
            prepared.marker = format!("mp0123abcd-{:032x}", source["id"].as_u64().unwrap());
        }
        Ok(Row {
            members: prepared.members,
            quantity: mapped.quantity().unwrap_or_default(),
            start: mapped.start().unwrap_or_default(),
            end: mapped.end(),
            marker: prepared.marker,
            update: false,
        })
    }

    pub fn row(&self, id: usize, changes: Value) -> Row {
        self.prepare(&record(id, changes)).unwrap()
    }

    pub fn rows(&self, count: usize) -> Vec<Row> {
        (1..=count).map(|id| self.row(id, json!({}))).collect()
    }

    pub fn body(&self, rows: &[Row]) -> String {
        let marker_field = self.destination().marker_field();
        let body = self.route().encoder.request(&items(rows), marker_field);
        String::from_utf8(body.into()).unwrap()
    }

    fn parcel<'a>(&'a self, items: &'a [Item<'a>]) -> Parcel<'a> {
        Parcel {
            dialect: self.route().dialect(),
            marker_field: self.destination().marker_field(),
            items,
        }
    }

    pub async fn send(&self, rows: &[Row]) -> Attempt {
        self.send_under(&format!("key-{}", self.sends.fetch_add(1, Relaxed)), rows)
            .await
    }

    pub async fn send_under(&self, idempotency_key: &str, rows: &[Row]) -> Attempt {
        self.call
            .send(
                self.parcel(&items(rows)),
                self.body(rows).into(),
                idempotency_key,
            )
            .await
    }

    /// The kind of the answer, or those of its rows.
    pub async fn outcome(&self, rows: &[Row]) -> String {
        kind(&self.send(rows).await.answer)
    }

    pub async fn probe(&self) -> Result<(), Trouble> {
        self.call.probe(Some(self.route().dialect())).await
    }

    pub async fn find(&self, rows: &[Row]) -> Result<Vec<Finding>, Trouble> {
        self.call
            .read_back()
            .unwrap()
            .find(self.parcel(&items(rows)))
            .await
    }

    /// `same`, `other`, `unclear` or `absent` for each row.
    pub async fn findings(&self, rows: &[Row]) -> String {
        let word = |finding| match finding {
            Finding::Found { same: true, .. } => "same",
            Finding::Found { same: false, .. } => "other",
            Finding::Unclear(_) => "unclear",
            Finding::Absent => "absent",
        };
        let words: Vec<_> = self
            .find(rows)
            .await
            .unwrap()
            .into_iter()
            .map(word)
            .collect();
        words.join(" ")
    }

    /// All pages of the day that holds [`START`].
    pub async fn list(&self, account: Option<&str>) -> Result<Vec<Usage>, Trouble> {
        let listing = Listing {
            created_from: None,
            dialect: self.route().dialect(),
            marker_field: self.destination().marker_field(),
            from: "2026-03-04T00:00:00Z".parse().unwrap(),
            to: "2026-03-05T00:00:00Z".parse().unwrap(),
            account,
        };
        let (mut usage, mut cursor) = (Vec::new(), None);
        loop {
            let page = self
                .call
                .read_back()
                .unwrap()
                .list(&listing, cursor.as_deref())
                .await?;
            usage.extend(page.usage);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(usage);
            }
        }
    }
}

pub fn kind(answer: &Answer) -> String {
    let variant = |shown: String| shown.split(['(', ' ']).next().unwrap().to_owned();
    match answer {
        Answer::Rows(rows) => {
            let row = |row: &RowResult| variant(format!("{row:?}")).to_lowercase();
            rows.iter().map(row).collect::<Vec<_>>().join(" ")
        }
        other => variant(format!("{other:?}")),
    }
}

/// Options whose alternatives are the defaults but for `switches`, as the simulator reads them.
pub fn switched(switches: Value) -> Options {
    Options {
        alternatives: serde_json::from_value(switches).unwrap(),
        ..Options::default()
    }
}

pub async fn sleep(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
