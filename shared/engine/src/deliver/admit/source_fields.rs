//! Refuses a run whose stream names a source field that none of its sources has had.

use super::{Admission, Ruling};
use crate::Result;

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let run = admission.run;
    let state = admission.tenant.state();
    let stream = state.tenant().streams.get(&run.plan.first_name);
    let mut known = stream.map_or(Vec::new(), |stream| stream.source_fields.clone());
    if let Some(reason) = run.work.source_fields.refusal(&known) {
        return Ok(Ruling::Refuse(reason));
    }
    run.work.source_fields.add_to(&mut known);
    admission.stream.source_fields = known;
    Ok(Ruling::Pass)
}
