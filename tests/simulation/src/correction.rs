//! A fourth act: the first stream's bill turns out to be wrong, and is corrected under faults.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::civil::{Date, date};
use meterpost_engine::operate::{self, CorrectionPlan, RestatedFile, Restatement};
use meterpost_engine::{Arrival, Receipt, Result, RunId, Status};
use meterpost_simulator::Booked;
use meterpost_simulator::alternatives::{Amounts, NegativeQuantity, ProvisionalDeletion};

use crate::check::{Breach, Doubt, Promise, check_corrected};
use crate::hosts::{self, invoke};
use crate::machine::Instance;
use crate::operator;
use crate::scenario::{Biller, Event, Hazards, Scenario};
use crate::story::finish_open_work;
use crate::usage::{Row, Upload};
use crate::world::World;

/// After so many the faults stop, and the next must succeed.
const ATTEMPTS_UNDER_FAULTS: u32 = 3;
pub const OFFSET_DAY: Date = date(2026, 3, 20);
const LATE_NUMBERS: u32 = 900_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Correction {
    /// Every run is undone, and the right file is run.
    Undo,
    Restate {
        /// More usage for those days.
        late_usage: Option<Moment>,
        /// It invoices the first days.
        bill_run: Option<Moment>,
        /// What is invoiced is offset on [`OFFSET_DAY`], and not listed for a credit memo.
        offsets: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    BeforePlan,
    BeforeOrder,
    AfterOrder,
}

impl Correction {
    pub fn offsets(self) -> bool {
        matches!(self, Self::Restate { offsets: true, .. })
    }

    fn random(rng: &mut Rng) -> Self {
        let moments = [Moment::BeforePlan, Moment::BeforeOrder, Moment::AfterOrder];
        match rng.u32(..4) {
            0 => Self::Undo,
            _ => Self::Restate {
                late_usage: moments.get(rng.usize(..5)).copied(),
                bill_run: moments.get(rng.usize(..6)).copied(),
                offsets: rng.bool(),
            },
        }
    }
}

impl Scenario {
    /// A random history that ends in a correction, without whatever would refuse one.
    pub fn correcting(seed: u64) -> Self {
        let mut scenario = Self::uncorrected(seed, false);
        let stream = &mut scenario.streams[0];
        stream.enriched = false;
        if stream.biller == Biller::Overwriting {
            stream.biller = Biller::Gotransverse;
        }
        scenario
            .events
            .retain(|(_, event)| allows_correction(event));
        scenario.uploads.truncate(12);
        for upload in &mut scenario.uploads {
            upload.rows.truncate(50);
        }
        scenario.drops_markers = false;
        scenario.alternatives.backlog_ms = 0;
        scenario.look_alikes.clear();
        let correction = Correction::random(&mut Rng::with_seed(seed));
        scenario.correction = Some(correction);
        if correction.offsets() {
            scenario.alternatives.zuora.negative_quantity = NegativeQuantity::Accepted;
            let amounts = &mut scenario.alternatives.gotransverse.amounts;
            if *amounts == Amounts::PositiveOnly {
                *amounts = Amounts::Exact;
            }
        }
        scenario.alternatives.zuora.provisional_deletion = ProvisionalDeletion::Works;
        scenario
    }
}

fn allows_correction(event: &Event) -> bool {
    !matches!(
        event,
        Event::Rename { .. }
            | Event::ChangeKey
            | Event::LoseLedger
            | Event::Restore
            | Event::Rescale
            | Event::Reconfigure
    )
}

struct Corrector<'a> {
    world: &'a Arc<World>,
    correction: Correction,
    /// The corrected export.
    rows: Vec<Row>,
    /// Until it is sent. From then on an export holds it too.
    late: Vec<Row>,
    /// The runs to undo.
    runs: Vec<RunId>,
    invoiced: Vec<Booked>,
    /// Of the last plan.
    memo: Vec<u8>,
}

pub async fn correct(world: &Arc<World>, correction: Correction) -> Result<(), Vec<Breach>> {
    let (rows, late) = corrected_rows(&world.scenario);
    let mut corrector = Corrector {
        world,
        correction,
        rows,
        late,
        runs: Vec::new(),
        invoiced: Vec::new(),
        memo: Vec::new(),
    };
    let billing = corrector.receipts().await.into_iter().filter(|receipt| {
        receipt.source != "flush" && receipt.records.delivered + receipt.records.accrued > 0
    });
    corrector.runs = billing.map(|receipt| receipt.run).collect();
    if corrector.runs.is_empty() {
        return Ok(());
    }
    corrector.happen(Moment::BeforePlan).await?;
    let mut attempt = 0;
    while !corrector.attempt(attempt).await? {
        world.state().counts.add("corrections repeated", 1);
        attempt += 1;
        if attempt > ATTEMPTS_UNDER_FAULTS + 1 {
            let error = world.state().errors.last().cloned();
            return Err(vec![Breach::new(
                Promise::Finishes,
                format!("no correction ends well: {error:?}"),
            )]);
        }
    }
    world.calm_down();
    // A person who repeats it must find nothing more to send.
    if correction.offsets() && !corrector.attempt(ATTEMPTS_UNDER_FAULTS).await? {
        let detail = "the repeat of a correction does not end well";
        return Err(vec![Breach::new(Promise::Finishes, detail)]);
    }
    if correction == Correction::Undo {
        hosts::announce(
            world,
            Upload::file("corrected", 0, corrector.rows.clone(), Duration::ZERO),
        );
        finish_open_work(world).await?;
    }
    world.state().counts.add("corrections", 1);
    let memo = String::from_utf8_lossy(&corrector.memo);
    check_corrected(
        &world.scenario,
        &world.vendors.books(),
        &corrector.rows,
        &corrector.invoiced,
        &memo,
    )
}

