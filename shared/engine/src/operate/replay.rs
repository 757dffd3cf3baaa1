//! Stages a run's rejected and failed records again, each under the key that it had.

use std::collections::BTreeMap;

use meterpost_formats::JsonRecords;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::errors::Unbilled;
use super::fixes::{Applied, Fix, Fixed};
use super::history::replay_document;
use crate::keys::{KEYS_PER_LOOK_UP, Kind};
use crate::logs::parts::{PART_BYTES, Parts};
use crate::ports::Expect;
use crate::setup::Route;
use crate::spool::InOrder;
use crate::stage::{CurrentRoute, Replayed, StageError, Stager};
use crate::stored::DocumentId;
use crate::stored::row::Carried;
use crate::stored::run::{Origin, Plan, Run};
use crate::stored::work::RunFolder;
use crate::{Engine, Error, Key, LOG_VERSION, Receipt, Result, RunId};

#[derive(Debug, Default)]
pub struct Replay {
    /// Of the new run, for which a delivery is due. `None`: there was nothing to send.
    pub receipt: Option<Receipt>,
    /// In how many records the fixed file changes each column.
    pub changed: BTreeMap<String, u64>,
    /// Records that it has no row for. They are not sent.
    pub left_out: u64,
    /// Records that are not sent, as they are settled, or an earlier replay has handed them over.
    pub settled: u64,
}

/// A line of the files that keep what a fix changed.
#[derive(Serialize, Deserialize)]
pub(super) struct Change<'a> {
    version: u32,
    pub ordinal: u32,
    line: u64,
    key: String,
    reason: String,
    #[serde(borrow)]
    pub before: &'a RawValue,
    #[serde(borrow)]
    pub after: &'a RawValue,
}

struct Replayer<'a> {
    stager: Stager<'a>,
    route: &'a Route,
    parser: JsonRecords,
    changes: Parts,
    replay: Replay,
    /// The keys that are still to be checked for later corrections, with their lines.
    keys: BTreeMap<Key, u64>,
}

impl Engine {
    /// Without `fixed`, every record that is left goes as it was, under the current configuration.
    pub async fn replay(&self, id: RunId, fixed: Option<Fixed<'_>>) -> Result<Replay> {
        let parent = self.named_run(id).await?;
        let route = self.route_to_replay(&parent)?;
        let errors = self.errors_of(&parent, &RoaringBitmap::new()).await?;
        let fixes = fixed.map(|fixed| fixed.read(id)).transpose()?;
        match fixes.as_ref().map(InOrder::next_key) {
            None if errors.count == 0 => return Ok(Replay::default()),
            Some(None) => return Err(Error::WrongCall("the fixed file has no rows".into())),
            _ => {}
        }
        let current = match parent.plan.is_flush {
            true => CurrentRoute::Configured(route),
            false => self.current_route(route).await?,
        };
        let route = &*current;
        let mut run = self.new_run(
            self.new_id(),
            route,
            parent.source.clone(),
            Origin::Replay(id),
        );
        if parent.plan.is_flush {
            run.plan = run.plan.for_flush();
        }
        let parser = JsonRecords::new(route.mapping_for(&run.plan).wanted());
        let work = run.work.folder.clone();
        let changes = changes_folder(&run);
        // An ordinal stands for one record in all replays of a run, so no two may add the same.
        let (first, related) = self.related_replays(&parent).await?;
        let taken: u64 = related.iter().map(|run| run.tally.records.read).sum();
        let mut stager = Stager::new(self, route, run);
        stager.add_ordinals_after(taken);
        let replayer = Replayer {
            stager,
            route,
            parser,
            changes: Parts::new(self.folder(&changes), "00000".into()),
            replay: Replay::default(),
            keys: BTreeMap::new(),
        };
        let staged = self.stage_replay(replayer, &parent, errors.records, fixes, &errors.replays);
        let (run, replay) = match staged.await {
            Ok(staged) => staged,
            Err(error) => {
                // Best effort: no run names these files.
                let _ = self.clear(work.as_ref()).await;
                let _ = self.clear(Some(&changes)).await;
                return Err(error);
            }
        };
        let Some(run) = run else { return Ok(replay) };
        let link = replay_document(id, run.id).put(Expect::Absent, self.random(), &run.id);
        let mut changes = vec![link];
        if run.tally.records.read > run.tally.rows() {
            let ordinals = DocumentId::new("ordinals", format!("{first}/{taken}"));
            changes.push(ordinals.put(Expect::Absent, self.random(), &run.id));
        }
        if !self.commit_run(&run, changes).await? {
            let cause = "another replay of these records began at the same time; try again";
            return Err(Error::store("commit the run", cause));
        }
        Ok(Replay {
            receipt: Some(run.receipt(self.now())),
            ..replay
        })
    }

