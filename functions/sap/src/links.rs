//! A bill embeds 100 usage records for each charge or credit, and links to the rest.

use std::{collections::BTreeMap, ops::Range};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    client::{Client, Failure},
    output::{Output, RESPONSE_BYTES_MAX, too_large},
    query::Asked,
    settings::BILLS,
};

/// How a member that links to the rest of a list appears in JSON without spaces.
const LINK: &[u8] = br#"@nextLink":""#;

#[derive(Deserialize)]
struct Bill<'a> {
    #[serde(borrow, rename = "billItems")]
    items: Vec<BillItem<'a>>,
}

#[derive(Deserialize)]
struct BillItem<'a> {
    #[serde(borrow, default)]
    charges: Vec<Charge<'a>>,
    #[serde(borrow, default)]
    credits: Vec<Charge<'a>>,
}

#[derive(Deserialize)]
struct Charge<'a> {
    #[serde(borrow, rename = "usageRecords")]
    records: Option<&'a RawValue>,
    #[serde(borrow, rename = "usageRecords@nextLink")]
    link: Option<&'a RawValue>,
}

/// A list that is cut short: where it and its link stand in the bill, and its path under the bills.
struct ShortList {
    records: Range<usize>,
    link: Range<usize>,
    path: String,
}

fn short_lists(bill: &[u8]) -> Vec<ShortList> {
    let place = |part: &RawValue| {
        let start = part.get().as_ptr().addr() - bill.as_ptr().addr();
        start..start + part.get().len()
    };
    let items = serde_json::from_slice(bill).map_or(Vec::new(), |bill: Bill<'_>| bill.items);
    (items.into_iter())
        .flat_map(|item| item.charges.into_iter().chain(item.credits))
        .filter_map(|Charge { records, link }| {
            Some(ShortList {
                records: place(records?),
                link: place(link?),
                path: path_under_bills(&serde_json::from_str::<String>(link?.get()).ok()?)?,
            })
        })
        .collect()
}

/// The token goes with the request, so a link may lead nowhere else.
fn path_under_bills(link: &str) -> Option<String> {
    let path = link.split('?').next()?.strip_prefix("bills/")?;
    let is_plain = |char: char| char.is_ascii_alphanumeric() || "-/".contains(char);
    path.chars().all(is_plain).then(|| path.into())
}

impl Client {
    /// Puts each whole list in the place of its start, and `null` in that of its link.
    pub async fn follow_links(&self, mut output: Output) -> Result<Output, Failure> {
        let has_link = |output: &Output| memchr::memmem::find(&output.response, LINK).is_some();
        if !has_link(&output) {
            return Ok(output);
        }
        let mut edits = Vec::new();
        let mut bytes_read = 0;
        for short in short_lists(&output.response) {
            let asked = Asked {
                url: format!("{}{BILLS}/{}", self.base, short.path),
                params: BTreeMap::new(),
            };
            let whole = self.list(&asked, false).await?.response;
            bytes_read += whole.len();
            if bytes_read > RESPONSE_BYTES_MAX {
                return Err(too_large(output.first));
            }
            edits.extend([(short.records, whole), (short.link, b"null".into())]);
        }
        edits.sort_by_key(|(place, _)| place.start);
        for (place, json) in edits.into_iter().rev() {
            output.response.splice(place, json);
        }
        if has_link(&output) {
            let why =
                "SAP gave only the start of a list, and its link to the rest cannot be followed";
            return Err(Failure::refused(output.first, why.into()));
        }
        output.first.headers.remove("content-length");
        Ok(output)
    }
}
