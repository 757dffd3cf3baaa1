//! Groups reasons that differ only in their values.

use std::collections::BTreeMap;

use serde::Serialize;

const CAUSES_MAX: usize = 1000;
const OTHER_CAUSES: &str = "(other causes)";
const VALUE: &str = "…";

#[derive(Debug, Clone, Serialize)]
pub struct Cause {
    /// A reason with `…` for its values.
    pub cause: String,
    pub records: u64,
    /// The first reason that it stands for.
    pub example: String,
}

#[derive(Default)]
pub struct Causes(BTreeMap<String, Cause>);

impl Causes {
    pub fn add(&mut self, reason: &str) {
        let mut cause = without_values(reason);
        if self.0.len() >= CAUSES_MAX && !self.0.contains_key(&cause) {
            cause = OTHER_CAUSES.into();
        }
        let known = self.0.entry(cause).or_insert_with_key(|cause| Cause {
            cause: cause.clone(),
            records: 0,
            example: reason.into(),
        });
        known.records += 1;
    }

    pub fn commonest(self) -> Vec<Cause> {
        let mut causes: Vec<_> = self.0.into_values().collect();
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.records));
        causes
    }
}

/// A value is a word with a digit in it, or what stands in backticks and is no field's or setting's name.
pub fn without_values(reason: &str) -> String {
    let parts: Vec<&str> = reason.split('`').collect();
    let shown = parts.iter().enumerate().map(|(index, part)| {
        if index % 2 == 0 {
            return without_numbers(part);
        }
        let (before, after) = (parts[index - 1], *parts.get(index + 1).unwrap_or(&""));
        let is_field = before.ends_with("from ")
            || before.ends_with("field ")
            || [" is missing", " is empty", " is null"]
                .iter()
                .any(|state| after.starts_with(state));
        let is_setting = [
            "input.",
            "meterpost ",
            "lookup",
            "not_before",
            "late: ",
            "remember",
        ]
        .iter()
        .any(|setting| part.starts_with(setting));
        (if is_field || is_setting { part } else { VALUE }).to_owned()
    });
    shown.collect::<Vec<_>>().join("`")
}

fn without_numbers(text: &str) -> String {
    let mut after_http = false;
    let words = text.split_inclusive([' ', '"']).map(|word| {
        let is_status = std::mem::replace(&mut after_http, word == "HTTP ");
        let core = word.trim_matches(|char: char| !char.is_alphanumeric());
        if is_status || !core.contains(|char: char| char.is_ascii_digit()) {
            return word.to_owned();
        }
        word.replacen(core, VALUE, 1)
    });
    words.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_do_not_part_causes_but_fields_and_statuses_do() {
        let mut causes = Causes::default();
        for reason in [
            r#"HTTP 404: {"message":"no A-1","code":"GONE"}"#,
            "HTTP 503: busy",
            "Quantity (from `gb`): `lots` is not a number",
            "HTTP 400: no account A-17.",
            "HTTP 400: no account 'B9'.",
            "HTTP 400: no account A-18.",
            "Quantity (from `gb`): `few` is not a number",
            "HTTP 400: no account A-19.",
            "UOM needs a value, and `unit2` is empty",
        ] {
            causes.add(reason);
        }
        let causes = causes.commonest();
        let counted: Vec<_> = causes
            .iter()
            .map(|cause| (cause.records, &*cause.cause))
            .collect();
        assert_eq!(
            counted,
            [
                (3, "HTTP 400: no account …."),
                (2, "Quantity (from `gb`): `…` is not a number"),
                (1, "HTTP 400: no account '…'."),
                (1, r#"HTTP 404: {"message":"no …","code":"GONE"}"#),
                (1, "HTTP 503: busy"),
                (1, "UOM needs a value, and `unit2` is empty"),
            ]
        );
        assert_eq!(causes[0].example, "HTTP 400: no account A-17.");
    }
}
