//! What still wants a person, each with the command to type.

use maud::{Markup, html};
use meterpost_aws::Inspection;
use meterpost_engine::Status;
use meterpost_engine::operate::{LooseEnd, LooseEnds};

use crate::context::Context;
use crate::print::{count, dead_letters, harmless, number, redrive, silence};

/// Usage that has not become a run.
pub fn of_stack(inspection: &Inspection) -> Markup {
    html! {
        @for queue in &inspection.dead_letters {
            section.loose {
                h2 { "Dead letters" }
                p { (dead_letters(queue)) ". The function's log gives each one's reason." }
                (command(&redrive(queue)))
            }
        }
        @if let Some(why) = &inspection.unanswered {
            section.loose { h2 { "Dead letters are unknown" } p { (harmless(why)) } }
        }
    }
}

pub fn of_runs(loose_ends: &LooseEnds, inspection: &Inspection, context: &Context) -> Markup {
    let runs = &loose_ends.runs;
    html! {
        @if !loose_ends.silences.is_empty() {
            section.loose {
                h2 { "Silent streams" }
                @for silent in &loose_ends.silences { p { (silence(silent)) "." } }
            }
        }
        @if !runs.is_empty() {
            section.loose {
                h2 {
                    "Loose ends "
                    small {
                        (count(loose_ends.count, "run"))
                        @if (runs.len() as u64) < loose_ends.count {
                            ", of which these are the latest " (runs.len())
                        }
                    }
                }
                @for run in runs { (row(run, context)) }
            }
        } @else if loose_ends.silences.is_empty() && inspection.dead_letters.is_empty() && inspection.unanswered.is_none() {
            section.well {
                h2 { "No loose ends" }
                p.note { "No run is unfinished or refused, no record is in doubt, and no error waits for a replay." }
            }
        }
    }
}

fn row(run: &LooseEnd, context: &Context) -> Markup {
    let receipt = &run.receipt;
    let id = receipt.run.to_string();
    html! {
        div.entry {
            div { (harmless(&receipt.source)) " → " (receipt.stream) div.note { (id) } }
            div {
                @for (what, subcommand) in what_is_left(run) {
                    (harmless(&what))
                    (command(&context.command(&[subcommand, &id])))
                }
            }
        }
    }
}

pub fn command(words: &str) -> Markup {
    html! { div.note { code { (harmless(words)) } } }
}

/// Each with the subcommand that deals with it.
pub fn what_is_left(
    LooseEnd {
        receipt,
        errors_left,
        undone_duplicates,
        uncredited,
    }: &LooseEnd,
) -> Vec<(String, &'static str)> {
    let records = &receipt.records;
    let mut left = Vec::new();
    if receipt.status == Status::Refused {
        let reason = receipt.reason.as_deref().unwrap_or_default();
        return vec![(format!("Refused: {reason}"), "status")];
    }
    if receipt.status == Status::Held {
        let reason = receipt.reason.as_deref().unwrap_or_default();
        return vec![(format!("Held: {reason}"), "status")];
    }
    if !receipt.is_finished() {
        left.push((
            format!("Not finished: {} pending", number(records.pending)),
            "status",
        ));
    }
    if records.in_doubt > 0 {
        left.push((
            format!("{} in doubt", count(records.in_doubt, "record")),
            "resolve",
        ));
    }
    if *errors_left > 0 {
        left.push((count(*errors_left, "rejected or failed record"), "errors"));
    }
    if *undone_duplicates > 0 {
        let duplicates = count(*undone_duplicates, "duplicate");
        let what = format!("{duplicates} of undone usage: send it again, or `resolve --write-off`");
        left.push((what, "status"));
    }
    if *uncredited > 0 {
        let differences = count(*uncredited, "difference");
        let what = format!(
            "{differences} not made at the vendor: use `--offset-on`, or a credit memo and `resolve --write-off`"
        );
        left.push((what, "status"));
    }
    left
}
