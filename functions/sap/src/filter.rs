//! `$filter`, in which a record's text must stay a value and never become a condition.

use meterpost_core::{FieldSpec, Mistakes, Node};

use crate::query::Part;

pub const NAME: &str = "$filter";

/// The parts of a template, each of whose fields joins `extra`. `None` for the other forms,
/// which need no care, as their text is the configuration's own.
pub fn compile(
    form: &Node,
    extra: &mut Vec<(FieldSpec, Node)>,
    mistakes: &mut Mistakes,
) -> Option<Vec<Part>> {
    let Some(template) = form.get("template") else {
        if ["value", "table", "lookup"]
            .iter()
            .all(|name| form.get(name).is_none())
        {
            let examples = r#"write `{ value: "billStatus eq 'OPEN'" }` or `{ template: "customer/id eq '{customer}'" }`"#;
            mistakes.add(
                form,
                format!("a record cannot supply a whole `$filter`; {examples}"),
            );
            return Some(Vec::new());
        }
        return None;
    };
    for step in form
        .as_map()
        .unwrap_or_default()
        .iter()
        .filter(|entry| entry.name != "template")
    {
        mistakes.add(
            step,
            format!("`{}` does not apply to a `$filter` template", step.name),
        );
    }
    let mut field = |source: &str, is_quoted| {
        let name = format!(
            "params.{NAME} {{{source}}}{}",
            if is_quoted { "" } else { " outside quotes" }
        );
        if extra.iter().all(|(known, _)| known.name != name) {
            let spec = FieldSpec::text(&name).required().check(if is_quoted {
                check_quoted
            } else {
                check_bare
            });
            extra.push((spec, Node::from_text(source, template.place())));
        }
        if is_quoted {
            Part::Quoted(name)
        } else {
            Part::Field(name)
        }
    };
    let parts = template
        .text(mistakes)
        .and_then(|text| mistakes.check(template, parse(text, &mut field)));
    Some(parts.unwrap_or_default())
}

/// `field` is told each source field, and whether it stands between quotes.
fn parse(
    template: &str,
    field: &mut impl FnMut(&str, bool) -> Part,
) -> Result<Vec<Part>, &'static str> {
    let (mut parts, mut text, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut chars = template.chars();
    while let Some(char) = chars.next() {
        let rest = chars.as_str();
        match char {
            '{' | '}' if rest.starts_with(char) => text.extend(chars.next()),
            '{' | '}' => {
                let closed = rest.split_once('}').filter(|(source, _)| {
                    char == '{' && !source.trim().is_empty() && !source.contains('{')
                });
                let (source, after) = closed
                    .ok_or("braces go around a field's name; double a brace for the sign itself")?;
                if source.trim().ends_with('?') {
                    return Err(
                        "no field of a `$filter` is optional, as an empty value would change the condition",
                    );
                }
                parts.extend([
                    Part::Text(std::mem::take(&mut text)),
                    field(source.trim(), is_quoted),
                ]);
                chars = after.chars();
            }
            _ => {
                is_quoted ^= char == '\'';
                text.push(char);
            }
        }
    }
    parts.push(Part::Text(text));
    if is_quoted {
        Err("a `'` has no partner")
    } else {
        Ok(parts)
    }
}

/// Doubling a quote escapes it, unless a server also reads a backslash before it as an escape.
fn check_quoted(text: &str) -> Result<(), String> {
    if text.contains(|char: char| char == '\\' || char.is_control()) {
        return Err("holds a backslash or a control character, which a filter cannot carry".into());
    }
    Ok(())
}

fn check_bare(text: &str) -> Result<(), String> {
    let is_number_or_time = text
        .strip_prefix('-')
        .unwrap_or(text)
        .starts_with(|char: char| char.is_ascii_digit())
        && text
            .chars()
            .all(|char| char.is_ascii_digit() || "+-.:TZ".contains(char));
    if is_number_or_time || text == "true" || text == "false" {
        return Ok(());
    }
    Err("is not a number, a date, a time such as 2026-03-01T10:00:00Z, `true` or `false`; text needs quotes around its field".into())
}
