//! The runs that still want a person, each with the command to type.

use std::fmt::{self, Formatter};

use meterpost_engine::Status;
use meterpost_engine::operate::{LooseEnd, LooseEnds};

use super::html::Text;
use crate::context::Context;
use crate::print::{count, number};

pub fn write(loose_ends: &LooseEnds, context: &Context, out: &mut Formatter<'_>) -> fmt::Result {
    let LooseEnds {
        count: all, runs, ..
    } = loose_ends;
    if runs.is_empty() {
        return out.write_str(
            r#"<section class="well"><h2>No loose ends</h2><p class="note">No run is unfinished or refused, no record is in doubt, and no error waits for a replay.</p></section>"#,
        );
    }
    write!(
        out,
        r#"<section class="loose"><h2>Loose ends <small>{}"#,
        count(*all, "run")
    )?;
    if (runs.len() as u64) < *all {
        write!(out, ", of which these are the latest {}", runs.len())?;
    }
    out.write_str("</small></h2><table><tr><th>File and stream</th><th>What is left</th></tr>")?;
    for run in runs {
        let receipt = &run.receipt;
        write!(
            out,
            r#"<tr><td>{} → {}<div class="note">{}</div></td><td>"#,
            Text(&receipt.source),
            Text(&receipt.stream),
            receipt.run
        )?;
        for (what, command) in what_is_left(run) {
            let command = context.command(&[command, &receipt.run.to_string()]);
            write!(
                out,
                r#"{}<div class="note"><code>{}</code></div>"#,
                Text(&what),
                Text(&command)
            )?;
        }
        out.write_str("</td></tr>\n")?;
    }
    out.write_str("</table></section>\n")
}

/// Each with the subcommand that deals with it.
fn what_is_left(
    LooseEnd {
        receipt,
        errors_left,
    }: &LooseEnd,
) -> Vec<(String, &'static str)> {
    let (records, mut left) = (&receipt.records, Vec::new());
    if receipt.status == Status::Refused {
        let reason = receipt.reason.as_deref().unwrap_or_default();
        return vec![(format!("Refused: {reason}"), "status")];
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
    left
}
