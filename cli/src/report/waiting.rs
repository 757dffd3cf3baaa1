//! What has accrued and is not billed yet.

use maud::{Markup, html};
use meterpost_engine::operate::Waiting;

use super::loose_ends::command;
use super::values::grouped;
use crate::context::Context;
use crate::print::{count, harmless, time};

pub fn section(waiting: &[Waiting], context: &Context) -> Markup {
    html! {
        @if !waiting.is_empty() {
            section.loose[waiting.iter().any(|stream| stream.records.overdue)] {
                h2 { "Waiting in aggregates" }
                @for Waiting { records, unsent, .. } in waiting {
                    p {
                        b { (records.stream) } ": " (count(records.records, "accrued record")) ", not billed yet. The first aggregate "
                        @if records.overdue { "has been due since " } @else { "is due at " }
                        (time(records.due)) "."
                    }
                    table {
                        tr { th { "Month" } th { "Charge" } th.number { "A flush would send" } }
                        @for one in unsent {
                            tr {
                                td { (one.month.strftime("%b %Y")) }
                                td {
                                    (harmless(one.charge.as_ref().unwrap_or(&one.unit))) " "
                                    small { (count(one.aggregates, "aggregate")) }
                                }
                                td.number { (grouped(one.quantity)) " " (harmless(&one.unit)) }
                            }
                        }
                    }
                    (command(&context.command(&["flush", &records.stream, "--all"])))
                }
            }
        }
    }
}
