//! Replacing events. A tenant may keep the old event beside the new one, or void it and then
//! refuse the new one, so whatever may replace an event is checked before it is sent.

use bytes::Bytes;
use meterpost_engine::vendor::{Answer, Attempt, Item, RowResult, Trouble};
use meterpost_http::{Request, books::same_text, json::read_members, unanswered};
use tokio::time::Instant;

use crate::{client::Client, encode::Mode, event::Fields, key};

/// For each item, why it must not be sent.
type Objections = Vec<Option<RowResult>>;

enum Checked {
    Items(Objections),
    Whole(Answer),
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
            self.post(&rest, Mode::Overwrite.body(rest.iter()).into())
                .await
        };
        if let Answer::Rows(rows) = &mut attempt.answer {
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
            let objection = match self.objection(&items[place], &sent[place]).await {
                Err(Trouble::Impossible(why)) => Some(format!(
                    "the stored event cannot be checked before it is replaced: {why}"
                )),
                other => other?,
            };
            objections[place] = objection.map(RowResult::Rejected);
        }
        places.retain(|&place| objections[place].is_none());
        match self.rehearse(Mode::Overwrite, items, &places).await? {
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
    /// ledger, and one call clears those that it does not, where a look-up takes two for each.
    async fn perhaps_replacing(&self, items: &[Item<'_>]) -> Result<Vec<usize>, Trouble> {
        let (mut places, new): (Vec<_>, Vec<_>) =
            (0..items.len()).partition(|&place| items[place].update);
        match self.rehearse(Mode::Fail, items, &new).await? {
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

    /// Has the items at `places` rated and not stored. The inner error refuses them all.
    async fn rehearse(
        &self,
        mode: Mode,
        items: &[Item<'_>],
        places: &[usize],
    ) -> Result<Result<Vec<RowResult>, String>, Trouble> {
        if places.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let items: Vec<_> = places.iter().map(|&place| items[place]).collect();
        let request = Request::post(
            format!("{}/simulate/bulk", self.events),
            "application/json",
            mode.body(items.iter()),
        );
        let reply = self.session.read_in_series(&request).await?;
        match (reply.status, self.results(&reply, &items)) {
            (_, Some(results)) => Ok(Ok(results)),
            (400 | 409 | 413 | 422, _) => Ok(Err(reply.describe())),
            _ => Err(reply.trouble()),
        }
    }

    async fn is_key_free(&self, item: &Item<'_>) -> Result<bool, Trouble> {
        let results = self.rehearse(Mode::Fail, &[*item], &[0]).await?;
        Ok(matches!(
            results.as_deref(),
            Ok([RowResult::Accepted { .. }])
        ))
    }

    async fn objection(&self, item: &Item<'_>, sent: &Fields) -> Result<Option<String>, Trouble> {
        let open = self.marked(item, Some(("closed", "false"))).await?;
        if let Some(billed) = self.marked(item, Some(("closed", "true"))).await?.first() {
            if open.iter().any(|event| event.id() == billed.id()) {
                return Err(Trouble::Impossible(
                    "Gotransverse lists it both as billed and as open".into(),
                ));
            }
            return Ok(Some(format!(
                "the event {} is already billed, so it cannot be replaced",
                billed.id().unwrap_or_default()
            )));
        }
        // Look-ups lag and the check of a key does not, so a taken key shows that it replaces one.
        if item.update && open.is_empty() && self.is_key_free(item).await? {
            return Ok(Some(
                "the earlier version is voided, or has another service_resource_identifier or \
                 sequence_id and does not show yet; once it is voided, send this record under a new key"
                    .into(),
            ));
        }
        let (_, sequence) = key::split(item.marker);
        let is_replaced = |stored: &Fields| {
            same_text(stored.service(), sent.service())
                && stored.sequence() == Some(sent.sequence().unwrap_or(&sequence))
        };
        let stays = open.iter().find(|event| !is_replaced(&event.fields));
        Ok(stays.map(|event| {
            let id = event.id().unwrap_or_default();
            format!("the event {id} has another service_resource_identifier or sequence_id, so it might be billed beside this one; void it, and send this record under a new key")
        }))
    }
}
