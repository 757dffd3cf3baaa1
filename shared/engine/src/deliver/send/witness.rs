//! Tells how far the vendor's books lag, by looking for writes that it has accepted.

use jiff::Timestamp;

use super::requests::Sender;
use super::rules::Visibility;
use crate::stored::journal::Failures;
use crate::stored::run::WindowState;
use crate::stored::tenant::{OwnedItem, Witness, Witnesses};
use crate::tenant::limiter::SlotRequest;
use crate::tenant::state::TenantState;
use crate::vendor::{Answer, Finding, Parcel, RowResult, Trouble};

/// A witness stands in the tenant's document.
const MEMBERS_BYTES_MAX: usize = 16 << 10;

impl Sender<'_> {
    pub(super) fn keep_witness(&self, parcel: Parcel<'_>, answer: &Answer) {
        let Answer::Rows(rows) = answer else { return };
        // An update would be taken for the version that it replaces.
        let accepted = parcel.items.iter().zip(rows).rfind(|(item, row)| {
            matches!(row, RowResult::Accepted { .. })
                && !item.update
                && item.members.len() <= MEMBERS_BYTES_MAX
        });
        let Some((item, _)) = accepted else { return };
        self.tenant.state().tenant_mut().witnesses.latest = Some(Witness {
            accepted: self.tenant.engine.now(),
            dialect: parcel.dialect.into(),
            marker_field: parcel.marker_field.into(),
            item: OwnedItem::of(*item),
        });
    }

    /// Reads nothing if the books are known to show a write from `wanted` or later.
    pub(super) async fn visibility(&self, wanted: Option<Timestamp>) -> Visibility {
        let before = self.tenant.state().tenant().witnesses.clone();
        if before.shown >= wanted {
            return Visibility {
                shown: before.shown,
                hidden: None,
            };
        }
        let mut shown = before.shown;
        let mut hidden = None;
        for witness in [before.latest, before.awaited].into_iter().flatten() {
            match self.shows(&witness).await {
                Ok(true) => {
                    shown = shown.max(Some(witness.accepted));
                    break;
                }
                Ok(false) => hidden = Some(witness),
                Err(Trouble::Impossible(_)) => {}
                Err(trouble) => {
                    let id = self.window.staged.run.id;
                    let failures = &mut Failures::default();
                    (self.tenant)
                        .after_failed_read(id, &self.live, &trouble, failures)
                        .await;
                    // A read that failed proves no lag, so it must not use up the patience.
                    let hidden = Some(self.tenant.engine.now());
                    return Visibility { shown, hidden };
                }
            }
        }
        let mut state = self.tenant.state();
        let witnesses = &mut state.tenant_mut().witnesses;
        witnesses.shown = witnesses.shown.max(shown);
        witnesses
            .latest
            .take_if(|latest| Some(latest.accepted) <= shown || Some(&*latest) == hidden.as_ref());
        witnesses.awaited = hidden;
        Visibility {
            shown,
            hidden: witnesses.awaited.as_ref().map(|awaited| awaited.accepted),
        }
    }

    async fn shows(&self, witness: &Witness) -> Result<bool, Trouble> {
        let Some(_permit) = self.tenant.limiter.enter(SlotRequest::READ, None).await else {
            return Ok(false);
        };
        let parcel = Parcel {
            dialect: &witness.dialect,
            marker_field: &witness.marker_field,
            items: &[witness.item.item()],
        };
        Ok(self.books()?.find(parcel).await? != [Finding::Absent])
    }
}

/// Keeps the tenant's document small, as each commit writes it.
pub fn drop_needless_witnesses(state: &mut TenantState) {
    let may_doubt =
        |window: &WindowState| window.sending.is_some() || window.next_due.check.is_some();
    if !(state.admitted()).any(|open| open.run.work.windows.values().any(may_doubt)) {
        state.tenant_mut().witnesses = Witnesses::default();
    }
}
