//! Under `key: source` a corrected file is another file, so nothing may invite one.

use meterpost_core::KeyKind;

use super::{Admission, Ruling};
use crate::safeguard::Safeguard;
use crate::stored::tenant::SourceState;
use crate::tenant::billed_rows::BilledRows;
use crate::{Key, Result};

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let (tenant, run, staged) = admission.subject();
    if run.plan.key != KeyKind::Source {
        return Ok(Ruling::Pass);
    }
    let ledger = tenant.engine.ledger();
    if Safeguard::KeyIndex.is_on() {
        let billed = BilledRows::read(tenant.engine, tenant.lease.id, staged.stem).await?;
        if let Some(records) = billed
            .records
            .filter(|records| *records != run.source.records)
        {
            return Ok(Ruling::Refuse(format!(
                "this file gave {records} records when it was delivered and gives {} now, so under `key: source` \
                 its rows cannot be told apart. Restore the stream's `input` settings",
                run.source.records
            )));
        }
        let manifest = &staged.manifest;
        if run.plan.keeps_rows() {
            let repeated = (&*manifest.sendable | &*manifest.rejected) & billed.ordinals.0;
            // Rows that were adopted, or billed by version 1, have no keys that could differ.
            *admission.verdicts.duplicate |= repeated - &*admission.verdicts.conflict;
        }
    }
    let name = SourceState::name_document(tenant.lease.id, &run.plan.first_name, run.source.place);
    let delivered = name.get::<Key>(ledger).await?;
    if delivered.is_some_and(|delivered| delivered.data != run.source.hash) {
        return Ok(Ruling::Refuse(format!(
            "`{}` was delivered before with other content, and under `key: source` its old rows would be billed \
             again. If all its rows are new, give it a new name; if not, use `key: [fields]` or `key: content`",
            run.source.name
        )));
    }
    if let Some(other) = admission.repeats.file {
        let found = tenant.engine.stored_run(other).await?;
        let source = found.map(|other| other.source).unwrap_or_default();
        let relation = if source.records > run.source.records {
            "is the beginning of"
        } else {
            "begins with the rows of"
        };
        let name = source.name;
        return Ok(Ruling::Refuse(format!(
            "it {relation} `{name}`, which run {other} billed, and under `key: source` those rows would be billed \
             again. Send any new rows as a file of their own, or correct the bill with `meterpost restate`"
        )));
    }
    // A replay is all errors, and no corrected file can follow from refusing it.
    let refusal = staged
        .too_many_rejected(&admission.verdicts)
        .filter(|_| !run.is_replay());
    Ok(refusal.map_or(Ruling::Pass, Ruling::Refuse))
}
