//! Pairs our records with the vendor's, and says how they differ.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::content::{changes, content_key};
use super::sent::{Ours, Standing};
use super::totals::{BillLine, Totals};
use super::{Counts, Difference, DifferenceKind, Period};
use crate::keys::{KEYS_PER_LOOK_UP, KeyEntry};
use crate::operate::books::Books;
use crate::setup::Route;
use crate::spool::{InOrder, SortedSpool};
use crate::stored::Numbers;
use crate::tenant::billed_rows::BilledRows;
use crate::vendor::{Finding, Item, Usage};
use crate::{Engine, Key, Markers, Result};

#[derive(Serialize, Deserialize)]
pub enum Side {
    Ours(Box<Ours>),
    Theirs(Usage),
}

pub struct Comparer<'a> {
    engine: &'a Engine,
    books: &'a Books<'a>,
    routes: &'a [&'a Route],
    /// Extras that have been reported with other streams, by a hash of their ids.
    pub reported: BTreeSet<Key>,
    /// Other streams are compared next.
    pub adds_to_reported: bool,
    days: Range<Timestamp>,
    lists_unbilled: bool,
    /// In lower case. Empty: all.
    accounts_with_extras: BTreeSet<String>,
    /// What no marker paired, by vendor id.
    leftovers: SortedSpool<Side>,
    /// What no list showed, by time.
    unseen: SortedSpool<Ours>,
    /// What the vendor does not hold under its marker or id, with a note, by content.
    absent: SortedSpool<(Side, Option<String>)>,
    /// Those name their accounts by id.
    has_account_ids: bool,
    unmarked: SortedSpool<Usage>,
    counts: Counts,
    differences: SortedSpool<Difference>,
    pub totals: Totals,
}

