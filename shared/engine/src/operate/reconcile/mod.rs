//! Compares the source with what the logs say was delivered, and that with the vendor's books.
//!
//! Both sides are sorted on disk and joined by marker. What is left over is joined by vendor id,
//! and what is still ours alone is looked up, so that nothing is called missing on a list's word.
//! Last, a missing record is paired with an unmarked one that says the same.

mod beside;
mod compare;
mod content;
mod gaps;
mod sent;
mod source;
mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use self::compare::{Comparer, Side};
use self::gaps::DaysWithUsage;
pub use self::gaps::Gap;
use self::sent::Search;
use self::source::SourceSide;
use self::totals::Totals;
pub use self::totals::{AccountTotal, ChargeTotal, Total, write_totals};
use super::books::{Books, Coverage};
use super::decisions::Decisions;
use super::loose_ends::LooseEnds;
use crate::setup::Route;
use crate::spool::{InOrder, SortedSpool};
use crate::stored::run::Span;
use crate::vendor::Usage;
use crate::{Engine, Error, Key, Result, RunId};

/// A vendor may round a time to its second, and so across midnight.
const MARGIN: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub struct Period<'a> {
    /// `None`: all of the connection's.
    pub stream: Option<&'a str>,
    /// `None`: the only one that bills.
    pub connection: Option<&'a str>,
    /// Days in the tenant's time zone, both included.
    pub from: Date,
    pub to: Date,
    /// Where to look for extras. Everything that was delivered is checked in any case.
    pub accounts: &'a [String],
    /// Usage that is on no invoice yet is a difference, as it is after a bill run.
    pub lists_unbilled: bool,
    /// Days without usage are no loose end, whatever a stream's `max_silence`.
    pub allows_gaps: bool,
}

pub struct Reconciliation {
    pub summary: Summary,
    /// By kind, then by time.
    pub differences: InOrder<Difference>,
    /// By account, charge and unit.
    pub totals: InOrder<AccountTotal>,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    /// With several, their names with commas between.
    pub stream: String,
    pub tenant: String,
    pub from: Date,
    pub to: Date,
    /// No difference was found, the logs are whole, and these days have no loose end.
    pub clean: bool,
    /// Neither side has a record on these days, so `clean` proves nothing about any usage.
    pub nothing_compared: bool,
    /// By stream: the last day, within these or not, on which it may have billed or accrued usage.
    pub latest_usage: BTreeMap<String, Date>,
    pub counts: Counts,
    pub extras: Coverage,
    /// Totals over all accounts, by unit.
    pub units: BTreeMap<String, Total>,
    pub charges: Vec<ChargeTotal>,
    /// The runs that may have usage for these days that is not billed.
    pub loose_ends: LooseEnds,
    /// By stream: the aggregates with records on these days that wait for a flush.
    pub unsent_aggregates: BTreeMap<String, u64>,
    /// The streams in which some of those are not due yet.
    pub streams_not_due: BTreeSet<String>,
    /// They may still add to these days.
    pub unfinished_runs: Vec<RunId>,
    /// They delivered records that their Success logs no longer hold.
    pub runs_without_logs: Vec<RunId>,
    /// They billed usage of these days to another tenant, such as a sandbox.
    pub runs_elsewhere: Vec<RunId>,
    /// Up to yesterday.
    pub gaps: Vec<Gap>,
    pub decisions: Decisions,
}

/// In records as the vendor counts them: a sum is one.
#[derive(Debug, Default, Serialize)]
pub struct Counts {
    pub matched: u64,
    /// Those of `matched` that the vendor holds without their markers.
    pub matched_by_content: u64,
    pub missing: u64,
    pub changed: u64,
    pub extra: u64,
    pub in_doubt: u64,
    pub unchecked: u64,
    /// Known by their keys alone, with no log to compare them with.
    pub adopted: u64,
    pub other_streams: u64,
    /// Of the stream's records at the vendor: on no invoice yet, and those of which it does not say.
    pub unbilled: u64,
    pub billing_unknown: u64,
}

