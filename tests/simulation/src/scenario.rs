//! What a seed picks: the set-up, the usage, the faults and the tenants' behaviour.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use meterpost_simulator::alternatives::{RefusedRequest, UniqueKeyFeature};
use meterpost_simulator::{Alternatives, Fault, Faults};

use crate::catalog::Catalog;
use crate::correction::Correction;
use crate::usage::{Row, Upload, random_uploads};

/// As many as one `resolve` takes.
const MARKERS_PER_RESOLVE: usize = 2000;

#[derive(Debug, Clone)]
pub struct Scenario {
    pub seed: u64,
    pub home: Home,
    pub streams: Vec<Stream>,
    pub uploads: Vec<Upload>,
    pub events: Vec<(Duration, Event)>,
    /// Faults strike for this long.
    pub span: Duration,
    pub hazards: Hazards,
    pub faults: Faults,
    /// What becomes of the first writes to the first stream's biller.
    pub first_writes: Vec<Fault>,
    pub alternatives: Alternatives,
    pub latency_ms: u64,
    pub concurrency: usize,
    pub timeout: Duration,
    pub settle: Duration,
    pub function_timeout: Duration,
    pub custom_marker: bool,
    /// Zuora takes each record and stores nothing of its marker.
    pub drops_markers: bool,
    /// After a lost ledger, a person runs `adopt`.
    pub adopts: bool,
    pub markers_per_resolve: usize,
    /// Someone else has put these into Zuora's books, without markers.
    pub look_alikes: Vec<Row>,
    /// Without one, Zuora lists no account.
    pub catalog: Option<Catalog>,
    pub correction: Option<Correction>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Home {
    /// Leases, hard deadlines and a queue that repeats and reorders.
    Stack,
    /// A file lock, and a person who repeats a killed command.
    Laptop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Biller {
    Usage,
    ActiveRating,
    Gotransverse,
    /// Gotransverse, with `on_existing: overwrite`.
    Overwriting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    Fields,
    Content,
    Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Take {
    Sum,
    Min,
    Max,
    Average,
    Last,
    Distinct,
}

#[derive(Debug, Clone, Copy)]
pub struct Stream {
    pub biller: Biller,
    pub keys: Keys,
    /// Its records come through a SAP query, which supplies their account.
    pub enriched: bool,
    /// It has `aggregate`, with this `take`.
    pub take: Option<Take>,
    pub waits: bool,
    pub rounds: bool,
    pub stops: bool,
    pub responds: bool,
    pub retries: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Outage(Duration),
    RotateSecrets,
    /// A deploy with another mapping, concurrency and retry policy.
    Reconfigure,
    /// A deploy that doubles the quantities of single records.
    Rescale,
    Rename {
        with_was: bool,
    },
    ChangeKey,
    /// Takes back a rename without `was`, and a changed key.
    RollBack,
    /// For so long, every run that ends stays closing.
    ReceiptsUnwritable(Duration),
    /// A person cancels the newest file that is still queued.
    Cancel,
    /// With the bucket, and with every process.
    LoseLedger,
    /// Of the ledger and the bucket at one instant, whatever is under way.
    BackUp,
    /// Ends every process, and puts the backup in place of the stores.
    Restore,
}

/// The chance of each at any call of a store, the ledger or a vendor.
#[derive(Debug, Clone, Copy, Default)]
pub struct Hazards {
    /// Before the call, and again after it.
    pub crash: f64,
    /// The whole process stands still, often until its deadline.
    pub stall: f64,
    pub throttle: f64,
    /// It succeeds, and reports a failure.
    pub false_failure: f64,
    /// For a notification: it comes late, and it comes twice.
    pub disorder: f64,
    /// For a work file or a key table: it is stored damaged, until a person restores it.
    pub damage: f64,
    pub skew_ms: i64,
    /// A crash at this very point, counting two for each call.
    pub crash_at: Option<u64>,
}

impl Stream {
    pub fn plain(biller: Biller, keys: Keys) -> Self {
        Self {
            biller,
            keys,
            enriched: false,
            take: None,
            waits: false,
            rounds: false,
            stops: false,
            responds: false,
            retries: 12,
        }
    }

    fn random(rng: &mut Rng) -> Self {
        use Biller::*;
        let billers = [
            Usage,
            Usage,
            Usage,
            ActiveRating,
            Gotransverse,
            Gotransverse,
            Overwriting,
        ];
        let biller = pick(rng, billers);
        let keys = pick(
            rng,
            [Keys::Fields, Keys::Fields, Keys::Content, Keys::Source],
        );
        Self {
            biller,
            keys: if biller == Overwriting {
                Keys::Fields
            } else {
                keys
            },
            enriched: one_in(rng, 6),
            take: (biller != Overwriting && one_in(rng, 3)).then(|| {
                pick(
                    rng,
                    [
                        Take::Sum,
                        Take::Sum,
                        Take::Sum,
                        Take::Min,
                        Take::Max,
                        Take::Average,
                        Take::Last,
                        Take::Distinct,
                    ],
                )
            }),
            waits: rng.bool(),
            rounds: one_in(rng, 4),
            stops: one_in(rng, 8),
            responds: one_in(rng, 4),
            retries: pick(rng, [0, 2, 12, 12]),
        }
    }

    /// Each of its records is sent alone, and never replaced.
    pub fn bills_singly(&self) -> bool {
        !self.accrues() && self.biller != Biller::Overwriting
    }

    pub fn accrues(&self) -> bool {
        self.take.is_some()
    }

    pub fn vendor(&self) -> &'static str {
        match self.biller {
            Biller::Usage | Biller::ActiveRating => "zuora",
            Biller::Gotransverse | Biller::Overwriting => "gotransverse",
        }
    }

    /// The vendor whose function takes its files.
    pub fn first_vendor(&self) -> &'static str {
        if self.enriched { "sap" } else { self.vendor() }
    }
}

impl Scenario {
    /// One file of so many rows, default settings, and nothing that goes wrong.
    pub fn calm(seed: u64, stream: Stream, rows: u32) -> Self {
        let rows = (0..rows).map(|number| Row::numbered(0, number)).collect();
        Self {
            seed,
            home: Home::Stack,
            streams: vec![stream],
            uploads: vec![Upload::file("usage", 0, rows, Duration::ZERO)],
            events: Vec::new(),
            span: Duration::from_secs(600),
            hazards: Hazards::default(),
            faults: Faults::default(),
            first_writes: Vec::new(),
            alternatives: Alternatives::default(),
            latency_ms: 200,
            concurrency: 10,
            timeout: Duration::from_secs(125),
            settle: Duration::from_secs(180),
            function_timeout: Duration::from_secs(900),
            custom_marker: false,
            drops_markers: false,
            adopts: false,
            markers_per_resolve: MARKERS_PER_RESOLVE,
            look_alikes: Vec::new(),
            catalog: None,
            correction: None,
        }
    }

