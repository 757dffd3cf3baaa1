//! Lists the vendor's books for a run that may not send before that. A search that is interrupted
//! goes on from the run's document.

use jiff::Timestamp;

use crate::keys::{KeyEntry, Kind};
use crate::stored::run::{PriorUsageSearch, Run, Span};
use crate::tenant::LeasedTenant;
use crate::tenant::connections::LiveConnection;
use crate::tenant::limiter::SlotRequest;
use crate::vendor::{FUTURE_MAX, Listing, Trouble, Usage};
use crate::{Key, Markers, Result};

pub struct Search<'a> {
    tenant: &'a LeasedTenant<'a>,
    run: &'a Run,
    live: &'a LiveConnection<'a>,
    listing: Listing<'a>,
    /// Tells this search's cursor from another's.
    subject: Span,
    progress: PriorUsageSearch,
    is_whole: bool,
}

pub enum Listed {
    Page(Vec<Usage>),
    End,
    Impossible(String),
    /// Time ran out or a read failed. [`Search::postpone`] is due.
    Interrupted,
}

impl<'a> Search<'a> {
    pub fn new(
        tenant: &'a LeasedTenant<'a>,
        run: &'a Run,
        live: &'a LiveConnection<'a>,
        starts: Span,
        created_from: Option<Timestamp>,
    ) -> Self {
        let subject = created_from.map_or(starts, Span::at);
        let mut progress = run.work.prior_usage.clone().unwrap_or_default();
        progress.cursor.take_if(|(listed, _)| *listed != subject);
        let listing = Listing {
            dialect: &run.plan.dialect,
            marker_field: live.endpoint.destination.marker_field(),
            from: starts.first,
            to: (starts.last.min(tenant.engine.now() + FUTURE_MAX)).max(starts.first),
            created_from,
            account: None,
        };
        Self {
            tenant,
            run,
            live,
            listing,
            subject,
            progress,
            is_whole: false,
        }
    }

    pub async fn next(&mut self) -> Listed {
        let Self {
            tenant, run, live, ..
        } = *self;
        let Some(books) = live.call.read_back().filter(|_| !self.is_whole) else {
            return Listed::End;
        };
        let Some(permit) = tenant.limiter.enter(SlotRequest::READ, None).await else {
            return Listed::Interrupted;
        };
        let progress = &mut self.progress;
        let cursor = progress.cursor.as_ref().map(|(_, cursor)| cursor.as_str());
        let page = books.list(&self.listing, cursor).await;
        drop(permit);
        let trouble = match page {
            Ok(page) => {
                self.is_whole = page.next.is_none();
                progress.cursor = page.next.map(|cursor| (self.subject, cursor));
                return Listed::Page(page.usage);
            }
            Err(Trouble::Impossible(reason)) => match progress.cursor.take() {
                // The vendor no longer takes the cursor, so the search starts again.
                Some(_) => Trouble::Passing { reason, wait: None },
                None => return Listed::Impossible(reason),
            },
            Err(trouble) => trouble,
        };
        if progress.failures.count >= 2 {
            progress.cursor = None;
        }
        progress.due = tenant
            .after_failed_read(run.id, live, &trouble, &mut progress.failures)
            .await;
        Listed::Interrupted
    }

    pub fn postpone(self) {
        self.tenant.state().run_mut(self.run.id).work.prior_usage = Some(self.progress);
    }
}

pub fn unknown_to_ledger(usage: &Usage) -> String {
    format!(
        "the tenant holds usage of this stream that this ledger does not know, such as {} from {}",
        usage.id.as_deref().unwrap_or("a record"),
        usage.start
    )
}

/// What a record claims if its marker is a user's own.
pub fn users_marker(usage: &Usage) -> Option<Key> {
    let marker = usage.marker.as_deref()?;
    (!Markers::is_any_streams(marker)).then(|| Key::of_users_marker(marker))
}

/// A user's markers say nothing of their stream, so none can be refused for them. They enter the
/// index instead, and whatever carries one is then a duplicate. `true`: some were new.
pub async fn adopt_users_markers(tenant: &LeasedTenant<'_>, mut keys: Vec<Key>) -> Result<bool> {
    keys.sort();
    keys.dedup();
    let adopt = |key, known: Option<KeyEntry>| {
        let is_new = known.is_none_or(|known| known.kind == Kind::Freed);
        is_new.then(|| KeyEntry::new(key, Kind::Marker, 0))
    };
    let mut table = tenant.lease.new_table();
    tenant.lease.write_keys(&mut table, &keys, adopt).await?;
    let table = table.finish(true).await?;
    let has_new = table.entries > 0;
    tenant.lease.add_new_tables(vec![table]).await?;
    Ok(has_new)
}
