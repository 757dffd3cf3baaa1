//! Makes a query, which changes nothing at SAP and so never has an unknown outcome.

use async_trait::async_trait;
use bytes::Bytes;
use meterpost_engine::vendor::{Answer, Attempt, Call, Parcel, ReadBack, Trouble};
use meterpost_http::{Reply, Request, Session, unanswered};
use serde_json::value::RawValue;

use crate::{
    conditions::Heeded,
    output::{Output, RESPONSE_BYTES_MAX, one_line, too_large},
    query::{Asked, Query},
};

pub struct Client {
    pub session: Session,
    pub base: String,
    pub heeded: Heeded,
}

/// A query that gave no output, with its attempt.
pub struct Failure(pub Attempt);

impl From<Trouble> for Failure {
    fn from(trouble: Trouble) -> Self {
        Self(unanswered(trouble))
    }
}

impl Failure {
    /// A reply that is not the result that was asked for.
    pub fn of(reply: Reply) -> Self {
        let answer = match (reply.status, reply.trouble()) {
            (404 | 410, _) => Answer::Refused(format!("SAP found nothing ({})", reply.describe())),
            (_, Trouble::Passing { reason, .. }) => Answer::Deferred(reason),
            (_, Trouble::Blocked(why)) => Answer::Blocked(why),
            (_, Trouble::Impossible(_)) => {
                Answer::Refused(format!("SAP refused the query ({})", reply.describe()))
            }
        };
        Self(reply.into_attempt(answer))
    }

    pub fn refused(reply: Reply, why: String) -> Self {
        Self(reply.into_attempt(Answer::Refused(why)))
    }
}

impl Client {
    async fn run(&self, dialect: &str, body: &[u8]) -> Result<Attempt, Failure> {
        let query = Query::from_dialect(dialect).map_err(Trouble::Blocked)?;
        let asked = serde_json::from_slice::<Asked>(body).ok().filter(|asked| {
            asked
                .url
                .strip_prefix(&self.base)
                .is_some_and(|path| path.starts_with('/'))
        });
        let asked = asked.ok_or_else(|| {
            Trouble::Blocked(format!(
                "the query was not staged for {}, and the token goes nowhere else",
                self.base
            ))
        })?;
        let output = if query.by_id {
            self.resource(&asked).await?
        } else {
            let list = self.list(&asked, query.expects_one).await?;
            self.check_conditions(&asked, list).await?
        };
        let output = self.follow_links(output).await?;
        if output.response.len() > RESPONSE_BYTES_MAX {
            return Err(too_large(output.first));
        }
        Ok(output.into_attempt(body, query.nest_under))
    }

    async fn resource(&self, asked: &Asked) -> Result<Output, Failure> {
        let reply = self.session.read(&asked.request()).await?;
        let response = match reply.read::<&RawValue>() {
            // A bill without charges.
            _ if reply.status == 204 => b"null".into(),
            Ok(resource) if resource.get().starts_with('{') => one_line(resource),
            _ => return Err(Failure::of(reply)),
        };
        Ok(Output {
            first: reply,
            response,
        })
    }
}

#[async_trait]
impl Call for Client {
    async fn identify(&self) -> Result<String, Trouble> {
        self.session.identify().await
    }

    async fn probe(&self, dialect: Option<&str>) -> Result<(), Trouble> {
        self.session.forget().await;
        // Each collection has a scope of its own, so without a query only the login can be tried.
        let Some(dialect) = dialect else {
            return self.session.check().await;
        };
        let query = Query::from_dialect(dialect).map_err(Trouble::Blocked)?;
        let reply = self
            .session
            .read(&Request::get(format!(
                "{}{}?pageSize=1",
                self.base, query.collection
            )))
            .await?;
        // A list may need a condition, or be empty. Either way the token was accepted.
        if reply.is_success() || matches!(reply.status, 400 | 404) {
            Ok(())
        } else {
            Err(reply.trouble())
        }
    }

    async fn send(&self, parcel: Parcel<'_>, body: Bytes, _: &str) -> Attempt {
        let run = async {
            Ok(self
                .run(parcel.dialect, &body)
                .await
                .unwrap_or_else(|failure| failure.0))
        };
        self.session
            .within_timeout(run)
            .await
            .unwrap_or_else(unanswered)
    }

    fn read_back(&self) -> Option<&dyn ReadBack> {
        None
    }
}
