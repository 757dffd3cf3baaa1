//! XML. Each record's element is turned into a JSON object, and read as one.

mod element;

use std::fmt::Display;
use std::io::{self, BufRead, Read};

use element::Element;
use quick_xml::XmlVersion;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};

use crate::json::ObjectReader;
use crate::limits::{MAX_RECORD_BYTES, check_nesting, record_too_large};
use crate::path::{same_name, trim_name};
use crate::reader::{Opened, Rows};
use crate::refusal::listed;
use crate::text::{Text, line_feeds};
use crate::{Encoding, InputOptions, Layout, Record, Refusal, Wanted};

/// Enough names to show what a document has in place of the records' element.
const NAMES_KEPT: usize = 20;

/// The encoding in `<?xml … encoding="…"?>`. A declaration that reads as ASCII is not in UTF-16,
/// whatever it says.
pub(crate) fn declared_encoding(head: &[u8]) -> Option<Encoding> {
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_reader(head).read_event() else {
        return None;
    };
    Encoding::named(&declaration.encoding()?.ok()?)
        .filter(|encoding| encoding.0.is_ascii_compatible())
}

pub(crate) fn open(text: Text, options: &InputOptions, wanted: &[Wanted]) -> Opened {
    let mut parser = quick_xml::Reader::from_reader(Window {
        text,
        consumed: 0,
        taken: 0,
        record_line: 1,
    });
    parser.config_mut().expand_empty_elements = true;
    let steps = |path: &str| {
        path.split('/')
            .filter(|step| !step.is_empty())
            .map(local_name)
            .map(str::to_owned)
            .collect()
    };
    let tree = Tree {
        path: options.records.as_deref().map(steps),
        ..Tree::default()
    };
    let rows = XmlRows {
        parser,
        event: Vec::new(),
        tree,
        json: Vec::new(),
        objects: ObjectReader::new(wanted),
    };
    Some((Layout::default(), Box::new(rows)))
}

fn local_name(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

struct XmlRows {
    parser: quick_xml::Reader<Window>,
    event: Vec<u8>,
    tree: Tree,
    json: Vec<u8>,
    objects: ObjectReader,
}

impl Rows for XmlRows {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        loop {
            if self.tree.record_depth.is_none() {
                self.parser.get_mut().start_record();
            }
            self.event.clear();
            let outcome = match self.parser.read_event_into(&mut self.event) {
                Ok(Event::Start(start)) => self.tree.start(&start),
                Ok(Event::Text(text)) => self.tree.text(&text.xml10_content()),
                Ok(Event::CData(text)) => self.tree.text(&text.xml10_content()),
                Ok(Event::GeneralRef(entity)) => self.tree.entity(&entity),
                Ok(Event::End(_)) => match self.tree.end(&mut self.json) {
                    Ok(true) => break,
                    outcome => outcome.map(drop),
                },
                Ok(Event::Eof) => return self.tree.finish().map(|()| false),
                Ok(_) => {
                    self.tree.has_prolog = true;
                    Ok(())
                }
                Err(quick_xml::Error::Io(error)) => return Err(Refusal::from_read(&error)),
                Err(error) => Err(damaged(error)),
            };
            outcome.map_err(|refusal| {
                Refusal::new(format!("line {}: {refusal}", self.parser.get_ref().line()))
            })?;
        }
        let json = str::from_utf8(&self.json).map_err(damaged)?;
        self.objects
            .read(json, self.parser.get_ref().record_line, record)?;
        if self.tree.path.is_none()
            && record.fault().is_none()
            && let Some(path) = self.objects.nested_records(record)
        {
            return Err(Refusal::new(format!(
                "the records seem to be the elements `{}`; set `input.records` to say so",
                path.replace('.', "/")
            )));
        }
        Ok(true)
    }
}

fn damaged(cause: impl Display) -> Refusal {
    Refusal::damaged("XML", cause)
}

/// The open elements.
#[derive(Default)]
struct Tree {
    /// The last steps to a record's element. Without them, the root's children are the records.
    path: Option<Vec<String>>,
    /// The first `depth` of these are open.
    elements: Vec<Element>,
    depth: usize,
    /// The depth of the record that is open.
    record_depth: Option<usize>,
    first_record_name: Option<String>,
    names_passed: Vec<String>,
    /// There is a declaration or a comment, so the file is not empty, and needs a root.
    has_prolog: bool,
}

impl Tree {
    fn start(&mut self, start: &BytesStart<'_>) -> Result<(), Refusal> {
        if self.elements.len() == self.depth {
            check_nesting(self.depth + 1)?;
            self.elements.push(Element::default());
        }
        self.elements[self.depth].reset(start.local_name().as_ref());
        self.depth += 1;
        if self.record_depth.is_none() && self.starts_record()? {
            self.record_depth = Some(self.depth);
            if let [.., parent, _] = &mut self.elements[..self.depth] {
                parent.holds_records = true;
            }
        }
        let element = &mut self.elements[self.depth - 1];
        for attribute in start.attributes() {
            let attribute = attribute.map_err(damaged)?;
            let value = attribute
                .normalized_value(XmlVersion::Implicit1_0)
                .map_err(damaged)?;
            match attribute.key.0 {
                "xsi:nil" => element.is_nil = matches!(&*value, "true" | "1"),
                "xsi:type" | "xml:space" => {}
                _ if attribute.key.as_namespace_binding().is_some() => {}
                name => element.add_attribute(local_name(name), &value),
            }
        }
        Ok(())
    }

