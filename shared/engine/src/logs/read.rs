//! Reads the logs back, a part at a time.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use memchr::memmem;
use meterpost_core::Decimal;
use roaring::RoaringBitmap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Log;
use crate::stored::journal::EventKind;
use crate::stored::part::PiecePlace;
use crate::stored::run::Run;
use crate::stored::work::Folder;
use crate::vendor::{Encode, Usage};
use crate::{Engine, Error, Key, LOG_VERSION, Outcome, Result, RunId};

const PARTS_AT_ONCE: usize = 6;

/// Where a part stands.
pub struct PartName<'a> {
    pub run: &'a Run,
    folder: Folder,
    name: String,
    /// `resolve` wrote it.
    is_resolution: bool,
}

pub struct Part<'a> {
    pub run: &'a Run,
    pub object_key: String,
    bytes: Bytes,
}

#[derive(Deserialize)]
pub struct Line<'a> {
    version: u32,
    pub time: Timestamp,
    pub kind: EventKind,
    /// It repeats a request whose records did not fit in one line.
    #[serde(default)]
    pub continued: bool,
    #[serde(borrow)]
    request: Option<&'a RawValue>,
    pub status: Option<u16>,
    pub latency_ms: Option<u32>,
    pub idempotency_key: Option<String>,
    #[serde(borrow)]
    pub records: Vec<Logged<'a>>,
}

/// A source record's outcome.
#[derive(Deserialize)]
pub struct Logged<'a> {
    pub ordinal: u32,
    pub line: u64,
    pub member: Option<String>,
    #[serde(borrow)]
    pub key: Cow<'a, str>,
    /// With `charges` or `split`: as in [`Part`](crate::stored::part::Part).
    pub row: Option<u32>,
    pub charge: Option<String>,
    piece: Option<Timestamp>,
    #[serde(default)]
    is_first_piece: bool,
    #[serde(default)]
    is_last_piece: bool,
    /// Its place, or its sum's, in the request.
    pub item: Option<usize>,
    marker: Option<String>,
    pub vendor_id: Option<String>,
    /// Its share of a sum.
    pub quantity: Option<Decimal>,
    #[serde(default = "delivered")]
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// These three stand only in the Error log.
    pub identity: Option<Key>,
    pub content: Option<Key>,
    #[serde(borrow)]
    pub record: Option<&'a RawValue>,
}

fn delivered() -> Outcome {
    Outcome::Delivered
}

impl Logged<'_> {
    /// A flush's source record is what it would have sent.
    pub fn unsent_difference(&self, encoder: &dyn Encode, run: &Run) -> Option<Usage> {
        let record = self.record.filter(|_| run.plan.is_flush)?;
        let (head, tail) = encoder.frame();
        let request = format!("{head}{}{tail}", record.get());
        encoder.read_request(&request).ok()?.pop()
    }

    /// Only the Error log says whether it is a session's first or last.
    pub fn piece(&self) -> Option<PiecePlace> {
        Some(PiecePlace {
            period: self.piece?,
            is_first: self.is_first_piece,
            is_last: self.is_last_piece,
        })
    }

    /// For a record that was sent to a biller. The log leaves out a marker that is also the key.
    pub fn marker(&self) -> &str {
        self.marker.as_deref().unwrap_or(&self.key)
    }
}

impl<'a> Line<'a> {
    /// The request's records as usage.
    pub fn usage(&self, encoder: &dyn Encode) -> Result<Vec<Usage>> {
        self.request.map_or(Ok(Vec::new()), |request| {
            encoder
                .read_request(request.get())
                .map_err(Error::Unreadable)
        })
    }

    /// The request's records as JSON objects. A query is one.
    pub fn items(&self, encoder: &dyn Encode) -> Result<Vec<&'a RawValue>> {
        let Some(request) = self.request else {
            return Ok(Vec::new());
        };
        let (head, tail) = encoder.frame();
        let unreadable = || Error::Unreadable("a logged request cannot be read".into());
        let mut rest = (request.get().strip_prefix(head))
            .and_then(|rest| rest.strip_suffix(tail))
            .ok_or_else(unreadable)?;
        let mut items = Vec::new();
        while !rest.is_empty() {
            let mut parser = serde_json::Deserializer::from_str(rest);
            let item = <&RawValue>::deserialize(&mut parser).map_err(|_| unreadable())?;
            rest = rest[item.get().len()..].trim_start_matches(',');
            items.push(item);
        }
        Ok(items)
    }
}

