//! Reading posted events: by key, or by account.

use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use meterpost_engine::vendor::{Finding, Item, Listing, Page, Parcel, ReadBack, Trouble};
use meterpost_http::{
    Reply, Request,
    books::{best, narrow, same_text},
    json::read_members,
    query,
};
use serde_json::json;

use crate::{
    client::Client,
    event::{Event, Fields},
    key,
};

const PAGE_SIZE: usize = 50;
/// One key has one event, or one for each service where keys are unique only within a service.
const KEY_PAGES_MAX: usize = 20;
const FOREIGN_CURSOR: &str = "the cursor is not one of Gotransverse";

impl Client {
    fn search(&self, conditions: &[(&str, &str)], page: usize) -> Request {
        let (page, size) = (page.to_string(), PAGE_SIZE.to_string());
        let paging = [("page_number", &*page), ("page_size", &*size)];
        Request::get(format!(
            "{}/usage-events?{}",
            self.base,
            query(conditions.iter().copied().chain(paging))
        ))
    }

    async fn page(&self, conditions: &[(&str, &str)], page: usize) -> Result<Vec<Event>, Trouble> {
        self.events_in(
            self.session
                .read_in_series(&self.search(conditions, page))
                .await?,
        )
        .await
    }

    async fn events_in(&self, reply: Reply) -> Result<Vec<Event>, Trouble> {
        match reply.status {
            204 => {}
            404 if self.is_there.load(Relaxed) => {}
            // No match may be a 404 too. Only the real endpoint objects to a search for nothing.
            404 => {
                let objection = self.session.read_in_series(&self.search(&[], 1)).await?;
                if !matches!(objection.status, 200 | 400 | 422) {
                    return Err(objection.trouble());
                }
                self.is_there.store(true, Relaxed);
            }
            _ => return reply.read(),
        }
        Ok(Vec::new())
    }

    pub async fn try_a_look_up(&self) -> Result<(), Trouble> {
        self.is_there.store(false, Relaxed);
        let reply = self
            .session
            .read(&self.search(&[("reference_id", "meterpost-probe")], 1))
            .await?;
        self.events_in(reply).await.map(drop)
    }

    /// The events under an item's marker that also meet `condition`.
    pub async fn marked(
        &self,
        item: &Item<'_>,
        condition: Option<(&str, &str)>,
    ) -> Result<Vec<Event>, Trouble> {
        let (reference, sequence) = key::split(item.marker);
        let mut conditions = vec![("reference_id", reference)];
        conditions
            .extend((!key::is_made_by_engine(reference)).then_some(("sequence_id", &*sequence)));
        conditions.extend(condition);
        let mut events = Vec::new();
        for number in 1..=KEY_PAGES_MAX {
            let page = self.page(&conditions, number).await?;
            let is_last = page.len() < PAGE_SIZE;
            for event in page {
                match event.marker() {
                    Some(marker) if same_text(&marker, item.marker) => events.push(event),
                    Some(marker)
                        if reference.starts_with(key::split(&marker).0)
                            && key::split(&marker).0 != reference =>
                    {
                        self.cuts_keys.store(true, Relaxed)
                    }
                    Some(_) => {}
                    None => {
                        return Err(Trouble::Impossible(
                            "Gotransverse answered a search by key with events that have none"
                                .into(),
                        ));
                    }
                }
            }
            if is_last {
                return Ok(events);
            }
        }
        Err(Trouble::Impossible(format!(
            "over {} events have the reference_id of this one",
            KEY_PAGES_MAX * PAGE_SIZE
        )))
    }
}

#[async_trait]
impl ReadBack for Client {
    async fn find(&self, parcel: Parcel<'_>) -> Result<Vec<Finding>, Trouble> {
        let mut findings = Vec::new();
        for (item, sent) in parcel
            .items
            .iter()
            .zip(read_members::<Fields>(parcel.items)?)
        {
            let events = self
                .marked(item, item.update.then_some(("return", "FULL")))
                .await?;
            let compared: Vec<_> = events
                .iter()
                .map(|event| (event.usage(None), event.is(item, &sent)))
                .collect();
            findings.push(
                match best(compared.iter().map(|(usage, same)| (usage, *same))) {
                    Some(found) => found,
                    None if self.cuts_keys.load(Relaxed) => Finding::Unclear(
                        "this tenant cuts reference_id short, so the event cannot be looked up"
                            .into(),
                    ),
                    None => Finding::Absent,
                },
            );
        }
        Ok(findings)
    }

    /// Open periods come first, so that an event that is billed meanwhile is still met.
    async fn list(&self, listing: &Listing<'_>, cursor: Option<&str>) -> Result<Page, Trouble> {
        let account = listing.account.ok_or_else(|| {
            Trouble::Impossible("Gotransverse lists events only by account".into())
        })?;
        let place = cursor
            .unwrap_or("false/1")
            .split_once('/')
            .and_then(|(closed, number)| closed.parse().ok().zip(number.parse().ok()));
        let (closed, number): (bool, usize) =
            place.ok_or_else(|| Trouble::Impossible(FOREIGN_CURSOR.into()))?;
        let events = self
            .page(
                &[("account_num", account), ("closed", &closed.to_string())],
                number,
            )
            .await?;
        let next = if events.len() >= PAGE_SIZE {
            Some(format!("{closed}/{}", number + 1))
        } else {
            (!closed).then(|| "true/1".into())
        };
        let page = Page {
            usage: events
                .iter()
                .map(|event| event.usage(Some(closed)))
                .collect(),
            next,
        };
        // An event names its service, not its account.
        Ok(narrow(
            page,
            &Listing {
                account: None,
                ..*listing
            },
        ))
    }

    /// Lists the item's service period. A cursor is a page's number, whether the period is closed,
    /// and its id.
    async fn list_beside(
        &self,
        item: &Item<'_>,
        listing: &Listing<'_>,
        cursor: Option<&str>,
    ) -> Result<Page, Trouble> {
        let (number, closed, period): (usize, Option<bool>, String) = match cursor {
            Some(cursor) => serde_json::from_str(cursor)
                .map_err(|_| Trouble::Impossible(FOREIGN_CURSOR.into()))?,
            None => {
                let Some(event) = self.marked(item, Some(("return", "FULL"))).await?.pop() else {
                    return Ok(Page::default());
                };
                let period = event.period().ok_or_else(|| {
                    Trouble::Impossible("an event does not name its service period".into())
                })?;
                (1, self.is_closed(period).await?, period.into())
            }
        };
        let events = self.page(&[("service_period_id", &period)], number).await?;
        let page = Page {
            usage: events.iter().map(|event| event.usage(closed)).collect(),
            next: (events.len() >= PAGE_SIZE)
                .then(|| json!([number + 1, closed, period]).to_string()),
        };
        Ok(narrow(page, listing))
    }
}