    fn route_to_replay(&self, run: &Run) -> Result<&Route> {
        let (id, refused) = (run.id, |why| Err(Error::WrongCall(why)));
        if let Some(refusal) = run.refusal.as_ref().filter(|_| !run.logs_every_row()) {
            return refused(format!(
                "run {id} was refused and sent nothing, so fix the cause and run its file again: {refusal}"
            ));
        }
        if run.offsets.is_some() {
            return refused(format!(
                "run {id} holds a correction's offsets. Repeat that correction: with `--offset-on` it sends those \
                 that are missing, and without it lists them for a credit memo"
            ));
        }
        let Some(route) = self.setup.route_by_first_name(&run.plan.first_name) else {
            return refused(format!(
                "run {id} belongs to the stream `{}`, which has left the configuration. If it was renamed, add `was: {}`",
                run.stream, run.plan.first_name
            ));
        };
        if run.plan.is_flush && (!route.accrues() || route.dialect() != run.plan.dialect) {
            return refused(format!(
                "run {id} is a flush, and its stream no longer has that `aggregate` and `api`; put them back for this replay"
            ));
        }
        let Plan { address, split, .. } = route.plan(self.now());
        if let Some(periods) = (run.plan.split.as_ref()).filter(|_| split != run.plan.split) {
            return refused(format!(
                "run {id} split its sessions {periods}, and its stream no longer does, so its errors name other pieces. \
                 Change `split` back, or run its file again"
            ));
        }
        if address != run.plan.address {
            // A sandbox's test records must not reach production by way of a replay.
            return refused(format!(
                "run {id} went to {}, and its stream now goes to {address}. To bill its records there, run its file again",
                run.plan.address
            ));
        }
        Ok(route)
    }

    async fn stage_replay(
        &self,
        mut replayer: Replayer<'_>,
        parent: &Run,
        errors: InOrder<Unbilled>,
        mut fixes: Option<InOrder<Fix>>,
        replays: &[RunId],
    ) -> Result<(Option<Run>, Replay)> {
        let (mut settled, mut last_ordinal) = (self.handed_over_by_replays(parent).await?, None);
        settled |= self.withdrawn_from(parent.id).await?.errors.0;
        // A file's rows go to the keys, which tell a repeated fix from one that comes too late.
        if fixes.is_none() {
            settled |= self.settled_since(parent).await?;
        }
        for unbilled in errors {
            let unbilled = unbilled?;
            if last_ordinal.replace(unbilled.ordinal) == Some(unbilled.ordinal) {
                return Err(Error::Unreadable(format!(
                    "the Error log of run {} holds line {} twice; remove any copy of a log file",
                    parent.id, unbilled.line
                )));
            }
            let after = match &mut fixes {
                None => None,
                Some(fixes) => match fix_for(fixes, unbilled.ordinal)? {
                    Some(fix) => fix.apply(&unbilled.record)?,
                    None => {
                        replayer.replay.left_out += 1;
                        continue;
                    }
                },
            };
            if settled.contains(unbilled.ordinal) {
                replayer.replay.settled += 1;
                continue;
            }
            replayer.push(unbilled, after).await?;
            if replayer.keys.len() == KEYS_PER_LOOK_UP {
                let keys = std::mem::take(&mut replayer.keys);
                self.check_for_corrections(parent, replays, keys).await?;
            }
        }
        if let Some(fixes) = &mut fixes {
            fix_for(fixes, u32::MAX)?;
        }
        let keys = std::mem::take(&mut replayer.keys);
        self.check_for_corrections(parent, replays, keys).await?;
        replayer.changes.write(1).await?;
        let run = match replayer.stager.records() {
            0 => None,
            _ => Some(replayer.stager.finish().await?),
        };
        Ok((run, replayer.replay))
    }

