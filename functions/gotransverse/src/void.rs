//! Voiding events. The documents show neither the call's body nor its reply, so no reply is taken
//! as proof: an event is gone once a look-up no longer shows it.

use async_trait::async_trait;
use meterpost_engine::vendor::{
    Answer, Attempt, Delivered, Item, Parcel, Presence, RowResult, Trouble, Withdraw,
};
use meterpost_http::{Request, books::presence};
use serde_json::json;
use std::sync::atomic::Ordering::Relaxed;

use crate::{client::Client, encode::Mode, event::PLACES_MIN};

#[async_trait]
impl Withdraw for Client {
    fn records_max(&self, _: &str) -> usize {
        50
    }

    async fn inspect(
        &self,
        _: &str,
        records: &[Delivered<'_>],
        with_billing: bool,
    ) -> Result<Vec<Presence>, Trouble> {
        let mut found = Vec::new();
        for record in records {
            // A look-up goes by the marker alone.
            let item = Item {
                members: &[],
                quantity: record.quantity,
                start: Default::default(),
                end: None,
                marker: record.marker,
                update: false,
            };
            let events = self
                .marked(&item, with_billing.then_some(("return", "FULL")))
                .await?;
            let mut stored = Vec::new();
            for event in &events {
                let is_billed = with_billing && self.is_billed(&item, event).await?;
                stored.push(event.usage(Some(is_billed)));
            }
            found.push(match presence(record, &stored, PLACES_MIN) {
                Presence::Absent if self.cuts_keys.load(Relaxed) => {
                    Presence::Foreign("this tenant cuts reference_id short".into())
                }
                other => other,
            });
        }
        Ok(found)
    }

    async fn withdraw(&self, _: &str, ids: &[&str]) -> Attempt {
        let events: Vec<_> = ids.iter().map(|id| json!({ "id": id })).collect();
        let body = json!({ "mode": "BY_ID", "usage_events": events }).to_string();
        let url = format!("{}/usage-events/bulk-void", self.base);
        match self
            .session
            .write(&Request::post(url, "application/json", body))
            .await
        {
            Ok(reply) => {
                let answer = match reply.status {
                    200..=299 | 404 => Answer::Suspect(reply.describe()),
                    // The service may only be locked.
                    409 => Answer::Deferred(reply.describe()),
                    _ => reply.answer_by_status(),
                };
                reply.into_attempt(answer)
            }
            Err(unanswered) => unanswered,
        }
    }

    async fn objection(&self, parcel: Parcel<'_>) -> Result<Option<String>, Trouble> {
        Ok(match self.rehearse(Mode::Fail, parcel.items).await? {
            Ok(results) => results.into_iter().find_map(|result| match result {
                RowResult::Held(why) => Some(why),
                _ => None,
            }),
            Err(refusal) => Some(refusal),
        })
    }
}
