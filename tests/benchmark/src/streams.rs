//! The streams that are measured. Each is called `usage`, and has a connection named after its vendor.

pub const STREAM: &str = "usage";

const ZUORA_MAP: &str = "AccountNumber: account, SubscriptionNumber: subscription, UOM: unit, \
    Quantity: quantity, StartDateTime: time, Description: description";

fn stream(name: &str, connection: &str, key: &str, more: &str) -> String {
    format!("  {name}: {{ connection: {connection}, key: {key}, {more} }}\n")
}

pub fn zuora(key: &str) -> String {
    zuora_with(key, &format!("map: {{ {ZUORA_MAP} }}"))
}

pub fn zuora_with(key: &str, settings: &str) -> String {
    stream(STREAM, "zuora", key, settings)
}

pub fn daily_sums() -> String {
    zuora_with(
        "[id]",
        "aggregate: { every: 1d }, \
         map: { AccountNumber: account, UOM: unit, Quantity: quantity, StartDateTime: time }",
    )
}

pub fn two_charges() -> String {
    zuora_with(
        "[id]",
        "max_growth: 100x, fields: { blocks: ceil(quantity / 10) }, \
         map: { AccountNumber: account, StartDateTime: time }, charges: { \
         volume: { map: { UOM: unit, Quantity: quantity } }, \
         blocks: { map: { UOM: { value: Block }, Quantity: blocks } } }",
    )
}

pub fn active_rating() -> String {
    zuora_with(
        "[id]",
        "api: active-rating, map: { accountNumber: account, unitOfMeasure: unit, \
         tag: { template: 'SubscriptionNumber:{subscription}' }, \
         quantity: quantity, startDateTime: time, description: description }",
    )
}

pub fn gotransverse() -> String {
    let map = "map: { service_resource_identifier: account, usage_uom: unit, usage_amount: quantity, \
        start_time: time, description: description }";
    stream(STREAM, "gotransverse", "[id]", map)
}

pub fn sap() -> String {
    stream(STREAM, "sap", "[id]", "query: customer, id: account")
}

pub fn sap_then_zuora() -> String {
    let found = "'SAPSBQueryResponse.externalObjectReferences[0].externalId'";
    let map = format!("map: {{ {} }}", ZUORA_MAP.replace("account", found));
    stream(
        STREAM,
        "sap",
        "[id]",
        "query: customer, id: account, then: billed",
    ) + &stream("billed", "zuora", "[id]", &map)
}
