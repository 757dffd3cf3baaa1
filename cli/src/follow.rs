//! Follows runs, and the runs that they hand records to, until each ends or needs a person.
//! With a state folder this is also what delivers them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use meterpost_engine::operate::{Obstacle, Standing};
use meterpost_engine::{Delivery, DeliveryTerms, RunId};
use meterpost_local::StateFolder;

use crate::context::Context;
use crate::exit::Exit;
use crate::home::{Home, Place};
use crate::print::{self, count, time};

/// While another command delivers.
const POLL_FOLDER: Duration = Duration::from_millis(50);
pub const POLL_STACK: Duration = Duration::from_secs(1);
/// Between deliveries, so that what another command has done meanwhile is noticed.
const SLEEP_MAX: Duration = Duration::from_secs(2);
/// A stack probes a paused connection each minute, so an older pause may be about to end.
const STACK_PROBED_WITHIN: Duration = Duration::from_secs(130);
/// Bounds the memory that a look takes beside the receipts that are kept.
const RUNS_PER_LOOK: usize = 500;
/// A shorter wait needs no explanation.
const LONG_WAIT: Duration = Duration::from_secs(3);

/// Follows the runs, then prints a receipt for each.
pub async fn and_print(context: &Context, home: &Home, runs: &[RunId]) -> Result<Exit> {
    let ended = to_end(context, home, runs).await?;
    let exit = print(context, &ended);
    for stream in accruing_streams(home, &ended) {
        note_waiting(context, home, &stream).await?;
    }
    Ok(exit)
}

/// Does what is due now in a state folder, unless another command is doing that. Gives the runs that
/// it has ended with errors. Whatever holds a run up is met again when that run is followed.
pub async fn deliver_due(
    context: &Context,
    home: &Home,
    state: &StateFolder,
) -> Result<Vec<RunId>> {
    let Some(_lock) = state.try_lock()? else {
        return Ok(Vec::new());
    };
    let delivery = Follower::new(context, home).deliver_once(true).await?;
    Ok(delivery.with_errors)
}

pub fn print(context: &Context, ended: &[Standing]) -> Exit {
    print::receipts(context, ended);
    Exit::well_if(ended.iter().all(|run| run.receipt.is_clean()))
}

/// Gives the runs in the order given, their descendants, and then the flushes of what is due.
pub async fn to_end(context: &Context, home: &Home, runs: &[RunId]) -> Result<Vec<Standing>> {
    let _attending = home.attend()?;
    let mut ended = Follower::new(context, home).follow(runs).await?;
    for stream in accruing_streams(home, &ended) {
        let mut flushes = flush(context, home, &stream, false).await?;
        if let (Place::Stack(_), Some(first)) = (&home.place, runs.iter().min()) {
            // The schedule may have been quicker.
            let all = home.engine.flushes_since(&stream, first.time()).await?;
            flushes = Follower::new(context, home).follow(&all).await?;
        }
        flushes.retain(|flush| ended.iter().all(|run| run.receipt.run != flush.receipt.run));
        ended.extend(flushes);
    }
    Ok(ended)
}

/// Orders a flush and follows it. There is none if nothing is owed.
pub async fn flush(
    context: &Context,
    home: &Home,
    stream: &str,
    all: bool,
) -> Result<Vec<Standing>> {
    let _attending = home.attend()?;
    let ordered = home.engine.order_flush(stream, all).await?;
    if !ordered.is_empty() {
        wake(home, home.engine.setup().route(stream)?.vendor()).await?;
    }
    let mut follower = Follower::new(context, home);
    follower.ordered.extend(&ordered);
    follower.follow(&ordered).await
}

fn accruing_streams(home: &Home, runs: &[Standing]) -> BTreeSet<String> {
    let routes = &home.engine.setup().routes;
    let streams = runs.iter().map(|run| run.receipt.stream.clone());
    streams
        .filter(|stream| routes.get(stream).is_some_and(|route| route.accrues()))
        .collect()
}

