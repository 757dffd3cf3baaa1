//! The documents spell the number fields both `number01` and `number1`. A tenant may silently drop
//! the spelling that it does not know, and then rate the event without that number.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use memchr::memmem;
use meterpost_engine::vendor::{Encode, Item, Trouble};
use serde::Deserialize;
use serde_json::Value;

use crate::{client::Client, encode::Mode};

#[derive(Deserialize)]
struct Rated {
    rated_events: Vec<BTreeMap<String, Value>>,
}

/// Unescaped quotes occur in no value, so this is found only as a member's name.
fn label(name: &str) -> String {
    format!("\"{name}\":")
}

impl Client {
    /// Blocked if rehearsals show that the tenant keeps a number only under its other spelling.
    pub async fn check_number_spelling(&self, items: &[Item<'_>]) -> Result<(), Trouble> {
        for (style, [sent, other]) in [["number0", "number"], ["number", "number0"]]
            .iter()
            .enumerate()
        {
            if self.number_spellings_tried[style].load(Relaxed) {
                continue;
            }
            let first_use = (1..=5).find_map(|digit| {
                let label = label(&format!("{sent}{digit}"));
                let has_it =
                    |item: &&Item<'_>| memmem::find(item.members, label.as_bytes()).is_some();
                Some((digit, items.iter().find(has_it)?))
            });
            let Some((digit, item)) = first_use else {
                continue;
            };
            let names = [sent, other].map(|stem| format!("{stem}{digit}"));
            let [sent, other] = &names;
            let body = Mode::Overwrite.request(&[*item], "");
            let respelt = String::from_utf8_lossy(&body).replace(&label(sent), &label(other));
            match self.echoes(body, &names).await? {
                // The event itself is at fault, so a later one must tell.
                None => continue,
                Some(false) if self.echoes(respelt.into(), &names).await? == Some(true) => {
                    return Err(Trouble::Blocked(format!(
                        "this tenant drops `{sent}` and takes `{other}`; cancel the run, and map the number fields by that spelling"
                    )));
                }
                Some(_) => self.number_spellings_tried[style].store(true, Relaxed),
            }
        }
        Ok(())
    }

    /// Whether the rehearsed event comes back with one of these fields. `None` if it is not rated.
    async fn echoes(&self, body: Bytes, names: &[String]) -> Result<Option<bool>, Trouble> {
        let reply = self.simulate(body).await?;
        if !reply.is_success()
            && let passing @ Trouble::Passing { .. } = reply.trouble()
            && reply.status != 409
        {
            return Err(passing);
        }
        let event = reply
            .read()
            .ok()
            .and_then(|mut rated: Rated| rated.rated_events.pop());
        Ok(event.map(|event| {
            let mut values = names.iter().filter_map(|name| event.get(name));
            values.any(|value| !value.is_null())
        }))
    }
}
