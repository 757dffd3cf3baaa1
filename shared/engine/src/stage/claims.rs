//! Gives each record its key, and gathers what the run will claim.

use std::io;

use meterpost_core::{KeyKind, Mapped};
use xxhash_rust::xxh3::xxh3_128;

use super::SORT_MEMORY_BYTES;
use crate::identity::source_stem;
use crate::keys::{Fingerprint, KeyEntry, KeyTable, Kind, TableStore, TableWriter};
use crate::sorter::Sorter;
use crate::stored::manifest::Occurrences;
use crate::stored::row::{StagedRow, Treatment, WireForm};
use crate::stored::run::{Plan, Run};
use crate::vendor::Shape;
use crate::{Key, Result};

pub struct Claims {
    /// A query claims nothing.
    sorter: Option<Sorter>,
    stem: Key,
    buffer: Vec<u8>,
}

pub struct Claimant<'a> {
    pub row: &'a StagedRow<'a>,
    pub mapped: &'a Mapped,
    /// From [`Claims::row_key`].
    pub row_key: Option<Key>,
    /// The key that a replayed record keeps.
    pub identity: Option<Key>,
    /// The key of the error that it replays, where a fix has made it another piece.
    pub replaces: Option<Key>,
}

/// Follows an entry through the sorter: its key lacks the count of earlier equal rows.
const UNNUMBERED: u8 = 1;

impl Claims {
    pub fn new(run: &Run, shape: Shape) -> Self {
        let sorter = (shape != Shape::Queries).then(|| Sorter::new(SORT_MEMORY_BYTES));
        Self {
            sorter,
            stem: source_stem(&run.plan.first_name, run.source.hash),
            buffer: Vec::new(),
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
            KeyKind::Fields(_) => Some(Key::of("key", &[first_name, values?])),
            KeyKind::Content => Some(Key::of("content", &[first_name, &content?.0]).numbered(0)),
        }
    }

    /// The record's key. `None`: it follows from the file and the ordinal, as under `key: source`.
    pub fn claim(&mut self, plan: &Plan, claimant: &Claimant<'_>) -> io::Result<Option<Key>> {
        let Claimant {
            row,
            mapped,
            row_key,
            identity,
            replaces,
        } = *claimant;
        let own = row_key.map(|key| key.of_part(mapped.part()));
        let key = identity.filter(|_| !plan.keeps_rows()).or(own);
        let Some(sorter) = &mut self.sorter else {
            return Ok(key);
        };
        let mut push = |entry: KeyEntry, flags: u8| {
            let mut payload = [flags; KeyEntry::BYTES - 15];
            payload[1..].copy_from_slice(&entry.to_bytes()[16..]);
            sorter.push((entry.key.value(), entry.ordinal), &payload)
        };
        let own_flags = if plan.key == KeyKind::Content {
            UNNUMBERED
        } else {
            0
        };
        let flags = if identity.is_some() { 0 } else { own_flags };
        let source_hash = || xxh3_128(row.source).to_le_bytes();

        let wire = match (&row.treatment, key) {
            (Treatment::Send(wire), _) => wire,
            (Treatment::Rejected(_), Some(key)) => {
                push(
                    KeyEntry {
                        version: source_hash(),
                        ..KeyEntry::new(key, Kind::Probe, row.ordinal)
                    },
                    flags,
                )?;
                return Ok(Some(key));
            }
            _ => return Ok(key),
        };
        let minute = (wire.start_ms / 60_000).clamp(1, u32::MAX.into()) as u32;
        let claim = |key, kind| KeyEntry {
            minute,
            ..KeyEntry::new(key, kind, row.ordinal)
        };
        if !wire.marker.is_empty() {
            let owner = key.unwrap_or(self.stem.numbered(row.ordinal));
            // Equal rows share a key until they are numbered, and still may not share a marker.
            let owner = if flags == UNNUMBERED {
                owner.numbered(row.ordinal)
            } else {
                owner
            };
            push(
                KeyEntry {
                    fingerprint: Fingerprint::of(&owner.0),
                    ..claim(Key::of_users_marker(wire.marker), Kind::Marker)
                },
                0,
            )?;
        }
        let Some(key) = key else {
            return Ok(None);
        };
        let mut entry = claim(key, Kind::Record);
        if plan.key != KeyKind::Content {
            describe(plan, row, wire, mapped, &mut self.buffer);
            entry.fingerprint = Fingerprint::of(&self.buffer);
            if !wire.marker.is_empty() {
                entry.fingerprint = entry.fingerprint.kept_under(wire.marker.as_bytes());
            }
            entry.version = mapped
                .version()
                .and_then(|version| version.try_into().ok())
                .unwrap_or_else(source_hash);
            if plan.overwrite && !plan.versioned {
                push(
                    claim(Key::of("seen", &[&key.0, &self.buffer]), Kind::Seen),
                    0,
                )?;
            }
        } else if identity.is_none() {
            // The key knows no decimal mark, so `2` and a German `2.000` share one.
            let (mantissa, scale) = row.raw_quantity.map_or((0, 0), |raw| raw.parts());
            self.buffer.clear();
            self.buffer
                .extend(mantissa.to_le_bytes().into_iter().chain([scale]));
            (entry.fingerprint, entry.version) = (Fingerprint::of(&self.buffer), source_hash());
        }
        push(entry, flags)?;
        let is_same = |own: Key| {
            if own_flags == UNNUMBERED {
                own == key.numbered(0)
            } else {
                own == key
            }
        };
        let own = own.filter(|own| !is_same(*own));
        let aliases = [own.zip(Some(own_flags)), replaces.zip(Some(0))];
        for (alias, flags) in aliases.into_iter().flatten() {
            push(
                KeyEntry {
                    key: alias,
                    kind: Kind::Alias,
                    fingerprint: entry.fingerprint.kept_under(&key.0),
                    ..entry
                },
                flags,
            )?;
        }
        Ok(Some(key))
    }

