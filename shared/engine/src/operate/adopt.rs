//! Rebuilds a stream's keys from the markers in the vendor's books.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;

use super::books::{Books, Coverage};
use crate::keys::{KEYS_PER_LOOK_UP, KeyEntry, Kind};
use crate::spool::{InOrder, SortedSpool};
use crate::stored::Numbers;
use crate::stored::run::{Origin, Run, Source, Span};
use crate::stored::tenant::{Tenant, UnknownUsage};
use crate::tenant::billed_rows::BilledRows;
use crate::tenant::lease::LeasedState;
use crate::tenant::stream_change::check_stream_change;
use crate::vendor::FUTURE_MAX;
use crate::vendor::Usage;
use crate::{Engine, Error, Key, Markers, Result};

#[derive(Debug, Serialize)]
pub struct Adoption {
    pub stream: String,
    pub tenant: String,
    pub listed: Coverage,
    /// Keys that are new to the ledger.
    pub adopted: u64,
    /// Keys that it had already.
    pub known: u64,
    /// Records without a marker of this stream.
    pub others: u64,
    /// The tenant's streams that are still refused until they are adopted.
    pub left: Vec<String>,
    /// Other streams' accrued records that were lost with their aggregates, and are not billed.
    pub unflushed_lost: u64,
}

/// What the books hold of a stream.
#[derive(Default)]
struct Found {
    keys: SortedSpool<Key>,
    /// Under `key: source`: the keys of files' rows.
    rows: SortedSpool<Key>,
    markers: SortedSpool<Key>,
    latest: Option<Timestamp>,
    others: u64,
}

impl Engine {
    /// `is_alone`: the caller holds a lock that keeps every deliverer out of this ledger.
    pub async fn adopt(
        &self,
        stream: &str,
        from: Date,
        accounts: &[String],
        is_alone: bool,
    ) -> Result<Adoption> {
        let route = self.setup.route(stream)?;
        let plan = route.plan(self.now());
        let books = Books::open(self, route).await?;
        let mut tenant = books
            .stored_tenant()
            .await?
            .map_or_else(Tenant::default, |stored| stored.data);
        let began = self.now();
        let lost = self
            .lost_tables(route.vendor(), books.tenant, &tenant)
            .await?;
        if plan.accrues() {
            return self.refuse_aggregates(&books, &lost, is_alone).await;
        }
        let mut first = books.endpoint.start_of(from)?;
        if first > began {
            return Err(Error::WrongCall(format!("{from} is still to come")));
        }
        tenant.drop_tables(&lost, began);
        let known = tenant.streams.get(&plan.first_name);
        // What is searched is one stretch, so a gap before `from` is listed too.
        if let Some(searched) = known.and_then(|known| known.searched) {
            first = first.min(searched.last);
        }
        let unknown = known.and_then(|known| known.unknown.clone());
        if let Some(unknown) = &unknown {
            first = first.min(unknown.span.first);
            let settled = unknown.sent + books.endpoint.connection.settle;
            if let Ok(wait) = Duration::try_from(settled.duration_since(self.now())) {
                tracing::warn!(
                    "the books may not show all usage until {settled:.0}; waiting for that"
                );
                tokio::time::sleep(wait).await;
            }
        }

        let (markers, mut found) = (Markers::new(&plan.first_name), Found::default());
        let mut note = |usage: Usage| {
            let marker = usage.marker.as_deref();
            let (spool, key) = match (marker.and_then(|marker| markers.read(marker)), marker) {
                (Some(key), _) if plan.keeps_rows() => (&mut found.rows, key),
                (Some(key), _) => (&mut found.keys, key),
                (None, Some(marker)) if plan.users_markers && !Markers::is_any_streams(marker) => {
                    (&mut found.markers, Key::of_users_marker(marker))
                }
                _ => {
                    found.others += 1;
                    return Ok(());
                }
            };
            found.latest = found.latest.max(Some(usage.start));
            spool.push(key.value(), &key)
        };
        let last = self.now() + FUTURE_MAX;
        let listed = books
            .list(Span { first, last }, accounts, &mut note)
            .await?;
        if let Coverage::None { reason } = &listed {
            return Err(Error::WrongCall(format!(
                "the tenant's usage cannot be listed whole: {reason}. Give `--account` for each account that the \
                 stream has billed, or set its `not_before` past the last usage that was sent"
            )));
        }

        let mut adoption = Adoption {
            stream: stream.into(),
            tenant: books.tenant_name.clone(),
            listed,
            adopted: 0,
            known: 0,
            others: found.others,
            left: Vec::new(),
            unflushed_lost: 0,
        };
        let leased = self
            .wait_for_lease(route.vendor(), &books.tenant_name, is_alone)
            .await?;
        adoption.unflushed_lost = self.do_without(&lost, &mut leased.state(), began);
        let stand_in = Run::new(
            self.new_id(),
            stream,
            Source::default(),
            Origin::Upload,
            plan,
        );
        let recorded = self.record(&leased, &stand_in, found, first, unknown, &mut adoption);
        leased.release_after(recorded).await?;
        Ok(adoption)
    }

