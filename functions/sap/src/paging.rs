//! Follows a list through its pages, by number.

use std::collections::BTreeSet;

use meterpost_engine::vendor::Answer;
use meterpost_http::{Reply, json::Text};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    client::{Client, Failure},
    output::{Output, RESPONSE_BYTES_MAX, one_line, too_large},
    query::{Asked, Values},
};

pub const PAGE_NUMBER: &str = "pageNumber";
pub const PAGE_SIZE: &str = "pageSize";
/// The most that bills allow, and the least that any list is expected to.
const PAGE_SIZE_DEFAULT: &str = "100";
/// The smallest page that a server is known to choose by itself.
const PAGE_SIZE_LEAST: usize = 10;
const PAGES_MAX: usize = 100;
/// How often a list is read whose order shifts between its pages.
const PASSES_MAX: usize = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ids {
    id: Option<Text>,
    subscription_id: Option<Text>,
    customer_number: Option<Text>,
}

/// The distinct results of all pages so far.
#[derive(Default)]
struct Gathered {
    first: Option<Reply>,
    seen: BTreeSet<String>,
    /// Joined by commas.
    results: Vec<u8>,
}

impl Gathered {
    /// Gives the number of results on the page.
    fn add(&mut self, reply: &Reply, is_later_page: bool) -> Option<usize> {
        let is_past_end = reply.status == 204 || reply.status == 404 && is_later_page;
        let results: Vec<&RawValue> = if is_past_end {
            Vec::new()
        } else {
            reply.read().ok()?
        };
        for result in &results {
            // A bill or a usage record has an `id`, and may name a subscription or customer too.
            let id = serde_json::from_str(result.get())
                .ok()
                .and_then(|ids: Ids| ids.id.or(ids.subscription_id).or(ids.customer_number));
            if self
                .seen
                .insert(id.map_or_else(|| result.get().into(), |id| id.0))
            {
                self.results
                    .extend((!self.results.is_empty()).then_some(b','));
                self.results.extend(one_line(result));
            }
        }
        match &mut self.first {
            Some(first) => drop(first.headers.remove("content-length")),
            None => self.first = Some(reply.clone()),
        }
        Some(results.len())
    }

    fn into_output(self, expects_one: bool) -> Result<Output, Failure> {
        let first = self.first.unwrap_or_default();
        match self.seen.len() {
            0 if expects_one => Err(Failure::refused(
                first,
                "`expect: one`, but SAP found nothing".into(),
            )),
            _ if expects_one => Ok(Output {
                first,
                response: self.results,
            }),
            _ => Ok(Output {
                first,
                response: [b"[", &self.results[..], b"]"].concat(),
            }),
        }
    }
}

fn count(reply: &Reply, header: &str) -> Option<usize> {
    reply.header(header)?.parse().ok()
}

impl Client {
    pub async fn list(&self, asked: &Asked, expects_one: bool) -> Result<Output, Failure> {
        let mut gathered = Gathered::default();
        if asked.params.contains_key(PAGE_NUMBER) {
            self.gather(asked, false, expects_one, &mut gathered)
                .await?;
            return gathered.into_output(expects_one);
        }
        for _ in 0..PASSES_MAX {
            // A result that shifts onto a second page pushes another out of sight.
            if self.pass(asked.clone(), expects_one, &mut gathered).await? <= gathered.seen.len() {
                return gathered.into_output(expects_one);
            }
        }
        let reason =
            "SAP's pages never added up to the whole list; a `sort` parameter keeps their order";
        Err(Failure(
            gathered
                .first
                .unwrap_or_default()
                .into_attempt(Answer::Deferred(reason.into())),
        ))
    }

    /// Reads every page once, and gives the length of the list.
    async fn pass(
        &self,
        mut asked: Asked,
        expects_one: bool,
        gathered: &mut Gathered,
    ) -> Result<usize, Failure> {
        let size = asked
            .params
            .entry(PAGE_SIZE.into())
            .or_insert_with(|| Values::One(PAGE_SIZE_DEFAULT.into()));
        // A server may silently cut the size, so the first page shows what a full one is.
        let mut full = (size.all().first())
            .and_then(|size| size.parse().ok())
            .unwrap_or(PAGE_SIZE_LEAST)
            .clamp(1, PAGE_SIZE_LEAST);
        let (mut number, mut total) = (0, 0);
        loop {
            number += 1;
            asked.set(PAGE_NUMBER, number);
            let (reply, length) = self
                .gather(&asked, number > 1, expects_one, gathered)
                .await?;
            total += length;
            let (matches, pages) = (count(&reply, "x-count"), count(&reply, "x-pagecount"));
            if number > PAGES_MAX && length > 0 || pages > Some(PAGES_MAX) {
                return Err(Failure::refused(
                    reply,
                    format!(
                        "the list is longer than the limit of {PAGES_MAX} pages; narrow it with `params`"
                    ),
                ));
            }
            let is_last = matches
                .map(|matches| total >= matches)
                .or(pages.map(|pages| number >= pages))
                .unwrap_or(length < full);
            if is_last || length == 0 {
                return Ok(matches
                    .filter(|_| length > 0 || number > 1)
                    .unwrap_or(total));
            }
            full = full.max(length);
        }
    }

    async fn gather(
        &self,
        asked: &Asked,
        is_later_page: bool,
        expects_one: bool,
        gathered: &mut Gathered,
    ) -> Result<(Reply, usize), Failure> {
        let request = asked.request();
        let reply = if gathered.first.is_some() {
            self.session.read_in_series(&request).await?
        } else {
            self.session.read(&request).await?
        };
        match gathered.add(&reply, is_later_page) {
            None => Err(Failure::of(reply)),
            Some(_) if expects_one && gathered.seen.len() > 1 => {
                let found = count(&reply, "x-count").map_or_else(
                    || format!("at least {}", gathered.seen.len()),
                    |found| found.to_string(),
                );
                Err(Failure::refused(
                    reply,
                    format!("`expect: one`, but SAP found {found}"),
                ))
            }
            Some(_) if gathered.results.len() > RESPONSE_BYTES_MAX => Err(too_large(reply)),
            Some(length) => Ok((reply, length)),
        }
    }
}
