//! Keys belong to a tenant, and a tenant is known by its address. So one tenant at a new address
//! would have no keys, and only a person can tell it from another tenant.

use super::{Admission, Ruling};
use crate::Result;
use crate::stored::open::Open;
use crate::stored::run::{Phase, Plan};
use crate::stored::tenant::Tenant;

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let Admission { tenant, run, .. } = *admission;
    let Some(live) = tenant.connection(run) else {
        return Ok(Ruling::Later);
    };
    let connection = &live.endpoint.connection;
    let environment = connection
        .settings
        .get("environment")
        .and_then(|node| node.as_text());
    let is_elsewhere = |known: &Tenant| {
        (known.environment.as_deref().zip(environment)).is_some_and(|(known, own)| known != own)
    };
    let mut state = tenant.state();
    let own = state.tenant();
    if connection.same_as.is_some() && is_elsewhere(own) {
        return Ok(Ruling::Refuse(format!(
            "`same_as` of connection `{}` names `{}`, which is in another `environment`. Take `same_as` out",
            connection.name, own.name
        )));
    }
    if !own.streams.contains_key(&run.plan.first_name) {
        let others = tenant.open.tenants.values().map(|other| &other.data);
        let candidates = others.filter(|other| {
            other.name != own.name
                && !is_elsewhere(other)
                && !connection.other_than.contains(&other.name)
                && !live
                    .endpoint
                    .destination
                    .tells_apart(&own.name, &other.name)
        });
        for other in candidates {
            if let Some(stream) = billed_stream(other, &run.plan, tenant.open) {
                return Ok(Ruling::Refuse(format!(
                    "stream `{stream}` has billed at `{known}`, and connection `{}` leads to `{}`. If that is the same \
                     tenant, give the connection `same_as: {known}`. If it is another, give it `other_than: {known}`",
                    connection.name,
                    own.name,
                    known = other.name
                )));
            }
        }
    }
    if let Some(environment) = environment {
        state.tenant_mut().environment = Some(environment.into());
    }
    Ok(Ruling::Pass)
}

/// This stream, or one that has left the configuration, if it may have billed there.
fn billed_stream<'a>(tenant: &'a Tenant, plan: &Plan, open: &Open) -> Option<&'a str> {
    let id = Tenant::id(&tenant.name);
    let is_sending = |first_name: &str| {
        open.runs.values().map(|run| &run.data).any(|run| {
            run.phase == Phase::Active
                && run.tenant == Some(id)
                && run.plan.first_name == first_name
        })
    };
    let billed = tenant.streams.iter().find(|(first_name, stream)| {
        !plan.siblings.contains(first_name) && (stream.latest.is_some() || is_sending(first_name))
    });
    billed.map(|(_, stream)| stream.name.as_str())
}
