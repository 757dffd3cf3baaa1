//! One round on a correction's current page: read the books, commit, send, log, checkpoint.
//!
//! A record goes by its id, and only just after a look-up has shown its marker. So a repeat takes
//! nothing more, and after a crash the round simply begins again.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::log::{self, Fate};
use crate::safeguard::Safeguard;
use crate::stored::correction::{Correction, PAGE_WITHDRAWALS, PageProgress, Withdrawal};
use crate::stored::journal::Failures;
use crate::stored::run::{ReservedSlot, Run, shortened};
use crate::stored::work::Blob;
use crate::tenant::LeasedTenant;
use crate::tenant::connections::LiveConnection;
use crate::tenant::limiter::SlotRequest;
use crate::vendor::{Answer, Attempt, Delivered, Presence, RowResult, Rules, Trouble, Withdraw};
use crate::{Error, Result, RunId};

/// After a group of requests with this many failures, the round makes no more.
const FAILURES_MAX: usize = 8;
const THROTTLED_REPEATS: u32 = 3;
const REQUESTS_PER_GROUP: usize = 40;
/// Slow look-ups must leave an invocation the time to withdraw what they have found.
const READING_MAX: Duration = Duration::from_secs(20);
const READS_PER_SLOT: usize = 4;
const LOOK_AGAIN_MIN: Duration = Duration::from_secs(1);

struct Round<'a> {
    tenant: &'a LeasedTenant<'a>,
    run: &'a Run,
    live: &'a LiveConnection<'a>,
    vendor: &'a dyn Withdraw,
    rules: Rules,
    page: &'a [Withdrawal],
}

/// What a round changes.
struct Notes {
    correction: Correction,
    log: Vec<u8>,
}

pub async fn withdraw(tenant: &LeasedTenant<'_>, id: RunId) -> Result<()> {
    let engine = tenant.engine;
    let run = tenant.state().run(id).clone();
    let (Some(live), Some(correction)) = (tenant.connection(&run), run.correction.clone()) else {
        return Ok(());
    };
    let number = correction.progress.page;
    let file = Blob::File(Correction::page_file(number));
    let page: Vec<Withdrawal> = engine.folder(run.work.folder()?).load(&file).await?;
    let round = Round {
        tenant,
        run: &run,
        live: &live,
        vendor: (live.call.withdrawals())
            .ok_or_else(|| Error::Unreadable("this vendor takes nothing back".into()))?,
        rules: engine.encoder(&run.plan)?.rules(),
        page: &page,
    };
    let mut notes = Notes {
        correction,
        log: Vec::new(),
    };
    round.go(&mut notes).await?;

    let Notes {
        mut correction,
        log,
    } = notes;
    if !log.is_empty() {
        let folder = engine.log_folder(&run.stream, &run.plan).await?;
        folder
            .put(&log::file_name(&run, number, engine.random()), log.into())
            .await?;
    }
    let mut state = tenant.state();
    let run = state.run_mut(id);
    if correction.progress.settled.len() == page.len() as u64 {
        correction.progress = PageProgress {
            page: number + 1,
            ..PageProgress::default()
        };
        run.hindrance = None;
    }
    run.correction = Some(correction);
    Ok(())
}

