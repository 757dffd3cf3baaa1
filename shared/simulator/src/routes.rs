//! Every vendor endpoint.

use serde::{Deserialize, Serialize};

use crate::wire::{Answer, Call};
use crate::world::World;
use crate::{Vendor, gotransverse, sap, zuora};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    #[default]
    Write,
    Read,
    Token,
}

type Handler = fn(&mut World, &Call) -> Answer;

pub(crate) struct Endpoint {
    pub vendor: Vendor,
    pub kind: Kind,
    /// Method and path. A path may hold one `{id}`.
    pub name: &'static str,
    pub run: Handler,
}

const fn zuora(kind: Kind, name: &'static str, run: Handler) -> Endpoint {
    Endpoint {
        vendor: Vendor::Zuora,
        kind,
        name,
        run,
    }
}

const fn gotransverse(kind: Kind, name: &'static str, run: Handler) -> Endpoint {
    Endpoint {
        vendor: Vendor::Gotransverse,
        kind,
        name,
        run,
    }
}

const fn sap(kind: Kind, name: &'static str, run: Handler) -> Endpoint {
    Endpoint {
        vendor: Vendor::Sap,
        kind,
        name,
        run,
    }
}

#[rustfmt::skip]
static ENDPOINTS: &[Endpoint] = &[
    zuora(Kind::Write, "POST /v1/action/create", zuora::usage::create_many),
    zuora(Kind::Write, "POST /v1/object/usage", zuora::usage::create_one),
    zuora(Kind::Write, "POST /v1/action/delete", zuora::delete::many),
    zuora(Kind::Token, "POST /oauth/token", zuora::token),
    zuora(Kind::Read, "GET /v1/entities", zuora::entities),
    zuora(Kind::Read, "GET /v1/object/usage/{id}", zuora::reading::one),
    zuora(Kind::Read, "GET /v1/usage/accounts/{id}", zuora::reading::by_account),
    zuora(Kind::Read, "GET /object-query/usages", zuora::reading::object_query),
    zuora(Kind::Read, "POST /v1/action/query", zuora::zoql::query),
    zuora(Kind::Read, "POST /v1/action/queryMore", zuora::zoql::query_more),
    zuora(Kind::Write, "POST /usage", zuora::rating::create),
    zuora(Kind::Write, "DELETE /usage/{id}", zuora::delete::rated),
    zuora(Kind::Read, "GET /usage/query", zuora::rating::query),
    zuora(Kind::Read, "GET /usage/stream-query", zuora::rating::stream_query),
    zuora(Kind::Read, "GET /usage/{id}", zuora::rating::one),
    gotransverse(Kind::Write, "POST /billing/2/usage-events/bulk", gotransverse::bulk::post),
    gotransverse(Kind::Write, "POST /billing/2/usage-events/bulk-void", gotransverse::void::post),
    gotransverse(Kind::Read, "POST /billing/2/usage-events/simulate/bulk", gotransverse::bulk::simulate),
    gotransverse(Kind::Read, "GET /billing/2/usage-events", gotransverse::lookup::list),
    gotransverse(Kind::Read, "GET /billing/2/usage-events/{id}", gotransverse::lookup::one),
    gotransverse(Kind::Read, "GET /billing/2/service-periods/{id}", gotransverse::lookup::service_period),
    sap(Kind::Token, "POST /uaa/oauth/token", sap::token),
    sap(Kind::Read, "GET /api/business-partner/v3/customers", sap::queries::customers),
    sap(Kind::Read, "GET /api/business-partner/v3/customers/{id}", sap::queries::customer),
    sap(Kind::Read, "GET /api/subscription/v1/subscriptions", sap::queries::subscriptions),
    sap(Kind::Read, "GET /api/subscription/v1/subscriptions/{id}", sap::queries::subscription),
    sap(Kind::Read, "GET /api/bill/v2/bills", sap::queries::bills),
    sap(Kind::Read, "GET /api/bill/v2/bills/{id}", sap::queries::bill),
    sap(Kind::Read, "GET /api/bill/v2/bills/{id}/billItems/1/charges/1/usageRecords", sap::queries::charged_records),
    sap(Kind::Read, "GET /api/usage-record/v1/usage-records", sap::queries::usage_records),
];

/// The endpoint for a request, and the decoded `{id}` of its path.
pub(crate) fn find(method: &str, path: &str) -> Option<(&'static Endpoint, String)> {
    ENDPOINTS.iter().find_map(|endpoint| {
        let pattern = endpoint.name.strip_prefix(method)?.strip_prefix(' ')?;
        let id = match pattern.split_once("{id}") {
            Some((before, after)) => path
                .strip_prefix(before)?
                .strip_suffix(after)
                .filter(|id| !id.is_empty() && !id.contains('/'))?,
            None => (pattern == path).then_some("")?,
        };
        Some((
            endpoint,
            percent_encoding::percent_decode_str(id)
                .decode_utf8_lossy()
                .into_owned(),
        ))
    })
}
