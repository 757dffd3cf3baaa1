//! Holds a run that is probably a mistake, though each of its records is valid.

use std::collections::BTreeMap;

use meterpost_core::{Sum, quoted};

use super::{Admission, Ruling};
use crate::Result;
use crate::stored::daily_totals::DailyTotals;
use crate::stored::hold::{BilledFile, Hold, HoldCause, Word};
use crate::stored::run::{Run, shortened};

/// Bounds a run's document. One with more is held again for the rest.
const CAUSES_MAX: usize = 500;
const CAUSES_TOLD: usize = 3;
const PLACES_SHOWN: u8 = 9;

pub async fn check_cancelled(admission: &mut Admission<'_>) -> Result<Ruling> {
    Ok(match &admission.run.hold {
        Some(Hold {
            word: Some(Word::Cancel),
            reason,
            ..
        }) => Ruling::Refuse(format!("it was cancelled while it was held: {reason}")),
        _ => Ruling::Pass,
    })
}

/// It goes last, as only the records that would be billed count.
pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let (tenant, run, staged) = admission.subject();
    let withheld = admission.verdicts.withheld();
    if staged.manifest.sendable.is_subset(&withheld) {
        return Ok(Ruling::Pass);
    }
    let is_twin = |other: &&Run| {
        other.plan.first_name != run.plan.first_name
            && other.work.digest.is_some()
            && other.work.digest == run.work.digest
    };
    if let Some(twin) = tenant.state().claiming().find(is_twin) {
        return Ok(Ruling::WaitFor(twin.id));
    }

    let earlier = run.hold.as_ref();
    let excused = earlier.map(|hold| hold.causes.clone()).unwrap_or_default();
    let own = staged.daily_totals(run, &withheld).await?;
    let mut found = excessive_days(admission, &own);
    if let Some(reason) = billed_by_other_stream(admission).await? {
        found.insert(HoldCause::BilledByOtherStream, reason);
    }
    found.retain(|cause, _| !excused.contains(cause));
    if found.is_empty() {
        for cause in excused {
            if let HoldCause::Growth { unit, day } = cause {
                admission.stream.allowed_days.add(&unit, day, Sum::ZERO);
            }
        }
        admission.stream.allowed_days = admission.stream.allowed_days.clone().trimmed();
        admission.daily_totals = own.trimmed();
        return Ok(Ruling::Pass);
    }
    // Another stream's bill comes first, and then the latest days.
    let found: Vec<_> = found.into_iter().rev().collect();
    let told = found.iter().take(CAUSES_TOLD);
    let mut reasons: Vec<_> = told.map(|(_, reason)| reason.clone()).collect();
    if found.len() > CAUSES_TOLD {
        let more = found.len() - CAUSES_TOLD;
        reasons.push(format!("and {more} more by unit and day"));
    }
    let causes = found.into_iter().take(CAUSES_MAX).map(|(cause, _)| cause);
    Ok(Ruling::Hold(Hold {
        reason: shortened(reasons.join("; ")),
        causes: causes.chain(excused).collect(),
        word: None,
        words: earlier.map_or(0, |hold| hold.words),
    }))
}

fn excessive_days(admission: &Admission<'_>, own: &DailyTotals) -> BTreeMap<HoldCause, String> {
    let Admission { tenant, run, .. } = *admission;
    let Some(max_growth) = &run.plan.max_growth else {
        return BTreeMap::new();
    };
    let mut all = admission.stream.daily_totals.clone();
    all.add_all(own);
    (tenant.state().claiming_for(&run.plan))
        .filter(|other| other.reopenings == 0)
        .for_each(|other| all.add_all(&other.work.daily_totals));
    let allowed = &admission.stream.allowed_days;
    let growing = own
        .iter()
        .filter(|(unit, day, added)| *added > Sum::ZERO && allowed.get(unit, *day).is_none());
    let excesses = growing.filter_map(|(unit, day, _)| {
        let (total, usual) = (all.get(unit, day)?, all.usual(unit, day)?);
        (total > max_growth.limit(usual)).then(|| {
            let reason = format!(
                "{} on {day} would total {}, and `max_growth` allows {max_growth} the usual {}",
                quoted(unit),
                total.rounded(PLACES_SHOWN),
                usual.rounded(PLACES_SHOWN)
            );
            let unit = unit.into();
            (HoldCause::Growth { unit, day }, reason)
        })
    });
    excesses.collect()
}

async fn billed_by_other_stream(admission: &Admission<'_>) -> Result<Option<String>> {
    let Admission { tenant, run, .. } = *admission;
    let own = &run.plan.first_name;
    let has_others = (tenant.state().tenant().streams.keys()).any(|name| name != own);
    let Some(digest) = run.work.digest.filter(|_| has_others) else {
        return Ok(None);
    };
    let document = BilledFile::document(tenant.lease.id, digest);
    let billed = document.get::<BilledFile>(tenant.engine.ledger()).await?;
    let billed = billed.filter(|billed| billed.data.first_name != *own);
    let state = tenant.state();
    Ok(billed.and_then(|billed| {
        let other = state.tenant().streams.get(&billed.data.first_name)?;
        Some(format!(
            "stream `{}` has billed the same records to this tenant, in run {}",
            other.name, billed.data.run
        ))
    }))
}
