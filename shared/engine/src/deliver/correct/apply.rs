//! Changes the ledger once a correction's withdrawals are settled. Its stream does nothing
//! meanwhile, so doing it again after a crash gives the same.

use std::collections::{BTreeMap, BTreeSet};

use meterpost_core::Sum;
use roaring::RoaringBitmap;

use crate::aggregates::{AggregateStore, Entry, Older};
use crate::deliver::admit::regroup;
use crate::identity::source_stem;
use crate::keys::{Input, KeyEntry, KeyTable, Kind, merge_into_index};
use crate::ports::{Change, Expect};
use crate::stored::aggregate::{AggregateId, AggregateTable, StreamAggregates};
use crate::stored::correction::{
    Changes, Correction, List, PAGE_WITHDRAWALS, SourceFile, Withdrawal, WithdrawnFile,
};
use crate::stored::run::{Phase, Run};
use crate::stored::tenant::SourceState;
use crate::stored::to_work_file;
use crate::stored::work::{Blob, Folder};
use crate::tenant::LeasedTenant;
use crate::tenant::billed_rows::BilledRows;
use crate::{Key, Result, RunId};

/// The withdrawals that could not be made.
#[derive(Default)]
struct Kept {
    rows: BTreeMap<RunId, RoaringBitmap>,
    of_aggregates: BTreeMap<AggregateId, Sum>,
}

pub async fn apply(tenant: &LeasedTenant<'_>, id: RunId) -> Result<()> {
    // The index is committed first where a commit is split, and must not get ahead of the run.
    tenant.lease.save_run(id).await?;
    let engine = tenant.engine;
    let run = tenant.state().run(id).clone();
    let correction = run
        .correction
        .as_ref()
        .expect("only a correction is applied");
    let work = engine.folder(run.work.folder()?);
    let mut changes: Changes = work.load(&correction.changes).await?;
    let kept = read_kept(&work, correction).await?;
    for (run, rows) in &kept.rows {
        *changes.runs.entry(*run).or_default().rows -= rows;
    }

    keep_lists(tenant, id, &work, correction).await?;
    let number = tenant.state().tenant().corrections + 1;
    let before = tenant.state().tenant().tables.clone();
    let tables = change_keys(tenant, &run, &changes.keys, &kept, number).await?;
    let mut documents = note_withdrawn(tenant, id, &changes).await?;
    documents.extend(change_files(tenant, &run, &changes, kept.rows.is_empty()).await?);
    let store = engine.aggregate_store(tenant.lease.id);
    let stored = tenant
        .state()
        .aggregates(StreamAggregates::id_of(tenant.lease.id, &run.plan))
        .cloned();
    let mut aggregates = stored.filter(|_| !changes.aggregates.is_empty());
    if let Some(aggregates) = &mut aggregates {
        let planned = AggregateStore::new(work, store.clock);
        replace_aggregates(&store, aggregates, &planned, &changes.aggregates, &kept).await?;
    }

    {
        let mut state = tenant.state();
        let stored = state.tenant_mut();
        stored.tables.clone_from(&tables);
        stored.corrections = number;
        if let Some((stream, days)) = stored
            .streams
            .get_mut(&run.plan.first_name)
            .zip(changes.regrouped)
        {
            regroup(stream, &run.plan, days);
        }
        for document in documents {
            state.commit_together(vec![document]);
        }
        if let Some(aggregates) = aggregates {
            state.set_aggregates(aggregates, engine.random(), Vec::new());
        }
        state.activity_mut(id).staged = None;
        let run = state.run_mut(id);
        run.phase = Phase::Closing;
        run.finished = Some(engine.now());
        run.hindrance = None;
    }
    tenant.lease.save().await?;
    store.delete_replaced().await;
    engine
        .delete_merged_tables(tenant.lease.id, &before, &tables)
        .await;
    Ok(())
}

async fn read_kept(work: &Folder, correction: &Correction) -> Result<Kept> {
    let mut kept = Kept::default();
    let pages: BTreeSet<u32> = correction
        .kept
        .iter()
        .map(|place| place / PAGE_WITHDRAWALS)
        .collect();
    for page in pages {
        let withdrawals: Vec<Withdrawal> =
            work.load(&Blob::File(Correction::page_file(page))).await?;
        for (place, withdrawal) in (page * PAGE_WITHDRAWALS..).zip(withdrawals) {
            if !correction.kept.contains(place) {
                continue;
            }
            kept.rows
                .entry(withdrawal.run)
                .or_default()
                .insert(withdrawal.ordinal);
            if let Some(id) = withdrawal.aggregate {
                *kept.of_aggregates.entry(id).or_default() += withdrawal.quantity;
            }
        }
    }
    Ok(kept)
}

async fn keep_lists(
    tenant: &LeasedTenant<'_>,
    id: RunId,
    work: &Folder,
    correction: &Correction,
) -> Result<()> {
    let folder = tenant.engine.key_store(tenant.lease.id).folder;
    for (list, pages) in [
        (List::Memo, correction.memo_pages),
        (List::Repeats, correction.repeat_pages),
    ] {
        for page in 0..pages {
            let name = list.page_file(id, page);
            let file = work.bytes(&Blob::File(name.clone())).await?;
            folder.put_checked(&name, file.into()).await?;
        }
    }
    Ok(())
}

