//! Staging reads a whole source into work files and then commits it as a run. Nothing is sent
//! before that commit, and any number of stagers may work at once.

mod accruals;
mod beginnings;
mod claims;
mod configuration;
mod digest;
mod flush;
mod replayed;
mod rows;
mod splitter;
mod stager;
mod tables;
mod unmapped;

use std::collections::BTreeMap;
use std::io::{Seek, SeekFrom};

use jiff::Timestamp;
use meterpost_core::KeyKind;
use meterpost_formats::limits::check_file_size;
use meterpost_formats::{InputOptions, JsonRecords, Reader, Refusal, file_hash, path_hash};

pub(crate) use self::replayed::Replayed;
pub use self::stager::RECORDS_MAX;
pub(crate) use self::stager::Stager;
pub(crate) use self::tables::CurrentRoute;
use crate::ports::{Change, Expect};
use crate::setup::Route;
use crate::stored::open::{self, Handover, Open};
use crate::stored::row::Carried;
use crate::stored::run::{Origin, Phase, Plan, Run, Source};
use crate::stored::work::RunFolder;
use crate::stored::{DocumentId, Revised, missing_files};
use crate::{Engine, Error, Key, Receipt, Result, RunId};

/// For each of a stager's two sorters: rows and claims.
const SORT_MEMORY_BYTES: usize = 16 << 20;
/// Rows that are sorted wait for nothing while they are read, so a host's deadline could not end that.
const RECORDS_PER_YIELD: u32 = 4096;

/// The stream in the receipt of a file that belongs to none.
pub const UNROUTED: &str = "_unrouted";

/// How a file arrived.
#[derive(Debug, Clone, Copy)]
pub struct Arrival<'a> {
    /// As receipts show it. Its ending hints at the format.
    pub name: &'a str,
    /// Its full path, or its bucket and key.
    pub place: &'a str,
    /// Names this very upload (place and version), if it may be announced more than once.
    pub upload: Option<&'a str>,
    /// When it was last changed. Under `overwrite` without `version`, this orders corrections.
    pub written: Option<Timestamp>,
    /// Whose command uploaded it, by that command's own word.
    pub by: Option<&'a str>,
}

#[derive(Debug, Clone)]
pub struct Message<'a> {
    pub id: &'a str,
    /// As [`Arrival::written`].
    pub sent: Option<Timestamp>,
    /// JSON objects, as [`meterpost_formats::message_records`] gives them.
    pub records: Vec<&'a str>,
}

/// A stream's open runs by their files' content, so that repeating a command goes on with them.
#[derive(Debug, Default)]
pub struct Unfinished(BTreeMap<Key, Receipt>);

impl Unfinished {
    pub fn has_run_from_before(&self, time: Timestamp) -> bool {
        self.0.values().any(|receipt| receipt.run.time() < time)
    }
}

/// Why reading a source ended early.
pub(crate) enum StageError {
    Refused(String),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for StageError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl StageError {
    fn unreadable(refusal: Refusal) -> Self {
        if refusal.is_io {
            Self::Failed(Error::store("read the file", refusal))
        } else {
            Self::Refused(refusal.reason)
        }
    }

    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Refused(reason) => Error::WrongCall(reason),
            Self::Failed(error) => error,
        }
    }
}

impl Arrival<'_> {
    pub(crate) fn source(&self) -> Source {
        Source {
            name: self.name.into(),
            place: Key::of("place", &[self.place.as_bytes()]),
            written: self.written,
            by_command: self.upload.is_none(),
            ..Source::default()
        }
    }
}

fn upload_document(upload: &str) -> DocumentId {
    DocumentId::new("uploads", Key::of("upload", &[upload.as_bytes()]))
}

