//! Puts back into the vendors' books what an earlier release delivered, from its Success logs.

use meterpost_simulator::{Api, NewRecord};
use serde_json::Value;

use crate::world::World;

/// Each API's list of records, then its names for the account, unit, quantity, start and marker.
const NAMES: [(Api, [&str; 6]); 3] = [
    (
        Api::Usage,
        [
            "objects",
            "AccountNumber",
            "UOM",
            "Quantity",
            "StartDateTime",
            "UniqueKey",
        ],
    ),
    (
        Api::ActiveRating,
        [
            "data",
            "accountNumber",
            "unitOfMeasure",
            "quantity",
            "startDateTime",
            "uniqueKey",
        ],
    ),
    (
        Api::UsageEvents,
        [
            "usage_events",
            "service_resource_identifier",
            "usage_uom",
            "usage_amount",
            "start_time",
            "reference_id",
        ],
    ),
];

/// The books must be empty, and each run must have sent before the next, so that the ids are the same.
pub fn restore(world: &World) {
    let state = world.state();
    let logs = state.stores.objects.iter();
    let mut logs: Vec<_> = logs.filter(|(key, _)| key.contains("/Success/")).collect();
    logs.sort_by_key(|(key, _)| key.rsplit('/').next());
    for (_, log) in logs {
        for line in serde_json::Deserializer::from_slice(log).into_iter::<Value>() {
            let line = line.expect("a log is JSON");
            for (api, [list, names @ ..]) in NAMES {
                for (item, record) in
                    (0..).zip(line["request"][list].as_array().into_iter().flatten())
                {
                    let [account, unit, quantity, start, marker] =
                        names.map(|name| record[name].to_string().replace('"', ""));
                    let start = start.parse().expect("a record has a start");
                    let id = world.vendors.add(NewRecord {
                        marker: Some(marker),
                        sequence_id: (api == Api::UsageEvents).then(|| "1".into()),
                        ..NewRecord::new(api, &account, &unit, &quantity, start)
                    });
                    let logged = line["records"][item]["vendor_id"].as_str();
                    assert_eq!(id.ok().as_deref(), logged);
                }
            }
        }
    }
}
