//! Active Rating, which refuses a `uniqueKey` that it holds and can be searched by it.

mod encode;
mod read;

use bytes::Bytes;
pub use encode::{Encoder, schema};
use meterpost_engine::vendor::{Answer, Attempt, RowResult};
use meterpost_http::{Reply, Request, Session, json::Text};
use serde::Deserialize;

use crate::fault::{Fault, Problem, attempt};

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

#[derive(Deserialize)]
struct Failure {
    error: Problems,
}

#[derive(Deserialize)]
struct Problems {
    errors: Vec<Problem>,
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
    if let Ok(Data { data }) = reply.read::<Data<Created>>()
        && data.len() == count
    {
        return Answer::Rows(
            data.into_iter()
                .map(|created| RowResult::Accepted { id: created.id.0 })
                .collect(),
        );
    }
    // An unknown account or charge is a 404 too, and only this tells it from a wrong address.
    let names_a_record = || {
        reply.json::<Failure>().is_some_and(|failure| {
            failure
                .error
                .errors
                .iter()
                .any(|problem| problem.code() == Some("ResourceNotFound"))
        })
    };
    if reply.status == 404 && names_a_record() {
        return Answer::Suspect(reply.describe());
    }
    Fault::read(reply)
        .answer(reply)
        .unwrap_or_else(|| reply.answer_by_status())
}
