//! Replacing events. A tenant may keep the old event beside the new one, or void it and then
//! refuse the new one, so whatever may replace an event is checked before it is sent.

use std::collections::BTreeMap;

use bytes::Bytes;
use meterpost_engine::vendor::{Answer, Attempt, Encode, Item, RowResult, Trouble};
use meterpost_http::{books::same_text, json::read_members, unanswered};
use tokio::time::Instant;

use crate::{client::Client, encode::Mode, event::Fields, key};

/// For each item, why it must not be sent.
type Objections = Vec<Option<RowResult>>;

enum Checked {
    Items(Objections),
    Whole(Answer),
}

/// For each service period that a request has met, whether it is billed.
type Periods = BTreeMap<String, bool>;

fn at_places<'a>(items: &[Item<'a>], places: &[usize]) -> Vec<Item<'a>> {
    places.iter().map(|&place| items[place]).collect()
}

fn unobjected<'a>(items: &[Item<'a>], objections: &Objections) -> Vec<Item<'a>> {
    items
        .iter()
        .zip(objections)
        .filter(|(_, objection)| objection.is_none())
        .map(|(item, _)| *item)
        .collect()
}

impl Client {
    pub async fn overwrite(&self, items: &[Item<'_>]) -> Attempt {
        let unsent = |answer| Attempt {
            status: None,
            reply: Bytes::new(),
            answer,
            wait: None,
        };
        let objections = match self.check_replacements(items).await {
            Ok(Checked::Items(objections)) => objections,
            Ok(Checked::Whole(answer)) => return unsent(answer),
            Err(trouble) => return unanswered(trouble),
        };
        let rest = unobjected(items, &objections);
        let mut attempt = if rest.is_empty() {
            unsent(Answer::Rows(Vec::new()))
        } else {
            self.post(&rest, Mode::Overwrite.request(&rest, "")).await
        };
        if let Answer::Rows(rows) = &mut attempt.answer {
            let is_accepted = |row: &RowResult| matches!(row, RowResult::Accepted { .. });
            if let Some(place) = rows.iter().position(is_accepted) {
                self.key_check.note_posted(&rest[place]);
            }
            let mut sent = std::mem::take(rows).into_iter();
            rows.extend(
                objections
                    .into_iter()
                    .filter_map(|objection| objection.or_else(|| sent.next())),
            );
        }
        attempt
    }

    async fn check_replacements(&self, items: &[Item<'_>]) -> Result<Checked, Trouble> {
        let mut objections: Objections = vec![None; items.len()];
        let sent = read_members::<Fields>(items)?;
        let mut places = self.perhaps_replacing(items).await?;
        let mut periods = Periods::new();
        let started = Instant::now();
        for (done, &place) in (0..).zip(&places) {
            // A retry would be as slow, while a refusal makes the engine halve the request.
            if done > 0 && started.elapsed() * places.len() as u32 > self.timeout * done {
                return Ok(Checked::Whole(Answer::Refused(format!(
                    "looking up {} events would take longer than `timeout` ({:?})",
                    places.len(),
                    self.timeout
                ))));
            }
            let objection = self.objection(&items[place], &sent[place], &mut periods);
            objections[place] = match objection.await {
                Err(Trouble::Impossible(why)) => Some(RowResult::Rejected(format!(
                    "the stored event cannot be checked before it is replaced: {why}"
                ))),
                other => other?,
            };
        }
        places.retain(|&place| objections[place].is_none());
        match self
            .rehearse(Mode::Overwrite, &at_places(items, &places))
            .await?
        {
            Ok(results) => {
                for (place, result) in places.into_iter().zip(results) {
                    objections[place] = match result {
                        RowResult::Held(why) => Some(RowResult::Rejected(why)),
                        RowResult::Unknown(why) => Some(RowResult::Deferred(why)),
                        _ => None,
                    };
                }
                Ok(Checked::Items(objections))
            }
            Err(refusal) => Ok(Checked::Whole(Answer::Refused(refusal))),
        }
    }

    /// The places of the items whose key the tenant may hold. It can hold one that is new to the
    /// ledger, and one rehearsal may clear those that it does not, where each takes a look-up.
    async fn perhaps_replacing(&self, items: &[Item<'_>]) -> Result<Vec<usize>, Trouble> {
        if !self.rehearsals_check_keys().await? {
            return Ok((0..items.len()).collect());
        }
        let (mut places, new): (Vec<_>, Vec<_>) =
            (0..items.len()).partition(|&place| items[place].update);
        match self.rehearse(Mode::Fail, &at_places(items, &new)).await? {
            Ok(results) => {
                places.extend(new.into_iter().zip(results).filter_map(|(place, result)| {
                    (!matches!(result, RowResult::Accepted { .. })).then_some(place)
                }))
            }
            Err(_) => places.extend(new),
        }
        places.sort_unstable();
        Ok(places)
    }

    async fn objection(
        &self,
        item: &Item<'_>,
        sent: &Fields,
        periods: &mut Periods,
    ) -> Result<Option<RowResult>, Trouble> {
        let stored = self.marked(item, Some(("return", "FULL"))).await?;
        if stored.is_empty() && item.update {
            return self.objection_to_unseen(item).await;
        }
        let (_, sequence) = key::split(item.marker);
        for event in &stored {
            let is_billed = match event.period().and_then(|period| periods.get(period)) {
                Some(is_billed) => *is_billed,
                None => self.is_billed(item, event).await?,
            };
            periods.extend(event.period().map(|period| (period.into(), is_billed)));
            let is_replaced = same_text(event.fields.service(), sent.service())
                && event.fields.sequence() == Some(sent.sequence().unwrap_or(&sequence));
            let fault = match (is_billed, is_replaced) {
                (true, _) => "is already billed, so it cannot be replaced",
                (false, false) => {
                    "has another service_resource_identifier or sequence_id, so it might be billed beside this one; void it, and send this record under a new key"
                }
                (false, true) => continue,
            };
            let id = event.id().unwrap_or_default();
            return Ok(Some(RowResult::Rejected(format!("the event {id} {fault}"))));
        }
        Ok(None)
    }

    /// For an update whose earlier version no look-up shows. Look-ups lag and the check of a key
    /// does not, so a taken key shows that it replaces that version.
    async fn objection_to_unseen(&self, item: &Item<'_>) -> Result<Option<RowResult>, Trouble> {
        if !self.would_be_rated(Mode::Fail, item).await? {
            return Ok(None);
        }
        Ok(Some(if self.rehearsals_check_keys().await? {
            RowResult::Rejected(
                "the earlier version is voided, or has another service_resource_identifier or \
                 sequence_id and does not show yet; once it is voided, send this record under a new key"
                    .into(),
            )
        } else {
            RowResult::Deferred(
                "the earlier version does not show yet, or is voided; if it is voided, send this \
                 record under a new key"
                    .into(),
            )
        }))
    }
}
