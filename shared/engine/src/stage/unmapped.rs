//! A source that cannot be mapped, as a table is missing or faulty, is copied whole into a held run.
//! A delivery stages it once the table is mended.

use std::collections::BTreeMap;
use std::io::{Read, Seek, Write};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Message, StageError};
use crate::ports::Expect;
use crate::stored::hold::{Hold, HoldCause, Word};
use crate::stored::open::Open;
use crate::stored::run::{Run, shortened};
use crate::stored::{Revised, WORK_FILE_VERSION, damaged_work_file};
use crate::{Engine, Error, Result, Route};

const PART_BYTES: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
struct KeptMessage {
    id: String,
    sent: Option<Timestamp>,
    records: Vec<String>,
}

fn part_name(number: u32) -> String {
    format!("source/{number:05}")
}

fn reason(fault: &Error) -> String {
    shortened(format!("it waits for a table: {fault}"))
}

impl Engine {
    /// The run is then ready to commit.
    pub(super) async fn hold_source(
        &self,
        mut run: Run,
        mut source: impl Read + Seek,
        fault: &Error,
    ) -> Result<Run> {
        let failed = |cause| Error::store("read the file", cause);
        let folder = self.folder(run.work.folder()?);
        source.rewind().map_err(failed)?;
        let mut parts = 0;
        loop {
            let mut part = vec![WORK_FILE_VERSION];
            let read = source.by_ref().take(PART_BYTES).read_to_end(&mut part);
            if read.map_err(failed)? == 0 {
                break;
            }
            folder.put_checked(&part_name(parts), part).await?;
            parts += 1;
        }
        run.work.unmapped_parts = Some(parts);
        run.hold = Some(Hold {
            reason: reason(fault),
            causes: [HoldCause::Table].into(),
            word: None,
            words: 0,
        });
        Ok(run)
    }

    pub(super) async fn hold_messages(
        &self,
        run: Run,
        messages: &[Message<'_>],
        fault: &Error,
    ) -> Result<Run> {
        let kept = Vec::from_iter(messages.iter().map(|message| KeptMessage {
            id: message.id.into(),
            sent: message.sent,
            records: message.records.iter().map(|&text| text.into()).collect(),
        }));
        let json = serde_json::to_vec(&kept).expect("messages are text");
        (self.hold_source(run, std::io::Cursor::new(json), fault)).await
    }

    /// Copies a held run's source to a temporary file.
    pub(crate) async fn kept_source(&self, run: &Run) -> Result<std::fs::File> {
        let folder = self.folder(run.work.folder()?);
        let mut file = tempfile::tempfile()?;
        for number in 0..run.work.unmapped_parts.unwrap_or(0) {
            file.write_all(&folder.get_lines(&part_name(number)).await?)?;
        }
        file.rewind()?;
        Ok(file)
    }

    /// Stages the runs whose tables are mended. `true` if the open work may have changed.
    pub(crate) async fn stage_unmapped(
        &self,
        open: &Open,
        last_start: Option<Timestamp>,
        errors: &mut Vec<Error>,
    ) -> bool {
        let mut changed = false;
        let work = async {
            let mut routes = BTreeMap::new();
            for held in open.runs.values() {
                let first_name = &held.data.plan.first_name;
                let route = (held.data.work.unmapped_parts)
                    .and_then(|_| self.setup.route_by_first_name(first_name));
                let Some(route) = route else { continue };
                if !routes.contains_key(first_name) {
                    routes.insert(first_name, self.current_route(route).await);
                }
                let word = held.data.hold.as_ref().and_then(|hold| hold.word.as_ref());
                let staged = match (&routes[first_name], word) {
                    (Ok(current), _) => self.stage_held(current, held).await,
                    // Its records are to be errors, which needs no table.
                    (Err(_), Some(Word::Cancel)) => self.stage_held(route, held).await,
                    (Err(fault), Some(_)) => self.hold_again(held, fault).await,
                    (Err(_), None) => continue,
                };
                changed = true;
                errors.extend(staged.err());
            }
        };
        // The rest of the time is for the runs that can be sent.
        let limit = last_start.map_or(Duration::MAX, |last_start| {
            Duration::try_from(last_start.duration_since(self.now()) / 2).unwrap_or_default()
        });
        if tokio::time::timeout(limit, work).await.is_err() {
            tracing::warn!("runs that waited for a table are left to the next delivery");
        }
        changed
    }

    async fn hold_again(&self, held: &Revised<Run>, fault: &Error) -> Result<()> {
        let mut run = held.data.clone();
        if let Some(hold) = &mut run.hold {
            hold.reason = reason(fault);
            hold.word = None;
        }
        self.replace(held, &run).await.map(drop)
    }

    async fn stage_held(&self, route: &Route, held: &Revised<Run>) -> Result<()> {
        let before = &held.data;
        let source = self.kept_source(before).await?;
        self.keep_configuration().await?;
        let mut run = self.new_run(before.id, route, before.source.clone(), before.origin);
        run.by.clone_from(&before.by);
        run.hold = before.hold.clone().map(|hold| Hold {
            word: hold.word.or(Some(Word::Mended)),
            words: hold.words + 1,
            causes: Default::default(),
            ..hold
        });
        let folder = run.work.folder.clone();
        let staged = if before.source.messages {
            let kept: Vec<KeptMessage> = serde_json::from_reader(std::io::BufReader::new(source))
                .map_err(damaged_work_file)?;
            let messages = Vec::from_iter(kept.iter().map(|message| Message {
                id: &message.id,
                sent: message.sent,
                records: message.records.iter().map(String::as_str).collect(),
            }));
            Ok(self.read_messages(route, run, &messages).await?)
        } else {
            self.read_file(route, run, Box::new(source)).await
        };
        let unused = match staged {
            Ok(run) => match self.replace(held, &run).await? {
                true => before.work.folder.clone(),
                false => folder,
            },
            Err(StageError::Refused(reason)) => {
                let document = Run::open_document(&before.plan.vendor, before.id);
                let mut run = before.clone();
                run.refusal = Some(shortened(reason));
                let withdrawal = document.delete(Expect::Revision(held.revision));
                self.end_unsent(run, withdrawal).await?;
                folder
            }
            Err(StageError::Failed(error)) => return Err(error),
        };
        self.clear(unused.as_ref()).await
    }

    /// `false`: someone else has changed the run, and the next delivery looks at it again.
    async fn replace(&self, held: &Revised<Run>, run: &Run) -> Result<bool> {
        let document = Run::open_document(&held.data.plan.vendor, run.id);
        let change = document.put(Expect::Revision(held.revision), self.random(), run);
        self.ledger().commit(&[change]).await
    }
}