/// Undoes all that a stream has billed.
pub async fn undo_stream(world: &Arc<World>, stream: usize) -> Result<(), Vec<Breach>> {
    let vendor = world.scenario.streams[stream].vendor();
    let undoing = async |instance: &Instance| {
        let engine = &instance.engine;
        let mut receipts = engine.recent(10_000).await?;
        receipts.retain(|receipt| receipt.stream == instance.edition.biller(stream));
        let runs = Vec::from_iter(receipts.iter().map(|receipt| receipt.run));
        let plan = engine.plan_undo(&runs, None).await?;
        engine
            .commit_correction(plan, "a person", "it was wrong")
            .await
    };
    if invoke(world, vendor, undoing).await.is_none() {
        let error = world.state().errors.last().cloned();
        return Err(vec![Breach::new(
            Promise::Finishes,
            error.unwrap_or_default(),
        )]);
    }
    hosts::wake(world, vendor);
    finish_open_work(world).await
}

/// Some of the good rows are changed or removed, and some are new. The second list comes late.
fn corrected_rows(scenario: &Scenario) -> (Vec<Row>, Vec<Row>) {
    let mut rng = Rng::with_seed(!scenario.seed);
    let uploads = scenario.uploads.iter().filter(|upload| upload.stream == 0);
    let good = uploads
        .flat_map(|upload| &upload.rows)
        .filter(|row| row.flaw.is_none());
    let good: BTreeMap<u32, Row> = good.map(|row| (row.id, *row)).collect();
    let mut rows = vec![Row::numbered(0, LATE_NUMBERS - 1)];
    let mut late = vec![Row::numbered(0, LATE_NUMBERS)];
    rows[0].second = Row::numbered(0, 0).second;
    late[0].second = rows[0].second;
    for row in good.into_values() {
        let hundredths = rng.i64(100..100_000);
        let new = Row {
            id: LATE_NUMBERS + 1 + row.id,
            hundredths,
            ..row
        };
        match rng.u32(..10) {
            0 => {}
            1 => rows.push(Row { hundredths, ..row }),
            2 => rows.extend([row, new]),
            3 => {
                rows.push(row);
                late.push(new);
            }
            _ => rows.push(row),
        }
    }
    rng.shuffle(&mut rows);
    (rows, late)
}

