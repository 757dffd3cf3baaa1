//! What a billing engineer does once the faults are over.

use std::collections::BTreeMap;
use std::sync::Arc;

use meterpost_engine::{Decision, Resolution};
use meterpost_simulator::alternatives::UniqueKeyFeature;

use crate::check::Doubt;
use crate::hosts::invoke;
use crate::machine::Instance;
use crate::world::World;

/// Until then the connection is paused.
pub fn mend_marker(world: &World) {
    let tenant = world.scenario.alternatives.tenant;
    world.state().edition.mended_marker = tenant.unique_key == UniqueKeyFeature::Missing;
}

pub async fn resume_stopped_streams(world: &Arc<World>) {
    for vendor in world.vendor_names() {
        if !world.state().stores.has_open(vendor, &["halt/"]) {
            continue;
        }
        let resuming = async |instance: &Instance| {
            for stop in instance.engine.overview(vendor).await?.stops {
                instance.engine.resume(&stop.stream).await?;
            }
            Ok(())
        };
        invoke(world, vendor, resuming).await;
    }
}

/// Looks each record up in the books, and records the decision for those that are or are not there.
pub async fn resolve(world: &Arc<World>, doubts: &[Doubt], billed: bool) {
    let mut runs = BTreeMap::<_, Vec<String>>::new();
    for doubt in doubts.iter().filter(|doubt| doubt.is_billed == billed) {
        let vendor = world.scenario.streams[doubt.stream].vendor();
        runs.entry((vendor, &doubt.run))
            .or_default()
            .push(doubt.marker.clone());
    }
    for ((vendor, run), markers) in runs {
        let resolution = Resolution {
            decision: if billed {
                Decision::Billed
            } else {
                Decision::NotBilled
            },
            markers,
            note: None,
        };
        let run = run.parse().expect("a log names its run");
        let resolving = async |instance: &Instance| instance.engine.resolve(run, resolution).await;
        invoke(world, vendor, resolving).await;
    }
}
