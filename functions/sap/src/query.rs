//! A stream's query, and the request that it makes of a record.

use std::collections::BTreeMap;

use meterpost_core::Mapped;
use meterpost_engine::vendor::{Encode, Item, Prepared, Rules, Shape, Usage};
use meterpost_http::{Request, escape, query};
use serde::{Deserialize, Serialize};

pub const ID: &str = "id";

/// Servers refuse a URL at about 8 KB, and paging adds to it.
const URL_BYTES_MAX: usize = 8000;

/// Runs store it, as JSON, for their dialect.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub collection: String,
    pub by_id: bool,
    pub params: Vec<Param>,
    pub expects_one: bool,
    pub nest_under: Option<String>,
}

/// Several with one name repeat that parameter.
#[derive(Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    pub parts: Vec<Part>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    /// A mapped field.
    Field(String),
    /// A mapped field that stands between a filter's quotes.
    Quoted(String),
}

impl Query {
    pub fn to_dialect(&self) -> String {
        serde_json::to_string(self).expect("a query is plain data")
    }

    pub fn from_dialect(dialect: &str) -> Result<Self, String> {
        serde_json::from_str(dialect)
            .map_err(|error| format!("this release does not know the run's SAP query: {error}"))
    }
}

/// One request, as it is staged and as `SAPSBQueryRequest` shows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Asked {
    pub url: String,
    pub params: BTreeMap<String, Values>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Values {
    One(String),
    Several(Vec<String>),
}

impl Values {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(value) => std::slice::from_ref(value),
            Self::Several(values) => values,
        }
    }
}

impl Asked {
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.params
            .insert(name.into(), Values::One(value.to_string()));
    }

    fn add(&mut self, name: &str, value: String) {
        let values = match self.params.get(name) {
            Some(earlier) => Values::Several([earlier.all(), &[value]].concat()),
            None => Values::One(value),
        };
        self.params.insert(name.into(), values);
    }

    fn whole_url(&self) -> String {
        let mark = if self.params.is_empty() { "" } else { "?" };
        let pairs = (self.params.iter())
            .flat_map(|(name, values)| values.all().iter().map(move |value| (&**name, &**value)));
        format!("{}{mark}{}", self.url, query(pairs))
    }

    pub fn request(&self) -> Request {
        Request::get(self.whole_url())
    }
}

pub struct Encoder {
    pub base: String,
    pub query: Query,
}

impl Encode for Encoder {
    fn rules(&self) -> Rules {
        Rules {
            shape: Shape::Queries,
            request_records_max: 1,
            look_up_records_max: 1,
            refuses_repeats: false,
            repeat_codes: &[],
            check_first_run: false,
            stop_at_held: false,
            key_memory: None,
        }
    }

    fn prepare(&self, mapped: &Mapped, out: &mut Prepared) -> Result<(), String> {
        let value = |field: &str| {
            mapped
                .text(field)
                .ok_or_else(|| format!("{field} needs a value"))
        };
        let mut asked = Asked {
            url: format!("{}{}", self.base, self.query.collection),
            params: BTreeMap::new(),
        };
        if self.query.by_id {
            asked.url.extend(["/", &escape(value(ID)?)]);
        }
        for Param { name, parts } in &self.query.params {
            let mut text = String::new();
            for part in parts {
                match part {
                    Part::Text(constant) => text.push_str(constant),
                    Part::Field(field) => text.push_str(value(field)?),
                    Part::Quoted(field) => text.push_str(&value(field)?.replace('\'', "''")),
                }
            }
            asked.add(name, text);
        }
        serde_json::to_writer(&mut out.members, &asked).expect("a request is plain data");
        // Escaping makes at most three bytes of one.
        if 3 * out.members.len() > URL_BYTES_MAX && asked.whole_url().len() > URL_BYTES_MAX {
            return Err(format!(
                "the query's address is longer than the limit of {URL_BYTES_MAX} bytes"
            ));
        }
        Ok(())
    }

    fn write_record(&self, item: &Item<'_>, _: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(item.members);
    }

    fn frame(&self) -> (&str, &str) {
        ("", "")
    }

    fn read_request(&self, _: &str) -> Result<Vec<Usage>, String> {
        Ok(Vec::new())
    }
}
