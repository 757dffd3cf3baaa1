//! Keeps `meterpost.schema.json` in step with the settings that the parser takes.

use std::collections::BTreeSet;

use meterpost_formats::Format;
use serde_json::{Value, json};

use crate::{
    config::{
        FILE_SETTINGS,
        connection::CONNECTION_SETTINGS,
        input::INPUT_SETTINGS,
        location::LOG_SETTINGS,
        meter::{AGGREGATE_SETTINGS, CHARGE_SETTINGS, SPLIT_SETTINGS},
        stream::{RESPONSES_SETTINGS, RETRY_SETTINGS, STREAM_SETTINGS},
        tests::TEST_SETTINGS,
    },
    mapping::{filter::CONDITION_SETTINGS, form::FORM_SETTINGS},
};

#[test]
fn the_schema_lists_exactly_the_settings_that_are_read() {
    let schema: Value =
        serde_json::from_str(include_str!("../../../meterpost.schema.json")).unwrap();
    for (block, names) in [
        ("", FILE_SETTINGS),
        ("/definitions/connection", CONNECTION_SETTINGS),
        ("/definitions/stream", STREAM_SETTINGS),
        ("/definitions/input", INPUT_SETTINGS),
        ("/definitions/form", FORM_SETTINGS),
        ("/definitions/condition", CONDITION_SETTINGS),
        ("/definitions/split", SPLIT_SETTINGS),
        ("/definitions/charge", CHARGE_SETTINGS),
        ("/definitions/aggregate", AGGREGATE_SETTINGS),
        ("/definitions/retry", RETRY_SETTINGS),
        ("/definitions/responses", RESPONSES_SETTINGS),
        ("/definitions/test", TEST_SETTINGS),
        ("/definitions/logs", LOG_SETTINGS),
    ] {
        let listed = schema.pointer(block).unwrap()["properties"]
            .as_object()
            .unwrap();
        // A setting that a vendor's crate reads is marked so.
        let shared = listed
            .iter()
            .filter(|(_, setting)| setting["$comment"] != "vendor");
        let shared: BTreeSet<_> = shared.map(|(name, _)| name.as_str()).collect();
        assert_eq!(shared, names.iter().copied().collect(), "{block}");
    }
    assert_eq!(
        schema["definitions"]["input"]["properties"]["format"]["enum"],
        json!(Format::NAMES)
    );
}
