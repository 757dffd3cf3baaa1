//! Writes what follows from a checkpoint: logs, enriched records, responses and hand-overs. All of
//! it is made from the journal and the rows alone, so doing it again writes the same bytes.

use crate::logs::Log;
use crate::logs::parts::{PART_BYTES, Parts};
use crate::logs::write::{Lines, Settled};
use crate::run::Window;
use crate::run::files::{RESPONSE_FILES, doubt_file, handover_folder, unbilled_files};
use crate::stored::journal::{Batch, Event, EventKind, Journal, Step};
use crate::stored::manifest::Reasons;
use crate::stored::row::StagedRow;
use crate::stored::work::Folder;
use crate::stored::{Numbers, to_work_file};
use crate::{Engine, Outcome, Result};

/// Rows that were never sent are logged in groups of this size.
const UNSENT_AT_ONCE: usize = 100;

struct Publisher<'a> {
    lines: Lines<'a>,
    window: &'a Window<'a>,
    logs: [Parts; 3],
    enriched: Parts,
    then: Parts,
    responses: Parts,
    unbilled: Numbers,
}

pub async fn publish(
    engine: &Engine,
    window: &Window<'_>,
    pass: u32,
    journal: &Journal,
) -> Result<()> {
    let (run, work) = (&window.staged.run, &window.staged.work.folder);
    let reopened = if run.kind.is_resolution() {
        format!("r{}-", run.reopenings)
    } else if run.settles_copies {
        "c-".into()
    } else {
        String::new()
    };
    let part = format!("{reopened}{:05}-{pass:03}", window.number);
    let dated = format!("{}/{}-{part}", run.id.date(), run.id);
    let logs = engine.log_folder(&run.stream, &run.plan).await?;
    let mut publisher = Publisher {
        lines: Lines::new(window),
        window,
        logs: Log::ALL.map(|log| Parts::new(logs.clone(), format!("{}/{dated}", log.folder()))),
        enriched: Parts::new(
            engine.folder(format!("enriched/{}/", run.stream)),
            dated.clone(),
        ),
        then: Parts::of_work(
            engine.folder(&handover_folder(run.id, run.reopenings, "then")),
            part.clone(),
        ),
        responses: match run.plan.responses_stream {
            Some(_) => Parts::of_work(
                engine.folder(&handover_folder(run.id, run.reopenings, "responses")),
                part.clone(),
            ),
            None => Parts::of_work(work.clone(), format!("{RESPONSE_FILES}{part}")),
        },
        unbilled: Numbers::default(),
    };
    let logged = |event: &Event| {
        event.request.as_ref().map_or(0, |request| request.len())
            + event.reply.len()
            + 200 * event.entries.len()
    };
    publisher.logs[Log::Success as usize].buffer.reserve(
        journal
            .events
            .iter()
            .map(logged)
            .sum::<usize>()
            .min(PART_BYTES + (1 << 20)),
    );

    let mut first_row = 0;
    for index in 0..if journal.first || !journal.events.is_empty() {
        window.segments()
    } else {
        0
    } {
        let segment = window.segment(index).await?;
        let rows = window.rows(&segment)?;
        if journal.first && !window.withheld.is_empty() {
            publisher.add_withheld(index, &rows, journal).await?;
        }
        for event in &journal.events {
            publisher.add_event(event, &rows, first_row).await?;
        }
        first_row += rows.len() as u32;
    }
    publisher.write(1).await?;
    if !publisher.unbilled.is_empty() {
        work.put_checked(
            &format!("{}{part}", unbilled_files(run.reopenings)),
            to_work_file(&publisher.unbilled),
        )
        .await?;
    }
    keep_doubts(work, window, &journal.batches).await
}

/// Once a window has nothing else left, `resolve` finds its doubts in a file.
async fn keep_doubts(work: &Folder, window: &Window<'_>, batches: &[Batch]) -> Result<()> {
    let name = doubt_file(window.number);
    match batches {
        [] if window.staged.run.kind.is_resolution() => {
            work.objects.delete(&[work.key(&name)]).await
        }
        [_, ..] if batches.iter().all(|batch| batch.step == Step::InDoubt) => {
            work.put_checked(&name, to_work_file(&batches.to_vec()))
                .await
        }
        _ => Ok(()),
    }
}

