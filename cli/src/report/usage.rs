//! A stream's usage by month: for each charge a chart, the accounts that stand out, and its days.

use jiff::ToSpan;
use jiff::civil::Date;
use maud::{Markup, html};
use meterpost_core::Sum;
use meterpost_engine::operate::{AccountUsage, Month, MonthlyCharge, StreamFigures};

use super::chart::{Chart, Column};
use super::values::{grouped, signed, size};
use crate::print::{count, harmless};

pub fn usage(stream: &StreamFigures) -> Markup {
    // The latest whole month is the one that is being closed. The others are folded away.
    let closing = stream.months.iter().position(|month| !month.is_partial);
    html! {
        @if stream.records.updated > 0 {
            p.note {
                "Usage includes " (count(stream.records.updated, "update")) " beside the versions they replaced. "
                code { "meterpost reconcile" } " gives what stands."
            }
        }
        @for (unit, usage) in stream.usage.iter().filter(|(_, usage)| !usage.undated.is_zero()) {
            p.note {
                (grouped(usage.undated)) " " (harmless(unit))
                " is in no month below: its logs are gone, or lie beyond those that a report reads."
            }
        }
        @for (place, month) in stream.months.iter().enumerate() {
            details.month open[closing.is_none_or(|closing| closing == place)] {
                summary {
                    h3 { (month.first_day.strftime("%B %Y")) } " "
                    small { "in " (stream.timezone) @if month.is_partial { ", may be incomplete" } } " "
                    @if !month.days_without_usage.is_empty() {
                        span.gaps { "Days without usage: " (stretches(&month.days_without_usage)) }
                    }
                }
                @if month.charges.is_empty() { p.note { "Nothing has been delivered for this month." } }
                @for charge in &month.charges { (figure(month, charge)) }
            }
        }
    }
}

/// Days of one month, such as `3, 5–31`.
fn stretches(days: &[Date]) -> String {
    let stretch = |days: &[Date]| match days {
        [first, .., last] => format!("{}–{}", first.day(), last.day()),
        _ => days[0].day().to_string(),
    };
    let stretches = days.chunk_by(|one, next| one.day() + 1 == next.day());
    Vec::from_iter(stretches.map(stretch)).join(", ")
}

fn figure(month: &Month, charge: &MonthlyCharge) -> Markup {
    let column = |day: Date| {
        let sum = charge.days.get(&day).copied().unwrap_or(Sum::ZERO);
        Column {
            label: day.strftime("%b %-d").to_string(),
            value: grouped(sum),
            size: size(sum),
            is_gap: month.days_without_usage.contains(&day),
        }
    };
    let days = (month.first_day.series(1.day())).take(month.first_day.days_in_month() as usize);
    let chart = Chart {
        name: &format!("{} by day", charge.unit),
        columns: days.map(column).collect(),
    };
    let earlier = month.first_day.saturating_sub(1.month()).strftime("%B");
    html! {
        figure {
            figcaption {
                @if let Some(name) = &charge.charge { span.charge { (harmless(name)) } " " }
                span { b { (grouped(charge.total)) } " " (harmless(&charge.unit)) } " "
                @if let Some(before) = charge.total_before { small { (change(charge.total, before)) " on " (earlier) } }
            }
            @if !charge.is_monthly { (chart) }
            div.accounts {
                (accounts("Largest accounts", &charge.largest, |one| one.quantity, grouped))
                (accounts(&format!("Largest changes on {earlier}"), &charge.largest_changes, |one| one.change, signed))
            }
            @if !charge.is_monthly {
                details {
                    summary.note { "Each day" }
                    table {
                        @for (day, sum) in &charge.days { tr { td { (day) } td.number { (grouped(sum)) } } }
                    }
                }
            }
        }
    }
}

fn change(now: Sum, before: Sum) -> String {
    match size(before) {
        _ if now == before => "no change".into(),
        base if base > 0.0 => {
            let percent = 100.0 * size(now - before) / base;
            format!("{} ({percent:+.1}%)", signed(now - before))
        }
        _ => signed(now - before),
    }
}

fn accounts(
    title: &str,
    ranked: &[AccountUsage],
    value: fn(&AccountUsage) -> Sum,
    shown: fn(Sum) -> String,
) -> Markup {
    html! {
        @if let Some(first) = ranked.first() {
            table {
                tr { th colspan="3" { (title) } }
                @for one in ranked {
                    @let percent = 100.0 * (size(value(one)) / size(value(first))).abs();
                    tr {
                        td { (harmless(&one.account)) }
                        td.share { div.fall[size(value(one)) < 0.0] style=(format!("width:{percent:.1}%")) {} }
                        td.number { (shown(value(one))) }
                    }
                }
            }
        }
    }
}
