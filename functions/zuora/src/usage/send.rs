//! Writing Usage, and what each reply says of each record.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use meterpost_engine::vendor::{Answer, Attempt, Item, RowResult, Trouble};
use meterpost_http::{Reply, json::read_members};
use serde::{Deserialize, de::IgnoredAny};

use super::{CUSTOM_SUFFIX, UNIQUE_KEY, UsageApi};
use crate::fault::{Fault, Meaning, Problem, attempt};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Row<'a> {
    success: bool,
    #[serde(borrow)]
    id: Option<Id<'a>>,
    errors: Option<Vec<Problem>>,
}

/// Serde lends no text that stands directly in an `Option`.
#[derive(Deserialize)]
struct Id<'a>(#[serde(borrow)] Cow<'a, str>);

impl Row<'_> {
    fn meaning(&self) -> Option<Meaning> {
        let codes = self.errors.iter().flatten().filter_map(Problem::code);
        (!self.success)
            .then(|| codes.map(Meaning::of).min())
            .flatten()
    }

    fn result(self, reply: &Reply, markers_are_unique: bool) -> RowResult {
        let meaning = match (self.success, self.meaning(), self.id) {
            (true, _, Some(Id(id))) if !id.is_empty() => {
                return RowResult::Accepted { id: reply.keep(id) };
            }
            (_, None, _) => {
                return RowResult::Unknown(
                    "Zuora's result has neither an id nor an error code".into(),
                );
            }
            (_, Some(meaning), _) => meaning,
        };
        let reason = Problem::describe(&self.errors.unwrap_or_default());
        match meaning {
            Meaning::Unclear | Meaning::TooMuch => RowResult::Unknown(reason),
            Meaning::Passing | Meaning::Session | Meaning::Forbidden => RowResult::Deferred(reason),
            Meaning::Unlisted => RowResult::Held(reason),
            Meaning::PerhapsRepeated if markers_are_unique => RowResult::Held(reason),
            Meaning::PerhapsRepeated | Meaning::UnknownField | Meaning::BadData => {
                RowResult::Rejected(reason)
            }
        }
    }
}

/// What a reply says by itself.
enum Reading {
    Final(Answer),
    /// Nothing was stored, for lack of a field. The answer holds unless that is the marker's.
    FieldRefused(Answer),
}

impl UsageApi<'_> {
    pub async fn send(
        &self,
        items: &[Item<'_>],
        body: Bytes,
        idempotency_key: &str,
    ) -> Result<Attempt, Attempt> {
        // Without the parameter, Zuora would silently drop a field that it does not know.
        let request = self
            .actions
            .request("create?rejectUnknownFields=true", body)
            .header("idempotency-key", idempotency_key)
            // Unpacking so small a reply costs more than it saves.
            .header("accept-encoding", "identity");
        let mut reply = self.actions.session.write(&request).await?;
        let answer = match self.classify(&reply, items) {
            Reading::Final(answer) => answer,
            Reading::FieldRefused(otherwise) => {
                match self
                    .actions
                    .session
                    .within_timeout(self.check_marker_field())
                    .await
                {
                    Ok(()) | Err(Trouble::Impossible(_)) => otherwise,
                    Err(Trouble::Blocked(why)) => Answer::Blocked(why),
                    Err(Trouble::Passing { reason, wait }) => {
                        reply.wait = reply.wait.max(wait);
                        Answer::Deferred(format!(
                            "Zuora refused a field, and a read to learn which one failed: {reason}"
                        ))
                    }
                }
            }
        };
        Ok(attempt(reply, answer))
    }

    fn classify(&self, reply: &Reply, items: &[Item<'_>]) -> Reading {
        if let Some(rows) = reply
            .is_success()
            .then(|| reply.json::<Vec<Row>>())
            .flatten()
        {
            return self.classify_rows(reply, rows, items.len());
        }
        let fault = Fault::read(reply);
        let reason = reply.describe();
        Reading::Final(match (reply.status, fault.answer(reply), fault.meaning()) {
            // These two speak of an earlier request under this idempotency key.
            (409, ..) => Answer::Running(reason),
            (422, ..) => Answer::Unknown(reason),
            (_, Some(answer), _) => answer,
            (200 | 400 | 500, _, Some(Meaning::UnknownField)) => {
                return Reading::FieldRefused(Answer::Suspect(reason));
            }
            (
                200 | 400 | 500,
                _,
                Some(Meaning::PerhapsRepeated | Meaning::BadData | Meaning::TooMuch),
            ) => Answer::Suspect(reason),
            (400, _, Some(Meaning::Unclear)) => Answer::Unknown(reason),
            // Zuora gives this refusal no code.
            (400, _, None)
                if fault
                    .message
                    .is_some_and(|message| message.contains("unrecogni")) =>
            {
                return self.unrecognised_fields(items, &reason);
            }
            _ => reply.answer_by_status(),
        })
    }

    fn classify_rows(&self, reply: &Reply, rows: Vec<Row<'_>>, sent: usize) -> Reading {
        if rows.len() != sent {
            return Reading::Final(Answer::Unknown(format!(
                "Zuora gave {} results for {sent} records",
                rows.len()
            )));
        }
        let shared = rows
            .first()
            .and_then(Row::meaning)
            .filter(|first| rows.iter().all(|row| row.meaning() == Some(*first)));
        let results = || {
            Answer::Rows(
                rows.into_iter()
                    .map(|row| row.result(reply, self.marker_field == UNIQUE_KEY))
                    .collect(),
            )
        };
        match shared {
            Some(Meaning::Forbidden | Meaning::Session) => Reading::Final(Answer::Blocked(
                format!("Zuora refused this user or API ({})", reply.describe()),
            )),
            Some(Meaning::TooMuch) => Reading::Final(Answer::Suspect(reply.describe())),
            Some(Meaning::UnknownField) => Reading::FieldRefused(results()),
            _ => Reading::Final(results()),
        }
    }

    /// The reply names no field, so this names those that a tenant can lack.
    fn unrecognised_fields(&self, items: &[Item<'_>], reason: &str) -> Reading {
        let can_be_lacking = |name: &String| {
            name.ends_with(CUSTOM_SUFFIX)
                || name == UNIQUE_KEY
                || name == "ProductRatePlanChargeNumber"
        };
        let members: Vec<BTreeMap<String, IgnoredAny>> = read_members(items).unwrap_or_default();
        let mut suspects: Vec<Vec<_>> = members
            .into_iter()
            .map(|members| members.into_keys().filter(can_be_lacking).collect())
            .collect();
        suspects.dedup();
        match &suspects[..] {
            [none] if none.is_empty() => {
                Reading::Final(Answer::Blocked(self.marker_refusal(reason)))
            }
            // Halving would find every record at fault, at the cost of a hundred calls.
            [same] => {
                let rejection = RowResult::Rejected(format!(
                    "this tenant lacks one of the fields {} ({reason})",
                    same.join(", ")
                ));
                Reading::FieldRefused(Answer::Rows(vec![rejection; items.len()]))
            }
            _ => Reading::FieldRefused(Answer::Refused(reason.into())),
        }
    }
}
