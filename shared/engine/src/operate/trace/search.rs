//! Finds the runs that hold a record. The key tables know every record that is billed, in doubt or
//! on its way; for the others the latest logs are searched.

use futures::TryStreamExt;
use jiff::Timestamp;
use jiff::tz::Offset;
use meterpost_core::{KeyKind, key_bytes, key_parts};

use super::{Hits, RECORDS_MAX, Sought};
use crate::aggregates::Accrued;
use crate::identity::source_stem;
use crate::logs::Log;
use crate::logs::read::Logged;
use crate::operate::history::History;
use crate::run::StagedRun;
use crate::setup::Route;
use crate::stored::open::Open;
use crate::stored::part::part_bytes;
use crate::stored::run::{Phase, Run};
use crate::{Engine, Error, Key, Markers, Result};

/// Without `since`, a search ends at whichever it meets first. Each log has the last two for itself.
const RUNS_MAX: usize = 10_000;
const RUNS_PER_LOG_MAX: usize = 300;
const BYTES_PER_LOG_MAX: usize = 256 << 20;
const ACCRUED_RECORDS_MAX: usize = 10_000_000;
const OPEN_RUNS_MAX: usize = 200;

#[derive(Default)]
pub struct Found {
    /// Records whose keys are in the index, so they are billed or in doubt.
    pub indexed: Hits,
    pub hits: Hits,
    pub is_adopted: bool,
    pub searched_back_to: Option<Timestamp>,
}

/// What a person has typed, in the forms that it may have in a log.
struct Name {
    texts: Vec<String>,
    parts: Vec<String>,
}

/// What is left of the search of one log.
struct Budget {
    log: Log,
    runs: usize,
    bytes: usize,
}

impl Name {
    fn new(parts: &[String]) -> Self {
        let typed = parts.join(",");
        let as_key = |parts: &[&str]| key_parts(&key_bytes(parts)).join(",");
        let mut texts = vec![
            as_key(&typed.split(',').collect::<Vec<_>>()),
            as_key(&parts.iter().map(String::as_str).collect::<Vec<_>>()),
        ];
        texts.extend(Markers::is_any_streams(&typed).then(|| typed.to_lowercase()));
        texts.push(typed);
        texts.sort();
        texts.dedup();
        Self {
            texts,
            parts: parts.to_vec(),
        }
    }

    /// The keys that it could be in a stream, in order.
    fn keys(&self, route: &Route) -> Vec<Key> {
        let (typed, first_name) = (self.parts.join(","), route.first_name());
        let mut keys = vec![Key::of_users_marker(&typed)];
        keys.extend(Markers::new(first_name).read(&typed));
        if let KeyKind::Fields(fields) = &route.stream.key {
            let parts: Vec<&str> = match self.parts.len() {
                1 => typed.splitn(fields.len(), ',').collect(),
                _ => self.parts.iter().map(String::as_str).collect(),
            };
            let row = Key::of("key", &[first_name.as_bytes(), &key_bytes(&parts)]);
            keys.push(row);
            // A piece's key needs its period, so only the logs lead to those.
            let charges = route
                .mapping
                .charges()
                .iter()
                .filter_map(|charge| charge.name.as_deref());
            keys.extend(charges.map(|name| row.of_part(&part_bytes(Some(name), None))));
        }
        keys.sort();
        keys
    }

    fn is_of(&self, record: &Logged<'_>) -> bool {
        let names = [
            &record.key,
            record.marker(),
            record.vendor_id.as_deref().unwrap_or_default(),
        ];
        self.texts.iter().any(|text| names.contains(&text.as_str()))
    }
}

