//! XML. Each record's element is turned into a JSON object, and read as one.

mod element;
mod tree;
mod window;

use std::io::BufRead;

use quick_xml::events::Event;
use tree::{Tree, damaged};
use window::Window;

use crate::json::{ObjectReader, records_within};
use crate::layout::Layout;
use crate::options::{Encoding, InputOptions};
use crate::path::Wanted;
use crate::record::{Opened, Record, Rows};
use crate::refusal::Refusal;
use crate::text::Text;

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
    let rows = XmlRows {
        parser: quick_xml::Reader::from_reader(Window::new(text)),
        event: Vec::new(),
        tree: Tree::new(options.records.as_deref(), wanted),
        json: Vec::new(),
        objects: ObjectReader::new(wanted),
    };
    Some((Layout::default(), Box::new(rows)))
}

struct XmlRows {
    parser: quick_xml::Reader<Window>,
    event: Vec<u8>,
    tree: Tree,
    json: Vec<u8>,
    objects: ObjectReader,
}

enum Step {
    Other,
    RecordEnded,
    FileEnded,
}

impl Rows for XmlRows {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        loop {
            let parents = &mut self.tree.parents;
            if parents.is_wanted() && parents.release(&mut self.objects, record)? {
                break;
            }
            match self.step()? {
                Step::Other => continue,
                Step::FileEnded => return self.tree.finish().map(|()| false),
                Step::RecordEnded => {}
            }
            let json = str::from_utf8(&self.json).map_err(damaged)?;
            let line = self.parser.get_ref().record_line;
            if !self.tree.parents.is_wanted() {
                self.objects.read(json, line, record)?;
                break;
            }
            let name = self.tree.ended_name().to_owned();
            self.tree.parents.hold(self.tree.depth, line, &name, json)?;
        }
        record.take_text_for_elements(self.objects.wanted());
        if self.tree.path.is_none()
            && self.objects.lacks_required_fields(record)
            && let Some(path) = records_within(record.source(), self.objects.wanted(), false)
        {
            return Err(Refusal::new(format!(
                "the records seem to be the elements `{path}`; set `input.records` to say so"
            )));
        }
        Ok(true)
    }
}

impl XmlRows {
    #[inline]
    fn step(&mut self) -> Result<Step, Refusal> {
        let tree = &mut self.tree;
        if tree.record_depth.is_none() {
            self.parser.get_mut().start_record();
        }
        self.event.clear();
        let event = self.parser.read_event_into(&mut self.event);
        // After a tag the parser has read no further, so the text that follows can be taken from it.
        let is_tag = matches!(event, Ok(Event::Start(_) | Event::Empty(_) | Event::End(_)));
        let has_ended_record = match event {
            Ok(Event::Start(start)) => tree.start(&start).map(|()| false),
            Ok(Event::Empty(start)) => tree.start(&start).and_then(|()| tree.end(&mut self.json)),
            Ok(Event::End(_)) => tree.end(&mut self.json),
            Ok(Event::Text(text)) => tree.text(&text.xml10_content()).map(|()| false),
            Ok(Event::CData(text)) => tree.text(&text.xml10_content()).map(|()| false),
            Ok(Event::GeneralRef(entity)) => tree.entity(&entity).map(|()| false),
            Ok(Event::Eof) => return Ok(Step::FileEnded),
            Ok(_) => {
                tree.has_prolog = true;
                Ok(false)
            }
            Err(quick_xml::Error::Io(error)) => return Err(Refusal::from_read(&error)),
            Err(error) => Err(damaged(error)),
        };
        let window = self.parser.get_mut();
        match has_ended_record {
            Ok(true) => Ok(Step::RecordEnded),
            Ok(false) => {
                if is_tag {
                    window.consume(tree.take_leaves(window.unread()));
                }
                Ok(Step::Other)
            }
            Err(refusal) => Err(Refusal {
                reason: format!("line {}: {refusal}", window.line()),
                ..refusal
            }),
        }
    }
}
