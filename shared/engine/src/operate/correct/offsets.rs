//! Offsets: records that carry the difference for invoiced usage into an open period.
//!
//! A plan takes the offsets that stand off the differences that it finds, so a repeat sends nothing.

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use meterpost_core::{Late, key_bytes, quoted};

use super::aggregates::Member;
use super::memo::Gap;
use super::planner::{NewFile, Planner};
use super::records::Place;
use super::refuse;
use super::scope::overlap;
use super::sent::Wish;
use crate::operate::books::Books;
use crate::run::StagedRun;
use crate::safeguard::Safeguard;
use crate::spool::InOrder;
use crate::stored::correction::{MemoLine, OffsetName, Subject};
use crate::stored::row::WireForm;
use crate::stored::run::{Origin, Plan, Run, Source, Span};
use crate::{Engine, Key, Result};

/// As for any usage.
const AHEAD_MAX: SignedDuration = SignedDuration::from_hours(48);

impl Engine {
    pub(super) fn offset_time(
        &self,
        books: &Books<'_>,
        day: Option<Date>,
    ) -> Result<Option<Timestamp>> {
        let Some(day) = day else { return Ok(None) };
        let time = books.endpoint.start_of(day)?;
        if time > self.now() + AHEAD_MAX {
            return refuse(format_args!(
                "{day} is more than two days ahead; date the offsets on a day of the open period that has begun"
            ));
        }
        Ok(Some(time))
    }
}

impl Planner<'_> {
    /// Counts the offsets that were delivered. Those that were not are closed, and worked out again.
    pub async fn read_offsets(&mut self) -> Result<()> {
        let (engine, scope) = (self.engine, self.scope);
        for run in scope.runs.iter().filter(|run| run.offsets.is_some()) {
            if self.is_undone(run.id) || !Safeguard::EarlierOffsets.is_on() {
                continue;
            }
            engine
                .live_records(scope, run, &mut |record| {
                    let single = record.as_single();
                    let subject = single.offset.expect("its run has no others").subject;
                    let is_covered = self.cover(subject, record.start(), &record.account);
                    match subject {
                        Subject::Aggregate(_) => self.pass_over(record),
                        _ if is_covered => self.look_up(record, Wish::Offset),
                        _ => Ok(()),
                    }
                })
                .await?;
            self.open_errors(run, &mut |planner, logged, _| {
                let name = OffsetName::read(&logged.key)?;
                let place = Place::new(run.id, logged.ordinal);
                let is_covered = planner.cover(name.subject, name.start, name.account);
                match name.subject {
                    Subject::Aggregate(id) => planner.members.push(id.0, &Member::Error(place))?,
                    _ if is_covered => planner.close_error(place),
                    _ => {}
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Its run is staged and checked, and is committed with the correction.
    pub async fn stage_offsets(&mut self, gaps: InOrder<Gap>) -> Result<()> {
        let Some(time) = self.offset_time.filter(|_| self.summary.offsets > 0) else {
            return Ok(());
        };
        self.scope.check_nothing_adopted(self.scope.reach)?;
        self.check_nothing_credited().await?;
        let run = self.new_offset_run();
        self.begun.push(run.clone());
        let shape = self.books.route.encoder.rules().shape;
        let mut writer = self.engine.difference_writer(run)?;
        let mut span = None::<Span>;
        for gap in gaps {
            let Gap { line, members } = gap?;
            if !line.billed.is_zero() && time <= line.start {
                return refuse(format_args!(
                    "account {} has invoiced usage at {}, so the offsets' day is in no open period; choose a later one",
                    line.account, line.start
                ));
            }
            let name = OffsetName {
                start: line.start,
                subject: line.subject,
                account: &line.account,
            };
            let name = name.to_string();
            if let Subject::Run(run) = line.subject {
                // So that a trace of its records finds this correction.
                self.changes.runs.entry(run).or_default();
            }
            let at = Span::at(line.start);
            span = Some(span.map_or(at, |span| span.join(at)));
            let quantity = line.difference().to_decimal();
            let wire = WireForm {
                members: &members,
                marker: "",
                lane: shape.lane(&line.account),
                group: 0,
                quantity,
                start_ms: time.as_millisecond(),
                end_ms: None,
                counted: None,
            };
            let key = self.offset_key(&name, &members, at);
            let fault = quantity
                .is_none()
                .then_some("the difference has too many digits");
            writer
                .push(key, &key_bytes(&[&name]), wire, &line.unit, fault)
                .await?;
        }
        let mut run = writer.finish().await?.expect("there are offsets");
        run.offsets = span;
        let staged = StagedRun::read(self.engine, run.clone()).await?;
        let mut file = NewFile::new(run, staged);
        file.choice.added.clone_from(&file.staged.manifest.sendable);
        file.replacing.clone_from(&file.choice.added);
        self.rehearse_file(&mut file).await?;
        self.files.insert(file.run.id, file);
        Ok(())
    }

    /// A correction is written off once its memo is credited.
    async fn check_nothing_credited(&mut self) -> Result<()> {
        let (engine, scope) = (self.engine, self.scope);
        for correction in &scope.corrections {
            let Some(credit) = correction.write_offs.last() else {
                continue;
            };
            let mut check = |_, line: MemoLine| match self.covers(
                line.subject,
                line.start,
                &line.account,
            ) {
                false => Ok(()),
                true => refuse(format_args!(
                    "the memo of run {} lists account {}, and was settled ({}), so an offset could credit it twice. \
                     Leave out --offset-on, and credit only what that memo did not list",
                    correction.id,
                    line.account,
                    quoted(&credit.decision.note)
                )),
            };
            engine.whole_memo(correction, &mut check).await?;
        }
        Ok(())
    }

    fn new_offset_run(&self) -> Run {
        let engine = self.engine;
        let source = Source {
            name: format!("offsets of {}", self.run.id),
            hash: Key::of("offsets", &[self.run.id.to_string().as_bytes()]),
            by_command: true,
            ..Source::default()
        };
        let route = self.books.route;
        let mut run = engine.new_run(engine.new_id(), route, source, Origin::Correction);
        run.tenant = self.run.tenant;
        run.plan = Plan {
            is_flush: false,
            users_markers: false,
            late: Late::Reject,
            max_growth: None,
            ..self.run.plan.for_flush()
        };
        run
    }

    /// A restored ledger makes the same key again, which a vendor can then refuse.
    fn offset_key(&self, name: &str, members: &[u8], start: Span) -> Key {
        let spans = self.scope.runs.iter().filter_map(|run| run.offsets);
        let earlier = spans.filter(|span| overlap(*span, start)).count() as u64;
        let first_name = self.run.plan.first_name.as_bytes();
        let parts = [first_name, name.as_bytes(), members, &earlier.to_le_bytes()];
        Key::of("offset", &parts)
    }
}