/// Says what is left, so that nobody takes accrued for billed.
pub async fn note_waiting(context: &Context, home: &Home, stream: &str) -> Result<()> {
    for waiting in home.engine.waiting_in(stream).await? {
        context.out.note(format_args!(
            "Not sent yet: {} of stream `{stream}`. The first aggregate is due at {}; `{}` sends them all now.",
            count(waiting.records, "accrued record"),
            time(waiting.due),
            context.command(&["flush", stream, "--all"])
        ));
    }
    Ok(())
}

/// Gets a vendor's open runs going again after a person's order, and does not wait on a stack.
pub async fn wake(home: &Home, vendor: &str) -> Result<()> {
    if let Place::Stack(stack) = &home.place {
        stack.wake(vendor).await?;
    }
    Ok(())
}

struct Follower<'a> {
    context: &'a Context,
    home: &'a Home,
    began: Timestamp,
    order: Vec<RunId>,
    followed: BTreeSet<RunId>,
    /// Flushes that become no run if nothing is owed.
    ordered: BTreeSet<RunId>,
    /// A hand-over has no entry until it is staged. Boxed, as the map leaves half its room empty.
    latest: BTreeMap<RunId, Box<Standing>>,
    explained: BTreeSet<String>,
}

impl<'a> Follower<'a> {
    fn new(context: &'a Context, home: &'a Home) -> Self {
        Self {
            context,
            home,
            began: Timestamp::now(),
            order: Vec::new(),
            followed: BTreeSet::new(),
            ordered: BTreeSet::new(),
            latest: BTreeMap::new(),
            explained: BTreeSet::new(),
        }
    }

    /// It wakes no stack.
    async fn follow(mut self, runs: &[RunId]) -> Result<Vec<Standing>> {
        self.add(runs);
        let followed = match &self.home.place {
            Place::Folder(state) => self.deliver(state).await,
            Place::Stack(_) => self.watch().await,
        };
        self.home.progress.hide();
        followed?;
        let ended = self.order.iter();
        Ok(ended
            .filter_map(|id| Some(*self.latest.remove(id)?))
            .collect())
    }

    async fn deliver(&mut self, state: &StateFolder) -> Result<()> {
        let mut probe_now = true;
        self.look().await?;
        while !self.unfinished().is_empty() {
            let Some(lock) = state.try_lock()? else {
                self.explain("Another command is delivering from this state folder.".into());
                tokio::time::sleep(POLL_FOLDER).await;
                self.look().await?;
                continue;
            };
            if probe_now {
                self.explain_others().await?;
            }
            let known = self.order.len();
            let delivery = self.deliver_once(std::mem::take(&mut probe_now)).await?;
            // Whoever began them may be gone, and nobody else would hear of their errors.
            self.add(&delivery.with_errors);
            // Under the lock, so that what is seen is this delivery's result.
            self.look().await?;
            drop(lock);
            if self.needs_person(|_| true) {
                break;
            }
            if let Some(error) = delivery.errors.into_iter().next() {
                bail!("{error}. Nothing is lost: put that right and repeat the command");
            }
            if self.order.len() == known && delivery.handed_to.is_empty() {
                let Some(due) = delivery.next_due else { break };
                self.explain_waits();
                let wait = Duration::try_from(due.duration_since(Timestamp::now()));
                tokio::time::sleep(wait.unwrap_or_default().min(SLEEP_MAX)).await;
            }
        }
        let mut unstaged = self.order.iter().filter(|id| !self.latest.contains_key(id));
        unstaged.next().map_or(Ok(()), |id| {
            bail!("run {id} has not begun; see `{}`", self.status_command())
        })
    }

    async fn deliver_once(&self, probe_now: bool) -> Result<Delivery> {
        let engine = &self.home.engine;
        let terms = DeliveryTerms {
            deadline: None,
            linger: Duration::ZERO,
            probe_now,
            reads_backlog: true,
        };
        let vendors = engine.setup().vendors.iter();
        let deliveries = vendors.map(|vendor| engine.deliver(vendor, terms));
        let mut all = Delivery::default();
        // One vendor's failure must not cut off another's requests.
        for delivery in futures::future::join_all(deliveries).await {
            match delivery {
                Ok(delivery) => all.add(delivery),
                Err(error) => all.errors.push(error),
            }
        }
        Ok(all)
    }

