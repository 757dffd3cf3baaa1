//! What people have decided, in the same words wherever it is shown.

use meterpost_engine::operate::{Decision, DecisionKind};

use super::{count, number};

/// Its kind, and what it did.
pub fn decision(decision: &Decision) -> (&'static str, String) {
    let source = &decision.source;
    match &decision.kind {
        DecisionKind::Correction { correction } => {
            let terms = [
                (correction.added, "added"),
                (correction.changed, "changed"),
                (correction.removed, "removed"),
                (correction.kept, "kept by the vendor"),
                (correction.memo_lines, "for a credit memo"),
            ];
            let terms = terms.iter().filter(|(records, _)| *records > 0);
            let terms = terms.map(|(records, what)| format!(", {} {what}", number(*records)));
            (
                "correction",
                source.clone() + &String::from_iter(terms).replacen(',', ":", 1),
            )
        }
        DecisionKind::WriteOff { records: 0 } => ("write-off", source.clone()),
        DecisionKind::WriteOff { records } => (
            "write-off",
            format!("{} of {source}", count(*records, "record")),
        ),
        DecisionKind::Release { .. } => ("release", format!("{source}, which was held")),
    }
}