impl Corrector<'_> {
    fn vendor(&self) -> &'static str {
        self.world.scenario.streams[0].vendor()
    }

    /// `false`: a person would see that it must be repeated.
    async fn attempt(&mut self, number: u32) -> Result<bool, Vec<Breach>> {
        let world = self.world;
        // A command lasts longer than a function, and a plan that is cut off leaves nothing.
        world.calm_down();
        let instance = Instance::start(world, Some(self.vendor()));
        let Some(planned) = instance.run(Box::pin(self.plan(&instance))).await else {
            return Ok(false);
        };
        let mut plan = match planned {
            Ok(plan) => plan,
            Err(error) => {
                world.state().errors.push(error.to_string());
                return Ok(false);
            }
        };
        self.memo.clear();
        plan.write_memo(&mut self.memo, b',').expect("a list grows");
        world
            .state()
            .counts
            .add("withdrawals planned", plan.summary.withdrawals);
        world
            .state()
            .counts
            .add("lines for credit memos", plan.summary.memo_lines);
        world
            .state()
            .counts
            .add("offsets planned", plan.summary.offsets);
        if number == 0 {
            self.happen(Moment::BeforeOrder).await?;
        }

        if number < ATTEMPTS_UNDER_FAULTS {
            world.state().hazards = Hazards {
                damage: 0.0,
                ..world.scenario.hazards
            };
            world.vendors.set_faults(world.scenario.faults.clone());
        }
        let ordering = async |instance: &Instance| {
            instance
                .engine
                .commit_correction(plan, "a person", "it was wrong")
                .await
        };
        let ordered = invoke(world, self.vendor(), ordering).await;
        hosts::wake(world, self.vendor());
        if number == 0 {
            self.happen(Moment::AfterOrder).await?;
        }
        let ended = finish_open_work(world);
        // Faults that never stop could keep it from ending.
        if tokio::time::timeout(Duration::from_secs(3600), ended)
            .await
            .is_err()
        {
            world
                .state()
                .counts
                .add("corrections that outlast the faults", 1);
        }
        world.calm_down();
        finish_open_work(world).await?;
        self.resolve_doubts().await?;

        let Some(id) = ordered else { return Ok(false) };
        let receipts = self.receipts().await;
        let is_well = |receipt: &Receipt| match &receipt.correction {
            Some(corrected) => {
                world.state().counts.add(
                    "plans overtaken",
                    (receipt.status == Status::Refused).into(),
                );
                world
                    .state()
                    .counts
                    .add("withdrawals refused", corrected.kept);
                receipt.status == Status::Complete && corrected.kept == 0
            }
            None => receipt.is_clean(),
        };
        // Clocks differ, so it may not be the first by its id.
        let since = id.time() - Duration::from_millis(2 * world.scenario.hazards.skew_ms as u64);
        let own = receipts
            .iter()
            .filter(|receipt| receipt.finished >= Some(since));
        Ok(own.filter(|receipt| !is_well(receipt)).count() == 0)
    }

    /// A vendor may refuse a difference whose first request was lost, such as a negative one.
    async fn resolve_doubts(&self) -> Result<(), Vec<Breach>> {
        let world = self.world;
        let books = world.vendors.books();
        let mut doubts = Vec::new();
        for receipt in self.receipts().await {
            let mut note = |marker: String| {
                let mut standing = books.iter().filter(|booked| !booked.voided);
                doubts.push(Doubt {
                    stream: 0,
                    run: receipt.run.to_string(),
                    is_billed: standing.any(|booked| booked.marker.as_ref() == Some(&marker)),
                    marker,
                });
            };
            if receipt.records.in_doubt > 0 {
                let reading = async |instance: &Instance| {
                    let each = |doubt: operate::Doubt| note(doubt.marker);
                    instance.engine.doubts(receipt.run, each).await
                };
                invoke(world, self.vendor(), reading).await;
            }
        }
        for billed in [true, false].into_iter().filter(|_| !doubts.is_empty()) {
            operator::resolve(world, &doubts, billed).await;
            finish_open_work(world).await?;
        }
        Ok(())
    }

    async fn plan(&self, instance: &Instance) -> Result<CorrectionPlan> {
        if self.correction == Correction::Undo {
            return instance.engine.plan_undo(&self.runs, None).await;
        }
        let file = Upload::file("corrected", 0, self.rows.clone(), Duration::ZERO);
        let asked = Restatement {
            stream: &instance.edition.biller(0),
            from: date(2026, 2, 27),
            to: date(2026, 3, 9),
            accounts: &[],
            looks_up_all: false,
            offset_on: self.correction.offsets().then_some(OFFSET_DAY),
        };
        let arrival = Arrival {
            name: &file.name,
            place: &file.place,
            upload: None,
            written: None,
            by: None,
        };
        let file = RestatedFile {
            arrival,
            file: Box::new(Cursor::new(file.csv())),
        };
        instance.engine.plan_restatement(asked, vec![file]).await
    }

    async fn happen(&mut self, moment: Moment) -> Result<(), Vec<Breach>> {
        let world = self.world;
        let Correction::Restate {
            late_usage,
            bill_run,
            ..
        } = self.correction
        else {
            return Ok(());
        };
        if bill_run == Some(moment) {
            if moment == Moment::AfterOrder {
                let pause = world
                    .state()
                    .up_to(Duration::from_millis(8 * world.scenario.latency_ms));
                tokio::time::sleep(pause).await;
            }
            let end = Row::numbered(0, 0).time() + Duration::from_secs(24 * 3600);
            let is_due = |booked: &Booked| booked.start < end && !booked.voided;
            for booked in world.vendors.books().into_iter().filter(is_due) {
                world
                    .vendors
                    .mark_billed(Some(&booked.id))
                    .expect("it is in the books");
                self.invoiced.push(Booked {
                    billed: true,
                    ..booked
                });
            }
        }
        if late_usage == Some(moment) {
            self.rows.extend(&self.late);
            hosts::announce(
                world,
                Upload::file("late", 0, std::mem::take(&mut self.late), Duration::ZERO),
            );
            if moment != Moment::AfterOrder {
                finish_open_work(world).await?;
            }
        }
        Ok(())
    }

    /// The first stream's.
    async fn receipts(&self) -> Vec<Receipt> {
        let reading = async |instance: &Instance| {
            let mut receipts = instance.engine.recent(10_000).await?;
            receipts.retain(|receipt| receipt.stream == instance.edition.biller(0));
            Ok(receipts)
        };
        invoke(self.world, self.vendor(), reading)
            .await
            .expect("the faults have stopped")
    }
}
