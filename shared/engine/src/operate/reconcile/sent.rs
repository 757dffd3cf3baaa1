//! Our side of a reconciliation, from the logs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::TryStreamExt;
use jiff::Timestamp;
use meterpost_core::Sum;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::Sent;
use super::compare::Side;
use super::gaps::DaysWithUsage;
use super::totals::{Total, Totals};
use crate::logs::Log;
use crate::logs::read::{Logged, Part};
use crate::operate::accruals::Accrual;
use crate::operate::differences::Differences;
use crate::operate::history::History;
use crate::spool::SortedSpool;
use crate::stored::correction::Withdrawn;
use crate::stored::run::{Phase, Run, Span};
use crate::vendor::FUTURE_MAX;
use crate::vendor::Usage;
use crate::{Engine, Key, Outcome, Result, RunId};

#[derive(Serialize, Deserialize)]
pub struct Ours {
    pub standing: Standing,
    pub key: String,
    pub sent: Sent,
    /// Its JSON in the request, without the braces.
    pub members: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// Another stream sent it, under a marker of the user's, which does not say so.
    OtherStream,
    /// The vendor held it already.
    Held,
    Sent {
        is_in_doubt: bool,
    },
}

#[derive(Default)]
pub struct Gathered {
    pub unfinished_runs: Vec<RunId>,
    pub runs_without_logs: Vec<RunId>,
}

/// Where to look in the logs.
pub struct Search<'a> {
    pub engine: &'a Engine,
    pub tenant: Key,
    pub first_names: &'a BTreeSet<&'a str>,
    pub days: Range<Timestamp>,
    /// The days, and a margin.
    pub span: Span,
}

struct Gatherer<'a> {
    search: &'a Search<'a>,
    spool: &'a mut SortedSpool<Side>,
    with_usage: &'a mut DaysWithUsage,
    differences: Differences<Ours>,
    withdrawn: BTreeMap<RunId, Withdrawn>,
}

impl Search<'_> {
    /// Flushes are read within `reach`, as they may have dated these days' aggregates apart.
    pub async fn gather(
        &self,
        reach: &Range<Timestamp>,
        spool: &mut SortedSpool<Side>,
        totals: &mut Totals,
        with_usage: &mut DaysWithUsage,
    ) -> Result<Gathered> {
        let Self { engine, span, .. } = *self;
        let since = span.first.min(reach.start) - FUTURE_MAX;
        let mut gatherer = Gatherer {
            search: self,
            spool,
            with_usage,
            differences: Differences::default(),
            withdrawn: engine.withdrawals(since).await?,
        };
        let is_own = |run: &Run| self.first_names.contains(&*run.plan.first_name);
        let overlaps = |run: &Run, times| run.span.is_some() && run.may_have_usage_in(&times);
        // An update may have moved a record out of these days.
        let is_compared = |run: &Run| overlaps(run, span.first..span.last) || run.plan.overwrite;
        let matters = |run: &&Run| {
            (is_compared(run)
                || run.plan.is_flush && overlaps(run, reach.clone())
                || run.offsets.is_some())
                && (is_own(run) || run.plan.users_markers)
                && run.tenant.is_none_or(|tenant| tenant == self.tenant)
                && run.refusal.is_none()
        };
        let mut gathered = Gathered::default();
        let mut history = History::since(engine, since);
        while let Some(page) = history.next_page().await? {
            let runs: Vec<&Run> = page.iter().filter(matters).collect();
            let logged = gatherer.read(&runs).await?;
            for run in runs
                .into_iter()
                .filter(|run| is_own(run) && is_compared(run))
            {
                if run.phase != Phase::Closed {
                    gathered.unfinished_runs.push(run.id);
                } else if logged.get(&run.id).copied().unwrap_or(0) < run.tally.records.delivered {
                    gathered.runs_without_logs.push(run.id);
                }
            }
        }
        let mut add = |mut ours: Ours, accrual: Option<&Accrual>| {
            let sent = &mut ours.sent;
            sent.charge = accrual.and_then(Accrual::charge).map(String::from);
            let is_dated_within = self.days.contains(&sent.usage.start);
            if accrual.is_some_and(|accrual| accrual.counts_on(&self.days) != is_dated_within) {
                let quantity = Sum::from(sent.usage.quantity);
                let total = Total {
                    other_days: if is_dated_within { -quantity } else { quantity },
                    ..Total::default()
                };
                totals.add(sent.bill_line(), &total)?;
            }
            match (span.first..span.last).contains(&sent.usage.start) {
                true => ours.push_to(gatherer.spool),
                false => Ok(()),
            }
        };
        gatherer.differences.join(engine, &mut add).await?;
        Ok(gathered)
    }
}

