//! Outside bills, SAP may ignore a parameter that it does not know, and answer with everyone's
//! results. A stream that takes the first of them would bill the wrong customer.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use meterpost_engine::vendor::Trouble;
use serde_json::value::RawValue;

use crate::{
    client::{Client, Failure},
    output::{Output, one_line},
    paging::{PAGE_NUMBER, PAGE_SIZE},
    query::Asked,
    settings::BILLS,
};

/// These shape a list and select nothing.
const CONTROLS: [&str; 7] = [
    PAGE_NUMBER,
    PAGE_SIZE,
    "sort",
    "expand",
    "fields",
    "$select",
    "$count",
];
/// No resource has this value, and it is no valid filter.
const NO_MATCH: &str = "meterpost-matches-nothing";

/// Whether SAP heeds a parameter, by the list's address and the parameter's name.
#[derive(Default)]
pub struct Heeded(Mutex<BTreeMap<(String, String), bool>>);

impl Heeded {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<(String, String), bool>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Client {
    /// Passes the output on unless SAP ignored one of the conditions that led to it.
    pub async fn check_conditions(&self, asked: &Asked, output: Output) -> Result<Output, Failure> {
        if asked.url.ends_with(BILLS) || output.response == b"[]" {
            return Ok(output);
        }
        for (name, values) in &asked.params {
            // A server may read any other text as a switch's default, so this would prove nothing.
            let is_switch = matches!(values.all(), [value] if value == "true" || value == "false");
            if !is_switch
                && !CONTROLS.contains(&name.as_str())
                && !self.heeds(asked, name, &output).await?
            {
                let why = format!(
                    "SAP ignores the parameter `{name}`: it gives the same results for any value. Correct or remove it under `params`"
                );
                return Err(Failure::refused(output.first, why));
            }
        }
        Ok(output)
    }

    async fn heeds(&self, asked: &Asked, name: &str, output: &Output) -> Result<bool, Failure> {
        let parameter = (asked.url.clone(), name.to_owned());
        if let Some(is_heeded) = self.heeded.lock().get(&parameter) {
            return Ok(*is_heeded);
        }
        let mut trial = asked.clone();
        trial.set(name, NO_MATCH);
        let reply = self.session.read_in_series(&trial.request()).await?;
        let results: Vec<&RawValue> = match reply.read() {
            Ok(results) => results,
            Err(Trouble::Impossible(_)) => Vec::new(),
            Err(_) if matches!(reply.status, 204 | 404) => Vec::new(),
            Err(trouble) => return Err(trouble.into()),
        };
        let is_given = |result| memchr::memmem::find(&output.response, &one_line(result)).is_some();
        let is_heeded = !results.into_iter().any(is_given);
        self.heeded.lock().insert(parameter, is_heeded);
        Ok(is_heeded)
    }
}