impl Engine {
    /// Makes a run of a file, or refuses it. Unless the receipt says `refused`, a delivery is due.
    pub async fn stage_file(
        &self,
        stream: &str,
        arrival: Arrival<'_>,
        file: Box<dyn meterpost_formats::Source>,
        unfinished: &Unfinished,
    ) -> Result<Receipt> {
        let route = self.setup.route(stream)?;
        let (hash, file) = match hash_content(route, &route.plan(self.now()), arrival.name, file) {
            Ok(hashed) => hashed,
            Err(halt) => return self.give_up(self.new_id(), route, arrival, halt).await,
        };
        let source = Source {
            hash,
            ..arrival.source()
        };
        if let Some(receipt) = unfinished.0.get(&source.hash) {
            return Ok(receipt.clone());
        }
        let current = self.current_route(route).await;
        let route = current.as_deref().unwrap_or(route);
        // Refused or not, it keeps its place among the files that are read beside it.
        let id = self.new_id();
        let mut run = self.new_run(id, route, source, Origin::Upload);
        run.by = self.sender(arrival);
        let folder = run.work.folder.clone();
        let staged = match &current {
            Ok(_) => self.read_file(route, run, file).await,
            Err(fault) => (self.hold_source(run, file, fault).await).map_err(StageError::Failed),
        };
        match staged {
            Ok(run) => self.commit_upload(run, arrival).await,
            Err(halt) => {
                // Best effort: the daily sweep finds what this leaves.
                let _ = self.clear(folder.as_ref()).await;
                self.give_up(id, route, arrival, halt).await
            }
        }
    }

    async fn give_up(
        &self,
        id: RunId,
        route: &Route,
        arrival: Arrival<'_>,
        halt: StageError,
    ) -> Result<Receipt> {
        match halt {
            StageError::Refused(reason) => {
                let plan = route.plan(self.now());
                let run = Run::new(
                    id,
                    &route.stream.name,
                    arrival.source(),
                    Origin::Upload,
                    plan,
                );
                self.commit_refused(run, arrival, &reason).await
            }
            StageError::Failed(error) => Err(error),
        }
    }

    pub(crate) async fn read_file(
        &self,
        route: &Route,
        run: Run,
        file: Box<dyn meterpost_formats::Source>,
    ) -> Result<Run, StageError> {
        let name = run.source.name.clone();
        let options = InputOptions {
            counts_framing: numbers_rows(&run.plan),
            ..route.stream.input.options.clone()
        };
        let mut reader = Reader::open(file, &name, &options, route.mapping.wanted())
            .map_err(StageError::unreadable)?;
        let mut stager = Stager::new(self, route, run);
        let mut unyielded = 0;
        while let Some(record) = reader.next_record().map_err(StageError::unreadable)? {
            stager.push_read(record)?;
            if stager.has_segments() {
                stager.store_segments().await?;
            }
            unyielded += 1;
            if unyielded == RECORDS_PER_YIELD {
                unyielded = 0;
                self.ports.observer.reading(&name, stager.records());
                tokio::task::yield_now().await;
            }
        }
        let skipped_files = reader.skipped_members();
        drop(reader);
        let mut run = stager.finish().await?;
        run.source = Source {
            records: run.tally.rows(),
            skipped_files,
            ..run.source
        };
        Ok(run)
    }

    /// Gives a file that cannot be read, or that belongs to no stream, its `refused` receipt.
    pub async fn refuse_file(
        &self,
        vendor: &str,
        stream: Option<&str>,
        arrival: Arrival<'_>,
        reason: &str,
    ) -> Result<Receipt> {
        let now = self.now();
        let route = stream.map(|stream| self.setup.route(stream)).transpose()?;
        let plan = route.map_or_else(|| Plan::nowhere(vendor), |route| route.plan(now));
        let run = Run::new(
            self.new_id(),
            stream.unwrap_or(UNROUTED),
            arrival.source(),
            Origin::Upload,
            plan,
        );
        self.commit_refused(run, arrival, reason).await
    }

    fn sender(&self, arrival: Arrival<'_>) -> Option<String> {
        arrival.by.map(String::from).or(self.person.clone())
    }

    async fn commit_refused(
        &self,
        run: Run,
        arrival: Arrival<'_>,
        reason: &str,
    ) -> Result<Receipt> {
        let run = Run {
            phase: Phase::Closed,
            refusal: Some(reason.into()),
            by: self.sender(arrival),
            finished: Some(self.now()),
            ..run
        };
        self.commit_upload(run, arrival).await
    }

