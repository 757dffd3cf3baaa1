//! What must hold between streams and connections.

use std::collections::{HashMap, HashSet};

use super::{
    mistakes::{Mistakes, suggestion},
    node::Node,
    stream::Stream,
};
use crate::value::quoted;

pub(super) fn check(
    streams: &[Stream],
    stream_names: &[&str],
    connection_names: &[&str],
    mistakes: &mut Mistakes,
) {
    // A stream leaves it after its turn, so a cycle is reported once, at its first stream.
    let mut later: HashMap<_, _> = streams.iter().map(|it| (it.name.as_str(), it)).collect();
    for (index, stream) in streams.iter().enumerate() {
        if let Some(node) = stream.settings.get("connection") {
            check_exists("connection", node, connection_names, mistakes);
        }
        for node in hand_overs(stream) {
            check_exists("stream", node, stream_names, mistakes);
            let mut path = vec![stream.name.as_str()];
            if leads_back(node, &later, &mut path, &mut HashSet::new()) {
                mistakes.add(
                    node,
                    format!(
                        "these streams hand records round in a cycle: {}",
                        path.join(" → ")
                    ),
                );
            }
        }
        later.remove(stream.name.as_str());
        let can_clash = stream.was.is_some() || stream.files.is_some() || stream.logs.is_some();
        if !can_clash && stream.then.is_none() {
            continue;
        }
        for (other_index, other) in streams.iter().enumerate() {
            check_pair(stream, other, other_index < index, mistakes);
            if stream.then.as_ref() == Some(&other.name) {
                check_carried_input(stream, other, mistakes);
            }
        }
    }
}

pub(super) fn check_exists(what: &str, node: &Node, names: &[&str], mistakes: &mut Mistakes) {
    if let Some(name) = node
        .as_text()
        .filter(|name| !name.is_empty() && !names.contains(name))
    {
        mistakes.add(
            node,
            format!(
                "there is no {what} {}; {}",
                quoted(name),
                suggestion(name, names)
            ),
        );
    }
}

fn hand_overs(stream: &Stream) -> impl Iterator<Item = &Node> {
    let responses = stream
        .settings
        .get("responses")
        .and_then(|node| node.get("stream"));
    stream.settings.get("then").into_iter().chain(responses)
}

/// Whether `target` leads to the start of `path`, which then holds the whole cycle.
fn leads_back<'a>(
    target: &Node,
    streams: &HashMap<&str, &'a Stream>,
    path: &mut Vec<&'a str>,
    seen: &mut HashSet<&'a str>,
) -> bool {
    let found = target.as_text().and_then(|name| streams.get(name).copied());
    let Some(stream) = found.filter(|stream| seen.insert(&stream.name)) else {
        return false;
    };
    path.push(&stream.name);
    let found = path[0] == stream.name
        || hand_overs(stream).any(|next| leads_back(next, streams, path, seen));
    if !found {
        path.pop();
    }
    found
}

/// Values pass along `then` as they were written. The next stream would refuse a time that it
/// cannot read, but without these two it would take `2.000` for 2, or a null marker for a value.
fn check_carried_input(stream: &Stream, next: &Stream, mistakes: &mut Mistakes) {
    let theirs = next.settings.get("input");
    for (name, is_set) in [
        ("decimal", stream.input.decimal.is_some()),
        ("nulls", !stream.input.nulls.is_empty()),
    ] {
        if is_set && theirs.and_then(|input| input.get(name)).is_none() {
            let why = format!(
                "passes values on as they are written, so the stream `{}` needs `input.{name}` too",
                next.name
            );
            stream.settings.refuse("then", &why, mistakes);
        }
    }
}

fn check_pair(stream: &Stream, other: &Stream, other_is_earlier: bool, mistakes: &mut Mistakes) {
    let (settings, name) = (&stream.settings, &other.name);
    if let Some(was) = &stream.was
        && stream.name != other.name
        && (was == name || other_is_earlier && stream.was == other.was)
    {
        settings.refuse("was", &format!("would share its keys with the stream `{name}`; only one stream can carry on `{was}`"), mistakes);
    }
    let Some(theirs) = &other.files else { return };
    if let Some(ours) = &stream.files
        && other_is_earlier
        && (ours.contains(&theirs.bucket, &theirs.prefix)
            || theirs.contains(&ours.bucket, &ours.prefix))
    {
        settings.refuse(
            "files",
            &format!("overlaps {theirs} of the stream `{name}`; give each stream its own folder"),
            mistakes,
        );
    }
    if let Some(logs) = &stream.logs
        && (theirs.contains(&logs.bucket, &logs.prefix)
            || theirs.contains(&logs.bucket, &format!("{}{}/", logs.prefix, stream.name)))
    {
        settings.refuse(
            "logs",
            &format!("lies within {theirs}, so the stream `{name}` would read the logs as usage"),
            mistakes,
        );
    }
}
