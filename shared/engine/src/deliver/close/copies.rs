//! A row that repeats another of its own run is a duplicate only if that one is billed. So it gets
//! its outcome last, when its window is opened once more.

use roaring::RoaringBitmap;

use crate::Result;
use crate::keys::{KeyEntry, Kind};
use crate::run::StagedRun;
use crate::stored::Numbers;
use crate::tenant::LeasedTenant;

/// `unbilled` are the rows that the vendor did not bill.
pub async fn reopen_for_copies(
    tenant: &LeasedTenant<'_>,
    staged: &StagedRun,
    unbilled: &Numbers,
) -> Result<()> {
    let mut verdicts = staged.verdicts.clone();
    let errors = verdicts.rejected().0 | &**unbilled;
    let mut changed = None;
    if !errors.is_empty() {
        *verdicts.unbilled_copies = &*verdicts.copies - billed_copies(staged, &errors).await?;
        *verdicts.duplicate -= &*verdicts.unbilled_copies;
        changed = staged.store_verdicts(tenant.engine, &verdicts).await?;
    }
    let mut state = tenant.state();
    state.activity_mut(staged.run.id).staged = None;
    let work = &mut state.run_mut(staged.run.id).work;
    work.verdicts = changed.or(work.verdicts.take());
    work.unopened = std::mem::take(&mut work.windows_with_copies);
    work.settles_copies = true;
    Ok(())
}

/// The copies that share a key with a row which is neither a copy nor an error.
async fn billed_copies(staged: &StagedRun, errors: &RoaringBitmap) -> Result<RoaringBitmap> {
    let claims = &staged.manifest.claims;
    let mut billed = RoaringBitmap::new();
    let mut key = None;
    let mut is_billed = false;
    let mut waiting = RoaringBitmap::new();
    let is_record =
        |claim: &KeyEntry| matches!(claim.kind, Kind::Record | Kind::Alias | Kind::Spelling);
    for chunk in 0..claims.chunks() {
        for claim in (staged.work.read(claims, chunk).await?.into_iter()).filter(is_record) {
            if key.replace(claim.key) != Some(claim.key) {
                is_billed = false;
                waiting.clear();
            }
            if staged.verdicts.copies.contains(claim.ordinal) {
                waiting.insert(claim.ordinal);
            } else {
                is_billed |= !errors.contains(claim.ordinal);
            }
            if is_billed {
                billed.extend(std::mem::take(&mut waiting));
            }
        }
    }
    Ok(billed)
}
