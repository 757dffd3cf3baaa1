//! Keeps back what the vendor would store and never invoice, and applies `late`.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::{BoxFuture, join_all};

use super::{Admission, Ruling};
use crate::Result;
use crate::run::{RunKind, Screening};
use crate::stored::Numbers;
use crate::stored::findings::Findings;
use crate::stored::manifest::Verdicts;
use crate::tenant::connections::LiveConnection;
use crate::tenant::limiter::SlotRequest;
use crate::vendor::{AccountName, Catalog, Occasion, Trouble};

/// As many as one query can name.
const ACCOUNTS_PER_READ: usize = 200;
/// Before progress is noted. So many end within a minute or so.
const READS_PER_SLOT: usize = 5;

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let (tenant, run, staged) = admission.subject();
    let Some(live) = tenant.connection(run) else {
        return Ok(Ruling::Later);
    };
    let engine = tenant.engine;
    let now = engine.now();
    let when = Occasion::new(run.id, now);
    // A flush's plan is that of the run that last added to it, and may be weeks old.
    let route = engine.setup.route_by_first_name(&run.plan.first_name);
    let current = route
        .filter(|_| matches!(staged.run.kind, RunKind::Flush))
        .map(|route| route.plan(now));
    let plan = current.as_ref().unwrap_or(&run.plan);
    let catalog = live.call.catalog().map(|catalog| (catalog, when));
    let mut screening = Screening::new(staged, admission.verdicts.withheld(), plan, catalog);
    // A plan of version 1 sums within its run, so its rows have no dates of their own.
    if !screening.is_needed() || run.plan.sums {
        return Ok(Ruling::Pass);
    }
    let mut findings = staged.verdicts.findings.clone();
    let accounts_wanted = ACCOUNTS_PER_READ * READS_PER_SLOT * tenant.limiter.concurrency;
    loop {
        let mut unread = screening.advance(&mut findings, accounts_wanted).await?;
        let Some((catalog, when)) = catalog.filter(|_| !unread.is_empty()) else {
            break;
        };
        // After a failure it reads alone, as another run's account may have been the cause.
        let own = unread.len();
        if own < ACCOUNTS_PER_READ && run.work.prior_usage.is_none() {
            unread.append(&mut unread_behind(admission, catalog, when).await);
        }
        let accounts = Vec::from_iter(unread);
        let is_shared = accounts.len() > own;
        let read_some = |accounts| match is_shared {
            true => catalog.read_ahead(accounts, when),
            false => catalog.read(accounts, when),
        };
        if !read(admission, &live, &accounts, read_some).await {
            let so_far = Verdicts {
                findings,
                ..Verdicts::default()
            };
            let stored = staged.store_verdicts(engine, &so_far).await?;
            tenant.state().run_mut(run.id).work.verdicts = stored;
            return Ok(Ruling::Later);
        }
    }
    findings.windows_done = 0;
    *findings.unchecked -= &*screening.withheld;
    *findings.moved -= &*screening.withheld;
    if catalog.is_none() {
        findings.unchecked.clear();
    }
    admission.verdicts.findings = findings;
    Ok(Ruling::Pass)
}

/// What the small runs behind this one will ask for. Each would otherwise wait for a read of its own.
async fn unread_behind(
    admission: &mut Admission<'_>,
    catalog: &dyn Catalog,
    when: Occasion,
) -> BTreeSet<AccountName> {
    let Admission { tenant, run, .. } = *admission;
    let (queue, connection) = (&mut admission.behind, &run.plan.connection);
    let mut unread = BTreeSet::new();
    for staged in queue.read_small_runs(tenant, connection).await {
        let catalog = Some((catalog, Occasion::new(staged.run.id, when.now)));
        let mut screening = Screening::new(staged, Numbers::default(), &staged.run.plan, catalog);
        let mut findings = Findings::default();
        // A damaged run fails in its own turn.
        unread.extend((screening.advance(&mut findings, usize::MAX).await).unwrap_or_default());
    }
    unread
}

/// `false`: time ran out or a read failed, and the run says when to try again.
async fn read<'a>(
    admission: &Admission<'_>,
    live: &LiveConnection<'_>,
    accounts: &'a [AccountName],
    read_some: impl Fn(&'a [AccountName]) -> BoxFuture<'a, Result<(), Trouble>>,
) -> bool {
    let Admission { tenant, run, .. } = *admission;
    // A read that has begun keeps its slot to its end, and none begins after a failure.
    let has_failed = AtomicBool::new(false);
    let read_in_slot = async |accounts| {
        let _permit = tenant.limiter.enter(SlotRequest::READ, None).await?;
        if has_failed.load(Ordering::Relaxed) {
            return None;
        }
        let outcome = read_some(accounts).await;
        has_failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
        Some(outcome)
    };
    let reads = Vec::from_iter(accounts.chunks(ACCOUNTS_PER_READ).map(&read_in_slot));
    let outcomes = join_all(reads).await;
    let have_all_begun = outcomes.iter().all(Option::is_some);
    let troubles = outcomes.into_iter().flatten().filter_map(Result::err);
    let longest = troubles.max_by_key(|trouble| match trouble {
        Trouble::Passing { wait, .. } => *wait,
        _ => None,
    });
    let Some(mut trouble) = longest else {
        return have_all_begun;
    };
    if let Trouble::Passing { reason, .. } = &mut trouble {
        reason.push_str(" (a read of the catalog, which `catalog: false` leaves out)");
    }
    let mut wait = run.work.prior_usage.clone().unwrap_or_default();
    wait.cursor = None;
    wait.due = tenant
        .after_failed_read(run.id, live, &trouble, &mut wait.failures)
        .await;
    tenant.state().run_mut(run.id).work.prior_usage = Some(wait);
    false
}
