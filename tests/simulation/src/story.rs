//! The three acts of a history.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use meterpost_simulator::{Api, Booked, NewRecord};
use tokio::time::{Instant, sleep, sleep_until};

use crate::check::{Breach, Evidence, Promise, Verdict, hundredths};
use crate::configuration::Edition;
use crate::correction::{correct, undo_stream};
use crate::scenario::{Event, Scenario};
use crate::stores::Stores;
use crate::usage::Upload;
use crate::world::World;
use crate::{History, hosts, operator};

/// With no faults, all open work must end within this time. Reading thousands of events back from
/// a slow Gotransverse, one at a time, takes hours.
const PATIENCE: Duration = Duration::from_secs(48 * 3600);

struct Story {
    world: Arc<World>,
    uploads: Vec<Upload>,
    backup: Backup,
    /// No log need know of what the books hold from these times.
    forgotten: Range<Timestamp>,
    has_all_books: bool,
}

#[derive(Default)]
struct Backup {
    stores: Stores,
    acknowledged: BTreeSet<String>,
    taken: Option<Timestamp>,
}

enum Step {
    Upload(usize),
    Event(Event),
    EndOutage,
}

pub async fn tell(scenario: Scenario, dump: bool) -> History {
    let mut story = Story::new(scenario);
    story.endure_faults().await;
    let ended = story.recover().await;
    story.history(ended, if dump { story.dump() } else { String::new() })
}

pub async fn tell_first_act(scenario: Scenario) -> History {
    let mut story = Story::new(scenario);
    story.endure_faults().await;
    let stored = story.world.state().stores.save();
    story.history(Ok(()), stored)
}

pub async fn tell_rest(scenario: Scenario, stored: &str) -> History {
    let mut story = Story::new(scenario);
    sleep(story.world.scenario.span).await;
    (story.world.state().stores, story.has_all_books) = (Stores::load(stored), false);
    let ended = story.recover().await;
    story.history(ended, String::new())
}

/// Returns the books after the undo, and after the usage has come again.
pub async fn tell_undo(
    scenario: Scenario,
    stored: &str,
    streams: &[usize],
) -> Result<[Vec<Booked>; 2], Vec<Breach>> {
    let mut story = Story::new(scenario);
    let world = story.world.clone();
    sleep(world.scenario.span).await;
    world.state().stores = Stores::load(stored);
    crate::books::restore(&world);
    finish_open_work(&world).await?;
    for &stream in streams {
        undo_stream(&world, stream).await?;
    }
    let undone = world.vendors.books();
    story.send_everything_again();
    finish_open_work(&world).await?;
    Ok([undone, world.vendors.books()])
}

impl Story {
    fn new(scenario: Scenario) -> Self {
        let world = World::new(scenario);
        for row in &world.scenario.look_alikes {
            let record = NewRecord::new(
                Api::Usage,
                &row.account(),
                row.unit,
                &row.quantity(),
                row.time(),
            );
            world
                .vendors
                .add(record)
                .expect("a row is fit for the books");
        }
        world.spawn(hosts::schedule(world.clone()));
        Self {
            uploads: world.scenario.uploads.clone(),
            world,
            backup: Backup::default(),
            forgotten: Timestamp::MIN..Timestamp::MIN,
            has_all_books: true,
        }
    }

