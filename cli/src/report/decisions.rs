//! Corrections, write-offs and releases, each with its person and note.

use maud::{Markup, html};
use meterpost_engine::operate::{DecisionKind, Decisions};

use crate::print::{decision, harmless, number, time};

pub fn section(decisions: &Decisions) -> Markup {
    let listed = &decisions.listed;
    html! {
        @if !listed.is_empty() {
            section #decisions {
                h2 {
                    "Corrections and decisions "
                    @if (listed.len() as u64) < decisions.count {
                        small { "the latest " (listed.len()) " of " (number(decisions.count)) }
                    }
                }
                @for one in listed {
                    @let (kind, what) = decision(one);
                    div.entry {
                        div { span class={ "tag " (kind) } { (kind) } " " (one.stream) div.note { (time(one.at)) } }
                        div {
                            (harmless(&what))
                            @if let DecisionKind::Release { held_for } = &one.kind { div.note { (harmless(held_for)) } }
                            div.note { "run " (one.run) }
                        }
                        div {
                            @if let Some(note) = &one.note { q { (harmless(note)) } }
                            @if let Some(person) = &one.by { div.note { "by " (harmless(person)) } }
                        }
                    }
                }
            }
        }
    }
}