    async fn watch(&mut self) -> Result<()> {
        loop {
            self.look().await?;
            let is_final = |obstacle| match obstacle {
                Obstacle::Paused { since } => {
                    since >= self.began || Timestamp::now() > self.began + STACK_PROBED_WITHIN
                }
                Obstacle::Stopped | Obstacle::Stranded | Obstacle::Held => true,
            };
            if self.needs_person(is_final) {
                return Ok(());
            }
            self.explain_waits();
            tokio::time::sleep(POLL_STACK).await;
        }
    }

    async fn look(&mut self) -> Result<()> {
        let mut unasked = self.unfinished();
        while !unasked.is_empty() {
            let asked = Vec::from_iter(unasked.drain(..unasked.len().min(RUNS_PER_LOOK)));
            let standings = self.home.engine.standings(&asked).await?;
            if let Some(lost) = standings.handovers.iter().find(|waiting| waiting.stranded) {
                bail!(
                    "run {} handed its records to stream `{}`, which the configuration lacks; see `{}`",
                    lost.parent,
                    lost.stream,
                    self.status_command()
                );
            }
            let is_run = |id: &RunId| standings.runs.iter().any(|run| run.receipt.run == *id);
            let owed_nothing = |id: &RunId| {
                self.ordered.contains(id)
                    && asked.contains(id)
                    && !standings.ordered.contains(id)
                    && !is_run(id)
            };
            self.order.retain(|id| !owed_nothing(id));
            let receipts = standings.runs.iter().map(|run| &run.receipt);
            self.home.progress.show(receipts);
            let known = self.order.len();
            for run in standings.runs {
                self.add(&run.receipt.children);
                self.latest.insert(run.receipt.run, run.into());
            }
            unasked.extend(&self.order[known..]);
        }
        Ok(())
    }

    fn add(&mut self, runs: &[RunId]) {
        for id in runs {
            if self.followed.insert(*id) {
                self.order.push(*id);
            }
        }
    }

    fn unfinished(&self) -> Vec<RunId> {
        let is_open =
            |id: &RunId| (self.latest.get(id)).is_none_or(|run| !run.receipt.is_finished());
        self.order.iter().copied().filter(is_open).collect()
    }

    /// No run is left that waiting would finish.
    fn needs_person(&self, is_final: impl Fn(Obstacle) -> bool) -> bool {
        let obstacle = |id| self.latest.get(id).and_then(|run| run.obstacle);
        let unfinished = self.unfinished();
        unfinished
            .iter()
            .all(|id| obstacle(id).is_some_and(&is_final))
    }

    /// A delivery covers the whole state folder.
    async fn explain_others(&mut self) -> Result<()> {
        let open = self.home.overview().await?.open.into_iter();
        let mut others = open.filter(|run| {
            let is_held = matches!(
                run.obstacle,
                Some(Obstacle::Stopped | Obstacle::Stranded | Obstacle::Held)
            );
            !is_held && !self.followed.contains(&run.receipt.run)
        });
        if let Some(Standing { receipt, .. }) = others.next() {
            let runs = count(1 + others.count(), "other open run");
            self.explain(format!(
                "Also delivering {runs}, starting with {} (run {}).",
                receipt.source, receipt.run
            ));
        }
        Ok(())
    }

    fn explain_waits(&mut self) {
        let soon = Timestamp::now() + LONG_WAIT;
        let waits = self.latest.values().filter_map(|run| {
            let due = run.receipt.due.filter(|due| *due > soon)?;
            Some((due, run.receipt.reason.as_deref()?))
        });
        if let Some((due, reason)) = waits.min() {
            self.explain(format!("Waiting until {}: {reason}", time(due)));
        }
    }

    fn explain(&mut self, text: String) {
        if !self.explained.contains(&text) {
            self.home.progress.hide();
            self.context.out.note(&text);
            self.explained.insert(text);
        }
    }

    fn status_command(&self) -> String {
        self.context.command(&["status"])
    }
}