    /// Under `overwrite` without `version` the last copy wins, so an old error would undo a correction.
    async fn check_for_corrections(
        &self,
        parent: &Run,
        replays: &[RunId],
        lines: BTreeMap<Key, u64>,
    ) -> Result<()> {
        let plan = &parent.plan;
        let Some(tenant) = parent.tenant.filter(|_| plan.overwrite && !plan.versioned) else {
            return Ok(());
        };
        let keys: Vec<Key> = lines.keys().copied().collect();
        let entries = self.find_keys(&plan.vendor, tenant, &keys).await?;
        for entry in entries.into_iter().flatten() {
            if let Some(later) = entry.run.filter(|run| *run > parent.id)
                && entry.kind != Kind::Freed
                && !replays.contains(&later)
            {
                return Err(Error::WrongCall(format!(
                    "run {later} has since delivered another version of the record on line {}, which this replay \
                     would undo. Replay a fixed file without that row",
                    lines[&entry.key]
                )));
            }
        }
        Ok(())
    }
}

/// Holds a replay's records before and after their fixes.
pub(super) fn changes_folder(run: &Run) -> RunFolder {
    let parent = format!("replays/{}/{}", run.stream, run.id.date());
    RunFolder::new(&parent, run.id, "")
}

/// The one row for an ordinal. Both lists are sorted, so a row for an earlier one matches no record.
fn fix_for(fixes: &mut InOrder<Fix>, ordinal: u32) -> Result<Option<Fix>> {
    let ordinal = u128::from(ordinal);
    if let Some(stray) = fixes.next_key().filter(|next| *next < ordinal)
        && let Some(fix) = fixes.next_with(stray)?
    {
        return Err(fix.mistake("the run has no rejected or failed record with this row's id"));
    }
    let fix = fixes.next_with(ordinal)?;
    match fixes.next_with(ordinal)? {
        Some(copy) => {
            Err(copy.mistake("an earlier row has the same id, and one record cannot become two"))
        }
        None => Ok(fix),
    }
}

impl Replayer<'_> {
    async fn push(&mut self, unbilled: Unbilled, fix: Option<Applied>) -> Result<()> {
        let (after, columns) = fix.map(|fix| (fix.record, fix.columns)).unzip();
        for column in columns.into_iter().flatten() {
            *self.replay.changed.entry(column).or_default() += 1;
        }
        let json = |text| serde_json::from_str::<&RawValue>(text).expect("it has been parsed");
        let (before, after) = (json(&unbilled.record), after.as_deref().map(json));
        let carried = Carried {
            ordinal: unbilled.ordinal,
            line: unbilled.line,
            member: unbilled.member,
            content: unbilled.content,
            record: after.unwrap_or(before).get().as_bytes(),
        };
        let replayed = Replayed {
            row: unbilled.row,
            charge: unbilled.charge.as_deref(),
            piece: unbilled.piece_place,
            identity: unbilled.identity,
            is_fixed: after.is_some(),
        };
        let mut charges = self.route.mapping.charges().iter();
        if let Some(name) = replayed.charge
            && !charges.any(|charge| charge.name == unbilled.charge)
        {
            return Err(Error::WrongCall(format!(
                "the error on line {} is of the charge `{name}`, which its stream no longer has. Put it back, or \
                 replay a fixed file without that row",
                unbilled.line
            )));
        }
        (self
            .stager
            .push_carried(&mut self.parser, &carried, Some(replayed)))
        .map_err(StageError::into_error)?;
        self.keys.extend(unbilled.identity.zip(Some(carried.line)));
        if let Some(after) = after {
            let change = Change {
                version: LOG_VERSION,
                ordinal: unbilled.ordinal,
                line: unbilled.line,
                key: unbilled.key,
                reason: unbilled.reason,
                before,
                after,
            };
            serde_json::to_writer(&mut self.changes.buffer, &change).expect("a change is JSON");
            self.changes.buffer.push(b'\n');
        }
        self.changes.write(PART_BYTES).await?;
        self.stager.store_segments().await
    }
}
