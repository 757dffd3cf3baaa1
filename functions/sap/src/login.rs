//! From a service key to a token.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use meterpost_core::{Mistakes, Node, Place, endpoint};
use meterpost_engine::vendor::Trouble;
use meterpost_http::{Grant, Line, Login, Token, api_base, authority, read_secret};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

const SHAPE: &str =
    "the service key as downloaded, with `clientid`, `clientsecret` and `url` under `uaa`";

pub struct ServiceKey {
    /// The API's.
    pub host: String,
}

#[derive(Deserialize)]
struct Key {
    uaa: Uaa,
}

/// As `cf service-key` prints it.
#[derive(Deserialize)]
struct Printed {
    credentials: Key,
}

#[derive(Deserialize)]
struct Uaa {
    clientid: String,
    clientsecret: SecretString,
    url: String,
    identityzone: Option<String>,
}

#[async_trait]
impl Login for ServiceKey {
    async fn log_in(&self, line: &Line, secret: &SecretString) -> Result<Grant, Trouble> {
        let Key { uaa } = read_secret(secret, SHAPE)
            .or_else(|_| read_secret(secret, SHAPE).map(|printed: Printed| printed.credentials))?;
        line.hide(uaa.clientsecret.expose_secret());
        // The secret goes to this address, so it has to pass as one in the configuration would.
        let mut mistakes = Mistakes::default();
        let url = endpoint(
            &Node::from_text(
                &uaa.url,
                &Place::new("the service key's `uaa.url`".as_ref(), 0),
            ),
            &mut mistakes,
        );
        let url = url.ok_or_else(|| Trouble::Blocked(mistakes.to_string()))?;
        // Not form-encoded first, as OAuth would have it: SAP may refuse that.
        let basic = BASE64_STANDARD.encode(format!(
            "{}:{}",
            uaa.clientid,
            uaa.clientsecret.expose_secret()
        ));
        let token = Token::fetch(
            line,
            api_base(&url, "/oauth/token"),
            &[],
            &line.credential("authorization", "Basic ", &basic)?,
        )
        .await?;
        let zone = uaa.identityzone.as_deref().unwrap_or(authority(&url));
        Ok(Grant {
            headers: token.headers,
            lifetime: Some(token.lifetime),
            tenant: format!("{}/{zone}", self.host),
        })
    }
}