    /// The run that this upload has already become. A host asks before it fetches the file.
    pub async fn staged_before(&self, upload: &str) -> Result<Option<Receipt>> {
        let Some(Revised { data: id, .. }) = upload_document(upload).get(self.ledger()).await?
        else {
            return Ok(None);
        };
        let (_, run) = self
            .find_run(id)
            .await?
            .ok_or_else(|| Error::Unreadable(format!("run {id} is missing from the ledger")))?;
        let receipt = run.data.receipt(self.now());
        if run.data.refusal.is_some() && receipt.is_finished() {
            // Its stager may have died between the commit and the receipt.
            self.write_receipt(&receipt).await?;
        }
        Ok(Some(receipt))
    }

    pub async fn unfinished(&self, stream: &str) -> Result<Unfinished> {
        let plan = self.setup.route(stream)?.plan(self.now());
        let open = Open::read(self.ledger(), &plan.vendor).await?;
        let runs = open.runs.values().map(|run| &run.data).filter(|run| {
            let same_way = run.stream == stream && run.plan.address == plan.address;
            same_way && run.origin == Origin::Upload && run.reopenings == 0 && run.refusal.is_none()
        });
        Ok(Unfinished(
            runs.map(|run| (run.source.hash, open.receipt(run, self.now())))
                .collect(),
        ))
    }

