//! Reading Usage with ZOQL.

use jiff::{Timestamp, tz::Offset};
use meterpost_engine::vendor::{Listing, Page, Trouble};
use meterpost_http::books::{ceiling, floor};
use serde::Deserialize;
use serde_json::json;

use super::{UNIQUE_KEY, UsageApi, record::Record};
use crate::fault::read;

const FIELDS: &str = "Id, AccountId, AccountNumber, UOM, Quantity, StartDateTime, RbeStatus";
const NO_RECORD: &str = "Id = '00000000000000000000000000000000'";

/// One page, and the number of records on all pages.
pub struct Selected {
    pub page: Page,
    pub size: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueryResult<'a> {
    #[serde(borrow, default)]
    records: Vec<Record<'a>>,
    #[serde(default)]
    size: usize,
    done: bool,
    query_locator: Option<String>,
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}

/// Whole seconds that take in both ends, whatever the tenant did with their fractions.
pub fn starting_within(first: Timestamp, last: Timestamp) -> String {
    let [first, last] =
        [floor(first), ceiling(last)].map(|time| time.display_with_offset(Offset::UTC));
    format!("StartDateTime >= '{first}' and StartDateTime <= '{last}'")
}

impl UsageApi<'_> {
    pub(super) async fn select(
        &self,
        conditions: &str,
        with_marker: bool,
    ) -> Result<Selected, Trouble> {
        let marker = if with_marker {
            format!(", {}", self.marker_field)
        } else {
            String::new()
        };
        self.query("query", json!({"queryString": format!("select {FIELDS}{marker} from Usage where {conditions}")})).await
    }

    pub(super) async fn select_more(&self, locator: &str) -> Result<Page, Trouble> {
        match self
            .query("queryMore", json!({"queryLocator": locator}))
            .await
        {
            Ok(selected) => Ok(selected.page),
            // Locators expire, and the same query gets a new one.
            Err(Trouble::Impossible(reason)) => Err(Trouble::Passing { reason, wait: None }),
            Err(trouble) => Err(trouble),
        }
    }

    async fn query(&self, action: &str, body: serde_json::Value) -> Result<Selected, Trouble> {
        let reply = self
            .session
            .read(&self.action(action, body.to_string()))
            .await?;
        let result: QueryResult = read(&reply)?;
        // Taking a part for the whole would call stored usage absent.
        if !result.done && (result.query_locator.is_none() || result.records.is_empty()) {
            return Err(reply.passing(reply.unreadable()));
        }
        let usage = result
            .records
            .iter()
            .map(|record| record.usage(self.marker_field))
            .collect::<Result<_, _>>();
        let page = Page {
            usage: usage.map_err(Trouble::Impossible)?,
            next: result.query_locator.filter(|_| !result.done),
        };
        Ok(Selected {
            page,
            size: result.size,
        })
    }

    /// Blocked if the tenant has no such field.
    pub async fn check_marker_field(&self) -> Result<(), Trouble> {
        match self.select(NO_RECORD, true).await {
            Err(Trouble::Impossible(why)) => {
                // The same query without the field shows whether the field was the cause.
                self.select(NO_RECORD, false).await?;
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
        if let Some(locator) = cursor {
            return self.select_more(locator).await;
        }
        let selected = self
            .select(&starting_within(listing.from, listing.to), true)
            .await;
        if let Err(Trouble::Impossible(_)) = selected {
            self.check_marker_field().await?;
        }
        Ok(selected?.page)
    }
}
