//! A tenant's lease, and the commits that are made under it.
//!
//! Tasks change [`TenantState`] in memory and call [`LeasedState::save`] when they need that to be
//! durable, so many changes share a commit. Every commit rewrites the tenant's document on
//! condition, which shuts out a worker that was replaced.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;

use crate::keys::TableStore;
use crate::lock::lock;
use crate::ports::{Action, COMMIT_BYTES_MAX, COMMIT_CHANGES_MAX, Change, Expect};
use crate::safeguard::Safeguard;

use super::state::TenantState;
use crate::stored::open::{self, Open};
use crate::stored::tenant::{Lease, Tenant};
use crate::stored::{DocumentId, Revised};
use crate::{Engine, Error, Key, Result, RunId};

/// A lease outlasts its worker's deadline by this much, for clocks that disagree.
pub const CLOCK_SKEW_MAX: Duration = Duration::from_secs(15);
const COMMIT_ATTEMPTS: u32 = 4;
/// Leaves room in each commit for the tenant's document.
const TENANT_BYTES_MAX: usize = 400_000;

pub struct LeasedState<'a> {
    pub(super) engine: &'a Engine,
    pub id: Key,
    pub(super) key_store: TableStore,
    document_id: DocumentId,
    worker: u64,
    state: Mutex<TenantState>,
    /// Held while committing. It has the tenant's revision, or why commits have ended.
    writing: tokio::sync::Mutex<Result<Expect>>,
}

impl<'a> LeasedState<'a> {
    pub fn is_free(
        stored: Option<&Revised<Tenant>>,
        deadline: Option<Timestamp>,
        now: Timestamp,
    ) -> bool {
        let lease = stored.and_then(|tenant| tenant.data.lease);
        deadline.is_none()
            || lease.is_none_or(|lease| lease.until <= now)
            || !Safeguard::Lease.is_on()
    }

    /// Takes a free lease. `None`: another process was quicker. `deadline` is as in `DeliveryTerms`.
    pub async fn acquire(
        engine: &'a Engine,
        vendor: &str,
        name: &str,
        open: &Open,
        deadline: Option<Timestamp>,
    ) -> Result<Option<Self>> {
        let id = Tenant::id(name);
        let stored = open.tenants.get(&id);
        let worker = engine.random();
        let now = engine.now();
        let mut tenant = stored.map_or_else(
            || Tenant {
                name: name.into(),
                swept: now,
                ..Tenant::default()
            },
            |stored| stored.data.clone(),
        );
        tenant.admitted = None;
        tenant.lease = Some(Lease {
            worker,
            until: deadline.map_or(now, |deadline| deadline + CLOCK_SKEW_MAX),
        });
        let leased = Self {
            engine,
            id,
            key_store: engine.key_store(id),
            document_id: Tenant::document(vendor, id),
            worker,
            state: Mutex::new(TenantState::new(tenant)),
            writing: Ok(stored.map_or(Expect::Absent, |stored| Expect::Revision(stored.revision)))
                .into(),
        };
        for aggregates in open.aggregates.values().filter(|known| known.tenant == id) {
            leased.state().add_aggregates(aggregates.clone());
        }
        match leased.save().await {
            Ok(()) => Ok(Some(leased)),
            Err(Error::LeaseLost) => Ok(None),
            Err(error) => {
                leased.abandon().await;
                Err(error)
            }
        }
    }

