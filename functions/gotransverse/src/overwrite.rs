//! Replacing events. A tenant may keep the old event beside the new one, or void it and then
//! refuse the new one, so each update is checked before it is sent.

use bytes::Bytes;
use meterpost_engine::vendor::{Answer, Attempt, Item, RowResult, Trouble};
use meterpost_http::{Request, books::same_text, json::read_members, unanswered};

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
        let objections = match self.session.within_timeout(self.check_updates(items)).await {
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

    async fn check_updates(&self, items: &[Item<'_>]) -> Result<Checked, Trouble> {
        let mut objections = Vec::new();
        for (item, sent) in items.iter().zip(read_members(items)?) {
            let objection = match self.objection(item, &sent).await {
                Err(Trouble::Impossible(why)) => Some(format!(
                    "the stored event cannot be checked before it is replaced: {why}"
                )),
                other => other?,
            };
            objections.push(objection.map(RowResult::Rejected));
        }
        let (places, updates): (Vec<_>, Vec<_>) = items
            .iter()
            .copied()
            .enumerate()
            .filter(|(place, item)| item.update && objections[*place].is_none())
            .unzip();
        if updates.is_empty() {
            return Ok(Checked::Items(objections));
        }
        let trial = Request::post(
            format!("{}/simulate/bulk", self.events),
            "application/json",
            Mode::Overwrite.body(updates.iter()),
        );
        let reply = self.session.read_in_series(&trial).await?;
        match (reply.status, self.results(&reply, &updates)) {
            (_, Some(results)) => {
                for (place, result) in places.into_iter().zip(results) {
                    if let RowResult::Held(why) = result {
                        objections[place] = Some(RowResult::Rejected(why));
                    }
                }
            }
            (400 | 409 | 413 | 422, _) => {
                return Ok(Checked::Whole(Answer::Refused(reply.describe())));
            }
            _ => return Err(reply.trouble()),
        }
        Ok(Checked::Items(objections))
    }

    async fn objection(&self, item: &Item<'_>, sent: &Fields) -> Result<Option<String>, Trouble> {
        if !item.update {
            return Ok(None);
        }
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
        let (_, sequence) = key::split(item.marker);
        let is_replaced = |stored: &Fields| {
            same_text(stored.service(), sent.service())
                && stored.sequence() == Some(sent.sequence().unwrap_or(&sequence))
        };
        let stays = open.iter().find(|event| !is_replaced(&event.fields));
        Ok(stays.map(|event| {
            let id = event.id().unwrap_or_default();
            format!("the event {id} has another service_resource_identifier or sequence_id, so it might be billed beside this one; void it first")
        }))
    }
}
