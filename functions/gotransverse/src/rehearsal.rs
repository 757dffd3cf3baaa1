//! Having events rated and not stored, through `simulate/bulk`.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use meterpost_engine::vendor::{Encode, Item, RowResult, Trouble};
use meterpost_http::{Reply, Request};

use crate::{client::Client, encode::Mode};

/// Whether a rehearsal compares keys with those of stored events, which the documents do not promise.
#[derive(Default)]
pub struct KeyCheck(Mutex<Knowledge>);

#[derive(Default, Clone)]
enum Knowledge {
    #[default]
    None,
    /// An event that the tenant holds, with which to find out.
    Sample {
        members: Vec<u8>,
        marker: String,
        item: Item<'static>,
    },
    Tried {
        works: bool,
    },
}

impl KeyCheck {
    fn lock(&self) -> MutexGuard<'_, Knowledge> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_posted(&self, item: &Item<'_>) {
        let mut knowledge = self.lock();
        if let Knowledge::None = *knowledge {
            *knowledge = Knowledge::Sample {
                members: item.members.into(),
                marker: item.marker.into(),
                item: Item {
                    members: &[],
                    marker: "",
                    ..*item
                },
            };
        }
    }
}

impl Client {
    pub async fn simulate(&self, body: Bytes) -> Result<Reply, Trouble> {
        let url = format!("{}/usage-events/simulate/bulk", self.base);
        let request = Request::post(url, "application/json", body);
        self.session.read_in_series(&request).await
    }

    /// The inner error refuses all the items.
    pub async fn rehearse(
        &self,
        mode: Mode,
        items: &[Item<'_>],
    ) -> Result<Result<Vec<RowResult>, String>, Trouble> {
        if items.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let reply = self.simulate(mode.request(items, "")).await?;
        match (reply.status, self.results(&reply, items)) {
            (_, Some(results)) => Ok(Ok(results)),
            (400 | 409 | 413 | 422, _) => Ok(Err(reply.describe())),
            _ => Err(reply.trouble()),
        }
    }

    pub async fn would_be_rated(&self, mode: Mode, item: &Item<'_>) -> Result<bool, Trouble> {
        let results = self.rehearse(mode, &[*item]).await?;
        Ok(matches!(
            results.as_deref(),
            Ok([RowResult::Accepted { .. }])
        ))
    }

    /// True once a rehearsal has refused an event for its key alone.
    pub async fn rehearsals_check_keys(&self) -> Result<bool, Trouble> {
        let knowledge = self.key_check.lock().clone();
        let works = match knowledge {
            Knowledge::None => return Ok(false),
            Knowledge::Tried { works } => return Ok(works),
            Knowledge::Sample {
                members,
                marker,
                item,
            } => {
                let held = Item {
                    members: &members,
                    marker: &marker,
                    ..item
                };
                !self.would_be_rated(Mode::Fail, &held).await?
                    && self.would_be_rated(Mode::Overwrite, &held).await?
            }
        };
        *self.key_check.lock() = Knowledge::Tried { works };
        Ok(works)
    }
}
