//! A stream's usage by month: for each unit a chart, a table of days, and the accounts that stand out.

use jiff::ToSpan;
use jiff::civil::Date;
use maud::{Markup, html};
use meterpost_core::Sum;
use meterpost_engine::operate::{AccountUsage, Month, MonthlyUnit, StreamFigures, UnitUsage};

use super::chart::{Chart, Column};
use super::values::grouped;
use crate::print::{count, harmless};

pub fn usage(stream: &StreamFigures) -> Markup {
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
        @for month in &stream.months {
            @let days = charted_days(stream, month);
            h3.month {
                (month.first_day.strftime("%B %Y")) " "
                small {
                    "usage delivered, by day in " (stream.timezone)
                    @if month.is_partial { ", may be incomplete" }
                }
            }
            @if !month.days_without_usage.is_empty() {
                p.note { "Days without usage: " (stretches(&month.days_without_usage)) }
            }
            div.grid {
                @for (unit, figures) in &month.units { (figure(unit, figures, &stream.usage[unit], &days)) }
            }
        }
    }
}

/// The same for every unit, so that their charts compare.
fn charted_days(stream: &StreamFigures, month: &Month) -> Vec<Date> {
    let days = || {
        stream
            .usage
            .values()
            .flat_map(|usage| usage.days.keys().copied())
    };
    let first = days().min().unwrap_or(Date::MIN).max(month.first_day);
    let last = days()
        .max()
        .unwrap_or(Date::MAX)
        .min(month.first_day.last_of_month());
    first
        .series(1.day())
        .take_while(|day| *day <= last)
        .collect()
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

fn figure(unit: &str, figures: &MonthlyUnit, usage: &UnitUsage, days: &[Date]) -> Markup {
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
    let signed = |one: &AccountUsage| match grouped(one.change) {
        fall if fall.starts_with('-') => fall,
        rise => format!("+{rise}"),
    };
    html! {
        figure {
            figcaption { b { (grouped(figures.total)) } " " (harmless(unit)) }
            (chart)
            div.accounts {
                (accounts("Largest accounts", &figures.largest, |one| grouped(one.quantity)))
                (accounts("Largest monthly changes", &figures.largest_changes, signed))
            }
            details {
                summary { "Each day" }
                table {
                    @for (day, sum) in days.iter().filter_map(|day| usage.days.get_key_value(day)) {
                        tr { td { (day) } td.number { (grouped(sum)) } }
                    }
                }
            }
        }
    }
}

fn accounts(
    title: &str,
    ranked: &[AccountUsage],
    value: impl Fn(&AccountUsage) -> String,
) -> Markup {
    html! {
        @if !ranked.is_empty() {
            table {
                tr { th colspan="2" { (title) } }
                @for one in ranked { tr { td { (harmless(&one.account)) } td.number { (value(one)) } } }
            }
        }
    }
}