impl<'a> Comparer<'a> {
    pub fn new(
        engine: &'a Engine,
        books: &'a Books<'a>,
        routes: &'a [&'a Route],
        days: Range<Timestamp>,
        period: Period<'_>,
    ) -> Self {
        Self {
            engine,
            books,
            routes,
            reported: BTreeSet::new(),
            adds_to_reported: false,
            days,
            lists_unbilled: period.lists_unbilled,
            accounts_with_extras: BTreeSet::new(),
            leftovers: SortedSpool::default(),
            unseen: SortedSpool::default(),
            absent: SortedSpool::default(),
            has_account_ids: false,
            unmarked: SortedSpool::default(),
            counts: Counts::default(),
            differences: SortedSpool::default(),
            totals: Totals::default(),
        }
    }

    pub fn list_extras_only_of(&mut self, accounts: &[String]) {
        self.accounts_with_extras = accounts.iter().map(|name| name.to_lowercase()).collect();
    }

    pub fn finish(self) -> Result<(Counts, InOrder<Difference>, Totals)> {
        Ok((self.counts, self.differences.sorted()?, self.totals))
    }

    /// Keeps a record for the join by vendor id, which finds one whose marker was edited or moved.
    pub fn leave(&mut self, side: Side) -> Result<()> {
        let usage = match &side {
            Side::Ours(ours) => &ours.sent.usage,
            Side::Theirs(usage) => usage,
        };
        let key = match &usage.id {
            Some(id) => Key::of("id", &[id.as_bytes()]).value(),
            None => self.engine.random().into(),
        };
        self.leftovers.push(key, &side)
    }

    pub fn join_by_marker(
        &mut self,
        mut sides: InOrder<Side>,
        other_streams: &BTreeSet<&str>,
    ) -> Result<()> {
        let others: Vec<Markers> = other_streams
            .iter()
            .map(|name| Markers::new(name))
            .collect();
        while let Some(group) = sides.next_group()? {
            let (ours, mut theirs) = split(group);
            let is_others = match &ours {
                Some(ours) => ours.standing == Standing::OtherStream,
                None => (theirs[0].marker.as_deref())
                    .is_some_and(|marker| others.iter().any(|other| other.read(marker).is_some())),
            };
            if is_others {
                theirs.retain(|usage| self.days.contains(&usage.start));
                self.counts.other_streams += theirs.len() as u64;
                continue;
            }
            if let Some(ours) = &ours {
                let sent = &ours.sent.usage;
                theirs.sort_by_key(|usage| (usage.id != sent.id, changes(sent, usage).len()));
            }
            let mut theirs = theirs.into_iter();
            match (ours, theirs.next()) {
                (Some(ours), Some(usage)) => self.pair(ours, usage)?,
                (Some(ours), None) => self.leave(Side::Ours(Box::new(ours)))?,
                (None, usage) => self.leave(Side::Theirs(usage.expect("a group has a record")))?,
            }
            for copy in theirs {
                let note = "another record has the same marker, so this may bill it twice";
                self.extra(copy, Some(note.into()))?;
            }
        }
        Ok(())
    }

    /// `is_busy`: a run of the stream has not logged all that it sent.
    pub async fn join_by_id(&mut self, is_busy: bool) -> Result<()> {
        let mut sides = std::mem::take(&mut self.leftovers).sorted()?;
        let routes = self.routes.iter();
        let markers = Vec::from_iter(routes.clone().map(|route| Markers::new(route.first_name())));
        let users_markers = routes
            .clone()
            .any(|route| route.plan(self.engine.now()).users_markers);
        let mut marked = SortedSpool::default();
        while let Some(group) = sides.next_group()? {
            let (ours, mut theirs) = split(group);
            match (ours, theirs.pop()) {
                (Some(ours), Some(usage)) => self.pair(ours, usage)?,
                (Some(ours), _) if self.days.contains(&ours.sent.usage.start) => {
                    self.unseen.push(in_time_order(&ours.sent.usage), &ours)?
                }
                (None, Some(usage)) => {
                    let key = usage.marker.as_deref().and_then(|marker| {
                        (markers.iter().find_map(|markers| markers.read(marker)))
                            .or(users_markers.then(|| Key::of_users_marker(marker)))
                    });
                    match key {
                        Some(key) => marked.push(key.value(), &(key, usage))?,
                        None if usage.marker.is_none() => self.unmarked.push(0, &usage)?,
                        None => self.extra(usage, None)?,
                    }
                }
                _ => {}
            }
        }
        self.explain(marked.sorted()?, is_busy).await
    }

    /// Asks the keys about records that bear the stream's markers and are in no log for these days.
    async fn explain(&mut self, mut marked: InOrder<(Key, Usage)>, is_busy: bool) -> Result<()> {
        let (vendor, tenant) = (self.books.route.vendor(), self.books.tenant);
        while marked.next_key().is_some() {
            let mut batch = marked.next_batch(KEYS_PER_LOOK_UP)?;
            batch.retain(|(_, usage)| self.days.contains(&usage.start));
            let keys: Vec<Key> = batch.iter().map(|(key, _)| *key).collect();
            let entries = self.engine.find_keys(vendor, tenant, &keys).await?;
            let mut files = BTreeMap::new();
            for ((key, usage), entry) in batch.into_iter().zip(entries) {
                match entry.filter(|entry| !entry.kind.is_free()) {
                    Some(KeyEntry { run: None, .. }) => self.adopted(usage)?,
                    Some(KeyEntry { run: Some(run), .. }) => {
                        let note = format!("run {run} sent it, and no log has it on these days");
                        self.totals.add_theirs(BillLine::of(&usage, None), &usage)?;
                        self.differ(DifferenceKind::Changed, None, Some(usage), Some(note))?;
                    }
                    None if self.is_billed_row(key, &mut files).await? => self.adopted(usage)?,
                    None if is_busy => {
                        let note = "an unfinished run may have just sent it";
                        self.extra(usage, Some(note.into()))?
                    }
                    None => {
                        let note = "this ledger does not know its marker; `meterpost adopt` takes over what another sent";
                        self.extra(usage, Some(note.into()))?
                    }
                }
            }
        }
        Ok(())
    }

    /// Under `key: source` a file's state stands in for its keys. `files` keeps the last one read.
    async fn is_billed_row(&self, key: Key, files: &mut BTreeMap<Key, Numbers>) -> Result<bool> {
        if (self.routes.iter()).all(|route| route.stream.key != meterpost_core::KeyKind::Source) {
            return Ok(false);
        }
        let (stem, tenant) = (key.numbered(0), self.books.tenant);
        if !files.contains_key(&stem) {
            let billed = BilledRows::read(self.engine, tenant, stem).await?;
            *files = BTreeMap::from([(stem, billed.ordinals)]);
        }
        Ok(files[&stem].contains(key.number()))
    }

    /// `is_listed`: all the books were listed, so what a look-up cannot settle is missing.
    pub async fn look_up_the_rest(&mut self, is_listed: bool) -> Result<()> {
        let unclear = match is_listed {
            true => DifferenceKind::Missing,
            false => DifferenceKind::Unchecked,
        };
        let (books, mut unseen) = (self.books, std::mem::take(&mut self.unseen).sorted()?);
        let per_request = books.route.encoder.rules().request_records_max;
        while unseen.next_key().is_some() {
            let batch = unseen.next_batch(per_request * books.reads_at_once())?;
            let items: Vec<Item<'_>> = batch.iter().map(Ours::item).collect();
            let finds: Vec<_> = items
                .chunks(per_request)
                .map(|items| books.find(items))
                .collect();
            let (found, mut batch) = (
                futures::future::try_join_all(finds).await?,
                batch.into_iter(),
            );
            for findings in found {
                for (index, ours) in batch.by_ref().take(per_request).enumerate() {
                    match findings.as_ref().map(|findings| findings[index].clone()) {
                        Ok(Finding::Found { usage, .. }) => self.pair(ours, usage)?,
                        Ok(Finding::Absent) => self.absent(ours, DifferenceKind::Missing, None)?,
                        Ok(Finding::Unclear(why)) => self.absent(ours, unclear, Some(why))?,
                        Err(why) => self.absent(ours, unclear, Some(why.clone()))?,
                    }
                }
            }
        }
        Ok(())
    }

    /// An unmarked record that agrees with a missing one bills it: a person has entered it again,
    /// or the tenant has dropped its marker.
    pub fn join_by_content(&mut self) -> Result<()> {
        let mut sides = std::mem::take(&mut self.absent);
        for usage in std::mem::take(&mut self.unmarked).sorted()? {
            let usage = usage?;
            sides.push(
                content_key(&usage, self.has_account_ids),
                &(Side::Theirs(usage), None),
            )?;
        }
        let mut sides = sides.sorted()?;
        while let Some(key) = sides.next_key() {
            let mut missing = Vec::new();
            while let Some((side, note)) = sides.next_with(key)? {
                match side {
                    Side::Ours(ours) => missing.push((*ours, note)),
                    Side::Theirs(usage) => match missing.pop() {
                        Some((ours, _)) => {
                            self.counts.matched_by_content += 1;
                            self.pair(ours, usage)?;
                        }
                        None => self.extra(usage, None)?,
                    },
                }
            }
            for (ours, note) in missing {
                self.lacking(ours, DifferenceKind::Missing, note)?;
            }
        }
        Ok(())
    }

    fn pair(&mut self, ours: Ours, theirs: Usage) -> Result<()> {
        let sent = &ours.sent.usage;
        let changes = changes(sent, &theirs);
        let sent_within = self.days.contains(&sent.start);
        // One that agrees counts on the day on which it was sent, and under the names that were sent.
        let (held_within, names) = match changes[..] {
            [] => (sent_within, sent),
            _ => (self.days.contains(&theirs.start), &theirs),
        };
        if !sent_within && !held_within {
            return Ok(());
        }
        if held_within {
            self.totals
                .add_theirs(BillLine::of(names, ours.sent.charge.as_deref()), &theirs)?;
        }
        if ours.is_in_doubt() {
            if sent_within {
                self.totals.add_in_doubt(&ours.sent)?;
            }
            let note = format!(
                "the vendor holds it; `meterpost resolve {}` settles it",
                ours.sent.run
            );
            return self.differ(
                DifferenceKind::InDoubt,
                Some(&ours),
                Some(theirs),
                Some(note),
            );
        }
        if sent_within {
            self.totals.add_ours(&ours.sent)?;
        }
        self.note_billing(Some(&ours), &theirs)?;
        if changes.is_empty() {
            self.counts.matched += 1;
            return Ok(());
        }
        let note = Some(changes.join("; "));
        self.differ(DifferenceKind::Changed, Some(&ours), Some(theirs), note)
    }

    fn absent(&mut self, ours: Ours, kind: DifferenceKind, note: Option<String>) -> Result<()> {
        if ours.is_in_doubt() {
            self.totals.add_in_doubt(&ours.sent)?;
            let seen = note.unwrap_or_else(|| "the vendor does not show it".into());
            let note = format!("{seen}; `meterpost resolve {}` settles it", ours.sent.run);
            return self.differ(DifferenceKind::InDoubt, Some(&ours), None, Some(note));
        }
        let usage = &ours.sent.usage;
        if kind == DifferenceKind::Missing {
            self.has_account_ids |= usage.account.is_none();
            let key = content_key(usage, usage.account.is_none());
            return self.absent.push(key, &(Side::Ours(Box::new(ours)), note));
        }
        self.lacking(ours, kind, note)
    }

    fn lacking(&mut self, ours: Ours, kind: DifferenceKind, note: Option<String>) -> Result<()> {
        self.totals.add_ours(&ours.sent)?;
        let is_recent = self.engine.now() < ours.sent.time + self.books.endpoint.connection.settle;
        let recent = || "it was sent less than `settle` ago, so it may yet show".into();
        self.differ(
            kind,
            Some(&ours),
            None,
            note.or_else(|| is_recent.then(recent)),
        )
    }

    fn adopted(&mut self, usage: Usage) -> Result<()> {
        self.counts.adopted += 1;
        self.totals.add_adopted(&usage)?;
        self.totals.add_theirs(BillLine::of(&usage, None), &usage)?;
        self.note_billing(None, &usage)
    }

    fn extra(&mut self, usage: Usage, note: Option<String>) -> Result<()> {
        let wanted = &self.accounts_with_extras;
        let mut names = usage.account.iter().chain(&usage.account_id);
        let is_wanted =
            wanted.is_empty() || names.any(|name| wanted.contains(&name.to_lowercase()));
        if !is_wanted || !self.days.contains(&usage.start) {
            return Ok(());
        }
        let id = usage.id.as_ref().map(|id| Key::of("id", &[id.as_bytes()]));
        if id.is_some_and(|id| self.reported.contains(&id)) {
            return Ok(());
        }
        self.reported.extend(id.filter(|_| self.adds_to_reported));
        self.totals.add_theirs(BillLine::of(&usage, None), &usage)?;
        self.differ(DifferenceKind::Extra, None, Some(usage), note)
    }

    fn note_billing(&mut self, ours: Option<&Ours>, theirs: &Usage) -> Result<()> {
        match theirs.billed {
            Some(true) => {}
            Some(false) if self.lists_unbilled => {
                return self.differ(DifferenceKind::Unbilled, ours, Some(theirs.clone()), None);
            }
            Some(false) => self.counts.unbilled += 1,
            None => self.counts.billing_unknown += 1,
        }
        Ok(())
    }

    fn differ(
        &mut self,
        kind: DifferenceKind,
        ours: Option<&Ours>,
        vendor: Option<Usage>,
        note: Option<String>,
    ) -> Result<()> {
        *match kind {
            DifferenceKind::Missing => &mut self.counts.missing,
            DifferenceKind::Changed => &mut self.counts.changed,
            DifferenceKind::Extra => &mut self.counts.extra,
            DifferenceKind::InDoubt => &mut self.counts.in_doubt,
            DifferenceKind::Unchecked => &mut self.counts.unchecked,
            DifferenceKind::Unbilled => &mut self.counts.unbilled,
        } += 1;
        let usage = (vendor.as_ref().or(ours.map(|ours| &ours.sent.usage))).expect("it has a side");
        let order = (kind as u128) << 64 | in_time_order(usage);
        let difference = Difference {
            kind,
            key: ours.map(|ours| ours.key.clone()).or(usage.marker.clone()),
            vendor_id: usage.id.clone(),
            note,
            sent: ours.map(|ours| ours.sent.clone()),
            vendor,
        };
        self.differences.push(order, &difference)
    }
}