    /// Every fifth seed ends in a correction.
    pub fn random(seed: u64) -> Self {
        match seed % 5 {
            4 => Self::correcting(seed),
            _ => Self::uncorrected(seed, true),
        }
    }

    pub(crate) fn uncorrected(seed: u64, may_have_catalog: bool) -> Self {
        let rng = &mut Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let home = pick(rng, [Home::Stack, Home::Stack, Home::Laptop]);
        let span = Duration::from_secs(pick(rng, [120, 600, 2400]));
        let streams: Vec<_> = (0..pick(rng, [1, 1, 2]))
            .map(|_| Stream::random(rng))
            .collect();
        let uploads: Vec<_> = (streams.iter().enumerate())
            .flat_map(|stream| random_uploads(rng, stream, home, span))
            .collect();
        // A slow request, the vendor's lag and two clocks' skew together stay below `settle`.
        let (timeout_s, slow_s, lag_s, settle_s, function_timeout_s) = pick(
            rng,
            [
                (125, 130, 30, 180, 900),
                (10, 15, 25, 60, 90),
                (10, 15, 25, 60, 90),
            ],
        );
        let mut alternatives = Alternatives::random(rng.u64(..), Duration::from_secs(lag_s));
        let custom_marker = one_in(rng, 4);
        if one_in(rng, if custom_marker { 2 } else { 20 }) {
            alternatives.tenant.unique_key = UniqueKeyFeature::Missing;
        }
        let look_alikes = (uploads.iter())
            .filter(|upload| {
                let stream = streams[upload.stream];
                stream.biller == Biller::Usage && !stream.accrues() && !stream.rounds
            })
            .filter_map(|upload| upload.rows.first().filter(|row| row.flaw.is_none()))
            .filter(|_| one_in(rng, 6))
            .copied()
            .collect();
        let mut scenario = Self {
            seed,
            home,
            events: Vec::new(),
            span,
            hazards: Hazards {
                crash: pick(rng, [0.0, 0.001, 0.005, 0.02]),
                stall: pick(rng, [0.0, 0.0, 0.003]),
                throttle: pick(rng, [0.0, 0.01, 0.08]),
                false_failure: pick(rng, [0.0, 0.01, 0.08]),
                disorder: pick(rng, [0.0, 0.4]),
                skew_ms: pick(rng, [0, 5000]),
                crash_at: None,
                damage: 0.0,
            },
            faults: random_faults(rng, slow_s),
            first_writes: Vec::new(),
            alternatives,
            latency_ms: pick(rng, [10, 200, 2000]),
            concurrency: pick(rng, [1, 3, 10]),
            timeout: Duration::from_secs(timeout_s),
            settle: Duration::from_secs(settle_s),
            function_timeout: Duration::from_secs(function_timeout_s),
            custom_marker,
            drops_markers: !custom_marker && one_in(rng, 10),
            adopts: seed.is_multiple_of(2),
            markers_per_resolve: MARKERS_PER_RESOLVE,
            look_alikes,
            catalog: None,
            correction: None,
            streams,
            uploads,
        };
        scenario.add_events(rng);
        scenario.hazards.damage = pick(rng, [0.0, 0.0, 0.0, 0.3]);
        if rng.bool() && may_have_catalog {
            scenario.add_catalog(pick(rng, [Catalog::RejectsLate, Catalog::MovesLate]));
        }
        scenario
    }

