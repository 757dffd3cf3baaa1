//! Listing Usage, and which of it is on an invoice.

use std::collections::BTreeSet;

use jiff::{Timestamp, tz::Offset};
use meterpost_engine::vendor::{Listing, Page, Trouble, Usage};
use meterpost_http::books::{ceiling, floor};

use super::{UNIQUE_KEY, UsageApi};
use crate::{
    fault::refuses_every_read,
    zoql::{Alternative, NO_ID, Rows, equal, queries},
};

const FIELDS: &str =
    "Id, AccountId, AccountNumber, UOM, Quantity, StartDateTime, RbeStatus, CreatedDate";

/// Whole seconds that take in both ends, whatever the tenant did with their fractions.
pub fn starting_within(first: Timestamp, last: Timestamp) -> Alternative {
    let start = |sign, time: Timestamp| {
        let time = time.display_with_offset(Offset::UTC);
        format!("StartDateTime {sign} '{time}'")
    };
    if floor(first) == ceiling(last) {
        return vec![start("=", first)];
    }
    vec![start(">=", floor(first)), start("<=", ceiling(last))]
}

impl UsageApi<'_> {
    /// The start of a query.
    pub(super) fn select(&self, with_marker: bool) -> String {
        match with_marker {
            true => format!("select {FIELDS}, {} from Usage", self.marker_field),
            false => format!("select {FIELDS} from Usage"),
        }
    }

    pub(super) fn usage_in(&self, rows: &Rows) -> Result<Vec<Usage>, Trouble> {
        rows.records()
            .map(|record| record.usage(self.marker_field).map_err(Trouble::Impossible))
            .collect()
    }

    /// Blocked if the tenant has no such field, or answers no query at all.
    pub async fn check_marker_field(&self) -> Result<(), Trouble> {
        let query =
            |with_marker| format!("{} where {}", self.select(with_marker), equal("Id", NO_ID));
        match self.actions.query(&query(true)).await {
            Err(Trouble::Impossible(why)) => {
                // The same query without the field shows whether the field was the cause.
                (self.actions.query(&query(false)).await).map_err(refuses_every_read)?;
                Err(Trouble::Blocked(self.marker_refusal(&why)))
            }
            other => other.map(drop),
        }
    }

    pub(super) fn marker_refusal(&self, detail: &str) -> String {
        let advice = match self.marker_field {
            UNIQUE_KEY => {
                "it needs Prepaid with Drawdown or Unbilled Usage, so set the connection's `marker` to a custom text field of Usage"
            }
            _ => "create it as a text field of Usage, or correct the connection's `marker`",
        };
        format!(
            "this tenant has no field {}, which carries each record's marker; {advice}. {detail}",
            self.marker_field
        )
    }

    pub async fn list(&self, listing: &Listing<'_>, cursor: Option<&str>) -> Result<Page, Trouble> {
        let rows = match cursor {
            Some(locator) => self.actions.query_more(locator).await?,
            None => {
                let mut conditions = starting_within(listing.from, listing.to);
                conditions.extend(listing.created_from.map(|from| {
                    let from = floor(from).display_with_offset(Offset::UTC);
                    format!("CreatedDate >= '{from}'")
                }));
                let query = format!("{} where {}", self.select(true), conditions.join(" and "));
                let rows = self.actions.query(&query).await;
                if let Err(Trouble::Impossible(_)) = rows {
                    self.check_marker_field().await?;
                }
                rows?
            }
        };
        Ok(Page {
            usage: self.usage_in(&rows)?,
            next: rows.next,
        })
    }

    /// Only `ProcessedUsage` links a record to an invoice.
    pub async fn invoiced(&self, ids: &[&str]) -> Result<BTreeSet<String>, Trouble> {
        let queries = queries(
            "select UsageID from ProcessedUsage",
            ids.iter().map(|id| vec![equal("UsageID", id)]),
        );
        let invoiced = self.actions.collect(queries, |row| row.text("UsageID"));
        Ok(invoiced.await?.into_iter().collect())
    }
}