impl Ours {
    fn is_in_doubt(&self) -> bool {
        self.standing == Standing::Sent { is_in_doubt: true }
    }

    pub fn item(&self) -> Item<'_> {
        let usage = &self.sent.usage;
        Item {
            members: self.members.as_bytes(),
            quantity: usage.quantity,
            start: usage.start,
            end: None,
            marker: usage.marker.as_deref().unwrap_or_default(),
            update: false,
        }
    }
}

fn in_time_order(usage: &Usage) -> u128 {
    usage.start.as_millisecond().max(0) as u128
}

/// Our latest version, and each of the vendor's records once.
fn split(group: Vec<Side>) -> (Option<Ours>, Vec<Usage>) {
    let (mut latest, mut theirs) = (None::<Ours>, Vec::<Usage>::new());
    let rank = |ours: &Ours| {
        let is_sent = matches!(ours.standing, Standing::Sent { .. });
        (
            is_sent,
            ours.standing != Standing::OtherStream,
            ours.sent.time,
            ours.sent.run,
        )
    };
    for side in group {
        match (side, &mut latest) {
            (Side::Theirs(usage), _) => theirs.push(usage),
            // The records of a large sum fill several lines.
            (Side::Ours(ours), Some(known)) if rank(&ours) == rank(known) => {
                known.sent.records += ours.sent.records
            }
            (Side::Ours(ours), Some(known)) if rank(&ours) < rank(known) => {}
            (Side::Ours(ours), _) => latest = Some(*ours),
        }
    }
    // Of two listings of one record, the later says whether it is billed.
    theirs.reverse();
    theirs.sort_by(|one, other| one.id.cmp(&other.id));
    theirs.dedup_by(|one, other| one.id.is_some() && one.id == other.id);
    (latest, theirs)
}
