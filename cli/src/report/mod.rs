//! The report as one page. The templates escape all text, and [`harmless`] also shows the
//! characters in users' text that would be invisible or reverse a line.

mod chart;
mod loose_ends;
mod usage;
mod values;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use meterpost_aws::Inspection;
use meterpost_engine::operate::{Figures, Latency, StreamFigures};
use meterpost_engine::{Outcome, Records};

use self::chart::{Chart, Column};
pub use self::loose_ends::what_is_left;
use self::values::duration;
use crate::context::Context;
use crate::print::{count, harmless, number, time};

const STYLE: &str = include_str!("style.css");

pub fn page(figures: &Figures, inspection: &Inspection, context: &Context) -> Markup {
    let streams = &figures.streams;
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Usage report, " (figures.made.strftime("%Y-%m-%d")) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Usage report" }
                p.note { "Runs since " (figures.since) ", as of " (time(figures.made)) "." }
                @if figures.runs_left_out > 0 {
                    p.note {
                        "Left out: " (count(figures.runs_left_out, "run"))
                        " to an address that the stream no longer has."
                    }
                }
                @if streams.is_empty() {
                    p { "There are none. " code { "--since" } " goes further back." }
                } @else if streams.len() > 1 {
                    nav {
                        @for (place, stream) in streams.iter().enumerate() {
                            a href={ "#stream-" (place) } { (stream.stream) }
                        }
                    }
                }
                (loose_ends::of_stack(inspection))
                (loose_ends::of_aggregates(&figures.waiting, context))
                @if !streams.is_empty() || !figures.loose_ends.silences.is_empty() {
                    (loose_ends::of_runs(&figures.loose_ends, inspection, context))
                }
                @for (place, stream) in streams.iter().enumerate() { (section(place, stream)) }
            }
        }
    }
}

fn section(place: usize, stream: &StreamFigures) -> Markup {
    html! {
        section id={ "stream-" (place) } {
            h2 {
                (stream.stream) " "
                small {
                    (stream.vendor) " · " (count(stream.runs, "run"))
                    @if stream.unfinished_runs > 0 { ", " (number(stream.unfinished_runs)) " not finished" }
                    @if stream.refused_runs > 0 { ", " (number(stream.refused_runs)) " refused" }
                }
            }
            (outcomes(stream, "record", stream.records, stream.delivered_by_replay))
            @if stream.differences.read > 0 {
                (outcomes(stream, "flushed total", stream.differences, stream.differences_delivered_by_replay))
            }
            @if !stream.causes.is_empty() { (causes(stream)) }
            @if !stream.usage.is_empty() { (usage::usage(stream)) }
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
        h3 { "Outcomes of " (count(records.read, noun)) }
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
        h3 { "Top causes of errors" }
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
        });
    let chart = Chart {
        name: "Requests by latency",
        columns: columns.collect(),
    };
    html! {
        h3 { "Vendor latency, over the latest " (count(latency.requests, "successful request")) }
        div.latency {
            dl.figures {
                @for (name, time_ms) in marks { div { dt { (name) } dd { (duration(time_ms)) } } }
            }
            (chart)
        }
    }
}
