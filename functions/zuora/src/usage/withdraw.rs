//! Deleting Usage, fifty records a call, and looking them up by id before and after.

use std::collections::HashMap;

use meterpost_core::Decimal;
use meterpost_engine::vendor::{Answer, Attempt, Delivered, Presence, RowResult, Trouble};
use meterpost_http::books::{could_round_to, same_text};
use serde::Deserialize;
use serde_json::json;

use super::UsageApi;
use crate::fault::{Fault, Meaning, Problem, attempt};
use crate::zoql::{equal, queries};

/// Zuora documents lower-case names for this reply alone.
#[derive(Deserialize)]
struct Row {
    #[serde(alias = "Success")]
    success: bool,
    #[serde(alias = "Id")]
    id: Option<String>,
    #[serde(alias = "Errors")]
    errors: Option<Vec<Problem>>,
}

impl Row {
    fn result(self, id: &str) -> RowResult {
        if self.id.as_ref().is_some_and(|named| !same_text(named, id)) {
            return RowResult::Unknown("Zuora's result names another record".into());
        }
        if self.success {
            return RowResult::Accepted { id: id.into() };
        }
        let problems = self.errors.unwrap_or_default();
        let reason = Problem::describe(&problems);
        let codes = problems.iter().filter_map(Problem::code);
        match codes.map(Meaning::of).min() {
            None | Some(Meaning::Unclear | Meaning::TooMuch) => RowResult::Unknown(reason),
            Some(Meaning::Passing | Meaning::Session) => RowResult::Deferred(reason),
            Some(_) => RowResult::Rejected(reason),
        }
    }
}

struct Stored {
    marker: Option<String>,
    quantity: Decimal,
    may_be_invoiced: bool,
}

impl UsageApi<'_> {
    /// By id, which finds a record whatever has become of its other fields.
    pub async fn inspect(
        &self,
        records: &[Delivered<'_>],
        with_billing: bool,
    ) -> Result<Vec<Presence>, Trouble> {
        let ids = records.iter().filter_map(|record| record.id);
        let marker_field = self.marker_field;
        let select = format!("select Id, Quantity, RbeStatus, {marker_field} from Usage");
        let queries = queries(&select, ids.map(|id| vec![equal("Id", id)]));
        let stored = self.actions.collect(queries, |row| {
            let stored = Stored {
                marker: row.text(marker_field),
                quantity: row.text("Quantity")?.parse().ok()?,
                may_be_invoiced: row.may_be_invoiced(),
            };
            Some((row.text("Id")?, stored))
        });
        let stored = HashMap::<String, Stored>::from_iter(stored.await?);

        let processed = records.iter().filter_map(|record| record.id).filter(|id| {
            with_billing && stored.get(*id).is_some_and(|usage| usage.may_be_invoiced)
        });
        let processed: Vec<&str> = processed.collect();
        let invoiced = match self.invoiced(&processed).await {
            Err(Trouble::Impossible(_)) => processed.iter().map(|id| id.to_string()).collect(),
            other => other?,
        };

        let presence = |record: &Delivered<'_>| {
            let Some(id) = record.id else {
                return Presence::Foreign("its id at Zuora is not known".into());
            };
            match stored.get(id) {
                None => Presence::Absent,
                Some(usage)
                    if !usage
                        .marker
                        .as_ref()
                        .is_some_and(|marker| same_text(marker, record.marker)) =>
                {
                    Presence::Foreign(format!(
                        "its {} no longer holds its marker",
                        self.marker_field
                    ))
                }
                Some(_) if invoiced.contains(id) => Presence::Invoiced,
                Some(usage) => Presence::Open {
                    id: id.into(),
                    is_altered: !could_round_to(record.quantity, usage.quantity, 0),
                },
            }
        };
        Ok(records.iter().map(presence).collect())
    }

    /// It takes no idempotency key: a repeat deletes nothing more, and a key could replay a failure.
    pub async fn delete(&self, ids: &[&str]) -> Result<Attempt, Attempt> {
        let body = json!({ "type": "Usage", "ids": ids }).to_string();
        let reply = self
            .actions
            .session
            .write(&self.actions.request("delete", body))
            .await?;
        let rows = reply
            .is_success()
            .then(|| reply.json::<Vec<Row>>())
            .flatten();
        let answer = match rows.filter(|rows| rows.len() == ids.len()) {
            Some(rows) => Answer::Rows(
                rows.into_iter()
                    .zip(ids)
                    .map(|(row, id)| row.result(id))
                    .collect(),
            ),
            None => Fault::read(&reply)
                .answer(&reply)
                .unwrap_or_else(|| reply.answer_by_status()),
        };
        Ok(attempt(reply, answer))
    }
}
