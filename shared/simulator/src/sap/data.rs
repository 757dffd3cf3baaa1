//! Made-up customers, with their subscriptions, bills and usage. Each is worked out from the
//! seed and its number when it is asked for.

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::Options;
use crate::alternatives::CorporateInfo;
use crate::wire::uuid;

const FIRST_CUSTOMER: usize = 4_000_000_001;
/// The one before this is a bill without charges.
pub(super) const FIRST_BILL: usize = 500_001;
const CREATED: &str = "2026-01-05T08:00:00.12Z";
const MONTHS: [&str; 3] = [
    "2026-01-31T23:00:00.000Z",
    "2026-02-28T23:00:00.000Z",
    "2026-03-31T22:00:00.000Z",
];
const FIRST_NAMES: [&str; 6] = ["Ida", "Noor", "Mateo", "Søren", "Yuki", "Amara"];
const LAST_NAMES: [&str; 6] = ["Berg", "O'Neill", "Müller", "Silva", "Novak", "Okafor"];
/// Country, city, postal code, currency and time zone.
const MARKETS: [[&str; 5]; 3] = [
    ["DE", "Kiel", "24103", "EUR", "Europe/Berlin"],
    ["FR", "Lyon", "69001", "EUR", "Europe/Paris"],
    ["SE", "Lund", "22100", "SEK", "Europe/Stockholm"],
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Resource {
    Customer,
    Subscription,
    Bill,
    UsageRecord,
}

impl Resource {
    /// Row `n` belongs to customer `n % customers`.
    pub(super) fn rows(self, options: &Options) -> usize {
        let per_customer = match self {
            Self::Customer | Self::Subscription => 1,
            Self::Bill => 2,
            Self::UsageRecord => 3,
        };
        options.sap_customers as usize * per_customer
    }

    pub(super) fn uuid(self, row: usize) -> String {
        uuid(0x7a1c_0e50 + self as u32, row as u64 + 1).to_uppercase()
    }

    /// The row that a UUID would belong to.
    pub(super) fn row_of(self, id: &str) -> Option<usize> {
        let row = usize::from_str_radix(id.get(24..)?, 16)
            .ok()?
            .checked_sub(1)?;
        self.uuid(row).eq_ignore_ascii_case(id).then_some(row)
    }

    pub(super) fn build(self, options: &Options, row: usize) -> Value {
        let customers = options.sap_customers as usize;
        let owner = Owner::new(options.seed, row % customers);
        match self {
            Self::Customer => owner.customer(options.alternatives.sap.corporate_info),
            Self::Subscription => owner.subscription(),
            Self::Bill => owner.bill(row, row / customers),
            Self::UsageRecord => owner.usage_record(row, row / customers),
        }
    }
}

/// The usage records behind a bill's one charge. An open bill has none yet.
pub(super) fn charged_records(options: &Options, bill: usize) -> Vec<Value> {
    let customers = options.sap_customers as usize;
    let owner = Owner::new(options.seed, bill % customers);
    let count = if bill < customers {
        options.sap_records_per_charge
    } else {
        0
    };
    (0..count)
        .map(|nth| owner.usage_record(bill + nth * customers, nth % 3))
        .collect()
}

/// The one customer that can match, where a field gives it away.
pub(super) fn owner_of(field: &str, value: &str) -> Option<usize> {
    let (prefix, first) = match field.replace('/', ".").trim_start_matches("billItems.") {
        "customer.id" | "customerNumber" => ("", FIRST_CUSTOMER),
        "subscriptionDocumentId" | "subscription.subscriptionDocumentId" => ("SB", 1),
        "subscriptionNumber" | "subscription.documentNumber" => ("", 1),
        "userTechnicalId" | "snapshots.items.technicalResources.id" => ("sim-", 1),
        _ => return None,
    };
    value
        .strip_prefix(prefix)?
        .parse::<usize>()
        .ok()?
        .checked_sub(first)
}

struct Owner {
    index: usize,
    number: String,
    first_name: &'static str,
    last_name: &'static str,
    market: [&'static str; 5],
    corporate: bool,
    /// Of each usage record, in thousandths.
    usage: [u32; 3],
}

impl Owner {
    fn new(seed: u64, index: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed.rotate_left(32) ^ index as u64);
        Self {
            index,
            number: (FIRST_CUSTOMER + index).to_string(),
            first_name: FIRST_NAMES[usize::from(rng.u8(..6))],
            last_name: LAST_NAMES[usize::from(rng.u8(..6))],
            market: MARKETS[usize::from(rng.u8(..3))],
            corporate: rng.bool(),
            usage: std::array::from_fn(|_| rng.u32(1..100_000)),
        }
    }

    fn kind(&self) -> &'static str {
        if self.corporate {
            "CORPORATE"
        } else {
            "INDIVIDUAL"
        }
    }

    fn document_id(&self) -> String {
        format!("SB{}", self.index + 1)
    }

    fn technical_id(&self) -> String {
        format!("sim-{:04}", self.index + 1)
    }

    fn customer(&self, corporate_info: CorporateInfo) -> Value {
        let [country, city, postal_code, currency, _] = self.market;
        let company_field = if corporate_info == CorporateInfo::Company {
            "company"
        } else {
            "organizationName"
        };
        let address = json!({
            "addressUUID": uuid(0xadd0, self.index as u64), "isDefault": true, "email": format!("{}@example.com", self.number),
            "city": city, "postalCode": postal_code, "country": country,
        });
        json!({
            "customerNumber": self.number, "customerType": self.kind(),
            "personalInfo": {"firstName": self.first_name, "lastName": self.last_name},
            "corporateInfo": if self.corporate { json!({company_field: format!("{} Ltd", self.last_name)}) } else { json!({}) },
            "createdAt": CREATED, "changedAt": CREATED, "createdBy": "simulator", "changedBy": "simulator",
            "externalObjectReferences": [{"externalSystemId": "crm", "externalId": format!("A-{:08}", self.index + 1), "externalIdTypeCode": "201"}],
            "addresses": [address], "defaultAddress": address, "customReferences": [],
            "markets": [{"marketId": country, "active": true, "currency": currency, "country": country, "priceType": "Net"}],
        })
    }

    fn subscription(&self) -> Value {
        let [country, _, _, currency, time_zone] = self.market;
        let snapshot = |month: usize| {
            json!({"effectiveDate": MONTHS[month], "items": [{
                "itemId": "1", "lineNumber": "1", "subscriptionType": "Commercial", "product": product(),
                "ratePlan": {"id": uuid(0x4a7e, month as u64)},
                "technicalResources": [{"id": self.technical_id(), "type": "DATA"}],
            }]})
        };
        json!({
            "subscriptionId": Resource::Subscription.uuid(self.index), "subscriptionDocumentId": self.document_id(),
            "documentNumber": self.index + 1, "metaData": {"version": 2}, "status": "Active", "customer": {"id": self.number},
            "market": {"id": country, "timeZone": time_zone, "currency": currency},
            "validFrom": MONTHS[0], "billingCycle": "calendar-monthly", "customReferences": [],
            "createdAt": CREATED, "changedAt": CREATED, "snapshots": [snapshot(0), snapshot(1)],
        })
    }

    /// February's bill is closed and holds the usage records; March's is open and has none yet.
    fn bill(&self, row: usize, month: usize) -> Value {
        let [country, _, _, currency, _] = self.market;
        let used = if month == 0 {
            self.usage.iter().sum()
        } else {
            0
        };
        let amount = json!({"currency": currency, "amount": thousandths(used / 500 * 10)});
        let date = ["2026-03-02", "2026-04-02"][month];
        json!({
            "id": Resource::Bill.uuid(row), "documentNumber": FIRST_BILL + row, "metaData": {"createdAt": MONTHS[month]},
            "billingType": "CHARGE", "billStatus": if month == 0 { "CLOSED" } else { "OPEN" }, "transferStatus": "NOT_TRANSFERRED",
            "billingDate": date, "dueDate": date, "netAmount": amount,
            "customer": {"id": self.number, "type": self.kind(), "country": country}, "market": {"id": country, "currency": currency},
            "billItems": [{
                "lineNumber": 1, "type": "SUBSCRIPTION", "product": product(),
                "subscription": {"id": Resource::Subscription.uuid(self.index), "documentNumber": self.index + 1, "subscriptionDocumentId": self.document_id(), "itemId": "1"},
                "charges": [{
                    "metricId": "DATA", "ratingType": "usage", "technicalResourceIds": [self.technical_id()],
                    "ratingPeriod": {"start": MONTHS[month], "end": MONTHS[month + 1]},
                    "consumedQuantity": {"unit": "EA", "value": thousandths(used)}, "netAmount": amount,
                }],
            }],
        })
    }

    fn usage_record(&self, row: usize, nth: usize) -> Value {
        let at = |minute: u8| format!("2026-02-1{nth}T10:{minute:02}:00.000Z");
        json!({
            "id": Resource::UsageRecord.uuid(row), "userTechnicalId": self.technical_id(), "metricId": "DATA",
            "quantity": thousandths(self.usage[nth]), "startedAt": at(0), "endedAt": at(5), "createdAt": at(6),
            "discarded": false, "subscriptionNumber": self.index + 1, "subscriptionDocumentId": self.document_id(),
        })
    }
}

fn product() -> Value {
    json!({"id": uuid(0x940d, 1), "code": "IOT", "name": "IoT data"})
}

fn thousandths(count: u32) -> String {
    format!("{}.{:03}", count / 1000, count % 1000)
}

/// Resources hold their decimals as text. This writes them as JSON numbers.
pub(super) struct Exact<'a>(pub &'a Value);

impl Serialize for Exact<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::{Error, SerializeMap};
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Exact)),
            Value::Object(members) => {
                let mut map = serializer.serialize_map(None)?;
                for (name, value) in members {
                    match (name.as_str(), value) {
                        ("quantity" | "amount" | "value", Value::String(number)) => {
                            map.serialize_entry(
                                name,
                                &RawValue::from_string(number.clone()).map_err(S::Error::custom)?,
                            )?;
                        }
                        _ => map.serialize_entry(name, &Exact(value))?,
                    }
                }
                map.end()
            }
            other => other.serialize(serializer),
        }
    }
}
