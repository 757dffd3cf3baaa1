//! Active Rating, which refuses a `uniqueKey` that it holds and can be searched by it.

mod encode;
mod read;
mod withdraw;

use bytes::Bytes;
pub use encode::{Encoder, schema};
use meterpost_engine::vendor::{Answer, Attempt, RowResult};
use meterpost_http::{Reply, Request, Session, json::Text};
use serde::Deserialize;

use crate::fault::{Fault, attempt};

pub struct RatingApi<'a> {
    pub session: &'a Session,
    pub base: &'a str,
}

/// The frame of requests and of replies.
#[derive(Deserialize)]
struct Data<T> {
    data: Vec<T>,
}

#[derive(Deserialize)]
struct Created {
    id: Text,
}

impl RatingApi<'_> {
    pub async fn send(&self, count: usize, body: Bytes) -> Result<Attempt, Attempt> {
        let request = Request::post(
            format!("{}/usage", self.base),
            "application/vnd.zuora.usage-bulk+json",
            body,
        );
        let reply = self.session.write(&request).await?;
        let answer = classify(&reply, count);
        Ok(attempt(reply, answer))
    }
}

fn classify(reply: &Reply, count: usize) -> Answer {
    // The reply to one record may be that record's id alone. Serde would read it from an array too.
    let is_object = reply.body.trim_ascii_start().starts_with(b"{");
    let created = (reply.read().map(|Data { data }| data))
        .or_else(|_| reply.read().map(|created: Created| vec![created]));
    if let Ok(created) = created
        && is_object
        && created.len() == count
    {
        return Answer::Rows(
            created
                .into_iter()
                .map(|created| RowResult::Accepted {
                    id: created.id.0.into(),
                })
                .collect(),
        );
    }
    // An unknown account or charge is a 404 too, and the other rows may be stored. If the address
    // is wrong instead, the read-back meets the same 404 and pauses the connection.
    if reply.status == 404 {
        return Answer::Suspect(reply.describe());
    }
    Fault::read(reply)
        .answer(reply)
        .unwrap_or_else(|| reply.answer_by_status())
}
