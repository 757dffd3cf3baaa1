//! Follows a path into a JSON value.

use std::borrow::Cow;

use super::value::{decode, depth, for_each_member, items, text_of, whole_value};
use crate::accents::composed;
use crate::cell::Cell;
use crate::limits::MAX_NESTING;
use crate::path::{self, Found, ListStep};

pub(crate) const TWICE: &str = "appears twice";
const SEVERAL: &str = "has several values; choose one, as in `list[0]` or `list[name=value]`";
const BAD_ESCAPE: &str = "has a \\u escape that is no character";

/// The first member of an XML element that has both text and attributes. Such an object reads as its text.
pub(crate) const OWN_TEXT: &str = "#text";

/// The error says what is wrong with the field.
type Outcome<T> = Result<T, &'static str>;

pub(crate) enum Reached<'a> {
    Nothing,
    Json(Cow<'a, str>),
    /// The path goes on into this text.
    NotJson(Cow<'a, str>),
}

impl Reached<'_> {
    fn into_owned(self) -> Reached<'static> {
        match self {
            Self::Nothing => Reached::Nothing,
            Self::Json(json) => Reached::Json(json.into_owned().into()),
            Self::NotJson(text) => Reached::NotJson(text.into_owned().into()),
        }
    }

    /// The text of the result is kept in `scratch`.
    pub fn to_cell<'a>(&self, scratch: &'a mut String) -> Outcome<Cell<'a>> {
        let raw = match self {
            Self::Nothing => return Ok(Cell::Missing),
            Self::NotJson(text) => return Ok(Cell::NotJson(kept(text, scratch))),
            Self::Json(raw) => &**raw,
        };
        Ok(match raw.as_bytes() {
            [b'"', ..] => Cell::Text(kept(&decode(raw).ok_or(BAD_ESCAPE)?, scratch)),
            [b'{', b'"', name @ ..] if name.starts_with(OWN_TEXT.as_bytes()) => {
                return reach(raw, OWN_TEXT)?.to_cell(scratch);
            }
            [b'{' | b'[', ..] => Cell::Nested(kept(raw, scratch)),
            [b'n', ..] => Cell::Null,
            [b't', ..] => Cell::Bool(true),
            [b'f', ..] => Cell::Bool(false),
            _ => Cell::Number(kept(raw, scratch)),
        })
    }
}

fn kept<'a>(text: &str, scratch: &'a mut String) -> &'a str {
    text.clone_into(scratch);
    scratch
}

/// Follows the rest of a path into a cell. The text of the result is kept in `scratch`.
pub(crate) fn follow<'a>(cell: Cell<'_>, path: &str, scratch: &'a mut String) -> Outcome<Cell<'a>> {
    match cell {
        Cell::Nested(raw) | Cell::Number(raw) => reach(raw, path)?.to_cell(scratch),
        Cell::Bool(truth) => reach(&truth.to_string(), path)?.to_cell(scratch),
        Cell::Text(text) => reach_in_text(text, path)?.to_cell(scratch),
        _ => reach_in_text(&cell.to_text(), path)?.to_cell(scratch),
    }
}

/// Follows a path into a valid value.
pub(crate) fn reach<'a>(raw: &'a str, path: &str) -> Outcome<Reached<'a>> {
    if path.is_empty() {
        return Ok(Reached::Json(raw.into()));
    }
    if raw.starts_with('"') {
        return reach_in_text(&decode(raw).ok_or(BAD_ESCAPE)?, path).map(Reached::into_owned);
    }
    let step = path::split_list_step(path);
    if raw.starts_with('[') {
        let (step, rest) = step.unwrap_or((ListStep::Every, path));
        return only(items(raw), step, rest);
    }
    // XML cannot tell a list of one from a single child.
    if let Some((step, rest)) = step {
        return only([raw].into_iter(), step, rest);
    }
    if raw.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
        return Ok(Reached::NotJson(raw.into()));
    }
    let path = path::next_name(path);
    let mut members = Vec::new();
    for_each_member(raw, |name, value| members.push((text_of(name), value)));
    match path::find(path, members.iter().map(|(name, _)| name)) {
        Found::At { index, used } => reach(members[index].1, &path[used..]),
        Found::Twice => Err(TWICE),
        Found::Nowhere => match path::after_any_name(path) {
            Some(rest) => only(members.iter().map(|member| member.1), ListStep::Every, rest),
            None => Ok(Reached::Nothing),
        },
    }
}

/// What the rest of the path reaches in the one item that has it.
fn only<'a>(
    items: impl Iterator<Item = &'a str>,
    step: ListStep<'_>,
    rest: &str,
) -> Outcome<Reached<'a>> {
    let mut found = Reached::Nothing;
    for (index, item) in items.enumerate() {
        if is_selected(step, index, item) {
            found = match (found, reach(item, rest)?) {
                (Reached::Nothing, one) | (one, Reached::Nothing) => one,
                _ => return Err(SEVERAL),
            };
        }
    }
    Ok(found)
}

pub(crate) fn is_selected(step: ListStep<'_>, index: usize, item: &str) -> bool {
    match step {
        ListStep::Every => true,
        ListStep::Index(wanted) => wanted == index,
        ListStep::Having { name, value } => follow(Cell::Nested(item), name, &mut String::new())
            .is_ok_and(|cell| {
                !matches!(cell, Cell::NotJson(_))
                    && composed(cell.to_text().trim()) == composed(value)
            }),
    }
}

fn reach_in_text<'a>(text: &'a str, path: &str) -> Outcome<Reached<'a>> {
    let trimmed = text.trim();
    if trimmed.starts_with(['{', '[']) {
        return valid(trimmed).map_or(Ok(Reached::NotJson(text.into())), |raw| reach(raw, path));
    }
    // Azure writes its tags without their braces.
    if trimmed.starts_with('"')
        && let Some(raw) = valid(&format!("{{{trimmed}}}"))
    {
        return reach(raw, path).map(Reached::into_owned);
    }
    Ok(if path == "[0]" {
        Reached::Json(serde_json::Value::from(text).to_string().into())
    } else if trimmed.is_empty() || trimmed.eq_ignore_ascii_case("null") {
        Reached::Nothing
    } else {
        Reached::NotJson(text.into())
    })
}

fn valid(text: &str) -> Option<&str> {
    let raw = whole_value(text).ok()?;
    (raw.len() < 2 * MAX_NESTING || depth(raw) <= MAX_NESTING).then_some(raw)
}
