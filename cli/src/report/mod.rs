//! The report as one page. The templates escape all text, and [`harmless`](crate::print::harmless) also shows the
//! characters in users' text that would be invisible or reverse a line.

mod chart;
mod decisions;
mod delivery;
mod loose_ends;
mod usage;
mod values;
mod waiting;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use meterpost_aws::Inspection;
use meterpost_engine::operate::{Figures, StreamFigures};

pub use self::loose_ends::what_is_left;

use crate::context::Context;
use crate::print::{count, number, time};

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
                @if !streams.is_empty() || !figures.loose_ends.silences.is_empty() {
                    (loose_ends::of_runs(&figures.loose_ends, inspection, context))
                }
                (waiting::section(&figures.waiting, context))
                (decisions::section(&figures.decisions))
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
            (usage::usage(stream))
            (delivery::delivery(stream))
        }
    }
}
