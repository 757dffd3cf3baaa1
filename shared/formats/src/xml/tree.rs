//! Follows a document's elements, and tells which of them are records.

use std::fmt::Display;

use quick_xml::XmlVersion;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart};

use super::element::Element;
use crate::json::{NAME_FIELD, Parents};
use crate::limits::{MAX_NESTING, check_nesting};
use crate::path::{Wanted, same_name, trim_name};
use crate::refusal::{Refusal, listed};
use crate::scan::{self, any_of};

/// Enough names to show what a document has in place of the records' element.
const NAMES_KEPT: usize = 20;

fn local_name(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

pub(super) fn damaged(cause: impl Display) -> Refusal {
    Refusal::damaged("XML", cause)
}

/// The last steps to a record's element.
pub(super) struct RecordPath {
    written: String,
    /// With a dot as a part of a name, and as a step.
    readings: [Vec<String>; 2],
}

impl RecordPath {
    fn new(written: &str) -> Self {
        let steps = |separators: &[char]| {
            let steps = written
                .split(separators)
                .filter(|step| !matches!(*step, "" | "$"));
            let names = steps.map(|step| step.trim_end_matches("[*]").trim_end_matches("[]"));
            names.map(|name| local_name(name).to_owned()).collect()
        };
        Self {
            written: written.to_owned(),
            readings: [steps(&['/']), steps(&['/', '.'])],
        }
    }

    fn leads_to(&self, open: &[Element]) -> bool {
        self.readings.iter().any(|steps| {
            let mut pairs = steps.iter().rev().zip(open.iter().rev());
            steps.len() <= open.len()
                && pairs.all(|(step, element)| step == "*" || same_name(step, &element.name))
        })
    }
}

/// The open elements.
pub(super) struct Tree {
    /// `input.records`. Without it, the root's children are the records.
    pub path: Option<RecordPath>,
    pub parents: Parents,
    /// The first `depth` of these are open.
    elements: Vec<Element>,
    pub depth: usize,
    /// The depth of the record that is open.
    pub record_depth: Option<usize>,
    first_record_name: Option<String>,
    names_passed: Vec<String>,
    /// There is a declaration or a comment, so the file is not empty, and needs a root.
    pub has_prolog: bool,
}

impl Tree {
    pub fn new(path: Option<&str>, wanted: &[Wanted]) -> Self {
        Self {
            path: path.map(RecordPath::new),
            parents: Parents::new(wanted, true),
            elements: Vec::new(),
            depth: 0,
            record_depth: None,
            first_record_name: None,
            names_passed: Vec::new(),
            has_prolog: false,
        }
    }

    /// The name of the element that has just ended.
    pub fn ended_name(&self) -> &str {
        &self.elements[self.depth].name
    }

    /// A short cut for the children like `<gb>5</gb>` that come next in a record. Returns their length.
    #[inline]
    pub fn take_leaves(&mut self, xml: &str) -> usize {
        if self.record_depth.is_none() || self.depth == MAX_NESTING {
            return 0;
        }
        let element = &mut self.elements[self.depth - 1];
        let mut rest = xml;
        while let start = rest.trim_start_matches([' ', '\t', '\n'])
            && let Some((name, text, after)) = split_leaf(start)
        {
            element.text.push_str(&rest[..rest.len() - start.len()]);
            element.add_leaf(name, text);
            rest = after;
        }
        xml.len() - rest.len()
    }

    pub fn start(&mut self, start: &BytesStart<'_>) -> Result<(), Refusal> {
        if self.elements.len() == self.depth {
            check_nesting(self.depth + 1)?;
            self.elements.push(Element::default());
        }
        self.elements[self.depth].reset(start.local_name().as_ref());
        self.depth += 1;
        if self.record_depth.is_none() && self.starts_record()? {
            self.record_depth = Some(self.depth);
            let open = &mut self.elements[..self.depth];
            open.iter_mut()
                .for_each(|element| element.leads_to_records = true);
            if let [.., parent, _] = open {
                parent.holds_records = true;
            }
        }
        let is_kept = self.record_depth.is_some()
            || matches!(&self.elements[..self.depth], [.., parent, element]
                if parent.is_kept && !parent.leads_to_records || self.parents.wants(&element.name));
        let element = &mut self.elements[self.depth - 1];
        element.is_kept = is_kept;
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
            Some(path) => path.leads_to(open),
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

    pub fn text(&mut self, text: &str) -> Result<(), Refusal> {
        let is_filled = || !trim_name(text).is_empty();
        match self.elements[..self.depth].last_mut() {
            Some(element) if self.record_depth.is_some() => element.text.push_str(text),
            Some(element) => {
                element.has_loose_text |= is_filled();
                if element.is_kept && !element.leads_to_records {
                    element.text.push_str(text);
                    Parents::check_size(element.size())?;
                }
            }
            None if is_filled() => return Err(damaged("there is text outside the root element")),
            None => {}
        }
        Ok(())
    }

    /// Entities that a DOCTYPE declares are never expanded: they can name other files, or explode.
    pub fn entity(&mut self, entity: &BytesRef<'_>) -> Result<(), Refusal> {
        if let Some(character) = entity.resolve_char_ref().map_err(damaged)? {
            return self.text(character.encode_utf8(&mut [0; 4]));
        }
        let name: &str = entity;
        self.text(resolve_xml_entity(name).ok_or_else(|| {
            Refusal::new(format!("`&{name:.40};` is not one of XML's own entities"))
        })?)
    }

    /// Closes an element. If it was a record, writes that to `json` and returns true.
    pub fn end(&mut self, json: &mut Vec<u8>) -> Result<bool, Refusal> {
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
            [.., element] if self.parents.awaits(self.depth - 1) => {
                if self.parents.wants(NAME_FIELD) {
                    element.add_leaf(NAME_FIELD, &element.name.clone());
                }
                json.clear();
                element.write_object(json)?;
                self.parents.end(self.depth - 1, json)?;
            }
            [.., parent, element] if element.is_kept && !element.leads_to_records => {
                parent.add_child(element)?;
                Parents::check_size(parent.size())?;
            }
            _ => {}
        }
        self.depth -= 1;
        Ok(is_record)
    }

    pub fn finish(&self) -> Result<(), Refusal> {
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
                    path.written,
                    listed(&self.names_passed)
                )))
            }
            _ => Ok(()),
        }
    }
}

/// The name and the text of an element without attributes, children or entities, and what follows it.
#[inline]
fn split_leaf(xml: &str) -> Option<(&str, &str, &str)> {
    let tag = xml.strip_prefix('<')?;
    let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
    let (name, rest) = tag.split_at(tag.bytes().position(|byte| !is_in_name(byte))?);
    let content = rest.strip_prefix('>').filter(|_| !name.is_empty())?;
    let (text, rest) = content.split_at(scan::first(content.as_bytes(), 0, any_of(*b"<&\r"))?);
    let after = rest
        .strip_prefix("</")?
        .strip_prefix(name)?
        .strip_prefix('>')?;
    Some((name, text, after))
}
