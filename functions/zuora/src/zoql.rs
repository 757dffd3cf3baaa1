//! ZOQL, Zuora's query language: its limits, its pages and its rows.

use std::ops::ControlFlow;

use bytes::Bytes;
use meterpost_engine::vendor::Trouble;
use meterpost_http::{Request, Session};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::{
    fault::{Fault, read},
    record::Record,
};

const CONDITIONS_MAX: usize = 200;
const CHARS_MAX: usize = 10_000;
/// For a query whose rows should be few.
const PAGES_MAX: usize = 1000;
/// The first that has `IsLatestVersion`.
const CATALOG_WSDL: u16 = 124;

/// The id of nothing.
pub const NO_ID: &str = "00000000000000000000000000000000";

/// Conditions that must all hold.
pub type Alternative = Vec<String>;

/// The calls under `/v1/action`.
#[derive(Clone, Copy)]
pub struct Actions<'a> {
    pub session: &'a Session,
    pub base: &'a str,
    /// It decides which objects and fields exist.
    pub wsdl: u16,
    /// The catalog takes many queries in a row, and usage can be sent without leave to make them.
    pub for_catalog: bool,
}

/// One page.
#[derive(Deserialize)]
pub struct Rows {
    #[serde(default)]
    records: Vec<Box<RawValue>>,
    done: bool,
    /// Names the next page.
    #[serde(rename = "queryLocator")]
    pub next: Option<String>,
}

impl Rows {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records.iter().map(|json| Record::of(json))
    }
}

pub fn literal(text: &str) -> String {
    ending_in_literal(&[], text)
}

pub fn equal(field: &str, text: &str) -> String {
    ending_in_literal(&[field, " = "], text)
}

/// In one allocation, as the catalog makes a condition for each account.
fn ending_in_literal(parts: &[&str], text: &str) -> String {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let mut out = String::with_capacity(length + text.len() + "''".len());
    out.extend(parts.iter().copied());
    out.push('\'');
    for char in text.chars() {
        out.extend(matches!(char, '\\' | '\'').then_some('\\'));
        out.push(char);
    }
    out.push('\'');
    out
}

/// As few queries as the limits allow for the rows that meet any alternative. ZOQL has no
/// parentheses, and `and` binds before `or`.
pub fn queries(select: &str, alternatives: impl IntoIterator<Item = Alternative>) -> Vec<String> {
    const OR: &str = " or ";
    let mut queries = Vec::<String>::new();
    let mut conditions = 0;
    for alternative in alternatives {
        let text = alternative.join(" and ");
        conditions += alternative.len();
        match queries.last_mut() {
            Some(query)
                if conditions <= CONDITIONS_MAX
                    && query.len() + OR.len() + text.len() <= CHARS_MAX =>
            {
                query.extend([OR, &text])
            }
            _ => {
                conditions = alternative.len();
                queries.push(format!("{select} where {text}"));
            }
        }
    }
    queries
}

impl<'a> Actions<'a> {
    pub fn of_catalog(session: &'a Session, base: &'a str) -> Self {
        Self {
            session,
            base,
            wsdl: CATALOG_WSDL,
            for_catalog: true,
        }
    }

    pub fn request(&self, name: &str, body: impl Into<Bytes>) -> Request {
        let url = format!("{}/v1/action/{name}", self.base);
        Request::post(url, "application/json", body)
            .header("x-zuora-wsdl-version", self.wsdl.to_string())
    }

    pub async fn query(&self, query: &str) -> Result<Rows, Trouble> {
        self.page("query", json!({"queryString": query})).await
    }

    pub async fn query_more(&self, locator: &str) -> Result<Rows, Trouble> {
        match self
            .page("queryMore", json!({"queryLocator": locator}))
            .await
        {
            // Locators expire, and the same query gets a new one.
            Err(Trouble::Impossible(reason)) => Err(Trouble::Passing { reason, wait: None }),
            other => other,
        }
    }

    /// Hands over each page of each query, until `each` has seen enough.
    pub async fn read_pages(
        &self,
        queries: Vec<String>,
        mut each: impl FnMut(&Rows) -> Result<ControlFlow<()>, Trouble> + Send,
    ) -> Result<(), Trouble> {
        for query in queries {
            let mut rows = self.query(&query).await?;
            for number in 1.. {
                if each(&rows)?.is_break() {
                    return Ok(());
                }
                let Some(locator) = rows.next else { break };
                if number == PAGES_MAX {
                    let why = format!("the search has over {PAGES_MAX} pages");
                    return Err(Trouble::Impossible(why));
                }
                rows = self.query_more(&locator).await?;
            }
        }
        Ok(())
    }

    /// What `read` makes of every row of the queries.
    pub async fn collect<T: Send>(
        &self,
        queries: Vec<String>,
        read: impl Fn(&Record<'_>) -> Option<T> + Send + Sync,
    ) -> Result<Vec<T>, Trouble> {
        let mut all = Vec::new();
        self.read_pages(queries, |rows| {
            for record in rows.records() {
                let unreadable = || Trouble::Impossible("a query's row lacks a field".into());
                all.push(read(&record).ok_or_else(unreadable)?);
            }
            Ok(ControlFlow::Continue(()))
        })
        .await?;
        Ok(all)
    }

    async fn page(&self, action: &str, body: serde_json::Value) -> Result<Rows, Trouble> {
        let request = self.request(action, body.to_string());
        let reply = match self.for_catalog {
            true => self.session.read_in_series(&request).await?,
            false => self.session.read(&request).await?,
        };
        let mut rows: Rows = read(&reply).map_err(|trouble| {
            if self.for_catalog && Fault::read(&reply).denies_permission(&reply) {
                return Trouble::Impossible(format!(
                    "Zuora refused the read ({})",
                    reply.describe()
                ));
            }
            trouble
        })?;
        // Taking a part for the whole would call stored usage absent.
        if !rows.done && (rows.next.is_none() || rows.records.is_empty()) {
            return Err(reply.passing(reply.unreadable()));
        }
        rows.next.take_if(|_| rows.done);
        Ok(rows)
    }
}