impl Counts {
    /// These streams' records, on either side.
    fn own(&self) -> u64 {
        self.matched
            + self.missing
            + self.changed
            + self.extra
            + self.in_doubt
            + self.unchecked
            + self.adopted
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    Missing,
    Changed,
    Extra,
    InDoubt,
    /// Delivered, and the tenant offers no way to look it up.
    Unchecked,
    Unbilled,
}

impl DifferenceKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Changed => "changed",
            Self::Extra => "extra",
            Self::InDoubt => "in_doubt",
            Self::Unchecked => "unchecked",
            Self::Unbilled => "unbilled",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Difference {
    pub kind: DifferenceKind,
    /// The record's key, or a sum's marker. An extra has at most a marker.
    pub key: Option<String>,
    pub vendor_id: Option<String>,
    pub note: Option<String>,
    pub sent: Option<Sent>,
    pub vendor: Option<Usage>,
}

/// A record or a sum, as the logs have it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sent {
    pub run: RunId,
    pub source: String,
    /// Of a sum: its first record's.
    pub member: Option<String>,
    pub line: u64,
    pub charge: Option<String>,
    /// A flush sent it, so it stands for records that `trace` lists.
    pub is_difference: bool,
    /// Source records.
    pub records: u64,
    pub time: Timestamp,
    pub usage: Usage,
}

impl Engine {
    /// One for each API that the streams use, as each has books of its own.
    pub async fn reconcile(&self, period: Period<'_>) -> Result<Vec<Reconciliation>> {
        let mut routes = self.billing_routes(period.stream)?;
        let connections = BTreeSet::from_iter(routes.iter().map(|route| &*route.stream.connection));
        let known = || Vec::from_iter(connections.iter().copied());
        match period.connection {
            Some(name) if !connections.contains(name) => {
                return Err(Error::WrongCall(format!(
                    "no stream bills through `{name}`; {}",
                    meterpost_core::suggestion(name, &known())
                )));
            }
            Some(name) => routes.retain(|route| route.stream.connection == name),
            None if connections.len() == 1 => {}
            None => {
                return Err(Error::WrongCall(format!(
                    "name a stream, or with --connection one of those that bill: {}",
                    known().join(", ")
                )));
            }
        }
        routes.sort_by_key(|route| route.dialect());
        let mut apis = routes
            .chunk_by(|one, next| one.dialect() == next.dialect())
            .collect::<Vec<_>>();
        let mut reported = BTreeSet::new();
        let mut all = Vec::new();
        while let Some(routes) = apis.pop() {
            all.push(
                self.reconcile_api(routes, period, &mut reported, !apis.is_empty())
                    .await?,
            );
        }
        Ok(all)
    }

