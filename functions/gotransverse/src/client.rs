//! One connection's calls, and the key that they carry.

use std::{sync::atomic::AtomicBool, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use meterpost_core::Connection;
use meterpost_engine::vendor::{Attempt, Call, Parcel, ReadBack, Trouble, Wire, Withdraw};
use meterpost_http::{Grant, Line, Login, Reply, Session, read_secret, unanswered};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::{encode::Mode, rehearsal::KeyCheck};

pub struct Client {
    pub session: Session,
    pub base: String,
    pub timeout: Duration,
    /// A reply has shown that `base` is right, so a 404 means that nothing matched.
    pub is_there: AtomicBool,
    /// A reply has shown a key cut short, so a look-up by the whole key proves nothing.
    pub cuts_keys: AtomicBool,
    pub key_check: KeyCheck,
    /// For `number01` and for `number1`: no rehearsal has shown that the tenant drops it.
    pub number_spellings_tried: [AtomicBool; 2],
}

impl Client {
    pub fn new(connection: &Connection, base: &str, wire: Wire) -> Self {
        // The API names no tenant, and each has a host of its own.
        let tenant = base
            .split_once("://")
            .map_or(base, |(_, place)| place)
            .into();
        Self {
            session: Session::new(connection, wire, ApiKey { tenant }),
            base: base.into(),
            timeout: connection.timeout,
            is_there: false.into(),
            cuts_keys: false.into(),
            key_check: KeyCheck::default(),
            number_spellings_tried: Default::default(),
        }
    }
}

#[async_trait]
impl Call for Client {
    async fn identify(&self) -> Result<String, Trouble> {
        self.session.identify().await
    }

    async fn probe(&self, _: Option<&str>) -> Result<(), Trouble> {
        self.session.forget().await;
        self.try_a_look_up().await
    }

    async fn send(&self, parcel: Parcel<'_>, body: Bytes, _: &str) -> Attempt {
        if let Err(trouble) = self.check_number_spelling(parcel.items).await {
            return unanswered(trouble);
        }
        match parcel.dialect.parse() {
            Ok(Mode::Overwrite) => self.overwrite(parcel.items).await,
            Ok(Mode::Fail) => self.post(parcel.items, body).await,
            Err(why) => unanswered(Trouble::Blocked(why)),
        }
    }

    fn withdrawals(&self) -> Option<&dyn Withdraw> {
        Some(self)
    }

    fn read_back(&self) -> Option<&dyn ReadBack> {
        Some(self)
    }
}

struct ApiKey {
    tenant: String,
}

#[async_trait]
impl Login for ApiKey {
    async fn log_in(&self, line: &Line, secret: &SecretString) -> Result<Grant, Trouble> {
        #[derive(Deserialize)]
        struct Secret {
            api_key: SecretString,
        }
        let Secret { api_key } = read_secret(secret, r#"{"api_key": "…"}"#)?;
        Ok(Grant {
            headers: line.credential("x-api-key", "", api_key.expose_secret().trim())?,
            lifetime: None,
            tenant: self.tenant.clone(),
        })
    }

    /// A key that was rotated away gets a 403.
    fn ends_grant(&self, reply: &Reply) -> bool {
        matches!(reply.status, 401 | 403)
    }
}
