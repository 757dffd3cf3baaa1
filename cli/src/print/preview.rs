//! A preview's totals and rejections.

use std::collections::BTreeMap;
use std::path::Path;

use meterpost_core::Sum;
use meterpost_engine::Receipt;
use meterpost_engine::operate::{Previewed, without_values};
use serde::Serialize;
use serde_json::json;

use super::{Output, Table, count, number, totals};

/// Later causes are counted together.
const CAUSES_MAX: usize = 200;
const PLACES_SHOWN: usize = 5;

#[derive(Default)]
pub struct Summary {
    pub files: Vec<SourceSummary>,
    pub flush: Option<SourceSummary>,
    /// What is sent, by charge and unit: records and quantity.
    charges: BTreeMap<String, BTreeMap<String, (u64, Sum)>>,
    /// Those of the current source, by cause.
    groups: BTreeMap<String, Group>,
}

pub struct SourceSummary {
    receipt: Receipt,
    rejections: Vec<Group>,
}

/// Rejections with one cause.
#[derive(Serialize)]
struct Group {
    records: u64,
    /// The first one's.
    reason: String,
    /// Of the first few.
    places: Vec<String>,
}

impl Summary {
    pub fn add(&mut self, shown: &Previewed<'_>) {
        match *shown {
            Previewed::Record(ref sent) => {
                if let Some(charge) = sent.charge.filter(|_| !sent.is_refused) {
                    let units = self.charges.entry(charge.into()).or_default();
                    let (records, quantity) = units.entry(sent.unit.into()).or_default();
                    *records += 1;
                    *quantity += sent.quantity;
                }
            }
            Previewed::Rejected {
                line,
                member,
                charge,
                reason,
            } => {
                let group = self.group(reason);
                group.records += 1;
                if group.places.len() < PLACES_SHOWN {
                    let member = member.map_or(String::new(), |member| format!(" of {member}"));
                    let charge = charge.map_or(String::new(), |charge| format!(" for {charge}"));
                    group.places.push(format!("line {line}{member}{charge}"));
                }
            }
        }
    }

    fn group(&mut self, mut reason: &str) -> &mut Group {
        let mut cause = without_values(reason);
        if self.groups.len() >= CAUSES_MAX && !self.groups.contains_key(&cause) {
            cause.clear();
            reason = "other causes";
        }
        self.groups.entry(cause).or_insert_with(|| Group {
            records: 0,
            reason: reason.into(),
            places: Vec::new(),
        })
    }

    /// Takes the rejections since the last call.
    pub fn end_source(&mut self, receipt: Receipt) -> SourceSummary {
        let mut rejections: Vec<_> = std::mem::take(&mut self.groups).into_values().collect();
        rejections.sort_by_key(|group| std::cmp::Reverse(group.records));
        SourceSummary {
            receipt,
            rejections,
        }
    }

    pub fn is_clean(&self) -> bool {
        let mut sources = self.files.iter().chain(&self.flush);
        sources.all(|source| source.receipt.is_clean())
    }

    pub fn print(&self, out: &Output) {
        match out.is_json() {
            true => self.json().iter().for_each(|line| out.aside_json(line)),
            false => self.lines().iter().for_each(|line| out.aside(line)),
        }
    }

    /// As one of two that are compared.
    pub fn print_under(&self, out: &Output, config: &Path) {
        if out.is_json() {
            for mut line in self.json() {
                line["config"] = config.to_string_lossy().into();
                out.aside_json(&line);
            }
        } else {
            out.aside(format_args!("Under {}:", config.display()));
            self.print(out);
            out.aside("");
        }
    }

    /// A line for each file. The last also has what they give together.
    fn json(&self) -> Vec<serde_json::Value> {
        let mut lines: Vec<_> = self.files.iter().map(SourceSummary::json).collect();
        let Some(last) = lines.last_mut() else {
            return lines;
        };
        if let Some(flush) = &self.flush {
            last["flush"] = flush.json();
        }
        if !self.charges.is_empty() {
            let total = |(charge, unit, records, quantity)| json!({ "charge": charge, "unit": unit, "records": records, "quantity": quantity });
            last["charges"] = self.charge_totals().map(total).collect();
        }
        lines
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for file in &self.files {
            let Receipt { source, stream, .. } = &file.receipt;
            lines.push(format!("{source} → {stream}: a preview; nothing was sent"));
            lines.extend(file.lines());
        }
        if let Some(flush) = &self.flush {
            lines.push("The aggregates, if no other usage joins them".into());
            lines.extend(flush.lines());
        }
        if !self.charges.is_empty() {
            let mut table = Table::new(["charge", "unit", "records", "quantity"]).numeric(2..4);
            for (charge, unit, records, quantity) in self.charge_totals() {
                table.row([
                    charge,
                    unit,
                    &number(records).to_string(),
                    &quantity.to_string(),
                ]);
            }
            lines.push("To send, by charge".into());
            lines.extend(table.lines());
        }
        lines
    }

    fn charge_totals(&self) -> impl Iterator<Item = (&str, &str, u64, Sum)> {
        self.charges.iter().flat_map(|(charge, units)| {
            let units = units.iter();
            units.map(move |(unit, (records, quantity))| (&**charge, &**unit, *records, *quantity))
        })
    }
}

impl SourceSummary {
    fn json(&self) -> serde_json::Value {
        let Receipt {
            source,
            reason,
            rows,
            records,
            quantity,
            ..
        } = &self.receipt;
        json!({
            "source": source,
            "refused": reason,
            "rows": rows,
            "records": records,
            "quantity": quantity,
            "rejections": self.rejections,
        })
    }

    fn lines(&self) -> Vec<String> {
        let refusal = self.receipt.reason.as_ref();
        let mut lines = totals(&self.receipt, refusal.map_or("to send", |_| "usable"));
        for group in &self.rejections {
            let records = count(group.records, "record");
            let places = group.places.join(", ");
            let (more, first) = match group.records as usize {
                1 => ("", ""),
                ..=PLACES_SHOWN => ("", "The first: "),
                _ => (", …", "The first: "),
            };
            lines.push(format!("{records} rejected ({places}{more})"));
            lines.push(format!("  {first}{}", group.reason));
        }
        lines.extend(refusal.map(|refusal| format!("The file would be refused: {refusal}")));
        lines
    }
}