impl Engine {
    pub(super) async fn search(&self, sought: Sought<'_>) -> Result<Found> {
        let mut found = Found::default();
        match sought {
            Sought::Line { run, line } => {
                let (run, needles) = (self.named_run(run).await?, [format!(r#""line":{line},"#)]);
                for log in Log::ALL {
                    let (is_it, mut bytes) =
                        (|record: &Logged<'_>| record.line == line, usize::MAX);
                    self.search_log(&[&run], log, &needles, &is_it, &mut bytes, &mut found)
                        .await?;
                }
                let is_it = |record: &Accrued<'_>| record.line == line;
                self.search_evidence(&run, &is_it, &mut found.hits).await?;
            }
            Sought::Name {
                parts,
                stream,
                since,
            } => {
                if parts.iter().all(|part| part.trim().is_empty()) {
                    return Err(Error::WrongCall("the key is empty".into()));
                }
                let (name, only) = (
                    Name::new(parts),
                    stream.map(|name| self.setup.route(name)).transpose()?,
                );
                let routes: Vec<&Route> =
                    only.map_or_else(|| self.setup.routes.values().collect(), |route| vec![route]);
                self.search_keys(&name, &routes, &mut found).await?;
                let since = since.map(|day| {
                    Offset::UTC
                        .to_timestamp(day.into())
                        .unwrap_or(Timestamp::MIN)
                });
                self.search_history(&name, only, since, &mut found).await?;
            }
        }
        Ok(found)
    }

    async fn search_keys(&self, name: &Name, routes: &[&Route], found: &mut Found) -> Result<()> {
        for vendor in &self.setup.vendors {
            let routes: Vec<_> = routes
                .iter()
                .filter(|route| route.vendor() == *vendor)
                .collect();
            if routes.is_empty() {
                continue;
            }
            let open = Open::read(self.ledger(), vendor).await?;
            let mut keys: Vec<Key> = routes.iter().flat_map(|route| name.keys(route)).collect();
            keys.sort();
            for (id, tenant) in &open.tenants {
                let entries = self.key_store(*id).find(&tenant.data.tables, &keys).await?;
                let billed = (entries.into_iter().flatten()).filter(|entry| !entry.kind.is_free());
                for entry in billed {
                    match entry.run {
                        // A correction holds the markers that it has spent, and bills none.
                        Some(run) if self.named_run(run).await?.correction.is_some() => {}
                        Some(run) => drop(found.indexed.insert((run, entry.ordinal))),
                        None => found.is_adopted = true,
                    }
                }
            }
            let runs = open.runs.into_values().map(|run| run.data);
            for run in runs
                .filter(|run| run.phase != Phase::Closing)
                .take(OPEN_RUNS_MAX)
            {
                self.search_claims(run, &keys, found).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn search_claims(
        &self,
        run: Run,
        keys: &[Key],
        found: &mut Found,
    ) -> Result<()> {
        let id = run.id;
        match self.claimed(run, keys).await {
            Ok(ordinals) => (found.hits).extend(ordinals.into_iter().map(|ordinal| (id, ordinal))),
            // It has closed meanwhile, and its files are gone. Its logs are searched next.
            Err(_) if self.named_run(id).await?.phase != Phase::Active => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The ordinals of an open run's rows that claim any of these keys.
    async fn claimed(&self, run: Run, keys: &[Key]) -> Result<Vec<u32>> {
        let StagedRun { work, manifest, .. } = StagedRun::read(self, run).await?;
        let claims = work.find(&[manifest.claims], keys).await?;
        Ok(claims
            .into_iter()
            .flatten()
            .map(|claim| claim.ordinal)
            .collect())
    }

    async fn search_history(
        &self,
        name: &Name,
        only: Option<&Route>,
        since: Option<Timestamp>,
        found: &mut Found,
    ) -> Result<()> {
        let limit = |bounded: usize| if since.is_some() { usize::MAX } else { bounded };
        let mut budgets = Log::ALL.map(|log| Budget {
            log,
            runs: limit(RUNS_PER_LOG_MAX),
            bytes: limit(BYTES_PER_LOG_MAX),
        });
        // The index has named the one success, but for an overwritten record's earlier versions and a
        // session's pieces.
        let has_success = !found.indexed.is_empty();
        let needles: Vec<String> = (name.texts.iter())
            .map(|text| serde_json::to_string(text).expect("text is JSON"))
            .collect();
        let is_it = |record: &Logged<'_>| name.is_of(record);
        let mut history = History::since(self, since.unwrap_or(Timestamp::MIN));
        let mut runs_left = limit(RUNS_MAX);
        let mut accrued_left = limit(ACCRUED_RECORDS_MAX);
        found.searched_back_to = since;
        while let Some(mut page) = history.next_page().await? {
            let oldest = page.last().map(|run| run.id.time());
            runs_left = runs_left.saturating_sub(page.len());
            page.retain(|run| only.is_none_or(|route| route.first_name() == run.plan.first_name));
            for run in page
                .iter()
                .filter(|run| run.plan.keeps_rows() && run.origin.parent().is_none())
            {
                // Such a marker names its file and its row, and the index has no entry for it.
                let stem = source_stem(&run.plan.first_name, run.source.hash);
                let key = Markers::new(&run.plan.first_name).read(&name.parts.join(","));
                let row = key.filter(|key| key.numbered(0) == stem);
                found.hits.extend(row.map(|key| (run.id, key.number())));
            }
            for Budget { log, runs, bytes } in &mut budgets {
                let mut chosen: Vec<&Run> = (page.iter())
                    .filter(|run| run.has_lines_in(*log))
                    .filter(|run| {
                        *log != Log::Success
                            || !has_success
                            || run.plan.overwrite
                            || run.plan.split.is_some()
                    })
                    .collect();
                if let Some(left_out) = chosen.get(*runs) {
                    found.stop_at(left_out.id.time());
                    chosen.truncate(*runs);
                }
                *runs -= chosen.len();
                self.search_log(&chosen, *log, &needles, &is_it, bytes, found)
                    .await?;
                if *bytes == 0 {
                    *runs = 0;
                }
            }
            for run in page.iter().filter(|run| run.evidence.is_some()) {
                if run.plan.split.is_none() && (has_success || !found.hits.is_empty()) {
                    continue;
                }
                if accrued_left == 0 {
                    found.stop_at(run.id.time());
                    break;
                }
                accrued_left = accrued_left.saturating_sub(run.tally.records.accrued as usize);
                let is_it = |record: &Accrued<'_>| name.texts.iter().any(|text| text == record.key);
                self.search_evidence(run, &is_it, &mut found.hits).await?;
            }
            if runs_left == 0 || found.hits.len() > RECORDS_MAX {
                oldest.inspect(|oldest| found.stop_at(*oldest));
                break;
            }
        }
        Ok(())
    }

    /// Reads about `bytes` at most, and takes off what it has read.
    pub(super) async fn search_log(
        &self,
        runs: &[&Run],
        log: Log,
        needles: &[String],
        is_it: &(dyn Fn(&Logged<'_>) -> bool + Sync),
        bytes: &mut usize,
        found: &mut Found,
    ) -> Result<()> {
        let mut parts = self.read_log(runs, log).await?;
        while let Some(part) = parts.try_next().await? {
            if *bytes == 0 || found.hits.len() > RECORDS_MAX {
                found.stop_at(part.run.id.time());
                break;
            }
            *bytes = bytes.saturating_sub(part.size());
            for line in part.lines_with(needles) {
                let records = line?.records.into_iter().filter(|record| is_it(record));
                found
                    .hits
                    .extend(records.map(|record| (part.run.id, record.ordinal)));
            }
        }
        Ok(())
    }
}

impl Found {
    fn stop_at(&mut self, time: Timestamp) {
        self.searched_back_to = self.searched_back_to.max(Some(time));
    }
}

impl Run {
    pub(super) fn has_lines_in(&self, log: Log) -> bool {
        let records = &self.tally.records;
        0 < match log {
            Log::Success => records.delivered,
            Log::Error => records.rejected + records.failed + records.in_doubt,
            Log::Skipped => records.duplicate + records.filtered,
        }
    }
}
