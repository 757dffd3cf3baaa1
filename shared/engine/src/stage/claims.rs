//! Gives each record its key, and gathers what the run will claim.

use std::io;

use jiff::Timestamp;
use meterpost_core::{Decimal, KeyKind, Mapped, OtherSpellings};

use super::beginnings::Beginnings;
use super::digest::Digest;
use crate::identity::{key_of_values, mended_key, source_stem};
use crate::keys::{
    Claim, ClaimSorter, Fingerprint, KeyEntry, KeyTable, Kind, StoredClaim, TableStore,
    TableWriter, Version,
};
use crate::stored::manifest::Occurrences;

use crate::stored::run::{Plan, Run};
use crate::vendor::Shape;
use crate::{Key, Result};

/// Only a replay's keys can be out of order, and no replay holds this many copies of one row.
const KIN_MAX: usize = 1 << 16;

pub struct Claims {
    sorter: ClaimSorter,
    /// A query claims nothing.
    is_query: bool,
    stem: Key,
    /// Only of a whole file under `key: source`.
    beginnings: Option<Beginnings>,
    /// When the current rows' source was written.
    pub written: Option<Timestamp>,
    pub digest: Digest,
    buffer: Vec<u8>,
}

pub struct Claimant<'a> {
    pub ordinal: u32,
    pub mapped: &'a Mapped,
    pub standing: Standing<'a>,
    /// After `multiply` and `divide`, before rounding.
    pub quantity: Option<Decimal>,
    /// What [`Mapped::write_identity`] gives, if that is known already.
    pub billed_to: Option<&'a [u8]>,
    /// From [`Claims::row_key`].
    pub row_key: Option<Key>,
    /// The key that a replayed record keeps.
    pub identity: Option<Key>,
    /// The key of the error that it replays, where a fix has made it another piece.
    pub replaces: Option<Key>,
    /// A person has changed its row for a replay.
    pub is_fixed: bool,
}

#[derive(Clone, Copy)]
pub enum Standing<'a> {
    Filtered,
    Rejected,
    /// As in [`WireForm`](crate::stored::row::WireForm).
    Sendable {
        members: &'a [u8],
        marker: &'a str,
    },
}

impl Claims {
    pub fn new(run: &Run, shape: Shape) -> Self {
        Self {
            sorter: ClaimSorter::default(),
            is_query: shape == Shape::Queries,
            stem: source_stem(&run.plan.first_name, run.source.hash),
            beginnings: (run.plan.key == KeyKind::Source
                && !run.is_replay()
                && shape != Shape::Queries)
                .then(Beginnings::default),
            written: run.source.written,
            digest: Digest::default(),
            buffer: Vec::new(),
        }
    }

    #[inline]
    pub fn note_row(&mut self, number: u32, content: impl FnOnce() -> Key) {
        if let Some(beginnings) = &mut self.beginnings {
            beginnings.note(number, content);
        }
    }

    /// What the keys of a row's records are made from. Under `key: content` it needs `content`.
    #[inline]
    pub fn row_key(
        &self,
        plan: &Plan,
        row: u32,
        values: Option<&[u8]>,
        content: Option<Key>,
    ) -> Option<Key> {
        let first_name = plan.first_name.as_bytes();
        match &plan.key {
            KeyKind::Source => (!plan.keeps_rows()).then(|| self.stem.numbered(row)),
            KeyKind::Fields(_) => Some(key_of_values(&plan.first_name, values?)),
            KeyKind::Content => Some(Key::of("content", &[first_name, &content?.0]).numbered(0)),
        }
    }