impl Ours {
    fn push_to(self, by_marker: &mut SortedSpool<Side>) -> Result<()> {
        let marker = self.sent.usage.marker.as_deref().unwrap_or_default();
        let key = Key::of_users_marker(marker).value();
        by_marker.push(key, &Side::Ours(Box::new(self)))
    }
}

impl Gatherer<'_> {
    /// Returns how many delivered records each run's log holds.
    async fn read(&mut self, runs: &[&Run]) -> Result<BTreeMap<RunId, u64>> {
        let (mut delivered, mut resolved) = (BTreeMap::new(), BTreeMap::new());
        for run in runs {
            resolved.insert(run.id, self.search.engine.resolved_records(run).await?);
        }
        for log in Log::ALL {
            let mut runs = runs.to_vec();
            runs.retain(|run| {
                let records = &run.tally.records;
                match log {
                    Log::Success => records.delivered > 0,
                    Log::Error => records.in_doubt > 0,
                    Log::Skipped => records.duplicate > 0,
                }
            });
            let mut parts = self.search.engine.read_log(&runs, log).await?;
            while let Some(part) = parts.try_next().await? {
                let count = self.read_part(&part, &resolved[&part.run.id])?;
                *delivered.entry(part.run.id).or_default() += count;
            }
        }
        Ok(delivered)
    }

    fn read_part(&mut self, part: &Part<'_>, resolved: &RoaringBitmap) -> Result<u64> {
        let (run, mut delivered) = (part.run, 0);
        let encoder = self.search.engine.encoder(&run.plan)?;
        // Only a record that stood in a request has an item.
        for line in part.lines_with(&[r#""item":"#.into()]) {
            let line = line?;
            let (usage, items) = (line.usage(&*encoder)?, line.items(&*encoder)?);
            for records in line.records.chunk_by(|one, next| one.item == next.item) {
                let first = &records[0];
                let Some((item, standing)) = first.item.zip(self.standing(run, first, resolved))
                else {
                    continue;
                };
                if first.outcome == Outcome::Delivered {
                    delivered += records.len() as u64;
                }
                if (self.withdrawn.get(&run.id))
                    .is_some_and(|withdrawn| withdrawn.rows.contains(first.ordinal))
                {
                    continue;
                }
                let (usage, json) =
                    (usage.get(item).zip(items.get(item))).ok_or_else(|| part.mismatch())?;
                let span = self.search.span;
                let is_difference = run.plan.is_flush || first.offset_aggregate(run).is_some();
                if !(run.plan.overwrite
                    || is_difference
                    || (span.first..span.last).contains(&usage.start))
                {
                    continue;
                }
                let (marker, json) = (first.marker(), json.get());
                let ours = Ours {
                    standing,
                    key: if run.plan.sums { marker } else { &first.key }.into(),
                    members: json[1..json.len() - 1].into(),
                    sent: Sent {
                        run: run.id,
                        source: run.source.name.clone(),
                        member: first.member.clone(),
                        line: first.line,
                        charge: first.charge.clone(),
                        is_difference,
                        records: records.len() as u64,
                        time: line.time,
                        usage: Usage {
                            id: first.vendor_id.clone(),
                            marker: Some(marker.into()),
                            ..usage.clone()
                        },
                    },
                };
                if is_difference {
                    self.differences.push(run, first, &ours)?;
                } else {
                    self.with_usage.add(&run.plan.first_name, usage.start);
                    ours.push_to(self.spool)?;
                }
            }
        }
        Ok(delivered)
    }

    /// `None`: the vendor should not hold it on this line's account.
    fn standing(
        &self,
        run: &Run,
        record: &Logged<'_>,
        resolved: &RoaringBitmap,
    ) -> Option<Standing> {
        let standing = match record.outcome {
            Outcome::Delivered => Standing::Sent { is_in_doubt: false },
            Outcome::InDoubt if !resolved.contains(record.ordinal) => {
                Standing::Sent { is_in_doubt: true }
            }
            Outcome::Duplicate => Standing::Held,
            _ => return None,
        };
        Some(if self.search.first_names.contains(&*run.plan.first_name) {
            standing
        } else {
            Standing::OtherStream
        })
    }
}
