//! A connection's credentials: fetched once for all requests, renewed early, dropped when refused.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use http::HeaderMap;
use jiff::Timestamp;
use meterpost_core::Connection;
use meterpost_engine::{
    Error,
    ports::TransportError,
    vendor::{Answer, Attempt, Trouble, Wire},
};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use tokio::{sync::Mutex, time::Instant};

use crate::{Line, Reply, Request, line::passing, unanswered};

const SECRET_KEPT: Duration = Duration::from_secs(300);
const RENEWAL_LEAD_MAX: Duration = Duration::from_secs(300);
/// Long enough for every waiting request to hear of a failed login, instead of repeating it.
const FAILURE_KEPT: Duration = Duration::from_secs(1);
/// Between early renewals that fail, for each of which all requests wait.
const RENEWAL_PAUSE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(10);

/// A vendor's way from a secret to the headers of its requests.
#[async_trait]
pub trait Login: Send + Sync {
    async fn log_in(&self, line: &Line, secret: &SecretString) -> Result<Grant, Trouble>;

    /// Whether a reply says that the grant no longer works.
    fn ends_grant(&self, reply: &Reply) -> bool {
        reply.status == 401
    }
}

pub struct Grant {
    pub headers: HeaderMap,
    /// `None` for a key, which is read again whenever the secret is.
    pub lifetime: Option<Duration>,
    /// Whose books these credentials lead to.
    pub tenant: String,
}

/// `shape` says what was expected. The parser's own message is left out, as it quotes values.
pub fn read_secret<T: DeserializeOwned>(secret: &SecretString, shape: &str) -> Result<T, Trouble> {
    serde_json::from_str(secret.expose_secret().trim_start_matches('\u{feff}')).map_err(|error| {
        let fault = if error.is_data() {
            "lacks a field, or has one of the wrong type"
        } else {
            "is not JSON"
        };
        Trouble::Blocked(format!(
            "the connection's secret {fault}; it should be {shape}"
        ))
    })
}

struct Dated<T> {
    value: T,
    since: Timestamp,
}

impl<T> Dated<T> {
    fn new(value: T, since: Timestamp) -> Self {
        Self { value, since }
    }

    /// A clock that was set back makes it old, as its age is then unknown.
    fn younger_than(&self, age: Duration, now: Timestamp) -> Option<&T> {
        Duration::try_from(now.duration_since(self.since))
            .is_ok_and(|actual| actual < age)
            .then_some(&self.value)
    }
}

#[derive(Default)]
struct State {
    secret: Option<Dated<SecretString>>,
    grant: Option<Dated<Arc<Grant>>>,
    failure: Option<Dated<Trouble>>,
    /// The tenant that the caller was told of, and whose keys it therefore uses.
    identified: Option<String>,
}

impl State {
    /// The grant, unless it is due for renewal.
    fn fresh_grant(&self, now: Timestamp) -> Option<Arc<Grant>> {
        let held = self.grant.as_ref()?;
        let early = |lifetime: Duration| lifetime - RENEWAL_LEAD_MAX.min(lifetime / 4);
        let age = held.value.lifetime.map_or(SECRET_KEPT, early);
        held.younger_than(age, now).cloned()
    }

    fn valid_grant(&self, now: Timestamp) -> Option<Arc<Grant>> {
        let held = self.grant.as_ref()?;
        let age = held.value.lifetime.unwrap_or(Duration::MAX);
        held.younger_than(age, now).cloned()
    }

    /// The last login's failure, while it is too soon for another.
    fn recent_failure(&self, now: Timestamp) -> Option<Trouble> {
        let failure = self.failure.as_ref()?;
        let age = match (self.valid_grant(now), &failure.value) {
            (None, _) => FAILURE_KEPT,
            (
                _,
                Trouble::Passing {
                    wait: Some(wait), ..
                },
            ) => RENEWAL_PAUSE.max(*wait),
            _ => RENEWAL_PAUSE,
        };
        failure.younger_than(age, now).cloned()
    }
}

pub struct Session {
    line: Line,
    login: Box<dyn Login>,
    connection: String,
    secret_name: Option<String>,
    /// Held through a login, so that only one is under way.
    state: Mutex<State>,
}

impl Session {
    pub fn new(connection: &Connection, wire: Wire, login: impl Login + 'static) -> Self {
        Self {
            line: Line::new(wire, connection.timeout),
            login: Box::new(login),
            connection: connection.name.clone(),
            secret_name: connection.secret.clone(),
            state: Mutex::default(),
        }
    }

    pub async fn identify(&self) -> Result<String, Trouble> {
        let mut state = self.state.lock().await;
        let tenant = self.current(&mut state).await?.tenant.clone();
        Ok(state.identified.insert(tenant).clone())
    }

    /// Makes the next request fetch the secret and log in.
    pub async fn forget(&self) {
        let mut state = self.state.lock().await;
        (state.secret, state.grant, state.failure) = (None, None, None);
    }

    /// Logs in, unless a grant is held.
    pub async fn check(&self) -> Result<(), Trouble> {
        self.grant().await.map(drop)
    }

