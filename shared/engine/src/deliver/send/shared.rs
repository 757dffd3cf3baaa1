//! Small runs' first attempts share requests.
//!
//! Each run has committed its own pass before it joins, and takes its own part of the answer into
//! its own journal. So the ledger knows nothing of groups, and after a crash each run reads back
//! its own records. A shared request's idempotency key is never used again, as its body cannot be.

use std::ops::Range;
use std::time::Duration;

use tokio::sync::oneshot;

use super::requests::Sender;
use crate::stored::journal::{Batch, SHARED_KEY_START};
use crate::stored::run::{ReservedSlot, Sending};
use crate::stored::tenant::OwnedItem;
use crate::tenant::gathering::{Exchange, Member, Way};
use crate::tenant::limiter::SlotRequest;
use crate::vendor::{Answer, Attempt, Item, Parcel, Replies, Shape};

/// The worker ends a wait as soon as no run is on its way. This is for one that is held up.
const GATHERING_MAX: Duration = Duration::from_secs(10);

impl Sender<'_> {
    pub(super) fn may_share(&self, batch: &Batch) -> bool {
        let rules = self.policy.rules;
        rules.shape != Shape::Queries
            && batch.is_untried()
            && batch.entries.len() < rules.request_records_max
            && self
                .tenant
                .state()
                .run(self.window.staged.run.id)
                .is_small()
    }

    /// Returns what is left of the batch.
    pub(super) async fn send_in_company(
        &self,
        mut batch: Batch,
        sending: &Sending,
        key_stem: &str,
    ) -> Vec<Batch> {
        let Self { tenant, window, .. } = *self;
        let run = &window.staged.run;
        let lane = window.lane(&batch);
        let way = Way {
            connection: self.live.connection().into(),
            first_name: run.plan.first_name.clone(),
            dialect: run.plan.dialect.clone(),
            lane,
        };
        let (share, own_share) = oneshot::channel();
        let member = Member {
            run: run.id,
            window: window.number,
            first_entry: batch.entries[0],
            items: (window.items(&batch.entries).into_iter().map(OwnedItem::of)).collect(),
            share,
        };
        let records_max = self.policy.rules.request_records_max;
        let lead = (tenant.gathering).join(way, member, records_max, tenant.limiter.concurrency);
        self.count_started(1);
        tenant.wake.notify_one();
        if let Some(lead) = lead {
            drop(tokio::time::timeout(GATHERING_MAX, lead.gathered).await);
            let request = SlotRequest {
                lane,
                priority: 0,
                writes: true,
            };
            let permit = tenant.limiter.enter(request, None).await;
            let members = tenant.gathering.close(lead.group);
            if permit.is_none() || !self.may_start(&batch) {
                return vec![batch];
            }
            if members.len() == 1 {
                return self.send_alone(batch, sending, key_stem, permit).await.0;
            }
            self.send_together(members, lane, &sending.marker_field)
                .await;
        }
        let Ok(exchange) = own_share.await else {
            return vec![batch];
        };
        batch.marker_field.clone_from(&sending.marker_field);
        self.settle(batch, exchange, None, None).await.0
    }

    async fn send_together(&self, members: Vec<Member>, lane: u64, marker_field: &str) {
        let Self { tenant, window, .. } = *self;
        let owned = members.iter().flat_map(|member| &member.items);
        let items: Vec<Item<'_>> = owned.map(OwnedItem::item).collect();
        let parcel = Parcel {
            dialect: &window.staged.run.plan.dialect,
            marker_field,
            items: &items,
        };
        let key = format!(
            "{SHARED_KEY_START}{}-{:016x}",
            members[0].run,
            tenant.engine.random()
        );
        let whole = (self.exchange(parcel, window.request(&items, marker_field), key)).await;

        let last = members.last().expect("a group has members");
        if whole.attempt.may_be_running() {
            // Its last member keeps the slot from here on, and has not heard yet.
            let until = tenant.engine.now() + self.policy.settle;
            let slots = vec![ReservedSlot { lane, until }];
            (tenant.limiter).reserve(last.run, last.window, Some(last.first_entry), slots);
        }
        let reply = str::from_utf8(&whole.attempt.reply).unwrap_or_default();
        let parts = window.staged.encoder.split_reply(reply, &items);
        let total = items.len();
        let mut start = 0;
        for member in members {
            let own = start..start + member.items.len();
            start = own.end;
            let attempt = Attempt {
                reply: match &parts {
                    Some(parts) => own_reply(reply, parts, &own).into(),
                    None => whole.attempt.reply.clone(),
                },
                answer: own_answer(&whole.attempt.answer, own, total),
                ..whole.attempt
            };
            drop(member.share.send(Exchange {
                attempt,
                idempotency_key: whole.idempotency_key.clone(),
                is_last: start == total,
                ..whole
            }));
        }
    }
}

impl Attempt {
    pub(crate) fn may_be_running(&self) -> bool {
        match self.answer {
            Answer::Unknown(_) => self.status.is_none(),
            _ => matches!(self.answer, Answer::Running(_)),
        }
    }
}

fn own_answer(answer: &Answer, own: Range<usize>, total: usize) -> Answer {
    match answer {
        Answer::Rows(rows) if rows.len() == total => Answer::Rows(rows[own].to_vec()),
        // No result is known to be this batch's, even if their number happens to fit it.
        Answer::Rows(_) => Answer::Rows(Vec::new()),
        whole => whole.clone(),
    }
}

/// The reply without what it says of others' records. `parts` are elements of its lists.
fn own_reply(reply: &str, parts: &Replies<'_>, own: &Range<usize>) -> String {
    let others = (parts.iter().enumerate()).filter(|(place, _)| !own.contains(place));
    let mut others: Vec<&str> = others
        .filter_map(|(_, part)| Some((*part)?.get()))
        .collect();
    others.sort_by_key(|part| part.as_ptr());
    let mut kept = String::new();
    let mut rest = reply;
    for part in others {
        let (before, from_part) = rest.split_at(part.as_ptr().addr() - rest.as_ptr().addr());
        kept += before;
        rest = &from_part[part.len()..];
        match rest.trim_start().strip_prefix(',') {
            Some(after_comma) => rest = after_comma,
            None => kept.truncate(kept.trim_end().trim_end_matches(',').len()),
        }
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::vendor::RowResult;

    #[test]
    fn a_reply_keeps_its_frame_and_only_the_own_results() {
        #[derive(serde::Deserialize)]
        struct Lists<'a> {
            #[serde(borrow)]
            rated: Replies<'a>,
            erred: Replies<'a>,
        }
        let reply = r#"{"rated": [ "a," , "c" ], "erred": ["b"], "id": 7}"#;
        let Lists { rated, erred } = serde_json::from_str(reply).unwrap();
        let parts = vec![rated[0], erred[0], rated[1], None];
        for (own, rated, erred) in [
            (0..1, json!(["a,"]), json!([])),
            (1..3, json!(["c"]), json!(["b"])),
            (3..4, json!([]), json!([])),
        ] {
            let kept: Value = serde_json::from_str(&own_reply(reply, &parts, &own)).unwrap();
            assert_eq!(kept, json!({"rated": rated, "erred": erred, "id": 7}));
        }
    }

    #[test]
    fn too_few_results_are_nobodys() {
        let answer = Answer::Rows(vec![RowResult::Accepted { id: "1".into() }]);
        assert_eq!(own_answer(&answer, 0..1, 2), Answer::Rows(Vec::new()));
    }
}
