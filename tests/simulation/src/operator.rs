//! What a billing engineer does once the faults are over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use meterpost_engine::{Decision, Resolution};
use meterpost_simulator::alternatives::UniqueKeyFeature;

use crate::check::Doubt;
use crate::hosts::{invoke, wake};
use crate::machine::Instance;
use crate::scenario::Home;
use crate::world::World;

pub fn mend_configuration(world: &World) {
    let (tenant, edition) = (
        world.scenario.alternatives.tenant,
        &mut world.state().edition,
    );
    // Until then the connection is paused.
    edition.mended_marker = tenant.unique_key == UniqueKeyFeature::Missing;
    // Without retries even a tenant's ordinary rate limit fails records.
    edition.patient = true;
}

/// Resumes each stopped stream, and puts back one that has left the configuration with work to do.
pub async fn follow_status(world: &Arc<World>) {
    for vendor in world.vendor_names() {
        if !world
            .state()
            .stores
            .has_open(vendor, &["halt/", "handover/", "aggregates/"])
        {
            continue;
        }
        let following = async |instance: &Instance| {
            let engine = &instance.engine;
            let overview = engine.overview(vendor).await?;
            let mut is_stranded = overview.handovers.iter().any(|waiting| waiting.stranded);
            let routes = &engine.setup().routes;
            is_stranded |= (overview.aggregates.iter())
                .any(|waiting| waiting.overdue && !routes.contains_key(&waiting.stream));
            for stop in overview.stops {
                match engine.setup().route_by_first_name(&stop.first_name) {
                    Some(route) => drop(engine.resume(&route.stream.name).await?),
                    None => is_stranded = true,
                }
            }
            Ok(is_stranded)
        };
        if invoke(world, vendor, following).await == Some(true) {
            world.state().edition.renamed ^= true;
            wake(world, vendor);
        }
    }
}

/// Whatever a worker is doing with it meanwhile.
pub async fn cancel_newest(world: Arc<World>) {
    let vendor = world.scenario.streams[0].first_vendor();
    let choosing = async |instance: &Instance| {
        let open = instance.engine.overview(vendor).await?.open;
        let newest = open.last().filter(|run| run.receipt.parent.is_none());
        Ok(newest.map(|run| run.receipt.run))
    };
    let Some(Some(run)) = invoke(&world, vendor, choosing).await else {
        return;
    };
    let cancelling = async |instance: &Instance| match instance.engine.cancel(run).await {
        Err(meterpost_engine::Error::WrongCall(_)) => Ok(false),
        cancelled => cancelled.map(|_| true),
    };
    // A command that has failed is repeated.
    world.state().unacknowledged += 1;
    let is_cancelled = loop {
        match invoke(&world, vendor, cancelling).await {
            Some(is_cancelled) => break is_cancelled,
            None => tokio::time::sleep(std::time::Duration::from_secs(30)).await,
        }
    };
    world.state().unacknowledged -= 1;
    world
        .state()
        .counts
        .add("runs cancelled", is_cancelled.into());
}

/// Does what the Error log asks for each record that it says is billed more than once.
pub fn delete_doubles(world: &World) {
    let mut state = world.state();
    let logs = state
        .stores
        .objects
        .iter()
        .filter(|(key, _)| key.contains("/Error/"));
    let texts = logs.map(|(_, bytes)| str::from_utf8(bytes).expect("logs are text"));
    let lists = texts.flat_map(|text| text.split(" times, as ").skip(1));
    let surplus: BTreeSet<String> = lists
        .flat_map(|list| {
            list.split(',')
                .next()
                .unwrap_or_default()
                .split(" and ")
                .skip(1)
        })
        .map(String::from)
        .collect();
    for id in &surplus {
        world
            .vendors
            .delete(id)
            .expect("the log names a record of the books");
    }
    state.counts.add("doubles reported", surplus.len() as u64);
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

/// Sends a flush's errors again, under the name that its stream had then.
pub async fn replay(world: &Arc<World>, stream: usize, run: &str) {
    let vendor = world.scenario.streams[stream].vendor();
    let run = run.parse().expect("a log names its run");
    let replaying = async |instance: &Instance| instance.engine.replay(run, None).await;
    if invoke(world, vendor, replaying).await.is_none() {
        world.state().edition.renamed ^= true;
        invoke(world, vendor, replaying).await;
        world.state().edition.renamed ^= true;
    }
}

/// Rebuilds the keys of each stream that Zuora's books can give them for.
pub async fn adopt(world: &Arc<World>) {
    let streams = world.scenario.streams.iter().enumerate();
    for (index, _) in streams.filter(|(_, stream)| stream.vendor() == "zuora" && !stream.accrues())
    {
        let is_alone = world.scenario.home == Home::Laptop;
        let _lock = world.folder_locks["zuora"].lock().await;
        let adopting = async |instance: &Instance| {
            let (stream, from) = (
                instance.edition.biller(index),
                jiff::civil::date(2026, 2, 1),
            );
            instance.engine.adopt(&stream, from, &[], is_alone).await
        };
        let adoption = invoke(world, "zuora", adopting).await;
        world.state().counts.add(
            "keys adopted",
            adoption.map_or(0, |adoption| adoption.adopted),
        );
    }
}
