//! What the simulator tells a test: books, totals, broken rules and counts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Account, Vendor};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    /// Zuora's Usage API.
    Usage,
    /// Zuora's Active Rating.
    ActiveRating,
    /// Gotransverse.
    UsageEvents,
}

impl Api {
    pub fn vendor(self) -> Vendor {
        match self {
            Self::Usage | Self::ActiveRating => Vendor::Zuora,
            Self::UsageEvents => Vendor::Gotransverse,
        }
    }
}

/// A record in a vendor's books.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Booked {
    pub vendor: Vendor,
    pub api: Api,
    /// The Zuora entity's name.
    pub entity: Option<String>,
    pub id: String,
    /// The account's number or id, or the SRID.
    pub account: String,
    pub unit: String,
    /// As stored, with no exponent and no trailing zeros.
    pub quantity: String,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    /// `UniqueKey`, `uniqueKey` or `reference_id`.
    pub marker: Option<String>,
    pub sequence_id: Option<String>,
    /// Every field as received, as text. Active Rating's custom fields are among the others.
    pub fields: BTreeMap<String, String>,
    /// The record's JSON as received.
    pub json: String,
    /// The place of its request among all that arrived.
    pub request: u64,
    pub stored_at: Timestamp,
    /// A voided record is in no total and no look-up.
    pub voided: bool,
    /// Billed, or in Zuora's word processed.
    pub billed: bool,
    /// False for a record that no invoice will hold: the tenant bills from its other API, or no
    /// charge of the account is open for its unit and day.
    pub billable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    pub records: u64,
    pub quantity: String,
}

/// By vendor, then by unit.
pub type Totals = BTreeMap<Vendor, BTreeMap<String, Total>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    TooManyRecords,
    OverConcurrency,
    MixedSrids,
    SridInFlight,
    KeyReusedWithOtherBody,
    /// A write that was answered with `Retry-After` came again too soon.
    EarlyRetry,
    /// A required field is missing, or a value is past its documented length.
    BadField,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    pub vendor: Vendor,
    pub rule: Rule,
    pub time: Timestamp,
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    pub zuora: VendorStats,
    pub gotransverse: VendorStats,
    pub sap: VendorStats,
}

impl Stats {
    pub(crate) fn of(&mut self, vendor: Vendor) -> &mut VendorStats {
        match vendor {
            Vendor::Zuora => &mut self.zuora,
            Vendor::Gotransverse => &mut self.gotransverse,
            Vendor::Sap => &mut self.sap,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VendorStats {
    /// Requests that arrived, by endpoint, such as `POST /v1/action/create`.
    pub calls: BTreeMap<String, u64>,
    pub writes: u64,
    pub reads: u64,
    /// The rows that ZOQL queries of `Usage` have matched.
    pub usage_rows_read: u64,
    pub token_calls: u64,
    /// Faults applied, refused connections included.
    pub faults: u64,
    pub in_flight: usize,
    pub peak_in_flight: usize,
    pub peak_writes_in_flight: usize,
    /// When the first write arrived.
    pub first_write: Option<Timestamp>,
    /// When the last write ended.
    pub last_write: Option<Timestamp>,
}

/// A change made behind the client's back.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "edit", rename_all = "snake_case", deny_unknown_fields)]
pub enum Edit {
    Delete {
        id: String,
    },
    ChangeQuantity {
        id: String,
        quantity: String,
    },
    Add(NewRecord),
    /// Without an id, marks every record.
    MarkBilled {
        id: Option<String>,
    },
    /// Adds to Zuora's catalog. An account replaces the one that has its number.
    SetAccounts {
        accounts: Vec<Account>,
    },
    /// Invoices Zuora's usage before a day.
    BillRun {
        until: jiff::civil::Date,
    },
    /// Replaces the accounts, SRIDs and units that the tenants do not know.
    SetUnknown {
        names: Vec<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRecord {
    pub api: Api,
    /// A Zuora entity's name; unset, the first.
    pub entity: Option<String>,
    pub account: String,
    pub unit: String,
    pub quantity: String,
    pub start: Timestamp,
    pub marker: Option<String>,
    pub sequence_id: Option<String>,
}

impl NewRecord {
    pub fn new(api: Api, account: &str, unit: &str, quantity: &str, start: Timestamp) -> Self {
        Self {
            api,
            entity: None,
            account: account.into(),
            unit: unit.into(),
            quantity: quantity.into(),
            start,
            marker: None,
            sequence_id: None,
        }
    }
}
