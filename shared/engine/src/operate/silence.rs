//! Streams that have had no new usage for longer than `max_silence`.

use jiff::Timestamp;
use serde::Serialize;

use crate::stored::open::Open;
use crate::{Engine, Result, Route};

#[derive(Debug, Clone, Serialize)]
pub struct Silence {
    pub stream: String,
    /// When its last new usage arrived.
    pub since: Timestamp,
}

impl Engine {
    /// Of all streams, or of the one that is given.
    pub(super) async fn silences(&self, only: Option<&Route>) -> Result<Vec<Silence>> {
        let mut silences = Vec::new();
        for vendor in &self.setup.vendors {
            if self.watched(vendor).next().is_some() {
                let open = Open::read(self.ledger(), vendor).await?;
                silences.extend(self.silences_in(&open, vendor));
            }
        }
        silences.retain(|silence| only.is_none_or(|route| route.stream.name == silence.stream));
        Ok(silences)
    }

    /// A run that is still open counts as usage that has come.
    pub(super) fn silences_in(&self, open: &Open, vendor: &str) -> Vec<Silence> {
        let silence = |route: &Route| {
            let states = (open.tenants.values())
                .filter_map(|tenant| tenant.data.streams.get(route.first_name()));
            let billed = states.filter_map(|state| state.last_arrival.or(state.latest));
            let runs = open.runs.values().map(|run| &run.data);
            let waiting =
                runs.filter(|run| run.plan.first_name == route.first_name() && run.is_arrival());
            let since = billed.chain(waiting.map(|run| run.id.time())).max()?;
            let due = since.checked_add(route.stream.max_silence?).ok()?;
            (due < self.now()).then(|| Silence {
                stream: route.stream.name.clone(),
                since,
            })
        };
        self.watched(vendor).filter_map(silence).collect()
    }

    fn watched<'a>(&'a self, vendor: &'a str) -> impl Iterator<Item = &'a Route> {
        let routes = self.setup.routes.values();
        routes.filter(move |route| route.vendor() == vendor && route.stream.max_silence.is_some())
    }
}