    fn history(&self, ended: Result<(), Vec<Breach>>, dump: String) -> History {
        let (vendors, mut state) = (&self.world.vendors, self.world.state());
        let (stats, mut counts) = (vendors.stats(), state.counts.clone());
        counts.add("histories", 1);
        let lags = self.world.scenario.alternatives.backlog_ms > 0;
        counts.add("vendors that lag beyond `settle`", lags.into());
        let is_shared =
            |bytes: &&Bytes| str::from_utf8(bytes).is_ok_and(|log| log.contains(r#""shared":"#));
        let shared = state.stores.objects.values().filter(is_shared).count();
        counts.add("logs of shared requests", shared as u64);
        counts.add("crash points", state.crash_points);
        counts.add(
            "vendor faults",
            stats.zuora.faults + stats.gotransverse.faults + stats.sap.faults,
        );
        counts.add(
            "entries in the vendors' books",
            vendors.books().len() as u64,
        );
        let total = vendors
            .books()
            .iter()
            .map(|booked| hundredths(&booked.quantity))
            .sum::<i64>();
        counts.add("hundredths in the vendors' books", total.max(0) as u64);
        History {
            breaches: ended.err().unwrap_or_default(),
            counts,
            requests: std::mem::take(&mut state.requests),
            dump,
        }
    }

    async fn recover(&mut self) -> Result<(), Vec<Breach>> {
        let world = self.world.clone();
        world.calm_down();
        operator::mend_configuration(&world);
        finish_open_work(&world).await?;
        operator::delete_doubles(&world);
        self.resolve_doubts().await?;

        if !self.forgotten.is_empty() && world.scenario.adopts {
            operator::adopt(&world).await;
        }
        for (stream, run) in self.check(false)?.failed_flushes {
            operator::replay(&world, stream, &run).await;
        }
        self.send_everything_again();
        finish_open_work(&world).await?;
        // The books go on lagging when the other faults have stopped.
        if world.scenario.alternatives.backlog_ms > 0 {
            self.resolve_doubts().await?;
        }
        let verdict = self.check(true)?;
        world.state().counts.merge(&verdict.counts);
        match world.scenario.correction {
            Some(correction) => Box::pin(correct(&world, correction)).await,
            None => Ok(()),
        }
    }

    async fn resolve_doubts(&mut self) -> Result<(), Vec<Breach>> {
        let world = self.world.clone();
        let doubts = self.check(false)?.doubts;
        world
            .state()
            .counts
            .add("records in doubt", doubts.len() as u64);
        for doubts in doubts.chunks(world.scenario.markers_per_resolve) {
            for billed in [true, false] {
                operator::resolve(&world, doubts, billed).await;
                finish_open_work(&world).await?;
            }
        }
        Ok(())
    }

    async fn endure_faults(&mut self) {
        let world = self.world.clone();
        let uploads = self.uploads.iter().enumerate();
        let mut steps: Vec<_> = uploads
            .map(|(index, upload)| (upload.at, Step::Upload(index)))
            .collect();
        for &(at, event) in &world.scenario.events {
            steps.push((at, Step::Event(event)));
            if let Event::Outage(length) = event {
                steps.push((at + length, Step::EndOutage));
            }
        }
        steps.sort_by_key(|(at, _)| *at);
        for (at, step) in steps {
            sleep_until(world.started + at).await;
            match step {
                Step::Upload(index) => hosts::announce(&world, self.uploads[index].clone()),
                Step::Event(event) => self.suffer(event),
                Step::EndOutage => self.set_outage(false),
            }
        }
        sleep_until(world.started + world.scenario.span).await;
    }

    fn set_outage(&self, outage: bool) {
        self.world.vendors.set_outage(outage);
        self.world.state().outage = outage;
    }

    fn suffer(&mut self, event: Event) {
        let world = self.world.clone();
        let edition = world.state().edition;
        let (name, edition) = match event {
            Event::Outage(length) => {
                self.set_outage(true);
                let is_long = length > Duration::from_secs(24 * 3600);
                (
                    if is_long {
                        "outages of over a day"
                    } else {
                        "outages"
                    },
                    edition,
                )
            }
            Event::RotateSecrets => {
                world.vendors.rotate_secrets();
                ("secrets rotated", edition)
            }
            Event::Reconfigure => (
                "configurations changed",
                Edition {
                    reconfigured: true,
                    ..edition
                },
            ),
            Event::Rescale => (
                "quantities rescaled",
                Edition {
                    rescaled: true,
                    ..edition
                },
            ),
            Event::Rename { with_was } => (
                "streams renamed",
                Edition {
                    renamed: true,
                    with_was,
                    ..edition
                },
            ),
            Event::ChangeKey => (
                "keys changed",
                Edition {
                    changed_key: true,
                    ..edition
                },
            ),
            Event::RollBack => (
                "roll-backs",
                Edition {
                    renamed: edition.with_was,
                    changed_key: false,
                    ..edition
                },
            ),
            Event::ReceiptsUnwritable(length) => {
                world.state().receipts_unwritable_until = Some(Instant::now() + length);
                ("receipts made unwritable", edition)
            }
            Event::Cancel => {
                world.spawn(operator::cancel_newest(world.clone()));
                ("tries to cancel", edition)
            }
            Event::LoseLedger => {
                self.restore(Backup::default());
                ("ledgers lost", edition)
            }
            Event::BackUp => {
                let state = world.state();
                self.backup = Backup {
                    stores: state.stores.clone(),
                    acknowledged: state.acknowledged.clone(),
                    taken: Some(world.vendors.now()),
                };
                ("backups", edition)
            }
            Event::Restore => {
                let backup = std::mem::take(&mut self.backup);
                self.restore(backup);
                ("backups restored", edition)
            }
        };
        let mut state = world.state();
        state.counts.add(name, 1);
        state.edition = edition;
    }

    fn restore(&mut self, backup: Backup) {
        let world = &self.world;
        // It takes a person longer than `settle` to notice, and to start again.
        let pause = world.scenario.settle + world.scenario.timeout;
        self.forgotten = backup.taken.unwrap_or(Timestamp::MIN)..world.vendors.now() + pause;
        let mut state = world.state();
        state.stores = backup.stores;
        state.acknowledged = backup.acknowledged;
        state.warm.clear();
        state.era += 1;
        state.halted_until = Some(Instant::now() + pause);
    }

    fn send_everything_again(&mut self) {
        for upload in &self.world.scenario.uploads {
            let name = format!("again-{}", upload.name);
            let again = Upload {
                place: name.clone(),
                name,
                deleted_after: None,
                ..upload.clone()
            };
            self.uploads.push(again.clone());
            hosts::announce(&self.world, again);
        }
    }

    fn check(&self, is_end: bool) -> Result<Verdict, Vec<Breach>> {
        let (state, vendors) = (self.world.state(), &self.world.vendors);
        Evidence {
            scenario: &self.world.scenario,
            uploads: &self.uploads,
            acknowledged: &state.acknowledged - &state.answered_by_another,
            objects: &state.stores.objects,
            rewritten: &state.stores.rewritten,
            responses: &state.stores.responses,
            other_texts: (state
                .stores
                .ledger
                .values()
                .flat_map(|documents| documents.values()))
            .map(|document| document.body.as_str())
            .chain(state.errors.iter().map(String::as_str))
            .collect(),
            books: self.has_all_books.then(|| vendors.books()),
            violations: vendors.violations(),
            stats: vendors.stats(),
            forgotten: self.forgotten.clone(),
            is_end,
        }
        .check()
    }

    fn dump(&self) -> String {
        let (state, mut dump) = (self.world.state(), String::new());
        let mut line =
            |text: std::fmt::Arguments<'_>| writeln!(dump, "{text}").expect("text grows");
        for (key, bytes) in &state.stores.objects {
            let text = str::from_utf8(bytes).ok().filter(|_| key.contains(".json"));
            line(format_args!(
                "FILE {key}\n{}",
                text.unwrap_or_default().trim_end()
            ));
        }
        for (partition, documents) in &state.stores.ledger {
            for document in documents.values() {
                line(format_args!(
                    "LEDGER {partition} {} {}",
                    document.id, document.body
                ));
            }
        }
        for booked in self.world.vendors.books() {
            let voided = if booked.voided { " voided" } else { "" };
            line(format_args!(
                "BOOKS {} {}{voided} {}",
                booked.stored_at, booked.id, booked.json
            ));
        }
        state
            .errors
            .iter()
            .for_each(|error| line(format_args!("ERROR {error}")));
        dump
    }
}

/// Then waits `settle`, so that whatever was still on its way is in the books.
pub async fn finish_open_work(world: &Arc<World>) -> Result<(), Vec<Breach>> {
    let started = Instant::now();
    loop {
        let is_open = |vendor| {
            let stores = &world.state().stores;
            stores.has_open(vendor, &["run/", "handover/", "flush/", "due-receipt/"])
                || stores.has_waiting_aggregates(vendor)
        };
        let is_busy =
            world.vendor_names().into_iter().any(is_open) || world.state().unacknowledged > 0;
        if world.state().panics > 0 {
            return Err(vec![Breach::new(Promise::Finishes, "a process panicked")]);
        } else if !is_busy {
            sleep(world.scenario.settle).await;
            return Ok(());
        } else if started.elapsed() > PATIENCE {
            let detail = format!("work is still open {PATIENCE:?} after the last fault");
            return Err(vec![Breach::new(Promise::Finishes, detail)]);
        }
        operator::follow_status(world).await;
        sleep(Duration::from_secs(20)).await;
    }
}