    /// The books show each write only after so many times `settle`.
    ///
    /// Two things then end as not billed on the word of `settle` alone, if no later write is
    /// accepted: a record with no retry left, and one that a refused request has stored.
    pub fn lag_beyond_settle(&mut self, times: u32) {
        self.alternatives.backlog_ms = (self.settle * times).as_millis() as u64;
        self.alternatives.gotransverse.refused_request = RefusedRequest::Nothing;
        self.streams
            .iter_mut()
            .for_each(|stream| stream.retries = 12);
    }

    fn add_events(&mut self, rng: &mut Rng) {
        // Most strike while an upload is on its way.
        let arrivals: Vec<_> = self.uploads.iter().map(|upload| upload.at).collect();
        let soon = |rng: &mut Rng| {
            let upload = arrivals[rng.usize(..arrivals.len())];
            let wait_ms = pick(rng, [300, 5_000, 200_000]);
            upload + Duration::from_millis(rng.u64(..wait_ms))
        };
        let outage = Duration::from_secs(pick(rng, [20, 20, 600, 600, 5400, 26 * 3600]));
        let mut events = Vec::new();
        for (odds, event) in [
            (6, Event::Outage(outage)),
            (6, Event::RotateSecrets),
            (6, Event::Reconfigure),
            (12, Event::ReceiptsUnwritable(outage.min(self.span))),
            (8, Event::Cancel),
        ] {
            if one_in(rng, odds) {
                events.push((soon(rng), event));
            }
        }
        // No ledger and no search by time: nothing could tell a new sum from one with other members.
        let survives_loss = !self.drops_markers
            && (self.streams.iter()).all(|stream| !stream.accrues() || stream.vendor() == "zuora");
        let has_outage = events
            .iter()
            .any(|(_, event)| matches!(event, Event::Outage(_)));
        let at = soon(rng);
        match rng.u32(..16) {
            0 => events.push((at, Event::Rename { with_was: true })),
            1 => events.push((at, Event::Rename { with_was: false })),
            2 => events.push((at, Event::ChangeKey)),
            3 if survives_loss => events.push((at, Event::LoseLedger)),
            4 | 5 if survives_loss => {
                events.push((at, Event::BackUp));
                events.push((
                    at.max(soon(rng)) + Duration::from_secs(rng.u64(1..60)),
                    Event::Restore,
                ));
            }
            6 | 7 if !has_outage => self.lag_beyond_settle(rng.u32(1..=3)),
            _ => {}
        }
        if rng.bool() {
            events.push((soon(rng), Event::RollBack));
        }
        // An adopted key does not say what it billed.
        let loses_keys = events
            .iter()
            .any(|(_, event)| matches!(event, Event::LoseLedger | Event::Restore));
        if one_in(rng, 4) && !loses_keys {
            events.push((soon(rng), Event::Rescale));
        }
        self.events = events;
    }
}

/// Some kinds of fault and not others, as a few together reach states that all together do not.
fn random_faults(rng: &mut Rng, slow_s: u64) -> Faults {
    let level = pick(rng, [0.0, 0.01, 0.04, 0.12]);
    let mut chance = || if one_in(rng, 3) { level } else { 0.0 };
    Faults {
        refused: chance(),
        lost_request: chance(),
        lost_reply: chance(),
        error_stored: chance(),
        error_unstored: chance(),
        error_partly_stored: chance(),
        gateway_html: chance(),
        unreadable: chance(),
        slow: chance(),
        throttled: chance(),
        throttled_without_retry_after: chance(),
        passing_rows: chance(),
        unclear_rows: chance(),
        expire_token: chance(),
        spent_quota: chance() / 4.0,
        redirect: chance() / 4.0,
        huge: chance(),
        slow_ms: slow_s * 1000,
        redirect_to: Some("https://elsewhere.test/".into()),
        huge_bytes: 40_000,
        quota_reset_s: pick(rng, [30, 400]),
        on_reads: rng.bool(),
        on_tokens: rng.bool(),
        ..Faults::default()
    }
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

fn one_in(rng: &mut Rng, odds: u32) -> bool {
    rng.u32(..odds) == 0
}

impl fmt::Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "{:?}",
            Self {
                uploads: Vec::new(),
                ..self.clone()
            }
        )?;
        for upload in &self.uploads {
            let bare = Upload {
                rows: Vec::new(),
                ..upload.clone()
            };
            writeln!(out, "{} rows in {bare:?}", upload.rows.len())?;
        }
        Ok(())
    }
}