/// `number` counts the tenant's corrections, and ends the markers of the keys that this one frees.
async fn change_keys(
    tenant: &LeasedTenant<'_>,
    run: &Run,
    keys: &KeyTable,
    kept: &Kept,
    number: u32,
) -> Result<Vec<KeyTable>> {
    let engine = tenant.engine;
    let index = tenant.state().tenant().tables.clone();
    let select = |entry: KeyEntry| {
        let is_kept =
            |owner| (kept.rows.get(&owner)).is_some_and(|rows| rows.contains(entry.ordinal));
        match entry.kind {
            Kind::Alias => Some(entry),
            // A file's beginnings.
            Kind::Freed => kept.rows.is_empty().then_some(entry),
            _ if entry.run.is_some_and(is_kept) => None,
            _ => Some(KeyEntry {
                run: Some(run.id),
                ordinal: number,
                ..entry
            }),
        }
    };
    let work = engine.table_store(run.work.folder()?);
    let store = engine.key_store(tenant.lease.id);
    let inputs = vec![Input::new(&work, keys, select)];
    merge_into_index(&store, &index, inputs, &*engine.ports.clock).await
}

async fn note_withdrawn(
    tenant: &LeasedTenant<'_>,
    id: RunId,
    changes: &Changes,
) -> Result<Vec<Change>> {
    let engine = tenant.engine;
    let folder = engine.key_store(tenant.lease.id).folder;
    let mut documents = Vec::new();
    for (&run, taken) in &changes.runs {
        let mut all = engine.withdrawn_from(run).await?;
        if all.corrections.contains(&id) {
            continue;
        }
        *all.rows |= &*taken.rows;
        *all.errors |= &*taken.errors;
        all.corrections.push(id);
        let name = format!("withdrawn/{:016x}", engine.random());
        let file = WithdrawnFile {
            run,
            tenant: tenant.lease.id,
            file: folder
                .store(name, to_work_file(&all), engine.inline_bytes_max())
                .await?,
        };
        documents.push(WithdrawnFile::document(run).put(Expect::Anything, engine.random(), &file));
    }
    Ok(documents)
}

/// Under `key: source`, a file's billed rows and its name stand beside its keys.
async fn change_files(
    tenant: &LeasedTenant<'_>,
    run: &Run,
    changes: &Changes,
    is_whole: bool,
) -> Result<Vec<Change>> {
    let engine = tenant.engine;
    let first_name = &run.plan.first_name;
    let mut by_content = BTreeMap::<Key, Vec<&SourceFile>>::new();
    for file in &changes.files {
        by_content.entry(file.hash).or_default().push(file);
    }
    let mut documents = Vec::new();
    for (hash, files) in by_content {
        let stem = source_stem(first_name, hash);
        if !is_whole || !files[0].is_forgotten {
            let mut billed = BilledRows::read(engine, tenant.lease.id, stem).await?;
            for file in files.iter().filter(|file| file.keeps_rows) {
                if let Some(taken) = changes.runs.get(&file.run) {
                    *billed.ordinals -= &*taken.rows;
                }
            }
            documents.push(billed.store(engine).await?);
            continue;
        }
        documents.push(SourceState::document(tenant.lease.id, stem).delete(Expect::Anything));
        for place in BTreeSet::from_iter(files.iter().map(|file| file.place)) {
            let name = SourceState::name_document(tenant.lease.id, first_name, place);
            if name
                .get::<Key>(engine.ledger())
                .await?
                .is_some_and(|stored| stored.data == hash)
            {
                documents.push(name.delete(Expect::Anything));
            }
        }
    }
    Ok(documents)
}

/// Each planned aggregate waits whole, so that the next flush counts its values afresh.
async fn replace_aggregates(
    store: &AggregateStore<'_>,
    aggregates: &mut StreamAggregates,
    work: &AggregateStore<'_>,
    planned: &[AggregateTable],
    kept: &Kept,
) -> Result<()> {
    let mut ids = BTreeSet::new();
    let mut waiting = store.writer();
    let mut emptied = store.writer();
    let mut reader = work.reader(planned, Older::Replaced);
    while let Some(Entry {
        position,
        mut aggregate,
    }) = reader.next().await?
    {
        let mut writer = &mut waiting;
        if let Some(aggregate) = &mut aggregate {
            ids.insert(position.id);
            let accounted = &mut aggregate.flushed.accounted;
            if let Some(quantity) = kept.of_aggregates.get(&position.id) {
                *accounted = accounted.clone() + &(*quantity).into();
            }
            if aggregate.records == 0 && accounted.is_zero() {
                writer = &mut emptied;
            }
        }
        writer
            .push(&Entry {
                position,
                aggregate,
            })
            .await?;
    }
    store.remove(&mut aggregates.waiting, &ids).await?;
    store.remove(&mut aggregates.flushed, &ids).await?;
    store
        .add(&mut aggregates.waiting, waiting, Older::Combined)
        .await?;
    store
        .add(&mut aggregates.flushed, emptied, Older::Replaced)
        .await
}
