//! Keeps the fields of `input.drop` out of all that is stored of a source record.

use meterpost_core::{Mapping, Mistakes, Stream, write_json_text};
use meterpost_formats::{FAULT_MEMBER, ObjectWriter, Record, members_of};
use serde_json::value::RawValue;

/// In any case, as a header that reads `Email` one day must not let the field through.
fn is_dropped(name: &str, dropped: &[String]) -> bool {
    let name = name.to_lowercase();
    let mut names = name.split(['.', '[']).map(str::trim);
    names.any(|name| dropped.iter().any(|one| one == name))
}

/// A replay has only what is stored, and what is mapped stands in the logs.
pub fn check_unused(stream: &Stream, mapping: &Mapping, mistakes: &mut Mistakes) {
    let Some(node) = (stream.settings.get("input")).and_then(|input| input.get("drop")) else {
        return;
    };
    for name in stream
        .input
        .drop
        .iter()
        .filter(|name| name.contains(['.', '[']))
    {
        let advice = "give the field's own name, which is dropped at any depth";
        mistakes.add(node, format!("`{name}` is a path; {advice}"));
    }
    for path in mapping.wanted().iter().map(|field| field.path.as_str()) {
        if is_dropped(path, &stream.input.drop) {
            mistakes.add(
                node,
                format!("the stream uses `{path}`, so it cannot be dropped"),
            );
        }
    }
}

/// Appends the record as a JSON object. Any cell of a row that cannot be read may be a dropped
/// one, so only its fault is kept.
pub fn pack_without(record: &Record, dropped: &[String], out: &mut Vec<u8>) {
    if let Some(fault) = record.fault() {
        let mut object = ObjectWriter::new(out);
        object.text(FAULT_MEMBER, fault);
        return object.finish();
    }
    let mut packed = Vec::new();
    record.pack(&mut packed);
    let mut json = Vec::new();
    record.layout().write_json(&packed, &mut json);
    write_without(&String::from_utf8_lossy(&json), dropped, DEPTH_MAX, out);
}

/// What lies deeper, or cannot be read, becomes null.
const DEPTH_MAX: usize = 64;

fn write_without(json: &str, dropped: &[String], depth: usize, out: &mut Vec<u8>) {
    if let Some(inner) = json_in_text(json) {
        write_text_without(json, &inner, dropped, depth, out);
    } else if !json.starts_with(['{', '[']) {
        out.extend_from_slice(json.as_bytes());
    } else if let Some(members) = members_of(json).ok().filter(|_| depth > 0) {
        let mut object = ObjectWriter::new(out);
        for (name, value) in members
            .iter()
            .filter(|(name, _)| !is_dropped(name, dropped))
        {
            write_without(value, dropped, depth - 1, object.member(name));
        }
        object.finish();
    } else if let Some(items) =
        (serde_json::from_str::<Vec<&RawValue>>(json).ok()).filter(|_| depth > 0)
    {
        out.push(b'[');
        for (index, item) in items.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            write_without(item.get(), dropped, depth - 1, out);
        }
        out.push(b']');
    } else {
        out.extend_from_slice(b"null");
    }
}

/// A cell of tags or labels, into which a path can reach.
fn json_in_text(json: &str) -> Option<String> {
    let is_candidate = json.starts_with('"') && json.contains('{');
    let text: String = serde_json::from_str(is_candidate.then_some(json)?).ok()?;
    text.trim_start().starts_with(['{', '[']).then_some(text)
}

/// Text that names no dropped field stays as it is written, even if it is no JSON after all.
fn write_text_without(json: &str, text: &str, dropped: &[String], depth: usize, out: &mut Vec<u8>) {
    let lower = text.to_lowercase();
    if !dropped.iter().any(|name| lower.contains(name)) {
        return out.extend_from_slice(json.as_bytes());
    }
    let mut rest = Vec::new();
    write_without(text.trim(), dropped, depth.saturating_sub(1), &mut rest);
    write_json_text(&String::from_utf8_lossy(&rest), out);
}
