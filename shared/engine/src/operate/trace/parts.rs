//! Crosses a hand-over to a stream with `charges` or `split`, whose records have ordinals of their
//! own. Each one's `row` is the ordinal that was handed over.

use std::collections::BTreeMap;

use futures::TryStreamExt;

use super::search::Found;
use super::{Step, Traced};
use crate::aggregates::EvidenceReader;
use crate::logs::Log;
use crate::logs::read::Logged;
use crate::stored::run::{Origin, Phase, Run};
use crate::{Engine, Outcome, Result, RunId};

pub fn has_own_ordinals(run: &Run) -> bool {
    matches!(run.origin, Origin::Handover(_)) && run.plan.has_parts()
}

impl Engine {
    /// The run that first read a record, and its ordinal there. Only a log can tell a record's
    /// row, so one that is still pending leads no further than its hand-over.
    pub(super) async fn first_run_of(&self, run: Run, mut ordinal: u32) -> Result<(Run, u32)> {
        let mut first = run;
        while let Some(parent) = first.origin.parent() {
            if has_own_ordinals(&first) {
                let rows = self.logged_rows(&first, "ordinal", &[ordinal]).await?;
                let row = match rows.get(&ordinal) {
                    Some(row) => Some(*row),
                    None => self.accrued_row(&first, parent, ordinal).await?,
                };
                let Some(row) = row else { break };
                ordinal = row;
            }
            first = self.named_run(parent).await?;
        }
        Ok((first, ordinal))
    }

    /// Takes out of `records` those that `child` has made records of, and gives these by their
    /// ordinals, each with the steps that led there.
    pub(super) async fn cross_to(
        &self,
        child: &Run,
        records: &mut BTreeMap<u32, Traced>,
    ) -> Result<BTreeMap<u32, Traced>> {
        let was_handed_over = |traced: &Traced| {
            let mut steps = traced.steps.iter();
            steps.any(|step| {
                Some(step.run) == child.origin.parent()
                    && (!step.is_query || step.outcome == Some(Outcome::Delivered))
            })
        };
        let sought = records.iter().filter(|(_, traced)| was_handed_over(traced));
        let sought: Vec<u32> = sought.map(|(row, _)| *row).collect();
        let mut rows = self.logged_rows(child, "row", &sought).await?;
        rows.retain(|_, row| sought.contains(row));
        for (ordinal, (member, line)) in self
            .accrued_places(child, &|_, line| {
                sought.iter().any(|row| records[row].line == Some(line))
            })
            .await?
        {
            let is_there =
                |row: &&u32| records[*row].line == Some(line) && records[*row].member == member;
            rows.extend(sought.iter().find(is_there).map(|row| (ordinal, *row)));
        }
        let crossed = rows
            .iter()
            .map(|(ordinal, row)| (*ordinal, records[row].clone()));
        let crossed = crossed.collect();
        for row in sought {
            let is_logged = rows.values().any(|logged| *logged == row);
            if child.phase == Phase::Closed && is_logged {
                records.remove(&row);
            } else if child.phase != Phase::Closed || child.refusal.is_some() {
                let step = Step {
                    outcome: child.refusal.as_ref().map(|_| Outcome::Rejected),
                    reason: child.refusal.clone(),
                    ..Step::pending(child, false)
                };
                records
                    .entry(row)
                    .and_modify(|traced| traced.steps.push(step));
            }
        }
        Ok(crossed)
    }

    /// Evidence names no row, so an accrued record is known in its parent by its file and line.
    async fn accrued_row(&self, run: &Run, parent: RunId, ordinal: u32) -> Result<Option<u32>> {
        let mut places = self.accrued_places(run, &|its, _| its == ordinal).await?;
        let Some((member, line)) = places.remove(&ordinal) else {
            return Ok(None);
        };
        let parent = self.named_run(parent).await?;
        let needles = [format!(r#""line":{line},"#)];
        let is_it = |record: &Logged<'_>| record.line == line && record.member == member;
        let mut bytes = usize::MAX;
        let mut found = Found::default();
        self.search_log(
            &[&parent],
            Log::Success,
            &needles,
            &is_it,
            &mut bytes,
            &mut found,
        )
        .await?;
        Ok(found.hits.first().map(|(_, row)| *row))
    }

    /// By ordinal, the file and line of what a run and its replays have accrued, where `is_wanted`
    /// picks that ordinal and line.
    async fn accrued_places(
        &self,
        run: &Run,
        is_wanted: &(dyn Fn(u32, u64) -> bool + Sync),
    ) -> Result<BTreeMap<u32, (Option<String>, u64)>> {
        let (_, replays) = self.related_replays(run).await?;
        let mut places = BTreeMap::new();
        for run in replays.iter().chain([run]) {
            let mut evidence = EvidenceReader::new(self, run);
            while let Some(batch) = evidence.next_batch().await? {
                for record in batch.records() {
                    let record = record?;
                    if is_wanted(record.ordinal, record.line) {
                        let place = (record.member.map(String::from), record.line);
                        places.insert(record.ordinal, place);
                    }
                }
            }
        }
        Ok(places)
    }

    /// By ordinal, the rows in those log lines of a run and its replays where `member` may be one of `values`.
    async fn logged_rows(
        &self,
        run: &Run,
        member: &str,
        values: &[u32],
    ) -> Result<BTreeMap<u32, u32>> {
        let needle = |value| format!(r#""{member}":{value}"#);
        let needles: Vec<_> = values.iter().map(needle).collect();
        let (_, replays) = self.related_replays(run).await?;
        let runs: Vec<_> = replays.iter().chain([run]).collect();
        let mut rows = BTreeMap::new();
        for log in Log::ALL.into_iter().filter(|_| !values.is_empty()) {
            let mut parts = self.read_log(&runs, log).await?;
            while let Some(part) = parts.try_next().await? {
                for line in part.lines_with(&needles) {
                    let records = line?.records.into_iter();
                    rows.extend(records.filter_map(|record| Some((record.ordinal, record.row?))));
                }
            }
        }
        Ok(rows)
    }
}
