//! Under `key: content`, keeps the keys of a run's errors, so that a later export shows which of
//! them were mended in the source.

use crate::Result;
use crate::keys::{Kind, TableWriter};
use crate::ports::{Change, Expect};
use crate::run::StagedRun;
use crate::stored::Numbers;
use crate::stored::run::Run;
use crate::stored::tenant::ErrorKeys;
use crate::tenant::LeasedTenant;

/// `unbilled` are the rows that the vendor did not bill.
pub async fn keep_error_keys(
    tenant: &LeasedTenant<'_>,
    run: &Run,
    staged: &StagedRun,
    unbilled: &Numbers,
) -> Result<Vec<Change>> {
    let errors = (&*staged.manifest.rejected - &*staged.withheld)
        | &*staged.verdicts.findings.rejected
        | &**unbilled;
    if errors.is_empty() {
        return Ok(Vec::new());
    }
    let store = tenant.engine.key_store(tenant.lease.id);
    let mut writer = TableWriter::new(&store, format!("errors/{}", run.id));
    let claims = &staged.manifest.claims;
    for chunk in 0..claims.chunks() {
        for claim in staged.work.read(claims, chunk).await? {
            let is_error =
                matches!(claim.kind, Kind::Record | Kind::Probe) && errors.contains(claim.ordinal);
            if is_error && writer.push(claim) {
                writer.flush().await?;
            }
        }
    }
    let keys = ErrorKeys {
        table: writer.finish(false).await?,
        span: run.span,
        rows: run.source.records,
    };
    let documents = [
        ErrorKeys::document(tenant.lease.id, run.id),
        ErrorKeys::place_document(tenant.lease.id, run),
    ];
    let changes = documents.map(|id| id.put(Expect::Anything, tenant.engine.random(), &keys));
    Ok(changes.into())
}
