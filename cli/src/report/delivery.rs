//! What became of a stream's records, why some failed, and how fast the vendor answered.

use maud::{Markup, html};
use meterpost_engine::operate::{Latency, StreamFigures};
use meterpost_engine::{Outcome, Records};

use super::chart::{Chart, Column};
use super::values::duration;
use crate::print::{count, harmless, number};

pub fn delivery(stream: &StreamFigures) -> Markup {
    html! {
        details open {
            summary { h3 { "Delivery" } }
            (outcomes(stream, "record", stream.records, stream.delivered_by_replay))
            @if stream.differences.read > 0 {
                (outcomes(stream, "flushed total", stream.differences, stream.differences_delivered_by_replay))
            }
            @if !stream.causes.is_empty() { (causes(stream)) }
            @if let Some(figures) = &stream.latency { (latency(figures)) }
        }
    }
}

fn outcomes(stream: &StreamFigures, noun: &str, mut records: Records, by_replay: u64) -> Markup {
    let terms = Outcome::ALL.map(Some).into_iter().chain([None]);
    let terms: Vec<_> = terms
        .map(|term| (term.map_or("pending", Outcome::name), *records.term(term)))
        .filter(|(_, records)| *records > 0)
        .collect();
    let label = |name: &str| match name {
        "delivered" if stream.is_query => "enriched".into(),
        _ => name.replace('_', " "),
    };
    html! {
        h4 { "Outcomes of " (count(records.read, noun)) }
        div.stack aria-hidden="true" {
            @for (name, records) in &terms { div class=(name) style={ "flex-grow:" (records) } {} }
        }
        dl.figures {
            @for &(name, records) in &terms {
                div { dt { i class=(name) {} (label(name)) } dd { (number(records)) } }
            }
            @if by_replay > 0 {
                div { dt { "since settled by replay" } dd { (number(by_replay)) } }
            }
        }
    }
}

fn causes(stream: &StreamFigures) -> Markup {
    let all = [stream.records, stream.differences];
    let errors: u64 = all.iter().map(|some| some.rejected + some.failed).sum();
    html! {
        h4 { "Top causes of errors" }
        @if stream.errors_read < errors {
            p.note { "From the latest " (number(stream.errors_read)) " of " (count(errors, "error")) "." }
        }
        table.causes {
            tr { th.number { "Records" } th { "Cause" } }
            @for cause in &stream.causes {
                @let shown = if cause.records == 1 { &cause.example } else { &cause.cause };
                tr {
                    td.number { (number(cause.records)) }
                    td {
                        (harmless(shown))
                        @if *shown != cause.example { div.note { "such as: " (harmless(&cause.example)) } }
                    }
                }
            }
        }
    }
}

fn latency(latency: &Latency) -> Markup {
    let marks = [
        ("median", latency.median_ms),
        ("95th percentile", latency.p95_ms),
        ("slowest", latency.max_ms),
    ];
    let bars = &latency.histogram;
    let first = bars.iter().position(|bar| bar.requests > 0);
    let last = bars.iter().rposition(|bar| bar.requests > 0);
    let columns = bars[first.unwrap_or(0)..=last.unwrap_or(0)]
        .iter()
        .map(|bar| Column {
            label: bar
                .up_to_ms
                .map_or("slower".into(), |bound| format!("≤ {}", duration(bound))),
            value: count(bar.requests, "request"),
            size: bar.requests as f64,
            is_gap: false,
        });
    let chart = Chart {
        name: "Requests by latency",
        columns: columns.collect(),
    };
    html! {
        h4 { "Vendor latency, over the latest " (count(latency.requests, "successful request")) }
        div {
            dl.figures {
                @for (name, time_ms) in marks { div { dt { (name) } dd { (duration(time_ms)) } } }
            }
            (chart)
        }
    }
}
