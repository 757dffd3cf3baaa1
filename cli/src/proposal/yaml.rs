//! Writes values as YAML.

use crate::print::harmless_json;

/// A JSON string is a YAML one.
pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text
            .chars()
            .all(|char| char.is_ascii_alphanumeric() || "_-.".contains(char));
    match is_plain {
        true => text.into(),
        false => harmless_json(&serde_json::Value::from(text).to_string()).into(),
    }
}
