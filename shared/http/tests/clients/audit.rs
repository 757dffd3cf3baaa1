//! Holds what a biller's client says against the simulator's books.

use meterpost_engine::vendor::{Answer, Attempt, Finding, RowResult};
use meterpost_simulator::Booked;

use crate::rig::{Rig, Row, sleep};

fn posted_as(rig: &Rig, row: &Row) -> Vec<Booked> {
    let mut books = rig.simulator.books();
    books.retain(|booked| {
        let marker = booked.marker.as_deref().unwrap_or_default();
        !booked.voided && marker.eq_ignore_ascii_case(&row.marker)
    });
    books
}

/// Sends, and waits until the vendor is done. An accepted row must then be posted, and one that
/// is said not to be billed must have changed nothing.
pub async fn send_audited(rig: &Rig, idempotency_key: &str, rows: &[Row], case: &str) -> Attempt {
    let before: Vec<_> = rows.iter().map(|row| posted_as(rig, row)).collect();
    let attempt = rig.send_under(idempotency_key, rows).await;
    sleep(200).await;
    for (index, (row, before)) in rows.iter().zip(before).enumerate() {
        let after = posted_as(rig, row);
        let is_true = match &attempt.answer {
            Answer::Rows(results) => match &results[index] {
                RowResult::Accepted { id } => after.iter().any(|booked| *id == booked.id),
                RowResult::Unknown(_) => true,
                _ => after == before,
            },
            Answer::Suspect(_) | Answer::Unknown(_) | Answer::Running(_) => true,
            _ => after == before,
        };
        assert!(
            is_true,
            "{case}: {attempt:?}, but row {index} went from {before:?} to {after:?}"
        );
    }
    attempt
}

/// Each row must be found as itself if it is posted, and be absent otherwise.
pub fn audit_findings(rig: &Rig, rows: &[Row], findings: Vec<Finding>, case: &str) {
    assert_eq!(findings.len(), rows.len(), "{case}");
    for (row, finding) in rows.iter().zip(findings) {
        let posted = posted_as(rig, row);
        let is_true = match &finding {
            Finding::Found { usage, same: true } => posted
                .iter()
                .any(|booked| usage.id.as_ref() == Some(&booked.id)),
            Finding::Absent => posted.is_empty(),
            _ => false,
        };
        assert!(
            is_true,
            "{case}: {finding:?}, but the books have {posted:?}"
        );
    }
}