    /// The record's key. `None`: it follows from the file and the ordinal, as under `key: source`.
    #[inline(always)]
    pub fn claim(&mut self, plan: &Plan, claimant: &Claimant<'_>) -> io::Result<Option<Key>> {
        let Claimant {
            ordinal, mapped, ..
        } = *claimant;
        let own = claimant.row_key.map(|key| key.of_part(mapped.part()));
        let row_key = claimant.identity.filter(|_| !plan.keeps_rows()).or(own);
        let of_source = || plan.keeps_rows().then(|| self.stem.numbered(ordinal));
        let Some(key) = row_key.or_else(of_source).filter(|_| !self.is_query) else {
            return Ok(row_key);
        };
        let (kind, marker) = match claimant.standing {
            Standing::Sendable { marker, .. } => (Kind::Record, marker),
            Standing::Rejected => (Kind::Probe, ""),
            Standing::Filtered => return Ok(row_key),
        };
        let is_keyed_by_content = plan.key == KeyKind::Content;
        let mut claim = Claim {
            entry: KeyEntry {
                fingerprint: fingerprint(plan, claimant, &mut self.buffer),
                minute: mapped.start().map_or(0, KeyEntry::minute_of),
                version: self.version(plan, mapped),
                is_fixed: claimant.is_fixed,
                ..KeyEntry::new(key, kind, ordinal)
            },
            is_unnumbered: is_keyed_by_content && claimant.identity.is_none(),
        };
        if !marker.is_empty() {
            claim.entry.fingerprint = claim.entry.fingerprint.kept_under(marker.as_bytes());
            self.claim_marker(claim, marker)?;
        }
        self.sorter.push(claim)?;
        if kind == Kind::Probe {
            return Ok(row_key);
        }
        self.digest.add(&claim.entry);
        if plan.overwrite && !plan.versioned {
            let seen = Key::of("seen", &[&key.0, &self.buffer]);
            self.sorter.push(beside(claim, seen, Kind::Seen))?;
        }
        if claimant.identity.is_some() {
            let unnumbered = if is_keyed_by_content {
                key.numbered(0)
            } else {
                key
            };
            if let Some(own) = own.filter(|own| *own != unnumbered) {
                self.sorter.push(alias(claim, own, is_keyed_by_content))?;
            }
            if is_keyed_by_content {
                self.sorter
                    .push(beside(claim, mended_key(key), Kind::Mended))?;
            }
            if let Some(replaced) = claimant.replaces {
                self.sorter.push(alias(claim, replaced, false))?;
            }
        }
        if let KeyKind::Fields(_) = plan.key {
            self.look_for_other_spellings(plan, claim, mapped)?;
        }
        Ok(row_key)
    }

    #[inline]
    fn version(&self, plan: &Plan, mapped: &Mapped) -> Version {
        let field = mapped.version().and_then(|field| field.try_into().ok());
        match (field, self.written) {
            (Some(field), _) => Version::Field(field),
            (None, Some(written)) if plan.overwrite => {
                Version::Written(written.as_nanosecond().try_into().unwrap_or(0))
            }
            _ => Version::None,
        }
    }

    #[inline]
    fn look_for_other_spellings(
        &mut self,
        plan: &Plan,
        record: Claim,
        mapped: &Mapped,
    ) -> io::Result<()> {
        let mut spellings = OtherSpellings::of(mapped.key().unwrap_or_default());
        while let Some(values) = spellings.write_next(&mut self.buffer) {
            let key = key_of_values(&plan.first_name, values).of_part(mapped.part());
            // A fix may have changed only the spelling.
            if key != record.entry.key {
                let entry = KeyEntry {
                    key,
                    kind: Kind::Spelling,
                    ..record.entry
                };
                self.sorter.push(Claim { entry, ..record })?;
            }
        }
        Ok(())
    }

    /// A flush's keys are new by their making. Claiming them lets the index say which are billed.
    pub fn claim_difference(&mut self, key: Key, ordinal: u32, start: Timestamp) -> io::Result<()> {
        let entry = KeyEntry {
            minute: KeyEntry::minute_of(start),
            ..KeyEntry::new(key, Kind::Record, ordinal)
        };
        self.sorter.push(Claim {
            entry,
            is_unnumbered: false,
        })
    }

    fn claim_marker(&mut self, record: Claim, marker: &str) -> io::Result<()> {
        let KeyEntry { key, ordinal, .. } = record.entry;
        // Equal rows share a key until they are numbered, and still may not share a marker.
        let owner = if record.is_unnumbered {
            key.numbered(ordinal)
        } else {
            key
        };
        let mut claim = beside(record, Key::of_users_marker(marker), Kind::Marker);
        claim.entry.fingerprint = Fingerprint::of_owner(&owner.0);
        self.sorter.push(claim)
    }

    pub async fn finish(
        mut self,
        plan: &Plan,
        work: &TableStore,
    ) -> Result<(KeyTable, Occurrences)> {
        for entry in
            (self.beginnings.iter()).flat_map(|file| file.entries(&plan.first_name, self.stem))
        {
            self.sorter.push(Claim {
                entry,
                is_unnumbered: false,
            })?;
        }
        let mut writer = TableWriter::new(work, "claims".into());
        let mut numbering = Numbering::default();
        let mut sorted = self.sorter.finish();
        while let Some(mut claims) = sorted.next_batch()? {
            while numbering.write_until_full(&mut claims, &mut writer) {
                writer.flush().await?;
            }
        }
        numbering.end_kin();
        while numbering.write_until_full(&mut std::iter::empty(), &mut writer) {
            writer.flush().await?;
        }
        Ok((writer.finish(true).await?, numbering.occurrences))
    }
}

