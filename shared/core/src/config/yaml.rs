//! YAML into nodes. No scalar is given a type, so each stays as it is written.

use std::{collections::HashMap, path::Path, sync::Arc};

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span};

use super::{
    mistakes::{Mistakes, Place},
    node::{Entry, Node, Shape, Written},
};
use crate::value::quoted;

/// A list or map whose end is still to come. A map's nodes alternate between name and value.
struct Open {
    place: Place,
    anchor: usize,
    nodes: Vec<Node>,
}

pub(super) fn parse(file: &Path, text: &str, mistakes: &mut Mistakes) -> Option<Node> {
    let text = text.trim_start_matches('\u{feff}');
    let shared_text: Arc<str> = text.into();
    let whole = Place::new(file, 0);
    let mut anchors: HashMap<usize, Node> = HashMap::new();
    let mut open: Vec<Open> = Vec::new();
    let mut root = None;
    for event in Parser::new_from_str(text) {
        let (event, span) = match event {
            Ok(event) => event,
            Err(error) => {
                let (line, message) = explain(&error, text);
                mistakes.add(&Place { line, ..whole }, message);
                return None;
            }
        };
        let place = Place {
            line: span.start.line(),
            ..whole.clone()
        };
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            mistakes.add(
                &place,
                format!(
                    "the tag {} has no meaning here; text that starts with `!` needs quotes",
                    quoted(&tag.original())
                ),
            );
        }
        let (node, anchor) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => {
                let mut node = scalar(&value, style, &span, &place, mistakes);
                node.written = Some(Written {
                    file: shared_text.clone(),
                    line: span.start.line(),
                    column: span.start.col(),
                });
                (node, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let anchored = anchors
                    .get(&anchor_id)
                    .ok_or("an alias cannot be used inside its own anchor");
                let anchored = mistakes.check(&place, anchored)?.clone();
                (Node { place, ..anchored }, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push(Open {
                    place,
                    anchor: anchor_id,
                    nodes: Vec::new(),
                });
                continue;
            }
            end @ (Event::SequenceEnd { .. } | Event::MappingEnd { .. }) => {
                let Open {
                    place,
                    anchor,
                    nodes,
                } = open.pop()?;
                let shape = match end {
                    Event::SequenceEnd { .. } => Shape::List(nodes.into()),
                    _ => Shape::Map(entries(&nodes, mistakes).into()),
                };
                let written = None;
                (
                    Node {
                        place,
                        shape,
                        written,
                    },
                    anchor,
                )
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.nodes.push(node),
            None if node.as_text() == Some("") => {}
            None if root.is_none() => root = Some(node),
            None => mistakes.add(
                &node,
                "a second document starts here; remove the `---` above it",
            ),
        }
    }
    mistakes.check(&whole, root.ok_or("the file is empty"))
}

fn scalar(
    text: &str,
    style: ScalarStyle,
    span: &Span,
    place: &Place,
    mistakes: &mut Mistakes,
) -> Node {
    let plain = matches!(style, ScalarStyle::Plain { .. });
    if plain && text.starts_with(['“', '”', '„', '‘', '’', '«']) {
        mistakes.add(
            place,
            "this line has typographic quotes, which would become part of the text; use \" or '",
        );
    } else if plain
        && (text.starts_with('\u{a0}') || text.ends_with('\u{a0}') || text.contains(":\u{a0}"))
    {
        mistakes.add(place, "this line has a non-breaking space, as text pasted from a web page does; type a space in its place");
    }
    // The parser spells a value that is left out as `~`.
    let left_out = plain && text == "~" && span.len() != 1;
    Node::from_text(if left_out { "" } else { text }, place)
}

/// A map's own entries, and then those that `<<` merges in.
fn entries(nodes: &[Node], mistakes: &mut Mistakes) -> Vec<Entry> {
    let (mut entries, mut merged) = (Vec::new(), Vec::new());
    let mut lines = HashMap::new();
    for [key, value] in nodes.as_chunks().0 {
        let Some(name) = key.text_or_empty(mistakes) else {
            continue;
        };
        if name == "<<" {
            merged.extend(
                value
                    .items()
                    .iter()
                    .filter_map(|map| map.entries(mistakes))
                    .flatten(),
            );
        } else if let Some(first) = lines.insert(name, key.place.line) {
            mistakes.add(
                key,
                format!("{} is set twice, here and on line {first}", quoted(name)),
            );
        } else {
            // What a block lacks is reported at its name, not at its first entry.
            let value = Node {
                place: key.place.clone(),
                ..value.clone()
            };
            entries.push(Entry {
                name: name.into(),
                place: key.place.clone(),
                value,
            });
        }
    }
    entries.extend(
        merged
            .into_iter()
            .filter(|entry| lines.insert(&entry.name, 0).is_none())
            .cloned(),
    );
    entries
}

/// The line of a syntax error, and its likely cause.
fn explain(error: &ScanError, text: &str) -> (usize, String) {
    let mut number = error.marker().line();
    let mut lines = text.lines().skip(number.saturating_sub(1));
    let line = lines.next().unwrap_or_default();
    let has_tab = |line: &str| line.trim_start_matches(' ').starts_with('\t');
    // The parser blames a tab on the value before it.
    let tab = error
        .info()
        .contains("tab")
        .then(|| std::iter::once(line).chain(lines).position(has_tab));
    let advice = if let Some(Some(further)) = tab {
        number += further;
        "; indent with spaces, not tabs"
    } else if line.contains('\u{a0}') {
        "; the line has a non-breaking space, so type a space in its place"
    } else if line.contains(['“', '”', '‘', '’']) {
        "; the line has typographic quotes, so use \" or '"
    } else if line.contains('\\') {
        "; text with `\\` goes in single quotes"
    } else if line.contains(": %") || line.contains(": {") || line.contains('[') {
        "; text that holds `%`, `{` or `[` needs quotes"
    } else {
        ""
    };
    (
        number,
        format!("this is not valid YAML: {}{advice}", error.info()),
    )
}