    /// The guard is not `Send`, so no task can keep it across an await.
    pub fn state(&self) -> MutexGuard<'_, TenantState> {
        lock(&self.state)
    }

    /// Why commits have ended, if they have.
    pub fn broken(&self) -> Option<Error> {
        self.writing.try_lock().ok()?.clone().err()
    }

    /// Returns once every change made so far is durable. After an error nothing more is committed.
    pub async fn save(&self) -> Result<()> {
        let mut writing = self.writing.lock().await;
        let mut expect = writing.clone()?;
        let Some((tenant, groups)) = self.state().take_changes(&*self.engine.ports.clock) else {
            return Ok(());
        };
        let mut groups = groups.into_iter().peekable();
        loop {
            let revision = self.engine.random();
            let (mut changes, mut bytes) = (
                vec![self.document_id.put(expect, revision, &tenant)],
                TENANT_BYTES_MAX,
            );
            while let Some(group) = groups.next_if(|group| {
                let repeats = group.iter().any(|new| {
                    changes
                        .iter()
                        .any(|old| old.id == new.id && old.partition == new.partition)
                });
                !repeats
                    && changes.len() + group.len() <= COMMIT_CHANGES_MAX
                    && bytes + size(group) <= COMMIT_BYTES_MAX
            }) {
                bytes += size(&group);
                changes.extend(group);
            }
            *writing = self
                .commit(changes, revision)
                .await
                .map(|()| Expect::Revision(revision));
            expect = writing.clone()?;
            if groups.peek().is_none() {
                return Ok(());
            }
        }
    }

    /// As [`Self::save`], for a run that is about to act on what it has changed.
    pub async fn save_run(&self, id: RunId) -> Result<()> {
        self.save().await?;
        if self.state().is_lost(id) {
            return Err(Error::store(
                format_args!("go on with run {id}"),
                "a person has changed it",
            ));
        }
        Ok(())
    }

    /// `cancel` needs no lease. Takes out the changes to such runs, and says if there were any.
    async fn drop_lost_runs(&self, changes: &mut Vec<Change>) -> Result<bool> {
        let mut lost = Vec::new();
        for change in changes.iter() {
            if let (Some(id), Expect::Revision(expected)) =
                (open::run_id(&change.id), change.expect)
            {
                let stored = self
                    .engine
                    .ledger()
                    .get(&change.partition, &change.id)
                    .await?;
                if stored.is_none_or(|stored| stored.revision != expected) {
                    lost.push(id);
                }
            }
        }
        changes.retain(|change| open::run_id(&change.id).is_none_or(|id| !lost.contains(&id)));
        lost.iter().for_each(|id| self.state().lose(*id));
        Ok(!lost.is_empty())
    }

    /// The tenant's new revision shows whether a commit that reported failure went through.
    async fn commit(&self, mut changes: Vec<Change>, revision: u64) -> Result<()> {
        if !Safeguard::Lease.is_on() {
            changes
                .iter_mut()
                .for_each(|change| change.expect = Expect::Anything);
        }
        let (ledger, mut attempt) = (self.engine.ledger(), 1);
        loop {
            let refusal = match ledger.commit(&changes).await {
                Ok(true) => return Ok(()),
                Ok(false) => Error::LeaseLost,
                Err(error) => error,
            };
            let error = match ledger
                .get(&self.document_id.partition, &self.document_id.id)
                .await
            {
                Ok(stored)
                    if stored
                        .as_ref()
                        .is_some_and(|stored| stored.revision == revision) =>
                {
                    return Ok(());
                }
                Ok(Some(stored))
                    if matches!(refusal, Error::LeaseLost)
                        && changes[0].expect == Expect::Revision(stored.revision) =>
                {
                    match self.drop_lost_runs(&mut changes).await {
                        Ok(true) => continue,
                        Ok(false) => refusal,
                        Err(error) => error,
                    }
                }
                Ok(_) => refusal,
                Err(error) => error,
            };
            if matches!(error, Error::LeaseLost) || attempt == COMMIT_ATTEMPTS {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(50 << attempt)).await;
            attempt += 1;
        }
    }

    /// However the work ends, even in a panic, the next worker need not wait for the lease to run out.
    pub async fn release_after<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let worked = AssertUnwindSafe(work).catch_unwind().await;
        match worked {
            Ok(Ok(_)) => self.release().await?,
            _ => self.abandon().await,
        }
        worked.unwrap_or_else(|panic| resume_unwind(panic))
    }

    async fn release(&self) -> Result<()> {
        {
            let mut state = self.state();
            let admitted = state.admitted().map(|open| open.run.id).collect();
            let tenant = state.tenant_mut();
            tenant.lease = None;
            tenant.admitted = Some(admitted);
        }
        let saved = self.save().await;
        if saved.is_err() {
            self.abandon().await;
        }
        saved
    }

    /// Gives up the lease and leaves all else as last committed. If that fails too, it expires.
    async fn abandon(&self) {
        for _ in 0..COMMIT_ATTEMPTS {
            let Ok(stored) = self.document_id.get::<Tenant>(self.engine.ledger()).await else {
                continue;
            };
            let is_ours = |stored: &Revised<Tenant>| {
                stored
                    .data
                    .lease
                    .is_some_and(|lease| lease.worker == self.worker)
            };
            let Some(Revised { revision, data }) = stored.filter(is_ours) else {
                return;
            };
            let change = self.document_id.put(
                Expect::Revision(revision),
                self.engine.random(),
                &Tenant {
                    lease: None,
                    ..data
                },
            );
            if let Ok(true) = self.engine.ledger().commit(&[change]).await {
                return;
            }
        }
    }
}

fn size(changes: &[Change]) -> usize {
    changes
        .iter()
        .map(|change| {
            if let Action::Put { body, .. } = &change.action {
                body.len()
            } else {
                0
            }
        })
        .sum()
}