    pub async fn finish(self, work: &TableStore) -> Result<(KeyTable, Occurrences)> {
        let (mut writer, mut occurrences) = (
            TableWriter::new(work, "claims".into()),
            Occurrences::default(),
        );
        let mut sorted = self.sorter.unwrap_or_else(|| Sorter::new(0)).finish()?;
        let (mut last, mut occurrence) = (None, 0);
        // A replay mixes kept keys with keys numbered here, which can upset the order a little.
        let mut kin: Vec<KeyEntry> = Vec::new();
        loop {
            let next = sorted.next_record()?.map(|((key, _), payload)| {
                let mut bytes = [0; KeyEntry::BYTES];
                bytes[..16].copy_from_slice(&Key::from_value(key).0);
                bytes[16..].copy_from_slice(&payload[1..]);
                (KeyEntry::from_bytes(&bytes), payload[0])
            });
            let stem = next.map(|(entry, _)| entry.key.numbered(0));
            if stem != last || kin.len() >= KIN_MAX {
                kin.sort_by_key(|entry| entry.key.value());
                for entry in kin.drain(..) {
                    if writer.push(entry) {
                        writer.flush().await?;
                    }
                }
            }
            let Some((mut entry, flags)) = next else {
                return Ok((writer.finish(true).await?, occurrences));
            };
            if std::mem::replace(&mut last, stem) != stem {
                occurrence = 0;
            }
            if flags == UNNUMBERED {
                entry.key = entry.key.numbered(occurrence);
                if entry.kind != Kind::Alias {
                    occurrences.set(entry.ordinal, occurrence);
                }
                occurrence += 1;
            }
            kin.push(entry);
        }
    }
}

/// Only a replay's keys can be out of order, and no replay holds this many copies of one row.
const KIN_MAX: usize = 1 << 16;

/// What must agree for a repeat to be a duplicate: what the record bills, or under `overwrite` all of it.
fn describe(
    plan: &Plan,
    row: &StagedRow<'_>,
    wire: &WireForm<'_>,
    mapped: &Mapped,
    out: &mut Vec<u8>,
) {
    let (mantissa, scale) = row.read_quantity(plan).map_or((0, 0), |read| read.parts());
    out.clear();
    out.extend_from_slice(&mantissa.to_le_bytes());
    out.push(scale);
    out.extend_from_slice(&wire.start_ms.to_le_bytes());
    if plan.overwrite {
        out.extend_from_slice(&wire.end_ms.unwrap_or(wire.start_ms).to_le_bytes());
        out.extend_from_slice(wire.members);
    } else {
        mapped.write_identity(out);
    }
}
