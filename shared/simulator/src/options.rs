//! How the simulated tenants are set up.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Alternatives, Faults};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Vendor {
    Zuora,
    Gotransverse,
    Sap,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Decides every random fault, lag and order.
    pub seed: u64,
    /// Wall time at the start. Unset, it is the real time when served and
    /// [`Options::DEFAULT_EPOCH`] otherwise.
    pub epoch: Option<Timestamp>,
    pub latency: Latency,
    pub limits: Limits,
    /// Zuora's, as it appears in a token's scope.
    pub tenant_id: String,
    /// Zuora's. With more than one, every call must name its entity.
    pub entities: Vec<Entity>,
    pub zuora_apis: ZuoraApis,
    /// The custom fields that the Zuora tenant has, with `__c`. Unset, it has every one.
    pub custom_fields: Option<Vec<String>>,
    /// The units that the tenants have. Unset, they have every one.
    pub units: Option<Vec<String>>,
    /// The decimal places of each Zuora unit.
    pub unit_places: u32,
    /// Usage that starts before this falls in a closed period.
    pub closed_before: Option<Timestamp>,
    pub sap_customers: u32,
    /// The usage records that `expand=usageRecords` finds for a closed bill's charge.
    pub sap_records_per_charge: usize,
    pub faults: Faults,
    pub alternatives: Alternatives,
    /// When false, records are checked and summed but not kept: nothing can be read back and
    /// no duplicate is noticed.
    pub keep_books: bool,
}

impl Options {
    /// 2026-04-01T00:00:00Z.
    pub const DEFAULT_EPOCH: Timestamp = Timestamp::constant(1_775_001_600, 0);
}

impl Default for Options {
    fn default() -> Self {
        Self {
            seed: 0,
            epoch: None,
            latency: Latency::default(),
            limits: Limits::default(),
            tenant_id: "7".into(),
            entities: vec![Entity::numbered(1, "Global")],
            zuora_apis: ZuoraApis::Both,
            custom_fields: None,
            units: None,
            unit_places: 1,
            closed_before: None,
            sap_customers: 1000,
            sap_records_per_charge: 3,
            faults: Faults::default(),
            alternatives: Alternatives::default(),
            keep_books: true,
        }
    }
}

/// A request takes effect halfway through its latency.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Latency {
    pub zuora_ms: u64,
    pub gotransverse_ms: u64,
    pub sap_ms: u64,
    /// Each request takes up to this much longer.
    pub jitter_ms: u64,
}

impl Latency {
    pub fn all(ms: u64) -> Self {
        Self {
            zuora_ms: ms,
            gotransverse_ms: ms,
            sap_ms: ms,
            jitter_ms: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Per entity.
    pub zuora_concurrency: usize,
    pub zuora_object_query_concurrency: usize,
    pub zuora_per_minute: u64,
    pub zuora_per_hour: u64,
    pub zuora_per_day: u64,
    pub zuora_tokens_per_minute: u64,
    pub zuora_token_life_s: u64,
    pub zoql_page_size: usize,
    pub gotransverse_concurrency: usize,
    /// Applies where the `rate_limit` alternative says that there is a limit.
    pub gotransverse_per_second: u64,
    /// Applies where the `rate_limit` alternative says that there is a limit.
    pub sap_per_second: u64,
    pub sap_token_life_s: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            zuora_concurrency: 40,
            zuora_object_query_concurrency: 80,
            zuora_per_minute: 50_000,
            zuora_per_hour: 2_250_000,
            zuora_per_day: 27_000_000,
            zuora_tokens_per_minute: 100,
            zuora_token_life_s: 3599,
            zoql_page_size: 2000,
            gotransverse_concurrency: 10,
            gotransverse_per_second: 100,
            sap_per_second: 100,
            sap_token_life_s: 43_199,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entity {
    /// 32 hexadecimal digits.
    pub id: String,
    pub name: String,
}

impl Entity {
    pub fn numbered(number: u32, name: &str) -> Self {
        Self {
            id: format!("8a80e000000040008000{number:012x}"),
            name: name.into(),
        }
    }
}

/// A real tenant has one of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ZuoraApis {
    Both,
    Usage,
    ActiveRating,
}
