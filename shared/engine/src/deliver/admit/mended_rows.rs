//! Under `key: content` a mended row has another key than the error that it mends. If that error
//! is replayed as well, whichever of the two comes second is rejected.
//!
//! An error counts as mended once a later export of the same usage covers its time, no longer has
//! it, and has new rows in the earlier export's time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use meterpost_core::KeyKind;
use roaring::RoaringBitmap;

use super::{Admission, Ruling};
use crate::identity::mended_key;
use crate::keys::{KeyEntry, Kind, TableWriter};
use crate::stored::run::Span;
use crate::stored::tenant::ErrorKeys;
use crate::{Key, Result};

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let run = admission.run;
    if run.plan.key != KeyKind::Content || run.is_replay() || !admission.has_new_rows() {
        return Ok(Ruling::Pass);
    }
    for earlier in earlier_exports(admission).await? {
        check_against(admission, &earlier).await?;
    }
    Ok(Ruling::Pass)
}

/// Those with errors that share a row with this one, or its place.
async fn earlier_exports(admission: &Admission<'_>) -> Result<Vec<ErrorKeys>> {
    let Admission { tenant, run, .. } = *admission;
    let id = tenant.lease.id;
    let repeated = admission.repeats.runs.iter();
    let mut documents: Vec<_> = repeated.map(|run| ErrorKeys::document(id, *run)).collect();
    documents.push(ErrorKeys::place_document(id, run));
    let mut exports = BTreeMap::new();
    for document in documents {
        if let Some(stored) = document.get::<ErrorKeys>(tenant.engine.ledger()).await? {
            exports.insert(stored.data.table.name.clone(), stored.data);
        }
    }
    Ok(exports.into_values().collect())
}

async fn check_against(admission: &mut Admission<'_>, earlier: &ErrorKeys) -> Result<()> {
    let (tenant, run, staged) = admission.subject();
    let Some(own) = run.span.map(minutes) else {
        return Ok(());
    };
    let theirs = earlier.span.map_or(own.clone(), minutes);
    let covers_all = own.start() <= theirs.start() && theirs.end() <= own.end();
    // In an export of just the same rows, a mended time may lie anywhere.
    let is_same_export = run.source.records == earlier.rows && covers_all;
    let new_rows = new_rows(admission, if is_same_export { &own } else { &theirs }).await?;
    if new_rows.is_empty() {
        return Ok(());
    }
    let is_covered = |error: &KeyEntry| {
        own.contains(&error.minute) || covers_all && !theirs.contains(&error.minute)
    };

    let store = tenant.engine.key_store(tenant.lease.id);
    let claims = std::slice::from_ref(&staged.manifest.claims);
    let mut marks = TableWriter::new(
        &staged.work,
        format!("mended-{:08x}", tenant.engine.random()),
    );
    let mut billers = BTreeSet::new();
    for chunk in 0..earlier.table.chunks() {
        let errors = store.read(&earlier.table, chunk).await?;
        let covered = errors.iter().filter(|error| is_covered(error));
        let keys: Vec<Key> = covered.map(|error| error.key).collect();
        let claimed = staged.work.find(claims, &keys).await?;
        let gone = keys
            .iter()
            .zip(claimed)
            .filter(|(_, claim)| claim.is_none());
        let gone: Vec<Key> = gone.map(|(key, _)| *key).collect();
        for (key, known) in gone.iter().zip(tenant.lease.find_keys(&gone).await?) {
            match known.filter(|known| !known.kind.is_free()) {
                // The source has the very fix that was replayed, and that row is a duplicate.
                Some(known) if admission.repeats.has_fix_of(&known) => {}
                Some(known) => billers.extend(known.run),
                None => {
                    if marks.push(KeyEntry::new(*key, Kind::Mended, 0)) {
                        marks.flush().await?;
                    }
                }
            }
        }
    }
    for id in billers {
        let biller = tenant.engine.stored_run(id).await?;
        if biller.is_some_and(|biller| biller.is_replay()) {
            *admission.verdicts.maybe_mended |= &new_rows;
        }
    }
    let marks = marks.finish(true).await?;
    let mark = |entry: KeyEntry| {
        Some(KeyEntry {
            key: mended_key(entry.key),
            ..entry
        })
    };
    (tenant.lease.add_to_index(&staged.work, &[marks], mark)).await
}

/// The rows to send that start in these minutes.
async fn new_rows(
    admission: &Admission<'_>,
    minutes: &RangeInclusive<u32>,
) -> Result<RoaringBitmap> {
    let staged = admission.staged;
    let withheld = admission.verdicts.withheld();
    let mut rows = RoaringBitmap::new();
    for chunk in 0..staged.manifest.claims.chunks() {
        let claims = staged.work.read(&staged.manifest.claims, chunk).await?;
        let new = claims.iter().filter(|claim| {
            claim.kind == Kind::Record
                && minutes.contains(&claim.minute)
                && !withheld.contains(claim.ordinal)
        });
        rows.extend(new.map(|claim| claim.ordinal));
    }
    Ok(rows)
}

fn minutes(span: Span) -> RangeInclusive<u32> {
    KeyEntry::minute_of(span.first)..=KeyEntry::minute_of(span.last)
}
