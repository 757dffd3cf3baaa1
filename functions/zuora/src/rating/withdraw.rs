//! Deleting from Active Rating, one record a call.

use meterpost_engine::vendor::{Answer, Attempt, Delivered, Presence, RowResult, Trouble, Usage};
use meterpost_http::{Request, books::presence, escape, json::Text};
use serde::Deserialize;

use super::RatingApi;
use crate::fault::{Fault, attempt};

#[derive(Deserialize)]
struct Deleted {
    /// A boolean in Zuora's schema, and a string in its sample.
    success: Text,
}

impl RatingApi<'_> {
    pub async fn inspect(&self, records: &[Delivered<'_>]) -> Result<Vec<Presence>, Trouble> {
        let markers: Vec<_> = records.iter().map(|record| record.marker).collect();
        let stored = self.marked(&markers).await?;
        let stored: Vec<Usage> = stored.into_iter().map(|(_, usage)| usage).collect();
        Ok(records
            .iter()
            .map(|record| presence(record, &stored, 0))
            .collect())
    }

    /// A billed record gets a 500 like any passing fault. Its status tells them apart.
    pub async fn delete(&self, id: &str) -> Result<Attempt, Attempt> {
        let request = Request::delete(format!("{}/usage/{}", self.base, escape(id)));
        let reply = self.session.write(&request).await?;
        let answer = match reply.read() {
            Ok(Deleted { success }) if success.0 == "true" => {
                Answer::Rows(vec![RowResult::Accepted { id: id.into() }])
            }
            _ if reply.status == 404 => Answer::Refused(reply.describe()),
            _ => Fault::read(&reply)
                .answer(&reply)
                .unwrap_or_else(|| reply.answer_by_status()),
        };
        Ok(attempt(reply, answer))
    }
}
