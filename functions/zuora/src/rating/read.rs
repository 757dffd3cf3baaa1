//! Reading Active Rating's books.

use jiff::{Timestamp, tz::Offset};
use meterpost_core::Decimal;
use meterpost_engine::vendor::{Finding, Item, Listing, Page, Trouble, Usage};
use meterpost_http::{
    Request,
    books::{best, ceiling, floor, same_second, same_text},
    escape,
    json::{Text, decimal, filled, read_members},
    query,
};
use serde::Deserialize;

use super::{Data, RatingApi, encode::check_filter_text};
use crate::{
    fault::{read, refuses_every_read},
    units::Units,
    zoql::Actions,
};

const PAGE_SIZE: usize = 2000;
/// Well within the 8 KB at which servers commonly refuse a URL.
const FILTER_BYTES_MAX: usize = 4000;
const FIELDS: &str =
    "id,uniqueKey,accountNumber,tag,unitOfMeasure,quantity,startDateTime,status,createdOn";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    id: Option<Text>,
    unique_key: Option<Text>,
    account_number: String,
    tag: Option<String>,
    unit_of_measure: String,
    #[serde(deserialize_with = "decimal")]
    quantity: Decimal,
    start_date_time: Timestamp,
    status: Option<String>,
    created_on: Option<Text>,
}

impl From<Record> for Usage {
    fn from(record: Record) -> Self {
        Self {
            id: filled(record.id),
            marker: filled(record.unique_key),
            account: Some(record.account_number),
            account_id: None,
            unit: record.unit_of_measure,
            quantity: record.quantity,
            start: record.start_date_time,
            created: record.created_on.and_then(|time| time.0.parse().ok()),
            billed: record.status.map(|status| status == "Processed"),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Members {
    account_number: String,
    tag: String,
    unit_of_measure: String,
}

/// Each of `values` passes [`check_filter_text`].
fn among(field: &str, values: &[&str]) -> String {
    format!("{field} in ('{}')", values.join("','"))
}

impl RatingApi<'_> {
    async fn page(&self, conditions: &str, number: usize) -> Result<Vec<Record>, Trouble> {
        let page = self.query(conditions, number).await;
        if let Err(Trouble::Impossible(_)) = page {
            self.probe().await?;
        }
        page
    }

    async fn query(&self, conditions: &str, number: usize) -> Result<Vec<Record>, Trouble> {
        let filter = format!("({conditions})");
        let query = query([
            ("filters", &*filter),
            ("fields", FIELDS),
            ("page", &number.to_string()),
            ("pageSize", &PAGE_SIZE.to_string()),
        ]);
        let reply = self
            .session
            .read(&Request::get(format!("{}/usage/query?{query}", self.base)))
            .await?;
        Ok(read::<Data<Record>>(&reply)?.data)
    }

    pub async fn probe(&self) -> Result<(), Trouble> {
        let conditions = among("uniqueKey", &["meterpost-probe"]);
        let page = self.query(&conditions, 0).await;
        page.map(drop).map_err(refuses_every_read)
    }

    /// The records under these markers, each with its tag.
    pub async fn marked(&self, markers: &[&str]) -> Result<Vec<(Option<String>, Usage)>, Trouble> {
        markers.iter().try_for_each(|marker| {
            check_filter_text(marker)
                .map_err(|why| Trouble::Impossible(format!("the marker {why}")))
        })?;
        let longest = markers
            .iter()
            .map(|marker| escape(&format!("'{marker}',")).len())
            .max()
            .unwrap_or(1);
        let mut stored = Vec::new();
        for markers in markers.chunks((FILTER_BYTES_MAX / longest).max(1)) {
            let page = self.page(&among("uniqueKey", markers), 0).await?;
            let is_sought = |record: &Record| {
                let key = record.unique_key.as_ref();
                key.is_some_and(|key| markers.iter().any(|marker| same_text(marker, &key.0)))
            };
            // Keys are unique, so a few of them fill no page.
            if page.len() >= PAGE_SIZE || !page.iter().all(is_sought) {
                return Err(Trouble::Impossible(
                    "Zuora answered a search by uniqueKey with other records".into(),
                ));
            }
            for mut record in page {
                stored.push((record.tag.take(), Usage::from(record)));
            }
        }
        Ok(stored)
    }

    pub async fn find(&self, items: &[Item<'_>]) -> Result<Vec<Finding>, Trouble> {
        let markers: Vec<_> = items.iter().map(|item| item.marker).collect();
        let stored = self.marked(&markers).await?;
        let marked = |marker| {
            let has_it = move |usage: &Usage| {
                (usage.marker.as_ref()).is_some_and(|own| same_text(own, marker))
            };
            stored.iter().filter(move |(_, usage)| has_it(usage))
        };
        let may_be_rounded = items.iter().any(|item| {
            marked(item.marker).any(|(_, usage)| Units::are_needed(item.quantity, usage))
        });
        let units = match may_be_rounded {
            true => Actions::of_catalog(self.session, self.base).units().await?,
            false => Units::default(),
        };
        let finding = |(place, sent): (usize, Members)| {
            let item = &items[place];
            let is_same = |tag: &Option<String>, usage: &Usage| {
                units.could_show(item.quantity, usage)
                    && same_second(item.start, usage.start)
                    && same_text(&usage.unit, &sent.unit_of_measure)
                    && usage
                        .account
                        .as_ref()
                        .is_some_and(|account| same_text(account, &sent.account_number))
                    && tag.as_ref().is_none_or(|tag| same_text(tag, &sent.tag))
            };
            let compared = marked(item.marker).map(|(tag, usage)| (usage, is_same(tag, usage)));
            best(compared).unwrap_or(Finding::Absent)
        };
        let sent = read_members(items)?;
        Ok(sent.into_iter().enumerate().map(finding).collect())
    }

    /// A filter must name one of a few fields. The account would do, but its case may differ.
    pub async fn list(&self, listing: &Listing<'_>, cursor: Option<&str>) -> Result<Page, Trouble> {
        let number = cursor
            .map_or(Ok(0), str::parse)
            .map_err(|_| Trouble::Impossible("the cursor is not one of Active Rating".into()))?;
        let mut conditions = format!(
            "{} AND startDateTime >= '{}' AND startDateTime <= '{}'",
            among("status", &["Pending", "Rated", "Processed"]),
            floor(listing.from).display_with_offset(Offset::UTC),
            ceiling(listing.to).display_with_offset(Offset::UTC),
        );
        if let Some(from) = listing.created_from {
            let from = floor(from).display_with_offset(Offset::UTC);
            conditions += &format!(" AND createdOn >= '{from}'");
        }
        let records = self.page(&conditions, number).await?;
        Ok(Page {
            next: (records.len() >= PAGE_SIZE).then(|| (number + 1).to_string()),
            usage: records.into_iter().map(Usage::from).collect(),
        })
    }
}
