//! A stream's usage: a chart and a table of days for each unit.

use std::fmt::{self, Formatter};

use jiff::ToSpan;
use jiff::civil::Date;
use meterpost_core::Sum;
use meterpost_engine::operate::{StreamFigures, UnitUsage};

use super::chart::{Chart, Column};
use super::html::{Text, grouped};
use crate::print::count;

/// The charts show the latest of them. The tables have all.
const DAYS_CHARTED_MAX: i64 = 93;

pub fn write(stream: &StreamFigures, out: &mut Formatter<'_>) -> fmt::Result {
    if stream.usage.is_empty() {
        return Ok(());
    }
    let days = charted_days(stream);
    writeln!(
        out,
        "<h3>Usage delivered, by day in {}",
        Text(&stream.timezone)
    )?;
    if let [first, .., last] = days[..] {
        write!(out, "<small>{first} to {last}</small>")?;
    }
    out.write_str("</h3>")?;
    if stream.records.updated > 0 {
        writeln!(
            out,
            r#"<p class="note">Includes {} beside the versions they replaced. <code>meterpost reconcile</code> gives what stands.</p>"#,
            count(stream.records.updated, "update")
        )?;
    }
    out.write_str(r#"<div class="grid">"#)?;
    for (unit, usage) in &stream.usage {
        write_unit(unit, usage, &days, out)?;
    }
    out.write_str("</div>\n")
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

fn write_unit(
    unit: &str,
    usage: &UnitUsage,
    days: &[Date],
    out: &mut Formatter<'_>,
) -> fmt::Result {
    write!(
        out,
        "<figure><figcaption><b>{}</b> {}</figcaption>",
        grouped(usage.total),
        Text(unit)
    )?;
    if let Some(first) = usage.days.keys().next() {
        let column = |day: &Date| {
            let sum = usage.days.get(day).copied().unwrap_or(Sum::ZERO);
            Column {
                label: day.strftime("%b %-d").to_string(),
                value: grouped(sum),
                size: sum.to_string().parse().unwrap_or_default(),
            }
        };
        let (name, columns) = (&format!("{unit} by day"), days.iter().map(column).collect());
        write!(out, "{}", Chart { name, columns })?;
        let earlier = if *first < days[0] {
            ", with those before the chart"
        } else {
            ""
        };
        write!(out, "<details><summary>Each day{earlier}</summary><table>")?;
        for (day, sum) in &usage.days {
            write!(
                out,
                r#"<tr><td>{day}</td><td class="number">{}</td></tr>"#,
                grouped(sum)
            )?;
        }
        out.write_str("</table></details>")?;
    }
    if !usage.undated.is_zero() {
        write!(
            out,
            r#"<p class="note">{} of it is not split by day: its logs are gone, or lie beyond those that a report reads.</p>"#,
            grouped(usage.undated)
        )?;
    }
    out.write_str("</figure>\n")
}