    /// A request that changes nothing, repeated once with new credentials if they are refused.
    pub async fn read(&self, request: &Request) -> Result<Reply, Trouble> {
        let once = async || {
            self.exchange(request, &self.grant().await?)
                .await
                .map_err(passing)
        };
        let reply = once().await?;
        if self.login.ends_grant(&reply) {
            once().await
        } else {
            Ok(reply)
        }
    }

    /// One of a series of reads. It sits out a brief failure, as starting the series again would
    /// only meet the same rate limit at the same place.
    pub async fn read_in_series(&self, request: &Request) -> Result<Reply, Trouble> {
        let deadline = Instant::now() + PATIENCE;
        let mut pause = FIRST_PAUSE;
        loop {
            let outcome = self.read(request).await;
            let wait = match &outcome {
                Ok(reply) if matches!(reply.status, 429 | 500 | 502..=504) => reply.wait,
                Err(Trouble::Passing { wait, .. }) => *wait,
                _ => return outcome,
            };
            let next = Instant::now() + wait.unwrap_or_default().max(pause);
            if next > deadline {
                return outcome;
            }
            tokio::time::sleep_until(next).await;
            pause *= 2;
        }
    }

    /// Sends at most once. The error is the whole attempt, as no reply came.
    pub async fn write(&self, request: &Request) -> Result<Reply, Attempt> {
        let grant = self.grant().await.map_err(unanswered)?;
        self.exchange(request, &grant)
            .await
            .map_err(|error| match error {
                TransportError::NotSent(_) => unanswered(passing(error)),
                TransportError::MaybeSent(why) => Attempt {
                    status: None,
                    reply: Default::default(),
                    answer: Answer::Running(why),
                    wait: None,
                },
            })
    }

    /// Gives several reads one `timeout` in all, so that an attempt that needs them still ends in time.
    pub async fn within_timeout<T>(
        &self,
        reads: impl Future<Output = Result<T, Trouble>>,
    ) -> Result<T, Trouble> {
        let timeout = self.line.timeout;
        let late = |_| Trouble::Passing {
            reason: format!("reading took longer than `timeout` ({timeout:?})"),
            wait: None,
        };
        tokio::time::timeout(timeout, reads).await.map_err(late)?
    }

    async fn exchange(
        &self,
        request: &Request,
        grant: &Arc<Grant>,
    ) -> Result<Reply, TransportError> {
        let reply = self.line.scrubbed(
            self.line
                .exchange(request, &grant.headers, self.line.timeout)
                .await?,
        );
        if self.login.ends_grant(&reply) {
            let mut state = self.state.lock().await;
            // A slow request's 401 says nothing about a grant that has been renewed since.
            if state
                .grant
                .take_if(|held| Arc::ptr_eq(&held.value, grant))
                .is_some()
            {
                state.secret = None;
            }
        }
        Ok(reply)
    }

    async fn grant(&self) -> Result<Arc<Grant>, Trouble> {
        let mut state = self.state.lock().await;
        let grant = self.current(&mut state).await?;
        match &state.identified {
            Some(tenant) if *tenant != grant.tenant => Err(Trouble::Blocked(format!(
                "the credentials now lead to {}, and this work belongs to {tenant}",
                grant.tenant
            ))),
            _ => Ok(grant),
        }
    }

    async fn current(&self, state: &mut State) -> Result<Arc<Grant>, Trouble> {
        let started = self.now();
        if let Some(grant) = state.fresh_grant(started) {
            return Ok(grant);
        }
        let trouble = match state.recent_failure(started) {
            Some(trouble) => trouble,
            None => match self.log_in(state).await.map(Arc::new) {
                Ok(grant) => {
                    (state.grant, state.failure) = (Some(Dated::new(grant.clone(), started)), None);
                    return Ok(grant);
                }
                Err(trouble) => {
                    state.failure = Some(Dated::new(trouble.clone(), self.now()));
                    trouble
                }
            },
        };
        // An early renewal that fails stops nothing while the old grant lasts.
        state.valid_grant(self.now()).ok_or(trouble)
    }

    async fn log_in(&self, state: &mut State) -> Result<Grant, Trouble> {
        if let Some(secret) = state
            .secret
            .as_ref()
            .and_then(|secret| secret.younger_than(SECRET_KEPT, self.now()))
        {
            match self.login.log_in(&self.line, secret).await {
                // It may have been rotated since it was fetched.
                Err(Trouble::Blocked(_)) => {}
                other => return other,
            }
        }
        state.secret = None;
        let since = self.now();
        let secret = self
            .line
            .wire
            .secrets
            .get(&self.connection, self.secret_name.as_deref())
            .await
            .map_err(|error| match error {
                Error::WrongCall(why) => Trouble::Blocked(why),
                other => Trouble::Passing {
                    reason: other.to_string(),
                    wait: None,
                },
            })?;
        let grant = self.login.log_in(&self.line, &secret).await;
        if !matches!(grant, Err(Trouble::Blocked(_))) {
            state.secret = Some(Dated::new(secret, since));
        }
        grant
    }

    fn now(&self) -> Timestamp {
        self.line.wire.clock.now()
    }
}