    /// Makes one run of a batch of messages. A bad record is rejected alone.
    pub async fn stage_messages(&self, stream: &str, messages: &[Message<'_>]) -> Result<Receipt> {
        let route = self.setup.route(stream)?;
        if !route.takes_messages() {
            return Err(Error::WrongCall(format!(
                "stream `{stream}` needs `key: [fields]` to take messages"
            )));
        }
        let texts: Vec<&[u8]> = messages
            .iter()
            .flat_map(|message| &message.records)
            .map(|text| text.as_bytes())
            .collect();
        let name = match messages {
            [only] => format!("message {}", only.id),
            _ => format!("{} messages", messages.len()),
        };
        let source = Source {
            name,
            hash: Key::of("messages", &texts),
            records: texts.len() as u64,
            messages: true,
            written: messages.iter().filter_map(|message| message.sent).min(),
            ..Source::default()
        };
        let current = self.current_route(route).await;
        let route = current.as_deref().unwrap_or(route);
        let run = self.new_run(self.new_id(), route, source, Origin::Upload);
        let run = match &current {
            Ok(_) => self.read_messages(route, run, messages).await?,
            Err(fault) => self.hold_messages(run, messages, fault).await?,
        };
        self.commit_new(run).await
    }

    async fn read_messages(
        &self,
        route: &Route,
        run: Run,
        messages: &[Message<'_>],
    ) -> Result<Run> {
        let mut stager = Stager::new(self, route, run);
        let mut parser = JsonRecords::new(route.mapping.wanted());
        for message in messages {
            for (text, line) in message.records.iter().zip(1..) {
                stager
                    .push_message(parser.parse(text.as_bytes(), line), message)
                    .map_err(StageError::into_error)?;
            }
            stager.store_segments().await?;
        }
        stager.finish().await
    }

    /// Makes a run of a hand-over that waits with `vendor`. `false`: another stager took it first.
    pub(crate) async fn stage_handover(
        &self,
        route: &Route,
        vendor: &str,
        Revised {
            revision,
            data: handover,
        }: &Revised<Handover>,
    ) -> Result<bool> {
        let current = self.current_route(route).await?;
        let route = &*current;
        let mut run = self.new_run(
            handover.run,
            route,
            handover.source.clone(),
            Origin::Handover(handover.parent),
        );
        run.work.handover = Some(handover.folder.clone());
        let (mut stager, parts) = (Stager::new(self, route, run), self.folder(&handover.folder));
        let mut parser = JsonRecords::new(route.mapping.wanted());
        let mut records = 0;
        for name in parts.names("").await? {
            let part = parts.get_lines(&name).await?;
            for carried in Carried::lines(&part) {
                records += 1;
                stager
                    .push_carried(&mut parser, &carried?, None)
                    .map_err(StageError::into_error)?;
            }
            stager.store_segments().await?;
        }
        if handover.records.is_some_and(|expected| expected != records) {
            return Err(missing_files(&parts.prefix));
        }
        let claim = open::document(vendor, open::HANDOVER, handover.run)
            .delete(Expect::Revision(*revision));
        self.commit_run(&stager.finish().await?, vec![claim]).await
    }

    pub(crate) fn new_run(&self, id: RunId, route: &Route, source: Source, origin: Origin) -> Run {
        let plan = Plan {
            configuration: self.setup.hash,
            ..route.plan(self.now())
        };
        self.with_folder(Run::new(id, &route.stream.name, source, origin, plan))
    }

    fn with_folder(&self, mut run: Run) -> Run {
        let parent = format!("work/{}", run.plan.vendor);
        run.by.clone_from(&self.person);
        run.work.folder = Some(RunFolder::new(
            &parent,
            run.id,
            format_args!(".{}", self.new_id()),
        ));
        run
    }

    async fn commit_upload(&self, run: Run, arrival: Arrival<'_>) -> Result<Receipt> {
        let Some(upload) = arrival.upload else {
            return self.commit_new(run).await;
        };
        if self
            .commit_run(
                &run,
                vec![upload_document(upload).put(Expect::Absent, self.random(), &run.id)],
            )
            .await?
        {
            return self.announce(&run).await;
        }
        let winner = self
            .staged_before(upload)
            .await?
            .ok_or_else(|| id_taken(&run))?;
        if winner.run != run.id {
            self.clear(run.work.folder.as_ref()).await?;
        }
        Ok(winner)
    }

    pub(crate) async fn commit_new(&self, run: Run) -> Result<Receipt> {
        if !self.commit_run(&run, Vec::new()).await? {
            return Err(id_taken(&run));
        }
        self.announce(&run).await
    }

    /// One attempt only, and the files stay after an error: the commit may have happened, and a
    /// repeat could bring back a run that has since been delivered.
    pub(crate) async fn commit_run(&self, run: &Run, claims: Vec<Change>) -> Result<bool> {
        self.keep_configuration().await?;
        let document_id = if run.phase == Phase::Closed {
            Run::history_document(run.id)
        } else {
            Run::open_document(&run.plan.vendor, run.id)
        };
        let changes: Vec<_> = claims
            .into_iter()
            .chain([document_id.put(Expect::Absent, self.random(), run)])
            .collect();
        self.ledger().commit(&changes).await
    }

    /// An open run's receipt is the deliverer's to write: ours could land after the final one.
    async fn announce(&self, run: &Run) -> Result<Receipt> {
        let receipt = run.receipt(self.now());
        if receipt.is_finished() {
            self.ports.observer.finished(&receipt);
            self.write_receipt(&receipt).await?;
        }
        Ok(receipt)
    }
}

pub(crate) fn id_taken(run: &Run) -> Error {
    Error::store(
        "commit the run",
        format_args!("its id {} is taken; try again", run.id),
    )
}

/// Whether a row's number in its file can be its key, here or further on.
fn numbers_rows(plan: &Plan) -> bool {
    plan.key == KeyKind::Source || plan.then.is_some() || plan.responses_stream.is_some()
}

/// Gives the file back, to be read.
pub(crate) fn hash_content(
    route: &Route,
    plan: &Plan,
    name: &str,
    mut file: Box<dyn meterpost_formats::Source>,
) -> Result<(Key, Box<dyn meterpost_formats::Source>), StageError> {
    let failed = |cause| Error::store("read the file", cause);
    let size = file.seek(SeekFrom::End(0)).map_err(failed)?;
    check_file_size(size).map_err(StageError::unreadable)?;
    let hash;
    // Unpacking it twice is worth it only where the hash can stand for its rows.
    if numbers_rows(plan) {
        (hash, file) = file_hash(file).map_err(StageError::unreadable)?;
    } else {
        let mut hasher = blake3::Hasher::new();
        file.rewind().map_err(failed)?;
        hash = hasher.update_reader(&mut *file).map_err(failed)?.finalize();
    }
    let options = &route.stream.input.options;
    let (path, file) =
        path_hash(file, name, options, route.mapping.wanted()).map_err(StageError::unreadable)?;
    let key = match path {
        Some(path) => Key::of("partition", &[hash.as_bytes(), path.as_bytes()]),
        None => Key::from_hash(hash),
    };
    Ok((key, file))
}
