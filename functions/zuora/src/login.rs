//! From a client id and secret to a token, an entity and the tenant's name.

use async_trait::async_trait;
use http::{HeaderMap, HeaderValue};
use meterpost_engine::vendor::Trouble;
use meterpost_http::{Grant, Line, Login, Reply, Request, Token, json::Text, read_secret};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::fault::{Fault, read};

#[derive(Clone)]
pub struct ZuoraLogin {
    pub base: String,
    pub host: String,
    /// A name, or an id as [`plain_id`] spells it.
    pub entity: Option<String>,
}

#[derive(Deserialize)]
struct Secret {
    client_id: String,
    client_secret: SecretString,
}

#[derive(Deserialize)]
struct Entities {
    entities: Vec<Entity>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entity {
    id: String,
    name: String,
    tenant_id: Option<Text>,
}

/// An entity's id without dashes, the one form that Zuora certainly takes.
pub fn plain_id(text: &str) -> Option<String> {
    let digits = text.replace('-', "").to_ascii_lowercase();
    (digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(digits)
}

#[async_trait]
impl Login for ZuoraLogin {
    async fn log_in(&self, line: &Line, secret: &SecretString) -> Result<Grant, Trouble> {
        let secret: Secret = read_secret(secret, r#"{"client_id": "…", "client_secret": "…"}"#)?;
        let client_secret = secret.client_secret.expose_secret().trim();
        line.hide(client_secret);
        let form = [
            ("client_id", secret.client_id.trim()),
            ("client_secret", client_secret),
        ];
        let Token {
            mut headers,
            lifetime,
            scope,
        } = Token::fetch(
            line,
            format!("{}/oauth/token", self.base),
            &form,
            &HeaderMap::new(),
        )
        .await?;

        let in_scope = |prefix| {
            scope
                .split_whitespace()
                .filter_map(move |word| word.strip_prefix(prefix))
        };
        let mut reach: Vec<_> = in_scope("entity.").filter_map(plain_id).collect();
        reach.sort();
        reach.dedup();
        let mut tenant = in_scope("tenant.").next().unwrap_or_default().to_owned();
        let entity = if reach.len() <= 1
            && (self.entity.is_none() || self.entity.as_ref() == reach.first())
        {
            reach.pop().unwrap_or_default()
        } else {
            let entity = self.choose(line, &headers, &reach).await?;
            // A scope that names no entity leaves open which one a call without the header gets.
            if reach.len() != 1 {
                name_entity(&mut headers, &entity.id);
                // The scope has the tenant of the user's own entity, which differs from user to user.
                tenant = entity.tenant_id.map_or(tenant, |id| id.0);
            }
            entity.id
        };
        Ok(Grant {
            headers,
            lifetime: Some(lifetime),
            tenant: format!("{}/{tenant}/{entity}", self.host),
        })
    }

    fn ends_grant(&self, reply: &Reply) -> bool {
        // The code can also stand in a row of a 200.
        reply.status == 401 || memchr::memmem::find(&reply.body, b"INVALID_SESSION\"").is_some()
    }
}

impl ZuoraLogin {
    /// The configured entity, among those that the token reaches.
    async fn choose(
        &self,
        line: &Line,
        token: &HeaderMap,
        reach: &[String],
    ) -> Result<Entity, Trouble> {
        let mut headers = token.clone();
        if let [first, _, ..] = reach {
            name_entity(&mut headers, first);
        }
        let reply = line
            .ask(
                &Request::get(format!("{}/v1/entities", self.base)),
                &headers,
            )
            .await?;
        let Entities { entities } = read(&reply).map_err(|trouble| match trouble {
            // The token is new, so a 401 that does not blame the entity is a passing one.
            _ if reply.status == 401 && !Fault::read(&reply).blames_entity() => {
                reply.passing(reply.describe())
            }
            Trouble::Blocked(why) | Trouble::Impossible(why) => Trouble::Blocked(format!(
                "cannot list the entities to choose `entity` from: {why}"
            )),
            passing => passing,
        })?;
        let plain = entities.into_iter().filter_map(|entity| {
            Some(Entity {
                id: plain_id(&entity.id)?,
                ..entity
            })
        });
        let mut reached: Vec<_> = plain
            .filter(|entity| reach.is_empty() || reach.contains(&entity.id))
            .collect();
        let found = self.entity.as_ref().and_then(|wanted| {
            let exact = reached
                .iter()
                .position(|entity| entity.id == *wanted || entity.name == *wanted);
            let mut alike =
                (0..reached.len()).filter(|&at| reached[at].name.eq_ignore_ascii_case(wanted));
            exact.or_else(|| alike.next().filter(|_| alike.next().is_none()))
        });
        if let Some(at) = found {
            return Ok(reached.swap_remove(at));
        }
        let choices: Vec<_> = reached
            .iter()
            .map(|entity| format!("`{}` ({})", entity.name, entity.id))
            .collect();
        let cause = self.entity.as_ref().map_or(
            "these credentials reach several entities".into(),
            |wanted| format!("these credentials reach no entity `{wanted}`"),
        );
        Err(Trouble::Blocked(format!(
            "{cause}; set the connection's `entity` to one of {}",
            choices.join(", ")
        )))
    }
}

fn name_entity(headers: &mut HeaderMap, plain_id: &str) {
    headers.insert(
        "zuora-entity-ids",
        HeaderValue::try_from(plain_id).expect("hexadecimal digits are a header"),
    );
}
