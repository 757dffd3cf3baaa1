//! A stream's usage: a chart and a table of days for each unit.

use jiff::ToSpan;
use jiff::civil::Date;
use maud::{Markup, html};
use meterpost_core::Sum;
use meterpost_engine::operate::{StreamFigures, UnitUsage};

use super::chart::{Chart, Column};
use super::values::grouped;
use crate::print::{count, harmless};

/// The charts show the latest of them. The tables have all.
const DAYS_CHARTED_MAX: i64 = 93;

pub fn usage(stream: &StreamFigures) -> Markup {
    let days = charted_days(stream);
    html! {
        h3 {
            "Usage delivered, by day in " (stream.timezone)
            @if let [first, .., last] = days[..] { " " small { (first) " to " (last) } }
        }
        @if stream.records.updated > 0 {
            p.note {
                "Includes " (count(stream.records.updated, "update")) " beside the versions they replaced. "
                code { "meterpost reconcile" } " gives what stands."
            }
        }
        div.grid {
            @for (unit, usage) in &stream.usage { (figure(unit, usage, &days)) }
        }
    }
}

/// The same for every unit, so that their charts compare.
fn charted_days(stream: &StreamFigures) -> Vec<Date> {
    let days = || {
        stream
            .usage
            .values()
            .flat_map(|usage| usage.days.keys().copied())
    };
    let Some((first, last)) = days().min().zip(days().max()) else {
        return Vec::new();
    };
    let first = first.max(last.saturating_sub((DAYS_CHARTED_MAX - 1).days()));
    first
        .series(1.day())
        .take_while(|day| *day <= last)
        .collect()
}

fn figure(unit: &str, usage: &UnitUsage, days: &[Date]) -> Markup {
    let column = |day: &Date| {
        let sum = usage.days.get(day).copied().unwrap_or(Sum::ZERO);
        Column {
            label: day.strftime("%b %-d").to_string(),
            value: grouped(sum),
            size: sum.to_string().parse().unwrap_or_default(),
        }
    };
    let chart = Chart {
        name: &format!("{unit} by day"),
        columns: days.iter().map(column).collect(),
    };
    html! {
        figure {
            figcaption { b { (grouped(usage.total)) } " " (harmless(unit)) }
            @if let Some(first) = usage.days.keys().next() {
                (chart)
                details {
                    summary { "Each day" @if *first < days[0] { ", with those before the chart" } }
                    table {
                        @for (day, sum) in &usage.days {
                            tr { td { (day) } td.number { (grouped(sum)) } }
                        }
                    }
                }
            }
            @if !usage.undated.is_zero() {
                p.note {
                    (grouped(usage.undated))
                    " of it is not split by day: its logs are gone, or lie beyond those that a report reads."
                }
            }
        }
    }
}
