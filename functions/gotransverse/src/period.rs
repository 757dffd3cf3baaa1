//! Whether a stored event is billed. The documents promise `closed` only beside an account, which
//! an event does not name.

use meterpost_engine::vendor::{Item, Trouble};
use meterpost_http::{Request, escape};
use serde::Deserialize;

use crate::{client::Client, event::Event};

#[derive(Deserialize)]
struct Period {
    closed: bool,
}

impl Client {
    /// `event` lies under the item's marker.
    pub async fn is_billed(&self, item: &Item<'_>, event: &Event) -> Result<bool, Trouble> {
        let open = self.shows_as(item, event, "false").await?;
        let closed = self.shows_as(item, event, "true").await?;
        // A tenant that heeds the parameter shows the event under exactly one of its values.
        if open != closed {
            return Ok(closed);
        }
        let unknown =
            || Trouble::Impossible("Gotransverse does not show whether it is billed".into());
        let period = event.period().ok_or_else(unknown)?;
        self.is_closed(period).await?.ok_or_else(unknown)
    }

    /// `None`: the tenant does not show it.
    pub async fn is_closed(&self, period: &str) -> Result<Option<bool>, Trouble> {
        let request = Request::get(format!("{}/service-periods/{}", self.base, escape(period)));
        let reply = self.session.read_in_series(&request).await?;
        match reply.read::<Period>() {
            Ok(period) => Ok(Some(period.closed)),
            Err(passing @ Trouble::Passing { .. }) => Err(passing),
            Err(_) => Ok(None),
        }
    }

    async fn shows_as(
        &self,
        item: &Item<'_>,
        event: &Event,
        closed: &str,
    ) -> Result<bool, Trouble> {
        match self.marked(item, Some(("closed", closed))).await {
            Ok(events) => Ok(events.iter().any(|shown| shown.id() == event.id())),
            Err(Trouble::Impossible(_)) => Ok(false),
            Err(trouble) => Err(trouble),
        }
    }
}