    fn starts_record(&mut self) -> Result<bool, Refusal> {
        let open = &self.elements[..self.depth];
        let name = &open[self.depth - 1].name;
        let is_record = match &self.path {
            Some(path) => {
                path.len() <= open.len()
                    && path
                        .iter()
                        .rev()
                        .zip(open.iter().rev())
                        .all(|(step, element)| same_name(step, &element.name))
            }
            None => self.depth == 2,
        };
        if is_record {
            let first = self.first_record_name.get_or_insert_with(|| name.clone());
            if self.path.is_none() && first != name {
                return Err(Refusal::new(format!(
                    "the root holds both `{first}` and `{name}`; set `input.records` to the element that is one record"
                )));
            }
        } else if self.depth > 1
            && self.names_passed.len() < NAMES_KEPT
            && !self.names_passed.contains(name)
        {
            self.names_passed.push(name.clone());
        }
        Ok(is_record)
    }

    fn text(&mut self, text: &str) -> Result<(), Refusal> {
        let is_filled = || !trim_name(text).is_empty();
        match self.elements[..self.depth].last_mut() {
            Some(element) if self.record_depth.is_some() => element.text.push_str(text),
            Some(element) => element.has_loose_text |= is_filled(),
            None if is_filled() => return Err(damaged("there is text outside the root element")),
            None => {}
        }
        Ok(())
    }

    /// Entities that a DOCTYPE declares are never expanded: they can name other files, or explode.
    fn entity(&mut self, entity: &BytesRef<'_>) -> Result<(), Refusal> {
        if let Some(character) = entity.resolve_char_ref().map_err(damaged)? {
            return self.text(character.encode_utf8(&mut [0; 4]));
        }
        let name: &str = entity;
        self.text(resolve_xml_entity(name).ok_or_else(|| {
            Refusal::new(format!("`&{name:.40};` is not one of XML's own entities"))
        })?)
    }

    /// Closes an element. If it was a record, writes that to `json` and returns true.
    fn end(&mut self, json: &mut Vec<u8>) -> Result<bool, Refusal> {
        let is_record = self.record_depth == Some(self.depth);
        match &mut self.elements[..self.depth] {
            [.., element] if is_record => {
                json.clear();
                element.write_object(json)?;
                self.record_depth = None;
            }
            [.., parent, element] if self.record_depth.is_some() => parent.add_child(element)?,
            // A record that has lost its `<` is such text.
            [.., element]
                if element.has_loose_text && (element.holds_records || self.path.is_none()) =>
            {
                return Err(damaged(format_args!(
                    "`{}` has text that is in no record",
                    element.name
                )));
            }
            [] => return Err(damaged("an element is closed that is not open")),
            _ => {}
        }
        self.depth -= 1;
        Ok(is_record)
    }

    fn finish(&self) -> Result<(), Refusal> {
        if let Some(element) = self.elements[..self.depth].last() {
            return Err(damaged(format_args!("`{}` is never closed", element.name)));
        }
        if self.has_prolog && self.elements.is_empty() {
            return Err(damaged("it has no root element"));
        }
        match &self.path {
            Some(path) if self.first_record_name.is_none() && !self.names_passed.is_empty() => {
                Err(Refusal::new(format!(
                    "`input.records` names `{}`, but the elements found are {}",
                    path.join("/"),
                    listed(&self.names_passed)
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Feeds the parser, and stops it once a record passes the limit, as it would buffer any amount.
struct Window {
    text: Text,
    /// How much of the text's window the parser has consumed.
    consumed: usize,
    /// How much it has consumed since the record began.
    taken: usize,
    record_line: u64,
}

impl Window {
    fn start_record(&mut self) {
        self.catch_up();
        self.taken = 0;
        self.record_line = self.text.line();
    }

    fn catch_up(&mut self) {
        let len = self.text.rest().floor_char_boundary(self.consumed);
        self.text.advance(len);
        self.consumed -= len;
    }

    fn line(&self) -> u64 {
        let rest = self.text.rest();
        self.text.line() + line_feeds(&rest[..rest.floor_char_boundary(self.consumed)])
    }
}

impl BufRead for Window {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.taken > MAX_RECORD_BYTES {
            let hint = "; `input.records` must name the element that is one record";
            return Err(io::Error::other(record_too_large(self.record_line, hint)));
        }
        if self.consumed == self.text.rest().len() && !self.text.is_last() {
            self.catch_up();
            self.text.fill().map_err(io::Error::other)?;
        }
        Ok(&self.text.rest().as_bytes()[self.consumed..])
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.consumed += len;
        self.taken += len;
    }
}

impl Read for Window {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(buffer)?;
        self.consume(len);
        Ok(len)
    }
}