impl Part<'_> {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Found without parsing, so a reply that holds the same name counts too.
    pub fn records_at_most(&self) -> u64 {
        memmem::find_iter(&self.bytes, br#""ordinal":"#).count() as u64
    }

    pub fn lines(&self) -> impl Iterator<Item = Result<Line<'_>>> {
        self.texts().map(|text| self.parse(text))
    }

    /// The lines that hold any of these texts. Searching is far quicker than parsing.
    pub fn lines_with<'a>(
        &'a self,
        needles: &'a [String],
    ) -> impl Iterator<Item = Result<Line<'a>>> {
        let holds = |text: &[u8]| {
            (needles.iter()).any(|needle| memmem::find(text, needle.as_bytes()).is_some())
        };
        self.texts()
            .filter(move |text| holds(text))
            .map(|text| self.parse(text))
    }

    /// What a line names is not in its request.
    pub fn mismatch(&self) -> Error {
        self.damaged("a record is not in its request")
    }

    fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let (bytes, mut start) = (&self.bytes[..], 0);
        let ends = memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]);
        ends.map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end])
            .filter(|text| !text.is_empty())
    }

    fn parse<'a>(&self, text: &'a [u8]) -> Result<Line<'a>> {
        match serde_json::from_slice::<Line>(text) {
            Ok(line) if line.version == LOG_VERSION => Ok(line),
            Ok(line) => Err(Error::Unreadable(format!(
                "the log {} has format version {}, and this release reads version {LOG_VERSION}; upgrade meterpost",
                self.object_key, line.version
            ))),
            Err(cause) => Err(self.damaged(cause)),
        }
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::Unreadable(format!("the log {} is damaged: {cause}", self.object_key))
    }
}

/// Fetches parts in order, a few ahead.
pub fn fetch<'a>(names: Vec<PartName<'a>>) -> BoxStream<'a, Result<Part<'a>>> {
    let fetches: Vec<_> = names.into_iter().map(PartName::fetch).collect();
    stream::iter(fetches).buffered(PARTS_AT_ONCE).boxed()
}

pub async fn ordinals_in(mut parts: BoxStream<'_, Result<Part<'_>>>) -> Result<RoaringBitmap> {
    let mut ordinals = RoaringBitmap::new();
    while let Some(part) = parts.try_next().await? {
        for line in part.lines() {
            ordinals.extend(line?.records.iter().map(|record| record.ordinal));
        }
    }
    Ok(ordinals)
}

impl<'a> PartName<'a> {
    async fn fetch(self) -> Result<Part<'a>> {
        Ok(Part {
            run: self.run,
            bytes: self.folder.get(&self.name).await?,
            object_key: self.folder.key(&self.name),
        })
    }
}

impl Engine {
    /// The parts that these runs have in one log: run by run as given, each run's in order.
    pub(crate) async fn log_parts<'a>(
        &self,
        runs: &[&'a Run],
        log: Log,
    ) -> Result<Vec<PartName<'a>>> {
        // Runs that share a folder share a listing, as ids that are near in time begin alike.
        let mut neighbours = BTreeMap::<_, BTreeMap<RunId, usize>>::new();
        for (place, run) in runs.iter().enumerate() {
            let folder = (&run.stream, format!("{:?}", run.plan.logs), run.id.date());
            neighbours.entry(folder).or_default().insert(run.id, place);
        }
        let mut parts = Vec::new();
        for ((stream, _, date), places) in neighbours {
            let ids: Vec<String> = places.keys().map(RunId::to_string).collect();
            let (first, last) = (&ids[0], &ids[ids.len() - 1]);
            let shared = (first.bytes().zip(last.bytes()))
                .take_while(|(one, other)| one == other)
                .count();
            let any = runs[*places.values().next().expect("a group has a run")];
            let folder = self.log_folder(stream, &any.plan).await?;
            let day = format!("{}/{date}/", log.folder());
            for name in folder.names(&format!("{day}{}", &first[..shared])).await? {
                if let Some((id, part)) = name[day.len()..].split_at_checked(first.len())
                    && let Some(&place) = id.parse().ok().and_then(|id| places.get(&id))
                {
                    let part = PartName {
                        run: runs[place],
                        folder: folder.clone(),
                        is_resolution: part.starts_with("-r"),
                        name,
                    };
                    parts.push((place, part));
                }
            }
        }
        parts.sort_by_key(|(place, _)| *place);
        Ok(parts.into_iter().map(|(_, part)| part).collect())
    }

    pub(crate) async fn read_log<'a>(
        &self,
        runs: &[&'a Run],
        log: Log,
    ) -> Result<BoxStream<'a, Result<Part<'a>>>> {
        Ok(fetch(self.log_parts(runs, log).await?))
    }

    /// The ordinals whose `in_doubt` line a later one supersedes.
    pub(crate) async fn resolved_records(&self, run: &Run) -> Result<RoaringBitmap> {
        let mut resolved = RoaringBitmap::new();
        for log in Log::ALL.into_iter().filter(|_| run.reopenings > 0) {
            let mut names = self.log_parts(&[run], log).await?;
            names.retain(|name| name.is_resolution);
            resolved |= ordinals_in(fetch(names)).await?;
        }
        Ok(resolved)
    }
}
