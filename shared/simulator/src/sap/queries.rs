//! The seven queries.

use serde_json::Value;

use super::data::{Exact, FIRST_BILL, Resource, charged_records as records_of, owner_of};
use super::error;
use super::selection::{among, select, tolerate_unknown};
use crate::alternatives::{
    CountHeaders, DefaultPage, LargestPage, ListOrder, NoRows, OversizedPage, Snapshots,
    SubscriptionId, UuidCase,
};
use crate::wire::{self, Answer, Call, Reply, set_header};
use crate::world::World;

const BILL_EXPANSIONS: &str = "subCharges subCredits customReferences customAmounts successorDocuments includedQuantities pricingElements all";
const SINGLE_BILL_EXPANSIONS: &str =
    "priceDetails creditCard usageRecords originalBillReference notificationSettings eventLog";
/// A charge embeds so many usage records, and links to the rest.
const MOST_EMBEDDED: usize = 100;
const CUSTOMER_EXPANSIONS: &str = "addresses markets defaultAddress customReferences";

pub(crate) fn customers(world: &mut World, call: &Call) -> Answer {
    list(world, call, Resource::Customer)
}

pub(crate) fn subscriptions(world: &mut World, call: &Call) -> Answer {
    list(world, call, Resource::Subscription)
}

pub(crate) fn bills(world: &mut World, call: &Call) -> Answer {
    list(world, call, Resource::Bill)
}

pub(crate) fn usage_records(world: &mut World, call: &Call) -> Answer {
    list(world, call, Resource::UsageRecord)
}

pub(crate) fn customer(world: &mut World, call: &Call) -> Answer {
    one(
        world,
        call,
        Resource::Customer,
        owner_of("customerNumber", &call.id),
    )
}

pub(crate) fn subscription(world: &mut World, call: &Call) -> Answer {
    let by_document =
        world.options.alternatives.sap.subscription_id == SubscriptionId::UuidOrDocumentId;
    one(
        world,
        call,
        Resource::Subscription,
        owner_of("subscriptionDocumentId", &call.id).filter(|_| by_document),
    )
}

pub(crate) fn bill(world: &mut World, call: &Call) -> Answer {
    match call.id.parse::<usize>() {
        Ok(number) if number == FIRST_BILL - 1 => Ok(wire::empty(204)),
        number => one(
            world,
            call,
            Resource::Bill,
            number
                .ok()
                .and_then(|number| number.checked_sub(FIRST_BILL)),
        ),
    }
}

pub(crate) fn charged_records(world: &mut World, call: &Call) -> Answer {
    let bill = (Resource::Bill.row_of(&call.id))
        .filter(|row| *row < Resource::Bill.rows(&world.options))
        .ok_or_else(|| error(world, call, 404, "The resource does not exist."))?;
    let (page, size) = (call.number("pageNumber", 1, 1..=1_000_000))
        .zip(call.number("pageSize", MOST_EMBEDDED, 1..=MOST_EMBEDDED))
        .ok_or_else(|| error(world, call, 400, "pageNumber or pageSize is out of range."))?;
    let records = records_of(&world.options, bill).into_iter();
    Ok(found(
        call,
        &records.skip((page - 1) * size).take(size).collect(),
    ))
}

/// `by_number` is the row that the id names when it is no UUID.
fn one(world: &World, call: &Call, resource: Resource, by_number: Option<usize>) -> Answer {
    for (name, _) in &call.query {
        if name != "expand" && !(resource == Resource::Bill && name == "excludeZeroAmounts") {
            tolerate_unknown(world, call, resource, name)?;
        }
    }
    let expanded = expansions(world, call, resource)?;
    let any_case = world.options.alternatives.sap.uuid_case == UuidCase::Ignored;
    let by_uuid = resource
        .row_of(&call.id)
        .filter(|row| any_case || resource.uuid(*row) == call.id);
    let row = by_number
        .or(by_uuid)
        .filter(|row| *row < resource.rows(&world.options) && world.knows(&call.id));
    let row = row.ok_or_else(|| error(world, call, 404, "The resource does not exist."))?;
    Ok(found(call, &shaped(world, call, resource, row, &expanded)))
}