/// Another key that a record claims.
fn beside(record: Claim, key: Key, kind: Kind) -> Claim {
    Claim {
        entry: KeyEntry {
            minute: record.entry.minute,
            ..KeyEntry::new(key, kind, record.entry.ordinal)
        },
        is_unnumbered: false,
    }
}

fn alias(Claim { entry, .. }: Claim, key: Key, is_unnumbered: bool) -> Claim {
    Claim {
        entry: KeyEntry {
            key,
            kind: Kind::Alias,
            fingerprint: entry.fingerprint.kept_under(&entry.key.0),
            // The fixed row is the one that has this key.
            is_fixed: false,
            ..entry
        },
        is_unnumbered,
    }
}

/// Under `key: content`, gives each of some equal rows the count of those before it.
#[derive(Default)]
struct Numbering {
    stem: Key,
    count: u32,
    /// The claims that share `stem`. A replay mixes kept keys with those numbered here, which can
    /// upset their order.
    kin: Vec<KeyEntry>,
    /// Those that have been numbered and are still to be written, the next one last.
    numbered: Vec<KeyEntry>,
    occurrences: Occurrences,
}

impl Numbering {
    /// `true`: the writer's chunk is full, and there may be more.
    fn write_until_full<'a>(
        &mut self,
        claims: &mut impl Iterator<Item = StoredClaim<'a>>,
        writer: &mut TableWriter<'_>,
    ) -> bool {
        loop {
            while let Some(entry) = self.numbered.pop() {
                if writer.push(entry) {
                    return true;
                }
            }
            let Some(claim) = claims.next() else {
                return false;
            };
            if self.kin.is_empty() && !claim.is_unnumbered {
                if writer.push_stored(claim.entry) {
                    return true;
                }
                continue;
            }
            if claim.entry.key().numbered(0) != self.stem || self.kin.len() >= KIN_MAX {
                self.end_kin();
            }
            self.add(claim.decode());
        }
    }

    fn end_kin(&mut self) {
        self.kin.sort_by_key(|entry| entry.key.value());
        self.numbered.extend(self.kin.drain(..).rev());
    }

    fn add(
        &mut self,
        Claim {
            mut entry,
            is_unnumbered,
        }: Claim,
    ) {
        let stem = entry.key.numbered(0);
        if std::mem::replace(&mut self.stem, stem) != stem {
            self.count = 0;
        }
        if is_unnumbered {
            entry.key = entry.key.numbered(self.count);
            if entry.kind != Kind::Alias {
                self.occurrences.set(entry.ordinal, self.count);
            }
            self.count += 1;
        }
        self.kin.push(entry);
    }
}

/// A rejected record has one too, of what could be read. Under `overwrite`, this leaves the whole
/// record in `out`. Stored keys hold these hashes, so the bytes may not change.
#[inline(always)]
fn fingerprint(plan: &Plan, claimant: &Claimant<'_>, out: &mut Vec<u8>) -> Fingerprint {
    let Claimant {
        mapped, quantity, ..
    } = *claimant;
    let start = mapped.start().map_or(0, Timestamp::as_millisecond);
    let end = mapped.end().map_or(start, Timestamp::as_millisecond);

    restart_with(quantity, out);
    out.extend_from_slice(&start.to_le_bytes());
    let after_start = out.len();
    match claimant.billed_to {
        Some(identity) => out.extend_from_slice(identity),
        None => mapped.write_identity(out),
    }
    let after_identity = out.len();
    out.extend_from_slice(&end.to_le_bytes());
    out.push(quantity.is_some().into());
    if let Some(counted) = mapped.of() {
        out.extend_from_slice(counted);
    }
    let bill = Fingerprint::hash(out);

    match (&plan.key, claimant.standing) {
        (KeyKind::Source, _) => {
            return Fingerprint {
                bill,
                ..Fingerprint::ANY
            };
        }
        (KeyKind::Content, _) => restart_with(mapped.raw_quantity(), out),
        (_, Standing::Sendable { members, .. }) if plan.overwrite => {
            out.truncate(after_start);
            out.extend_from_slice(&end.to_le_bytes());
            out.extend_from_slice(members);
        }
        _ => out.truncate(after_identity),
    }
    Fingerprint {
        bill,
        basic: Fingerprint::hash(out),
        place: 0,
    }
}

#[inline]
fn restart_with(quantity: Option<Decimal>, out: &mut Vec<u8>) {
    let (mantissa, scale) = quantity.map_or((0, 0), Decimal::parts);
    out.clear();
    out.extend_from_slice(&mantissa.to_le_bytes());
    out.push(scale);
}
