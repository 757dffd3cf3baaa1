//! Reads the records of each file in a source.

use std::sync::Arc;

use crate::detect::{self, is_by_product, is_manifest};
use crate::layers::{Content, Layers, within};
use crate::layout::Layout;
use crate::limits::MAX_WRAPPERS;
use crate::options::{Format, InputOptions};
use crate::path::Wanted;
use crate::record::{Opened, Record, Rows, Supplied};
use crate::refusal::Refusal;
use crate::source::{Source, Stream};
use crate::text::Text;
use crate::{avro, csv, file_path, json, parquet, xlsx, xml};

/// Streams the records of a source.
pub struct Reader {
    name: String,
    options: InputOptions,
    wanted: Vec<Wanted>,
    layers: Layers,
    rows: Option<Box<dyn Rows>>,
    /// Of the file that is being read.
    path_fields: Vec<Supplied>,
    is_in_manifest: bool,
    record: Record,
    skipped_members: u64,
    refusal: Option<Refusal>,
}

impl Reader {
    /// Reads as far as the first header. `name` helps to tell the format, and gives `_path`.
    pub fn open(
        source: Box<dyn Source>,
        name: &str,
        options: &InputOptions,
        wanted: &[Wanted],
    ) -> Result<Self, Refusal> {
        let mut reader = Self {
            name: name.to_owned(),
            options: options.clone(),
            wanted: wanted.to_vec(),
            layers: Layers::new(source)?,
            rows: None,
            path_fields: Vec::new(),
            is_in_manifest: false,
            record: Record::default(),
            skipped_members: 0,
            refusal: None,
        };
        let opened = reader.find_rows();
        reader.conclude(opened)?;
        Ok(reader)
    }

    /// The next record, or `None` once the whole source is accounted for. A refusal is final.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<&Record>, Refusal> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        while let Some(rows) = &mut self.rows {
            let outcome = match rows.read(&mut self.record) {
                Ok(true) if self.record.is_framing() && !self.options.counts_framing => continue,
                Ok(true) => {
                    if self.is_in_manifest {
                        self.record.mark_as_framing();
                    }
                    for field in &self.path_fields {
                        self.record.supply(field);
                    }
                    return Ok(Some(&self.record));
                }
                Err(refusal) if !self.is_in_manifest => Err(refusal),
                Ok(false) | Err(_) => self.find_rows(),
            };
            self.conclude(outcome)?;
        }
        Ok(None)
    }

    /// How many archive members so far were by-products, as [`is_skipped`](crate::is_skipped) defines them.
    pub fn skipped_members(&self) -> u64 {
        self.skipped_members
    }

    /// The layout of the file that is being read. It is known even if the file has only a header.
    pub fn layout(&self) -> &Arc<Layout> {
        self.record.layout()
    }

    fn conclude(&mut self, outcome: Result<(), Refusal>) -> Result<(), Refusal> {
        let outcome = outcome.map_err(|refusal| match &self.layers.place.member {
            Some(member) => Refusal {
                reason: format!("in `{member}`: {refusal}"),
                ..refusal
            },
            None => refusal,
        });
        (self.layers.watch.blame(outcome))
            .inspect_err(|refusal| self.refusal = Some(refusal.clone()))
    }

    /// Opens files until one has rows or none is left.
    fn find_rows(&mut self) -> Result<(), Refusal> {
        self.rows = None;
        while self.rows.is_none() {
            let skips = |name: &str| {
                let is_skipped = detect::is_skipped(name);
                self.skipped_members += u64::from(is_skipped);
                is_by_product(name) || is_skipped && !self.options.counts_framing
            };
            let Some(content) = self.layers.next(skips)? else {
                break;
            };
            let member = self.layers.place.member.clone();
            self.is_in_manifest = member.as_deref().is_some_and(is_manifest);
            self.path_fields = file_path::fields(&self.name, member.as_deref(), &self.wanted);
            let opened = match self.open_file(content) {
                Err(_) if self.is_in_manifest => None,
                opened => opened?,
            };
            if let Some((mut layout, rows)) = opened {
                let is_column = |field: &Supplied| {
                    let path = self.wanted[field.slot].path.as_str();
                    layout.columns.iter().any(|column| column == path)
                };
                self.path_fields.retain(|field| !is_column(field));
                layout.member = match layout.member {
                    Some(sheet) => Some(within(member.as_deref(), &sheet)),
                    None => member,
                };
                self.record.set_layout(layout);
                self.rows = Some(rows);
            }
        }
        Ok(())
    }

    fn open_file(&mut self, content: Content) -> Result<Opened, Refusal> {
        let mut wanted = self.wanted.clone();
        for field in &self.path_fields {
            wanted[field.slot].required = false;
        }
        match content {
            Content::Text(head, stream) => self.open_text(stream, &head, &wanted),
            Content::Parquet(file) => {
                self.expect(Format::Parquet)?;
                parquet::open(file, &wanted)
            }
            Content::Avro(file) => {
                self.expect(Format::Avro)?;
                avro::open(file, &wanted)
            }
            Content::Zip(file, archive) if archive.is_workbook()? => {
                self.expect(Format::Xlsx)?;
                xlsx::open(file, archive, &self.options, &wanted)
            }
            Content::Zip(_, archive) => {
                self.layers.enter(archive);
                Ok(None)
            }
            Content::TooDeep => Err(Refusal::new(format!(
                "the file is packed in more layers than the limit of {MAX_WRAPPERS}"
            ))),
        }
    }

    fn expect(&self, found: Format) -> Result<(), Refusal> {
        match self.options.format {
            Some(stated) if stated != found => Err(wrong_format(&format!("is {found}"), stated)),
            _ => Ok(()),
        }
    }

    fn open_text(&self, stream: Stream, head: &[u8], wanted: &[Wanted]) -> Result<Opened, Refusal> {
        let options = &self.options;
        let name = self.layers.place.member.as_ref().unwrap_or(&self.name);
        let stated = options.format.or_else(|| detect::format_of_name(name));
        if let Some(binary @ (Format::Parquet | Format::Avro | Format::Xlsx)) = stated {
            return Err(wrong_format(
                &format!("does not start like {binary}"),
                binary,
            ));
        }
        let text = Text::new(
            stream,
            head,
            options.encoding.or_else(|| xml::declared_encoding(head)),
        )?;
        match stated.unwrap_or_else(|| detect::format_of_text(text.rest())) {
            Format::Json => json::open(text, options, wanted),
            Format::Xml => Ok(xml::open(text, options, wanted)),
            format => csv::open(text, format, options, wanted),
        }
    }
}

fn wrong_format(finding: &str, stated: Format) -> Refusal {
    Refusal::new(format!(
        "the file {finding}, but `input.format` or its name says {stated}"
    ))
}