impl Round<'_> {
    async fn go(&self, notes: &mut Notes) -> Result<()> {
        let Self { tenant, run, .. } = *self;
        let now = tenant.engine.now();
        let settle = self.live.endpoint.connection.settle;
        let unsettled_since = (notes.correction.progress.sent).filter(|sent| now < *sent + settle);
        let settled_before = notes.correction.progress.settled.len();
        let (standing, trouble) = self.read_back(notes, unsettled_since.is_none()).await;

        let progress = &mut notes.correction.progress;
        if let Some(sent) = unsettled_since {
            let waited = now.duration_since(sent).unsigned_abs();
            progress.due = (now + waited.max(LOOK_AGAIN_MIN)).min(sent + settle);
            self.hinder("the vendor's books do not show yet what has become of a withdrawal");
        } else if !standing.is_empty() {
            tenant
                .state()
                .run_mut(run.id)
                .correction
                .as_mut()
                .expect("it is one")
                .progress
                .sent = Some(tenant.engine.now());
            tenant.lease.save_run(run.id).await?;
            self.send(notes, &standing).await;
        }
        let progress = &mut notes.correction.progress;
        if trouble.is_none() || progress.settled.len() > settled_before {
            progress.read_failures = Failures::default();
        }
        if let Some(trouble) = trouble {
            let failures = &mut progress.read_failures;
            let due = tenant
                .after_failed_read(run.id, self.live, &trouble, failures)
                .await;
            progress.due = progress.due.max(due);
        }
        Ok(())
    }

    /// Settles what the books decide, and returns the places that are still to be withdrawn.
    async fn read_back(&self, notes: &mut Notes, has_settled: bool) -> (Vec<u32>, Option<Trouble>) {
        let settled = &notes.correction.progress.settled;
        let open: Vec<u32> = (0..self.page.len() as u32)
            .filter(|place| !settled.contains(*place))
            .collect();
        let requests: Vec<&[u32]> = open.chunks(self.rules.look_up_records_max).collect();
        let mut standing = Vec::new();
        let mut troubles = Vec::new();
        let until = self.tenant.engine.now() + READING_MAX;
        let group_size = READS_PER_SLOT * self.tenant.limiter.concurrency;
        for group in requests.chunks(group_size.clamp(1, REQUESTS_PER_GROUP)) {
            let reads: Vec<_> = group.iter().map(|places| self.look_up(places)).collect();
            let reads = stream::iter(reads).buffered(self.tenant.limiter.concurrency);
            let mut records = Vec::new();
            for read in reads.collect::<Vec<_>>().await {
                for (place, presence) in read
                    .map_err(|trouble| troubles.push(trouble))
                    .unwrap_or_default()
                {
                    match self.judge(&notes.correction.progress, place, presence, has_settled) {
                        (Fate::Pending, _)
                            if notes.correction.progress.answered.contains(place) => {}
                        (Fate::Pending, _) => standing.push(place),
                        (fate, reason) => records.push(self.note(notes, place, fate, &reason)),
                    }
                }
            }
            if !records.is_empty() {
                log::write_line(
                    self.run,
                    self.tenant.engine.now(),
                    None,
                    records,
                    &mut notes.log,
                );
            }
            let has_work = has_settled && !standing.is_empty();
            if troubles.len() >= FAILURES_MAX || has_work && self.tenant.engine.now() >= until {
                break;
            }
        }
        (standing, troubles.pop())
    }

    /// Empty if the request was turned away.
    async fn look_up(&self, places: &[u32]) -> Result<Vec<(u32, Presence)>, Trouble> {
        let permit = self.tenant.limiter.enter(SlotRequest::READ, None).await;
        if permit.is_none() || self.tenant.connections.is_paused(self.live) {
            return Ok(Vec::new());
        }
        let mut records = Vec::new();
        for withdrawal in places.iter().map(|place| &self.page[*place as usize]) {
            records.push(Delivered {
                marker: &withdrawal.marker,
                id: Some(&withdrawal.vendor_id),
                quantity: withdrawal.quantity,
            });
        }
        // The vendor itself refuses what is invoiced.
        let found = match self
            .vendor
            .inspect(&self.run.plan.dialect, &records, false)
            .await
        {
            Err(Trouble::Impossible(why)) => vec![Presence::Foreign(why); places.len()],
            Err(trouble) => {
                if let Trouble::Passing {
                    wait: Some(wait), ..
                } = trouble
                {
                    self.tenant.keep_quiet(wait);
                }
                return Err(trouble);
            }
            Ok(found) => found,
        };
        Ok(places.iter().copied().zip(found).collect())
    }

    fn judge(
        &self,
        progress: &PageProgress,
        place: u32,
        presence: Presence,
        has_settled: bool,
    ) -> (Fate, String) {
        let is_final = has_settled && progress.answered.contains(place);
        match presence {
            Presence::Absent if is_final || self.page[place as usize].was_shown => {
                (Fate::Withdrawn, String::new())
            }
            Presence::Invoiced => (Fate::Kept, "it is invoiced".into()),
            Presence::Foreign(why) => (Fate::Kept, why),
            Presence::Open { .. } if is_final => (
                Fate::Kept,
                format!("the vendor still has it after {}", progress.last_answer),
            ),
            Presence::Absent | Presence::Open { .. } => (Fate::Pending, String::new()),
        }
    }

    /// Returns the record for the log.
    fn note(&self, notes: &mut Notes, place: u32, fate: Fate, reason: &str) -> serde_json::Value {
        let Correction {
            report,
            kept,
            progress,
            ..
        } = &mut notes.correction;
        if fate != Fate::Pending && progress.settled.insert(place) {
            report.pending -= 1;
            progress.failures = Failures::default();
            if fate == Fate::Withdrawn {
                report.withdrawn += 1;
            } else {
                report.kept += 1;
                report
                    .why_kept
                    .get_or_insert_with(|| shortened(reason.into()));
                kept.insert(progress.page * PAGE_WITHDRAWALS + place);
            }
        }
        log::record(&self.page[place as usize], fate, reason)
    }

    async fn send(&self, notes: &mut Notes, places: &[u32]) {
        let Self { tenant, run, .. } = *self;
        let requests = self.requests(&notes.correction.progress, places);
        let mut unanswered = Vec::new();
        let mut failed_requests = 0;
        for group in requests.chunks(REQUESTS_PER_GROUP) {
            let attempts: Vec<_> = group
                .iter()
                .map(|(lane, places)| self.attempt(*lane, places))
                .collect();
            let attempts = stream::iter(attempts).buffered(tenant.limiter.concurrency);
            for ((_, places), attempt) in group.iter().zip(attempts.collect::<Vec<_>>().await) {
                let Some((time, attempt)) = attempt else {
                    continue;
                };
                let before = unanswered.len();
                let records = self.take_answer(notes, places, &attempt, &mut unanswered);
                log::write_line(run, time, Some(&attempt), records, &mut notes.log);
                failed_requests += usize::from(unanswered.len() > before);
            }
            if failed_requests >= FAILURES_MAX {
                break;
            }
        }
        let progress = &mut notes.correction.progress;
        progress.sent = Some(tenant.engine.now());
        if !unanswered.is_empty() {
            self.hinder(&progress.last_answer);
            match progress
                .failures
                .add_read(run.plan.retry, None, &*tenant.engine.ports.clock)
            {
                Some(due) => progress.due = due,
                // What cannot be withdrawn must not hold its stream up for ever.
                None => progress.answered.extend(unanswered),
            }
        }
    }

    /// Each with its lane.
    fn requests(&self, progress: &PageProgress, places: &[u32]) -> Vec<(u64, Vec<u32>)> {
        let mut requests = Vec::new();
        let mut lanes = BTreeMap::<u64, Vec<u32>>::new();
        for &place in places {
            let withdrawal = &self.page[place as usize];
            let lane = self.rules.shape.lane(&withdrawal.account);
            // One that was never shown is probably gone, and could spoil a whole request.
            match progress.singly.contains(place) || !withdrawal.was_shown {
                true => requests.push((lane, vec![place])),
                false => lanes.entry(lane).or_default().push(place),
            }
        }
        let records_max = self.vendor.records_max(&self.run.plan.dialect);
        for (lane, places) in lanes {
            requests.extend(
                places
                    .chunks(records_max)
                    .map(|places| (lane, places.to_vec())),
            );
        }
        requests
    }

    /// A round's own look-ups can use up a rate limit each time, so a throttled request goes again.
    async fn attempt(&self, lane: u64, places: &[u32]) -> Option<(Timestamp, Attempt)> {
        let mut last = self.attempt_once(lane, places).await?;
        for _ in 0..THROTTLED_REPEATS {
            if last.1.status != Some(429) {
                break;
            }
            self.tenant.keep_quiet(LOOK_AGAIN_MIN);
            match self.attempt_once(lane, places).await {
                Some(next) => last = next,
                None => break,
            }
        }
        Some(last)
    }

    async fn attempt_once(&self, lane: u64, places: &[u32]) -> Option<(Timestamp, Attempt)> {
        let Self { tenant, run, .. } = *self;
        let request = SlotRequest {
            lane,
            priority: 0,
            writes: true,
        };
        let _permit = tenant.limiter.enter(request, None).await?;
        if tenant.connections.is_paused(self.live) {
            return None;
        }
        let ids: Vec<&str> = places
            .iter()
            .map(|place| &*self.page[*place as usize].vendor_id)
            .collect();
        let time = tenant.engine.now();
        let attempt = self.vendor.withdraw(&run.plan.dialect, &ids).await;
        let took = tenant.engine.now().duration_since(time).unsigned_abs();
        (tenant.engine.ports.observer).requested(&run.stream, ids.len(), attempt.status, took);
        attempt.wait.inspect(|wait| tenant.keep_quiet(*wait));
        if attempt.may_be_running() {
            let until = tenant.engine.now() + self.live.endpoint.connection.settle;
            tenant.limiter.reserve(
                run.id,
                0,
                Some(places[0]),
                vec![ReservedSlot { lane, until }],
            );
        }
        Some((time, attempt))
    }

    fn take_answer(
        &self,
        notes: &mut Notes,
        places: &[u32],
        attempt: &Attempt,
        unanswered: &mut Vec<u32>,
    ) -> Vec<serde_json::Value> {
        let results = match &attempt.answer {
            Answer::Rows(results) => results.clone(),
            Answer::Refused(why) | Answer::Suspect(why) if places.len() == 1 => {
                vec![RowResult::Rejected(why.clone())]
            }
            Answer::Refused(why) | Answer::Suspect(why) => {
                vec![RowResult::Held(why.clone()); places.len()]
            }
            Answer::Deferred(why) | Answer::Blocked(why) => {
                vec![RowResult::Deferred(why.clone()); places.len()]
            }
            Answer::Unknown(why) | Answer::Running(why) => {
                vec![RowResult::Unknown(why.clone()); places.len()]
            }
            Answer::Enriched(_) => Vec::new(),
        };
        let mut records = Vec::new();
        for (&place, result) in places.iter().zip(results) {
            let progress = &mut notes.correction.progress;
            let reason = match result {
                RowResult::Accepted { .. } => None,
                RowResult::Unknown(_) if !Safeguard::CertainlyGone.is_on() => None,
                RowResult::Rejected(why) => {
                    progress.answered.insert(place);
                    Some(why)
                }
                RowResult::Held(why) => {
                    progress.singly.insert(place);
                    Some(why)
                }
                // The vendor has said when to come back.
                RowResult::Deferred(why) if attempt.wait.is_some() => Some(why),
                RowResult::Deferred(why) | RowResult::Unknown(why) => {
                    unanswered.push(place);
                    Some(why)
                }
            };
            records.push(match reason {
                None => self.note(notes, place, Fate::Withdrawn, ""),
                Some(reason) => {
                    progress.last_answer = shortened(reason.clone());
                    self.note(notes, place, Fate::Pending, &reason)
                }
            });
        }
        records
    }

    fn hinder(&self, reason: &str) {
        self.tenant.state().run_mut(self.run.id).hindrance = Some(reason.into());
    }
}
