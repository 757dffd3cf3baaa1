//! Posting events, and what the reply says of each.

use std::{borrow::Cow, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use meterpost_engine::vendor::{Answer, Attempt, Item, Replies, RowResult};
use meterpost_http::{Reply, Request, books::same_text, json::Text};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{client::Client, key};

#[derive(Deserialize)]
struct Results<R = Echo, E = Erred> {
    rated_events: Option<Vec<R>>,
    erred_events: Option<Vec<E>>,
}

#[derive(Deserialize)]
struct Echo {
    id: Option<Text>,
    reference_id: Option<Text>,
    sequence_id: Option<Text>,
}

impl Echo {
    fn marker(&self) -> Option<Cow<'_, str>> {
        let sequence = self
            .sequence_id
            .as_ref()
            .map_or(key::CONSTANT_SEQUENCE, |sequence| &sequence.0);
        Some(key::join(&self.reference_id.as_ref()?.0, sequence))
    }

    /// The item that it stands for. `on_cut` hears that the tenant has shortened a reference.
    fn position(&self, items: &[Item<'_>], on_cut: impl FnOnce()) -> Option<usize> {
        let marker = self.marker()?;
        let whole = items
            .iter()
            .position(|item| same_text(item.marker, &marker));
        whole.or_else(|| {
            let start = &self
                .reference_id
                .as_ref()
                .filter(|start| !start.0.is_empty())?
                .0;
            // A whole reference with another `sequence_id` is not the start of a longer one.
            if items.iter().any(|item| key::split(item.marker).0 == start) {
                return None;
            }
            let is_cut =
                |reference: &str| reference.len() > start.len() && reference.starts_with(start);
            let mut cut =
                (0..items.len()).filter(|&index| is_cut(key::split(items[index].marker).0));
            let first = cut.next()?;
            on_cut();
            cut.next().is_none().then_some(first)
        })
    }
}

#[derive(Deserialize)]
struct Erred {
    unrated_event: Option<Echo>,
    /// The documents do not name the fields that hold the cause, so all are passed on.
    #[serde(flatten)]
    cause: serde_json::Map<String, serde_json::Value>,
}

impl Erred {
    fn reason(&self) -> String {
        if self.cause.is_empty() {
            return "Gotransverse did not rate the event, and gave no reason".into();
        }
        format!(
            "Gotransverse did not rate the event: {}",
            serde_json::Value::from(self.cause.clone())
        )
    }
}

impl Client {
    pub async fn post(&self, items: &[Item<'_>], body: Bytes) -> Attempt {
        match self
            .session
            .write(&Request::post(
                format!("{}/usage-events/bulk", self.base),
                "application/json",
                body,
            ))
            .await
        {
            Ok(reply) => {
                let answer = self
                    .results(&reply, items)
                    .map_or_else(|| reply.answer_by_status(), Answer::Rows);
                reply.into_attempt(answer)
            }
            Err(unanswered) => unanswered,
        }
    }

    /// Results may come in any order, so each is matched by its key.
    pub fn results(&self, reply: &Reply, items: &[Item<'_>]) -> Option<Vec<RowResult>> {
        let Results {
            rated_events,
            erred_events,
        } = reply.read::<Results>().ok()?;
        let mut results: Vec<_> = items.iter().map(|_| None).collect();
        for erred in erred_events.iter().flatten() {
            if let Some(index) = erred
                .unrated_event
                .as_ref()
                .and_then(|echo| self.position(echo, items))
            {
                // No code is known to tell a duplicate from any other fault.
                results[index] = Some(RowResult::Held(erred.reason()));
            }
        }
        for mut rated in rated_events.into_iter().flatten() {
            if let Some((index, id)) = self.position(&rated, items).zip(rated.id.take()) {
                results[index] = Some(RowResult::Accepted { id: id.0.into() });
            }
        }
        let unlisted =
            || RowResult::Unknown("the reply lists the event neither as rated nor as erred".into());
        results.iter().any(Option::is_some).then(|| {
            results
                .into_iter()
                .map(|result| result.unwrap_or_else(unlisted))
                .collect()
        })
    }

    fn position(&self, echo: &Echo, items: &[Item<'_>]) -> Option<usize> {
        echo.position(items, || self.cuts_keys.store(true, Relaxed))
    }
}

pub fn split_reply<'a>(reply: &'a str, items: &[Item<'_>]) -> Option<Replies<'a>> {
    let results: Results<&RawValue, &RawValue> = serde_json::from_str(reply).ok()?;
    let erred = results.erred_events.into_iter().flatten().map(|event| {
        let erred = serde_json::from_str::<Erred>(event.get()).ok();
        (event, erred.and_then(|erred| erred.unrated_event))
    });
    let rated = results.rated_events.into_iter().flatten();
    let rated = rated.map(|event| (event, serde_json::from_str(event.get()).ok()));
    let mut replies = vec![None; items.len()];
    for (event, echo) in erred.chain(rated) {
        if let Some(index) = echo.and_then(|echo: Echo| echo.position(items, || ())) {
            replies[index] = Some(event);
        }
    }
    replies.iter().any(Option::is_some).then_some(replies)
}
