//! OAuth's client credentials grant.

use std::time::Duration;

use http::HeaderMap;
use meterpost_engine::vendor::Trouble;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::{Line, Request, json::Text, query};

/// For a token that does not say. Should it end sooner, a 401 renews it.
const LIFETIME_ASSUMED: Duration = Duration::from_secs(600);

pub struct Token {
    /// The `Authorization` header.
    pub headers: HeaderMap,
    pub lifetime: Duration,
    pub scope: String,
}

#[derive(Deserialize)]
struct Issued {
    access_token: SecretString,
    expires_in: Option<Text>,
    scope: Option<String>,
}

impl Token {
    /// The client proves itself in `form` or in `credentials`.
    pub async fn fetch(
        line: &Line,
        url: String,
        form: &[(&str, &str)],
        credentials: &HeaderMap,
    ) -> Result<Token, Trouble> {
        let form = query(
            form.iter()
                .copied()
                .chain([("grant_type", "client_credentials")]),
        );
        let request = Request::post(url, "application/x-www-form-urlencoded", form);
        // Unscrubbed, since a server may issue the token that we already hold.
        let response = line.ask_unscrubbed(&request, credentials).await?;
        if !response.status().is_success() {
            let reply = line.scrubbed(response);
            return Err(match reply.trouble() {
                Trouble::Passing { reason, .. } => {
                    reply.passing(format!("cannot log in: {reason}"))
                }
                Trouble::Blocked(why) => Trouble::Blocked(format!("cannot log in: {why}")),
                Trouble::Impossible(_) => Trouble::Blocked(format!(
                    "cannot log in: the credentials were refused ({})",
                    reply.describe()
                )),
            });
        }
        // The reason leaves the body out, as a token may be somewhere in it.
        let issued: Issued =
            serde_json::from_slice(response.body()).map_err(|_| Trouble::Passing {
                reason: "cannot log in: the reply holds no token".into(),
                wait: None,
            })?;
        let seconds = issued
            .expires_in
            .and_then(|seconds| seconds.0.parse::<u32>().ok());
        Ok(Token {
            headers: line.credential(
                "authorization",
                "Bearer ",
                issued.access_token.expose_secret(),
            )?,
            lifetime: seconds.map_or(LIFETIME_ASSUMED, |seconds| {
                Duration::from_secs(seconds.into())
            }),
            scope: issued.scope.unwrap_or_default(),
        })
    }
}
