//! Shows what a file would send. It stages and flushes as runs do, against an empty index.

use crate::aggregates::fold_run;
use crate::keys::Judge;
use crate::run::StagedRun;
use crate::run::Window;
use crate::stage::{StageError, hash_content};
use crate::stored::aggregate::{Reach, StreamAggregates};
use crate::stored::row::{StagedRow, split_segment};
use crate::stored::run::{Evidence, Origin, Run, Source};

use crate::{Engine, Error, Key, Outcome, Receipt, Result, Status};

pub enum Previewed<'a> {
    /// One JSON object, as the vendor would get it.
    Record(&'a [u8]),
    /// The totals of the flush that would bill the file's aggregates, if it were their only usage.
    Flush(&'a Receipt),
    Rejected {
        line: u64,
        member: Option<&'a str>,
        reason: &'a str,
    },
}

/// Takes what a preview shows. An error ends it.
pub type Preview<'a> = &'a mut (dyn FnMut(Previewed<'_>) -> std::io::Result<()> + Send);

impl Engine {
    /// Uses no ledger and no vendor. Its work files go to this engine's objects, so give it a
    /// scratch folder. The receipt counts as delivered what would be sent.
    pub async fn preview(
        &self,
        stream: &str,
        name: &str,
        file: Box<dyn meterpost_formats::Source>,
        show: Preview<'_>,
    ) -> Result<Receipt> {
        let route = self.setup.route(stream)?;
        let hashed = hash_content(route, &route.plan(self.now()), name, file);
        let source = Source {
            name: name.into(),
            hash: hashed.as_ref().map(|(hash, _)| *hash).unwrap_or_default(),
            ..Source::default()
        };
        let run = self.new_run(self.new_id(), route, source, Origin::Upload);
        let mut receipt = Receipt {
            status: Status::Refused,
            ..run.receipt(self.now())
        };
        let read = async { self.read_file(route, run, hashed?.1).await };
        let mut run = match read.await {
            Ok(run) => run,
            Err(StageError::Refused(reason)) => {
                return Ok(Receipt {
                    reason: Some(reason),
                    ..receipt
                });
            }
            Err(StageError::Failed(error)) => return Err(error),
        };
        let staged = StagedRun::read(self, run.clone()).await?;
        let forgotten = run
            .plan
            .remember
            .and_then(|remember| self.now().checked_sub(remember).ok());
        let mut verdicts = Judge::new(&run, forgotten)
            .judge(&staged.work, &staged.manifest.claims, &staged.work, &[])
            .await?
            .verdicts;
        // All that is sent counts as billed, so no copy waits for an outcome.
        verdicts.copies.clear();
        let lacked = run.work.source_fields.refusal(&[]);
        let refusal = staged
            .too_many_rejected(&verdicts)
            .filter(|_| !staged.run.kind.is_query());
        let refusal = lacked.or(refusal);
        let staged = staged.with_verdicts(verdicts);
        self.show_run(&mut run, &staged, show).await?;
        if run.plan.accrues() {
            let store = self.aggregate_store(Key::default());
            let mut aggregates = StreamAggregates::new(Key::default(), &run.stream, &run.plan);
            let evidence = self.folder(Evidence::folder(&run.stream));
            fold_run(
                &store,
                Some(&mut aggregates.waiting),
                &run,
                &staged,
                evidence,
            )
            .await?;
            if let (_, Some(mut flush)) = self
                .stage_flush(self.new_id(), &store, &aggregates, Reach::All)
                .await?
            {
                let staged = StagedRun::read(self, flush.clone()).await?;
                self.show_run(&mut flush, &staged, show).await?;
                let receipt = Receipt {
                    status: Status::Complete,
                    ..flush.receipt(self.now())
                };
                show(Previewed::Flush(&receipt)).map_err(unprintable)?;
            }
        }
        receipt = run.receipt(self.now());
        Ok(Receipt {
            status: if refusal.is_some() {
                Status::Refused
            } else {
                Status::Complete
            },
            reason: refusal,
            ..receipt
        })
    }
}

impl Engine {
    async fn show_run(&self, run: &mut Run, staged: &StagedRun, show: Preview<'_>) -> Result<()> {
        let marker_field = self.setup.endpoints[&run.plan.connection]
            .destination
            .marker_field();
        let mut show = |shown: Previewed<'_>| show(shown).map_err(unprintable);
        let mut record = Vec::new();
        for number in 0..staged.manifest.windows.len() as u32 {
            let window = Window::read(staged, number).await?;
            window.count_withheld(&mut run.tally);
            for (number, entry) in (0..).zip(&window.entries) {
                entry.count(&mut run.tally, None, Outcome::Delivered);
                record.clear();
                staged
                    .encoder
                    .write_record(&window.item(number), marker_field, &mut record);
                show(Previewed::Record(&record))?;
            }
            show_rejections(&window, &mut show).await?;
        }
        Ok(())
    }
}

fn unprintable(cause: std::io::Error) -> Error {
    Error::store("print", cause)
}

async fn show_rejections(
    window: &Window<'_>,
    show: &mut (impl FnMut(Previewed<'_>) -> Result<()> + Send),
) -> Result<()> {
    if window
        .withheld
        .keys()
        .all(|(outcome, _)| *outcome != Outcome::Rejected)
    {
        return Ok(());
    }
    let staged = window.staged;
    for segment in 0..window.segments() {
        for row in split_segment(&window.segment(segment).await?)? {
            let row = StagedRow::read(row)?;
            if let Err((Outcome::Rejected, reason)) = staged.treatment(&row) {
                show(Previewed::Rejected {
                    line: row.line,
                    member: staged.manifest.layouts[row.layout as usize]
                        .member
                        .as_deref(),
                    reason,
                })?;
            }
        }
    }
    Ok(())
}