fn list(world: &mut World, call: &Call, resource: Resource) -> Answer {
    let switches = world.options.alternatives.sap;
    let bills = resource == Resource::Bill;
    let default_size = match (resource, switches.default_page) {
        (Resource::Customer, _) => 10,
        (Resource::Bill, _) | (_, DefaultPage::Forty) => 40,
        (_, DefaultPage::Twenty) => 20,
        (_, DefaultPage::Ten) => 10,
    };
    let largest = if bills || switches.largest_page == LargestPage::Hundred {
        100
    } else {
        1000
    };
    let size = call
        .number("pageSize", default_size, 1..)
        .filter(|size| *size <= largest || switches.oversized_page == OversizedPage::Cut);
    let paging = call
        .number("pageNumber", 1, 1..=1_000_000)
        .zip(size.map(|size| size.min(largest)));
    let (page, size) =
        paging.ok_or_else(|| error(world, call, 400, "pageNumber or pageSize is out of range."))?;
    let expanded = expansions(world, call, resource)?;
    let mut rows = select(world, call, resource)?;
    if !bills
        && switches.order == ListOrder::Shifting
        && call.param("sort").is_none()
        && rows.len() > 1
    {
        rows.rotate_left(usize::from(world.rng.bool()));
    }
    let items: Vec<_> = rows
        .iter()
        .skip((page - 1) * size)
        .take(size)
        .map(|row| shaped(world, call, resource, *row, &expanded))
        .collect();
    let mut reply = match switches.no_match {
        NoRows::NoContent if items.is_empty() => wire::empty(204),
        NoRows::NotFound if items.is_empty() => {
            return Err(error(world, call, 404, "Nothing matches.").into());
        }
        _ => found(call, &Value::Array(items)),
    };
    let counted_by_default = if bills {
        call.param("$filter").is_none()
    } else {
        switches.count_headers == CountHeaders::Sent
    };
    if call
        .param("$count")
        .map_or(counted_by_default, |count| count == "true")
    {
        set_header(&mut reply, "x-count", rows.len());
        set_header(&mut reply, "x-pagecount", rows.len().div_ceil(size));
        if resource == Resource::Customer {
            set_header(&mut reply, "hybris-count", rows.len());
        }
    }
    Ok(reply)
}

/// The cookie shows up a client that copies every header into its output.
fn found(call: &Call, body: &Value) -> Reply {
    let mut reply = wire::json(200, Exact(body));
    set_header(
        &mut reply,
        "set-cookie",
        "JSESSIONID=simulated-session; HttpOnly",
    );
    set_header(
        &mut reply,
        "x-correlationid",
        crate::books::request_id(call.serial),
    );
    reply
}

fn expansions<'a>(world: &World, call: &'a Call, resource: Resource) -> Answer<Vec<&'a str>> {
    let names: Vec<_> = call
        .params("expand")
        .flat_map(|names| names.split(','))
        .collect();
    let known = |name: &&str| {
        among(BILL_EXPANSIONS, name) || (!call.id.is_empty() && among(SINGLE_BILL_EXPANSIONS, name))
    };
    if resource == Resource::Bill && !names.iter().all(known) {
        return Err(error(world, call, 400, "expand has an unknown value.").into());
    }
    Ok(names)
}

fn shaped(world: &World, call: &Call, resource: Resource, row: usize, expanded: &[&str]) -> Value {
    let mut built = resource.build(&world.options, row);
    if resource == Resource::Bill && expanded.contains(&"usageRecords") {
        let mut records = records_of(&world.options, row);
        let charge = &mut built["billItems"][0]["charges"][0];
        if records.len() > MOST_EMBEDDED {
            let path = format!("bills/{}/billItems/1/charges/1", resource.uuid(row));
            charge["usageRecords@nextLink"] =
                format!("{path}/usageRecords?pageNumber=2&pageSize=100").into();
            records.truncate(MOST_EMBEDDED);
        }
        charge["usageRecords"] = records.into();
    }
    let Value::Object(members) = &mut built else {
        return built;
    };
    let style = world.options.alternatives.sap.snapshots;
    members.retain(|name, _| match resource {
        Resource::Customer => {
            !among(CUSTOMER_EXPANSIONS, name) || expanded.contains(&name.as_str())
        }
        _ => !(name == "snapshots" && style == Snapshots::AbsentInLists && call.id.is_empty()),
    });
    match (members.get_mut("snapshots"), style) {
        (Some(Value::Array(snapshots)), Snapshots::NewestFirst) => snapshots.reverse(),
        (Some(Value::Array(snapshots)), Snapshots::CurrentOnly) => drop(snapshots.remove(0)),
        _ => {}
    }
    built
}
