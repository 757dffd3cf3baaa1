//! Text with `{field}` in it.

use super::source::{Row, Slot, Slots, Value};
use crate::{Fault, value::trim};

enum Part {
    Text(String),
    Field { slot: Slot, optional: bool },
}

pub struct Template(Vec<Part>);

impl Template {
    /// `{{` and `}}` are braces, and `{field?}` may be without a value.
    pub fn parse(mut text: &str, required: bool, slots: &mut Slots) -> Result<Template, String> {
        let mut parts = Vec::new();
        while let Some(at) = text.find(['{', '}']) {
            let (brace, rest) = text[at..].split_at(1);
            if let Some(after) = rest.strip_prefix(brace) {
                parts.push(Part::Text(text[..=at].into()));
                text = after;
                continue;
            }
            let field = rest
                .split_once('}')
                .filter(|(name, _)| brace == "{" && !name.contains('{'));
            let (name, after) = field.ok_or_else(|| {
                format!("a `{brace}` has no partner; write `{brace}{brace}` for the sign itself")
            })?;
            let (name, optional) = name
                .trim()
                .strip_suffix('?')
                .map_or((name.trim(), false), |name| (name, true));
            if name.is_empty() {
                return Err("`{}` names no field".into());
            }
            parts.push(Part::Text(text[..at].into()));
            parts.push(Part::Field {
                slot: slots.named(name, required && !optional)?,
                optional,
            });
            text = after;
        }
        parts.push(Part::Text(text.into()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Template(parts))
    }

    pub fn needed(&self) -> impl Iterator<Item = &Slot> {
        self.0.iter().filter_map(|part| match part {
            Part::Field {
                slot,
                optional: false,
            } => Some(slot),
            _ => None,
        })
    }

    /// There is no value where a needed field has none: `S-{id}` must not give `S-`.
    pub fn fill<'a>(
        &self,
        row: Row,
        keep_spaces: bool,
        out: &'a mut String,
    ) -> Result<Option<Value<'a>>, Fault> {
        out.clear();
        let mut has_source_text = false;
        for part in &self.0 {
            match part {
                Part::Text(text) => out.push_str(text),
                Part::Field { slot, optional } => match row.get_spaced(slot, keep_spaces)? {
                    Some(value) => {
                        has_source_text |= matches!(value, Value::Text(_));
                        value.exact()?.append_to(out);
                    }
                    None if *optional => {}
                    None => return Ok(None),
                },
            }
        }
        let text = if keep_spaces { out.as_str() } else { trim(out) };
        let value = if has_source_text {
            Value::Text(text)
        } else {
            Value::Plain(text)
        };
        Ok((!text.is_empty()).then_some(value))
    }
}