    /// An API may list another's usage too, so `reported` keeps an extra from counting twice.
    async fn reconcile_api(
        &self,
        routes: &[&Route],
        period: Period<'_>,
        reported: &mut BTreeSet<Key>,
        has_next: bool,
    ) -> Result<Reconciliation> {
        let Period { from, to, .. } = period;
        let endpoint = &self.setup.endpoints[&routes[0].stream.connection];
        let days = endpoint.days(from, to)?;
        let zone = (endpoint.connection.timezone.clone()).unwrap_or(TimeZone::UTC);
        let mut with_usage = DaysWithUsage::new(zone, routes);
        let first_names = BTreeSet::from_iter(routes.iter().map(|route| route.first_name()));
        let mut books = Books::open(self, routes[0]).await?;
        books.with_billing = true;
        let span = Span {
            first: days.start - MARGIN,
            last: days.end + MARGIN,
        };
        let mut comparer = Comparer::new(self, &books, routes, days.clone(), period);
        comparer.reported = std::mem::take(reported);
        comparer.adds_to_reported = has_next;

        let search = Search {
            engine: self,
            tenant: books.tenant,
            first_names: &first_names,
            days: days.clone(),
            span,
        };

        // The books come first: what is delivered meanwhile is then in the logs, and is looked up.
        let mut by_marker = SortedSpool::default();
        let mut note = |usage: Usage| match usage.marker.as_deref().map(Key::of_users_marker) {
            Some(marker) => by_marker.push(marker.value(), &Side::Theirs(usage)),
            None => comparer.leave(Side::Theirs(usage)),
        };
        let mut listed = books.list(span, period.accounts, &mut note).await?;
        if let Coverage::None { reason } = listed {
            let mut sent = SortedSpool::default();
            (search.gather(&days, &mut sent, &mut Totals::default(), &mut with_usage)).await?;
            listed = beside::list_beside(&books, span, sent, reason, &mut note).await?;
        }
        let is_listed = listed == Coverage::All;
        let extras = match listed {
            Coverage::All if !period.accounts.is_empty() => {
                comparer.list_extras_only_of(period.accounts);
                Coverage::Accounts {
                    accounts: period.accounts.to_vec(),
                }
            }
            coverage => coverage,
        };
        let source = SourceSide {
            engine: self,
            routes,
            tenant: books.tenant,
            days,
            covers_strays: period.stream.is_none() && !has_next,
        };
        // Before the runs, so that a flush which begins meanwhile shows in one of the two.
        let aggregates = source
            .add_aggregates(&mut comparer.totals, &mut with_usage)
            .await?;
        let mut logged = search
            .gather(
                &aggregates.reach,
                &mut by_marker,
                &mut comparer.totals,
                &mut with_usage,
            )
            .await?;

        let tenant = books.stored_tenant().await?.map(|stored| stored.data);
        let tenant = tenant.unwrap_or_default();
        let other_streams: BTreeSet<&str> = (self.setup.routes.values())
            .map(|route| route.first_name())
            .chain(tenant.streams.keys().map(String::as_str))
            .filter(|name| !first_names.contains(name))
            .collect();
        comparer.join_by_marker(by_marker.sorted()?, &other_streams)?;
        let is_busy = !logged.unfinished_runs.is_empty();
        comparer.join_by_id(is_busy).await?;
        comparer.look_up_the_rest(is_listed).await?;
        comparer.join_by_content()?;

        *reported = std::mem::take(&mut comparer.reported);
        let (counts, differences, mut totals) = comparer.finish()?;
        let runs = source.add_runs(&mut totals, &mut with_usage).await?;
        logged.unfinished_runs.extend(runs.handovers);
        let (charges, totals) = totals.finish()?;
        let mut units = BTreeMap::<String, Total>::new();
        for ChargeTotal { unit, total, .. } in &charges {
            units.entry(unit.clone()).or_default().add(total);
        }
        let yesterday = with_usage.day(self.now()).saturating_sub(1.day());
        let gaps_of = |route: &&Route| {
            // Adopted usage has no logs to give its days.
            let adopted =
                (tenant.streams.get(route.first_name())).and_then(|state| state.adopted_until);
            let first = adopted.map_or(from, |last| with_usage.day(last).saturating_add(1.day()));
            with_usage.gaps(route, first.max(from), to.min(yesterday))
        };
        let gaps = Vec::from_iter(routes.iter().flat_map(gaps_of));
        let latest_of = |route: &&Route| {
            let latest = tenant.streams.get(route.first_name())?.latest?;
            Some((route.stream.name.clone(), with_usage.day(latest)))
        };
        let summary = Summary {
            stream: Vec::from_iter(routes.iter().map(|route| &*route.stream.name)).join(", "),
            tenant: books.tenant_name.clone(),
            from,
            to,
            clean: differences.next_key().is_none()
                && logged.runs_without_logs.is_empty()
                && logged.unfinished_runs.is_empty()
                && runs.loose_ends.count == 0
                && runs.loose_ends.silences.is_empty()
                && aggregates.unsent.is_empty()
                && !(period.lists_unbilled && counts.billing_unknown > 0)
                && (period.allows_gaps || !gaps.iter().any(|gap| gap.is_too_long)),
            nothing_compared: counts.own() == 0,
            latest_usage: routes.iter().filter_map(latest_of).collect(),
            counts,
            extras,
            units,
            charges,
            loose_ends: runs.loose_ends,
            unsent_aggregates: aggregates.unsent,
            streams_not_due: aggregates.early,
            unfinished_runs: logged.unfinished_runs,
            runs_elsewhere: runs.elsewhere,
            gaps,
            decisions: runs.decisions,
            runs_without_logs: logged.runs_without_logs,
        };
        Ok(Reconciliation {
            summary,
            differences,
            totals,
        })
    }
}
