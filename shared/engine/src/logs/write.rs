//! The JSON of log lines, responses and hand-overs. Requests and replies are spliced in, not parsed.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use meterpost_core::{write_json_text, write_time};
use meterpost_formats::ObjectWriter;
use serde_json::value::RawValue;

use super::Log;
use crate::ports::MESSAGE_BYTES_MAX;
use crate::run::Window;
use crate::stored::journal::{Event, EventKind};
use crate::stored::row::{StagedRow, Treatment};
use crate::{LOG_VERSION, Outcome};

const NULL_REPLY_BYTES: usize = r#","reply":null"#.len();

/// A source record and its outcome.
pub struct Settled<'a> {
    pub row: StagedRow<'a>,
    /// Its place, or its sum's, in the request.
    pub item: Option<usize>,
    pub outcome: Outcome,
    pub reason: &'a str,
    pub vendor_id: &'a str,
}

pub struct Lines<'a> {
    window: &'a Window<'a>,
    run: String,
    key: String,
}

impl<'a> Lines<'a> {
    pub fn new(window: &'a Window<'a>) -> Self {
        Self {
            window,
            run: window.staged.run.id.to_string(),
            key: String::new(),
        }
    }

    /// An event's lines in one log, if it has any there. `continued`: it goes on from another part.
    pub fn write_log(
        &mut self,
        log: Log,
        event: &Event,
        settled: &[Settled<'_>],
        continued: bool,
        out: &mut Vec<u8>,
    ) {
        let window = self.window;
        let mut records = settled
            .iter()
            .filter(|settled| Log::of(settled.outcome) == Some(log))
            .peekable();
        let lists_pending = log == Log::Error && event.kind == EventKind::Request && !continued;
        let mut pending = event
            .results
            .iter()
            .enumerate()
            .filter(|(_, result)| lists_pending && result.outcome.is_none())
            .peekable();
        if records.peek().is_none() && pending.peek().is_none() {
            return;
        }
        let start = out.len();
        let mut line = ObjectWriter::new(out);
        line.number("version", LOG_VERSION);
        line.member("time").push(b'"');
        write_time(event.time, line.out);
        line.out.push(b'"');
        line.text("run", &self.run);
        line.text("stream", &window.staged.run.stream);
        line.text("source", &window.staged.run.source.name);
        line.value("kind", &event.kind);
        if continued {
            line.value("continued", &true);
        }
        match &event.request {
            Some(request) => line.member("request").extend_from_slice(request),
            None if event.kind == EventKind::Unsent => line.value("request", &()),
            None => line.member("request").extend_from_slice(
                &window.request(&window.items(&event.entries), &event.marker_field),
            ),
        }
        line.value("status", &event.status);
        let was_parsed = event.enrichment.is_empty()
            && event
                .results
                .iter()
                .any(|result| result.outcome == Some(Outcome::Delivered));
        write_reply(&event.reply, was_parsed, line.member("reply"));
        if event.kind == EventKind::Request {
            line.number("latency_ms", event.latency_ms);
            if window.staged.rules.key_memory.is_some() {
                line.text("idempotency_key", &event.idempotency_key);
            }
            if event.is_shared() {
                line.text("shared", &event.idempotency_key);
            }
        }
        let mut write_record =
            |settled, record: &mut ObjectWriter<'_>| self.write_record(event, settled, record);
        if event.kind == EventKind::Unsent {
            // No request ties them together, so each gets a line that a search can show alone.
            let head = start..line.out.len();
            for (index, settled) in records.enumerate() {
                if index > 0 {
                    line.out.extend_from_slice(b"}\n");
                    line.out.extend_from_within(head.clone());
                }
                line.list("records", std::iter::once(settled), &mut write_record);
            }
        } else {
            line.list("records", records, write_record);
        }
        if pending.peek().is_some() {
            line.list("pending", pending, |(item, result), pending| {
                pending.number("item", item);
                pending.text_if_any("marker", window.marker(event.entries[item]));
                pending.text("reason", &result.reason);
            });
        }
        line.finish();
        out.push(b'\n');
    }

    fn write_place(&mut self, row: &StagedRow<'_>, object: &mut ObjectWriter<'_>) {
        let staged = self.window.staged;
        object.number("line", row.line);
        if let Some(member) = &staged.manifest.layouts[row.layout as usize].member {
            object.text("member", member);
        }
        let key = staged.key_text(row.key_values, || staged.key(row), &mut self.key);
        object.text("key", str::from_utf8(key).unwrap_or_default());
        let plan = &staged.run.plan;
        object.text_if_any("charge", plan.charge_name(row.charge()).unwrap_or_default());
        if let Some(piece) = row.part.and_then(|part| part.piece) {
            object.text("piece", &piece.name(plan.split.as_ref()));
        }
    }

    fn write_record(
        &mut self,
        event: &Event,
        settled: &Settled<'_>,
        record: &mut ObjectWriter<'_>,
    ) {
        let (staged, row) = (self.window.staged, &settled.row);
        self.write_place(row, record);
        record.number("ordinal", row.ordinal);
        if let Some(part) = row.part {
            record.number("row", part.row);
        }
        if let Some(item) = settled.item {
            record.number("item", item);
            let marker = self.window.marker(event.entries[item]);
            if !row.key_values.is_empty() || marker != self.key {
                record.text_if_any("marker", marker);
            }
        }
        record.text_if_any("vendor_id", settled.vendor_id);
        if let Some(moved_ms) = staged.verdicts.findings.moved_start_ms(row.ordinal)
            && let Treatment::Send(wire) = &row.treatment
        {
            for (name, ms) in [("moved_from", wire.start_ms), ("moved_to", moved_ms)] {
                record.value(name, &Timestamp::from_millisecond(ms).ok());
            }
        }
        if staged.run.plan.sums && settled.item.is_some() {
            record.value("quantity", &row.read_quantity(&staged.run.plan));
        }
        if settled.outcome != Outcome::Delivered {
            record.text("outcome", settled.outcome.name());
        }
        record.text_if_any("reason", settled.reason);
        if Log::of(settled.outcome) == Some(Log::Error) {
            // A query has no key of its own to keep.
            if !staged.run.kind.is_query() {
                record.value("identity", &staged.key(row));
            }
            row.content
                .inspect(|content| record.value("content", content));
            if let Some(piece) = row.part.and_then(|part| part.piece) {
                record.value("is_first_piece", &piece.is_first);
                record.value("is_last_piece", &piece.is_last);
            }
            self.write_source(row, record.member("record"));
        }
    }

    fn write_source(&self, row: &StagedRow<'_>, out: &mut Vec<u8>) {
        self.window.staged.manifest.layouts[row.layout as usize].write_json(row.source, out);
    }

    /// What the vendor said of each of an event's entries: its part of the reply, or all of it.
    pub fn replies<'e>(&self, event: &'e Event) -> Vec<&'e [u8]> {
        let text = str::from_utf8(&event.reply)
            .ok()
            .filter(|text| !text.is_empty());
        let parts = text.and_then(|text| {
            let items = self.window.items(&event.entries);
            self.window.staged.encoder.split_reply(text, &items)
        });
        let bytes = |part: Option<&'e RawValue>| part.map_or("", RawValue::get).as_bytes();
        match parts {
            Some(parts) => parts.into_iter().map(bytes).collect(),
            None => vec![&event.reply; event.entries.len()],
        }
    }

    pub fn write_response(
        &mut self,
        event: &Event,
        settled: &Settled<'_>,
        reply: &[u8],
        out: &mut Vec<u8>,
    ) {
        let (window, start) = (self.window, out.len());
        let run = &window.staged.run;
        let mut response = ObjectWriter::new(out);
        response.text(
            "id",
            &format!(
                "{}-{}-{}",
                self.run,
                settled.row.ordinal,
                settled.outcome.name()
            ),
        );
        response.number("version", LOG_VERSION);
        response.text("status", settled.outcome.name());
        response.value(
            "vendor_id",
            &Some(settled.vendor_id).filter(|id| !id.is_empty()),
        );
        response.value("http_status", &event.status);
        response.text("run", &self.run);
        response.text("stream", &run.stream);
        response.text("source", &run.source.name);
        let bare = response.out.len();
        self.write_place(&settled.row, &mut response);
        response.text_if_any("reason", settled.reason);
        match settled.item.filter(|_| event.kind != EventKind::Unsent) {
            Some(item) => window.staged.encoder.write_record(
                &window.item(event.entries[item]),
                &event.marker_field,
                response.member("request"),
            ),
            None => response.value("request", &()),
        }
        self.write_source(&settled.row, response.member("record"));
        // No queue takes more. The logs have the rest.
        let is_too_long = |out: &[u8]| out.len() - start + NULL_REPLY_BYTES >= MESSAGE_BYTES_MAX;
        if is_too_long(response.out) {
            response.out.truncate(bare);
            response.number("line", settled.row.line);
            response.value("request", &());
            response.value("record", &());
        }
        let before_reply = response.out.len();
        write_reply(reply, false, response.member("reply"));
        if is_too_long(response.out) {
            response.out.truncate(before_reply);
            response.value("reply", &());
        }
        response.finish();
    }

    /// The source record with a query's output, which replaces any members of the same names.
    pub fn write_enriched(
        &self,
        row: &StagedRow<'_>,
        members: &[(String, Bytes)],
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        self.write_source(row, out);
        let source = str::from_utf8(&out[start..]).unwrap_or_default();
        if members
            .iter()
            .any(|(name, _)| source.contains(name.as_str()))
            && let Ok(mut kept) = serde_json::from_str::<BTreeMap<String, Box<RawValue>>>(source)
            && members
                .iter()
                .filter(|(name, _)| kept.remove(name).is_some())
                .count()
                > 0
        {
            out.truncate(start);
            serde_json::to_writer(&mut *out, &kept).expect("it was JSON before");
        }
        out.truncate(out.trim_ascii_end().len() - 1);
        for (name, value) in members {
            if !out.trim_ascii_end().ends_with(b"{") {
                out.push(b',');
            }
            write_json_text(name, out);
            out.push(b':');
            out.extend_from_slice(value);
        }
        out.push(b'}');
    }

    /// A line that reads as a [`Carried`](crate::stored::row::Carried).
    pub fn write_carried(
        &mut self,
        row: &StagedRow<'_>,
        out: &mut Vec<u8>,
        write_record: impl FnOnce(&mut Self, &mut Vec<u8>),
    ) {
        let mut carried = ObjectWriter::new(out);
        carried.number("ordinal", row.ordinal);
        carried.number("line", row.line);
        self.window.staged.manifest.layouts[row.layout as usize]
            .member
            .as_ref()
            .inspect(|member| carried.text("member", member));
        if let Some(content) = row.content {
            // Each of a row's records is a row of its own to the next stream.
            let part = row
                .part
                .map(|part| part.key_bytes(&self.window.staged.run.plan));
            carried.value("content", &content.of_part(&part.unwrap_or_default()));
        }
        write_record(self, carried.member("record"));
        carried.finish();
        out.push(b'\n');
    }
}

/// A reply that is JSON stays JSON, on one line. Any other becomes text.
fn write_reply(reply: &[u8], was_parsed: bool, out: &mut Vec<u8>) {
    match str::from_utf8(reply) {
        Ok("") => out.extend_from_slice(b"null"),
        Ok(text) if was_parsed || serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
            out.extend(
                text.bytes()
                    .map(|byte| if byte < b' ' { b' ' } else { byte }),
            );
        }
        _ => write_json_text(&String::from_utf8_lossy(reply), out),
    }
}