impl Publisher<'_> {
    async fn write(&mut self, at_least: usize) -> Result<()> {
        for parts in
            self.logs
                .iter_mut()
                .chain([&mut self.enriched, &mut self.then, &mut self.responses])
        {
            parts.write(at_least).await?;
        }
        Ok(())
    }

    async fn add_withheld(
        &mut self,
        segment: usize,
        rows: &[&[u8]],
        journal: &Journal,
    ) -> Result<()> {
        let staged = self.window.staged;
        let Reasons(reasons) = staged.conflict_reasons(self.window.number, segment).await?;
        let event = Event {
            kind: EventKind::Unsent,
            time: journal.at,
            ..Event::default()
        };
        for rows in rows.chunks(UNSENT_AT_ONCE) {
            let mut withheld = Vec::with_capacity(rows.len());
            for row in rows {
                let row = StagedRow::read(row)?;
                if let Err((outcome, reason)) = staged.treatment(&row)
                    && staged.is_due(row.ordinal)
                {
                    let explained = reasons
                        .get(&row.ordinal)
                        .filter(|_| outcome == Outcome::Rejected);
                    let reason = explained.map_or(reason, String::as_str);
                    withheld.push(Settled {
                        row,
                        item: None,
                        outcome,
                        reason,
                        vendor_id: "",
                    });
                }
            }
            self.add(&event, &withheld, false).await?;
        }
        Ok(())
    }

    /// `rows` are one segment's, and the first of them has the number `first_row` in the window.
    async fn add_event(&mut self, event: &Event, rows: &[&[u8]], first_row: u32) -> Result<()> {
        let (staged, mut settled) = (self.window.staged, Vec::with_capacity(event.entries.len()));
        for (item, (&entry, result)) in event.entries.iter().zip(&event.results).enumerate() {
            // What a resolution leaves in doubt is already logged so.
            let Some(outcome) = result
                .outcome
                .filter(|outcome| *outcome != Outcome::InDoubt || !staged.run.kind.is_resolution())
            else {
                continue;
            };
            let range = &self.window.entries[entry as usize].rows;
            let within = |index: u32| (index.saturating_sub(first_row) as usize).min(rows.len());
            for row in &rows[within(range.start)..within(range.end)] {
                let row = StagedRow::read(row)?;
                if range.len() > 1 && staged.treatment(&row).is_err() {
                    continue;
                }
                if outcome.is_unbilled() {
                    self.unbilled.insert(row.ordinal);
                }
                settled.push(Settled {
                    row,
                    item: Some(item),
                    outcome,
                    reason: &result.reason,
                    vendor_id: &result.vendor_id,
                });
            }
        }
        self.add(event, &settled, first_row > 0).await
    }

    async fn add(&mut self, event: &Event, settled: &[Settled<'_>], continued: bool) -> Result<()> {
        let run = &self.window.staged.run;
        for log in Log::ALL {
            self.lines.write_log(
                log,
                event,
                settled,
                continued,
                &mut self.logs[log as usize].buffer,
            );
        }
        let responds = run.plan.responds() && run.refusal.is_none();
        let replies = match responds {
            true => self.lines.replies(event),
            false => Vec::new(),
        };
        for settled in settled
            .iter()
            .filter(|_| responds || !event.enrichment.is_empty())
        {
            if !event.enrichment.is_empty() {
                let start = self.enriched.buffer.len();
                self.lines.write_enriched(
                    &settled.row,
                    &event.enrichment,
                    &mut self.enriched.buffer,
                );
                if run.plan.then.is_some() {
                    self.lines
                        .write_carried(&settled.row, &mut self.then.buffer, |_, out| {
                            out.extend_from_slice(&self.enriched.buffer[start..])
                        });
                }
                self.enriched.buffer.push(b'\n');
            }
            let reply = settled.item.and_then(|item| replies.get(item).copied());
            let reply = reply.unwrap_or_default();
            let out = &mut self.responses.buffer;
            if responds && run.plan.responses_stream.is_some() {
                self.lines.write_carried(&settled.row, out, |lines, out| {
                    lines.write_response(event, settled, reply, out)
                });
            } else if responds {
                self.lines.write_response(event, settled, reply, out);
                out.push(b'\n');
            }
            self.write(PART_BYTES).await?;
        }
        self.write(PART_BYTES).await
    }
}
