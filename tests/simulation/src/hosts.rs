//! What calls the engine: a queue, a schedule and function invocations, or a person's commands.

use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use meterpost_engine::{Arrival, DeliveryTerms, Message, Result, Unfinished};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::machine::Instance;
use crate::scenario::Home;
use crate::usage::{Row, Upload};
use crate::world::World;

const LINGER: Duration = Duration::from_secs(10);
const REDELIVERY_MAX: Duration = Duration::from_secs(120);

/// One invocation or command. `None`: it crashed, timed out or failed.
pub async fn invoke<T>(
    world: &Arc<World>,
    vendor: &'static str,
    work: impl AsyncFnOnce(&Instance) -> Result<T>,
) -> Option<T> {
    let halted_until = world.state().halted_until;
    sleep_until(halted_until.unwrap_or_else(Instant::now)).await;
    let is_stack = world.scenario.home == Home::Stack;
    let (warm, era) = {
        let mut state = world.state();
        let edition = state.edition;
        state
            .warm
            .retain(|(_, instance)| instance.edition == edition);
        let warm = state.warm.iter().position(|(owner, _)| *owner == vendor);
        (warm.map(|index| state.warm.swap_remove(index).1), state.era)
    };
    let instance = warm.unwrap_or_else(|| Instance::start(world, Some(vendor)));
    let life = if is_stack {
        world.scenario.function_timeout
    } else {
        Duration::from_secs(1 << 24)
    };
    let ended = timeout(life, instance.run(Box::pin(work(&instance)))).await;
    let mut state = world.state();
    state.counts.add(
        "invocations cut off at their deadline",
        ended.is_err().into(),
    );
    let result = ended.ok().flatten().filter(|_| state.era == era)?;
    if is_stack {
        state.warm.push((vendor, instance));
    }
    result
        .map_err(|error| state.errors.push(error.to_string()))
        .ok()
}

/// Announces an upload, maybe late and maybe several times, until a host has taken it on.
pub fn announce(world: &Arc<World>, upload: Upload) {
    let arrived = Instant::now();
    loop {
        let delay = {
            let mut state = world.state();
            state.unacknowledged += 1;
            match state.strikes("notifications late", |hazards| hazards.disorder) {
                true => state.up_to(REDELIVERY_MAX),
                false => Duration::ZERO,
            }
        };
        world.spawn(redeliver(world.clone(), upload.clone(), arrived, delay));
        if !world
            .state()
            .strikes("notifications repeated", |hazards| hazards.disorder)
        {
            return;
        }
    }
}

async fn redeliver(world: Arc<World>, upload: Upload, arrived: Instant, mut delay: Duration) {
    let vendor = world.scenario.streams[upload.stream].first_vendor();
    loop {
        sleep(delay).await;
        let is_deleted = upload
            .deleted_after
            .is_some_and(|life| arrived.elapsed() >= life);
        let staging = async |instance: &Instance| {
            stage(&world, instance, &upload, is_deleted).await?;
            instance.crash_point().await;
            wake(&world, vendor);
            instance.crash_point().await;
            Ok(())
        };
        if invoke(&world, vendor, staging).await.is_some() {
            let mut state = world.state();
            state.unacknowledged -= 1;
            state.acknowledged.insert(upload.name);
            return;
        }
        delay = world.state().up_to(REDELIVERY_MAX);
    }
}

async fn stage(
    world: &World,
    instance: &Instance,
    upload: &Upload,
    is_deleted: bool,
) -> Result<()> {
    let (engine, scenario) = (&instance.engine, &world.scenario);
    let stream = instance.edition.entrance(scenario, upload.stream);
    let written = Some(Timestamp::UNIX_EPOCH + upload.at);
    if upload.is_message {
        let records: Vec<_> = upload.rows.iter().map(Row::json).collect();
        let records = records.iter().map(String::as_str).collect();
        let message = Message {
            id: &upload.name,
            sent: written,
            records,
        };
        return engine.stage_messages(&stream, &[message]).await.map(drop);
    }
    let arrival = Arrival {
        name: &upload.name,
        place: &upload.place,
        upload: Some(&*upload.name).filter(|_| scenario.home == Home::Stack),
        written,
        by: None,
    };
    let unfinished = match arrival.upload {
        Some(version) if engine.staged_before(version).await?.is_some() => return Ok(()),
        Some(_) => Unfinished::default(),
        None => engine.unfinished(&stream).await?,
    };
    // On a laptop, the open run of an earlier command answers for an equal file.
    let receipt = if is_deleted {
        let vendor = scenario.streams[upload.stream].first_vendor();
        engine
            .refuse_file(vendor, Some(&stream), arrival, "it has been deleted")
            .await?
    } else {
        engine
            .stage_file(
                &stream,
                arrival,
                Box::new(Cursor::new(upload.csv())),
                &unfinished,
            )
            .await?
    };
    if receipt.source != upload.name {
        world
            .state()
            .answered_by_another
            .insert(upload.name.clone());
    }
    Ok(())
}

pub fn wake(world: &Arc<World>, vendor: &'static str) {
    world.spawn(deliver(world.clone(), vendor, false));
}

async fn deliver(world: Arc<World>, vendor: &'static str, is_scheduled: bool) {
    let is_stack = world.scenario.home == Home::Stack;
    // A command that finds the folder locked leaves the work to the holder or the next command.
    let _lock = match world.folder_locks[vendor].try_lock() {
        Ok(lock) => Some(lock).filter(|_| !is_stack),
        Err(_) => return,
    };
    let delivering = async |instance: &Instance| {
        let terms = DeliveryTerms {
            deadline: is_stack.then(|| instance.now() + world.scenario.function_timeout),
            linger: LINGER,
            probe_now: false,
            reads_backlog: is_scheduled || !is_stack,
        };
        let engine = &instance.engine;
        let routes = engine.setup().routes.iter();
        // A stack flushes by itself. On a laptop a person does, now and then.
        for (stream, _) in routes.filter(|(_, route)| route.accrues() && is_scheduled && !is_stack)
        {
            engine.order_flush(stream, false).await?;
        }
        engine.deliver(vendor, terms).await
    };
    let Some(delivery) = invoke(&world, vendor, delivering).await else {
        return;
    };
    world
        .state()
        .errors
        .extend(delivery.errors.iter().map(ToString::to_string));
    for next in world.vendor_names() {
        if delivery.handed_to.contains(next) {
            wake(&world, next);
        }
    }
}

/// Each minute, but seldom in a long outage, which would only repeat the same probe.
pub async fn schedule(world: Arc<World>) {
    let mut minutes_in_outage = 0;
    loop {
        sleep(Duration::from_secs(60)).await;
        minutes_in_outage = if world.state().outage {
            minutes_in_outage + 1
        } else {
            0
        };
        if minutes_in_outage < 80 || minutes_in_outage % 120 == 0 {
            world
                .vendor_names()
                .into_iter()
                .for_each(|vendor| world.spawn(deliver(world.clone(), vendor, true)));
        }
    }
}