    /// Aggregates cannot be adopted, but tables that are lost must not hold the stream up for ever.
    async fn refuse_aggregates(
        &self,
        books: &Books<'_>,
        lost: &[String],
        is_alone: bool,
    ) -> Result<Adoption> {
        let mut refusal = format!(
            "the stream `{}` has aggregates, whose markers do not say which records are in them. Set its `not_before` \
             to the start of a period after the last one that was sent, or go on using the old ledger",
            books.route.stream.name
        );
        if !lost.is_empty() {
            let leased = self
                .wait_for_lease(books.route.vendor(), &books.tenant_name, is_alone)
                .await?;
            let dropping = async { Ok(self.do_without(lost, &mut leased.state(), self.now())) };
            let unflushed = leased.release_after(dropping).await?;
            refusal += ". This ledger now does without its lost keys";
            if unflushed > 0 {
                refusal += &format!(
                    ", and without {unflushed} accrued record(s) that are not billed; `accrued/` lists them"
                );
            }
        }
        Err(Error::WrongCall(refusal))
    }

    /// The stream counts as searched only in the commit that holds the index too.
    async fn record(
        &self,
        leased: &LeasedState<'_>,
        stand_in: &Run,
        found: Found,
        first: Timestamp,
        covered: Option<UnknownUsage>,
        adoption: &mut Adoption,
    ) -> Result<()> {
        // Adopting must not be a way round the refusal of a renamed stream or a changed key.
        let mut stream =
            check_stream_change(stand_in, &leased.state()).map_err(Error::WrongCall)?;
        self.adopt_rows(leased, found.rows.sorted()?, adoption)
            .await?;

        let mut new = Vec::new();
        for (keys, kind) in [(found.keys, Kind::Record), (found.markers, Kind::Marker)] {
            let mut adopt = |key, known: Option<KeyEntry>| {
                // An entry of our own knows more than the books do.
                let is_new = known.is_none_or(|known| known.kind.is_free());
                adoption.adopted += u64::from(is_new);
                adoption.known += u64::from(!is_new);
                is_new.then(|| KeyEntry::new(key, kind, 0))
            };
            let mut keys = keys.sorted()?;
            let mut table = leased.new_table();
            while keys.next_key().is_some() {
                let (batch, _) = keys.next_groups(KEYS_PER_LOOK_UP, |_| Ok(()))?;
                leased.write_keys(&mut table, &batch, &mut adopt).await?;
            }
            new.push(table.finish(true).await?);
        }

        if let Some(latest) = found.latest {
            stream.note_usage(latest, &stand_in.plan);
            if adoption.adopted > 0 {
                stream.adopted_until = stream.adopted_until.max(Some(latest));
            }
        }
        if adoption.listed == Coverage::All {
            let last = Timestamp::MAX;
            let listed = Span { first, last };
            stream.searched = Some(listed.join(stream.searched.unwrap_or(listed)));
        }
        // More may have come to light while the books were read.
        stream
            .unknown
            .take_if(|unknown| covered.as_ref() == Some(unknown));
        {
            let mut state = leased.state();
            let streams = &mut state.tenant_mut().streams;
            streams.insert(stand_in.plan.first_name.clone(), stream);
            let left = streams.values().filter(|stream| stream.unknown.is_some());
            adoption.left = left.map(|stream| stream.name.clone()).collect();
        }
        leased.add_new_tables(new).await
    }

    /// A row's key is its file's stem and its ordinal, so each file's rows stand together.
    async fn adopt_rows(
        &self,
        leased: &LeasedState<'_>,
        mut rows: InOrder<Key>,
        adoption: &mut Adoption,
    ) -> Result<()> {
        let next_stem = |rows: &InOrder<Key>| Some(Key::from_value(rows.next_key()?).numbered(0));
        while let Some(stem) = next_stem(&rows) {
            let mut billed = Numbers::default();
            while next_stem(&rows) == Some(stem) {
                billed.extend(rows.next().transpose()?.map(Key::number));
            }
            let mut known = match BilledRows::read(self, leased.id, stem).await {
                Err(Error::Unreadable(_)) => BilledRows::none(leased.id, stem),
                known => known?,
            };
            adoption.known += billed.intersection_len(&known.ordinals);
            adoption.adopted += billed.difference_len(&known.ordinals);
            if billed.is_subset(&known.ordinals) {
                continue;
            }
            *known.ordinals |= billed.0;
            let change = known.store(self).await?;
            leased.state().commit_together(vec![change]);
            leased.save().await?;
        }
        Ok(())
    }
}
