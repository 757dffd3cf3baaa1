//! Opens a source layer by layer, and reads the records of each file in it.

use std::io::{Cursor, Read};
use std::sync::Arc;

use crate::archive::Archive;
use crate::detect::{self, HEAD_BYTES, Signature, is_skipped};
use crate::limits::{MAX_FILE_BYTES, MAX_WRAPPERS, unpacked_bytes_for};
use crate::source::{Allowance, SharedFile, Source, StorageWatch, Stream, read_up_to};
use crate::text::Text;
use crate::{Format, InputOptions, Layout, Record, Refusal, Wanted, csv, json, parquet, xlsx, xml};

/// The records of one file in one format.
pub(crate) trait Rows: Send {
    /// Overwrites `record` with the next one, or returns false at the end.
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal>;
}

/// A file that is ready to be read, or `None` for one with nothing in it.
pub(crate) type Opened = Option<(Layout, Box<dyn Rows>)>;

/// Streams the records of a source.
pub struct Reader {
    options: InputOptions,
    wanted: Vec<Wanted>,
    watch: StorageWatch,
    allowance: Allowance,
    /// The archives that are being read, outermost first.
    archives: Vec<(Archive, Place)>,
    rows: Option<Box<dyn Rows>>,
    /// The archive member that is being opened or read.
    member: Option<String>,
    record: Record,
    skipped_members: u64,
    refusal: Option<Refusal>,
}

/// Where a file lies within the source.
#[derive(Default)]
struct Place {
    member: Option<String>,
    wrappers: usize,
}

impl Reader {
    /// Reads as far as the first header. `name` only helps to tell the format.
    pub fn open(
        source: Box<dyn Source>,
        name: &str,
        options: &InputOptions,
        wanted: &[Wanted],
    ) -> Result<Self, Refusal> {
        let watch = StorageWatch::default();
        let file = watch.blame(SharedFile::new(source, &watch).map_err(Refusal::from))?;
        if file.size() > MAX_FILE_BYTES {
            let gib = MAX_FILE_BYTES >> 30;
            return Err(Refusal::new(format!(
                "the file is larger than the limit of {gib} GiB; split it"
            )));
        }
        let mut reader = Self {
            options: options.clone(),
            wanted: wanted.to_vec(),
            watch,
            allowance: Allowance::new(unpacked_bytes_for(file.size())),
            archives: Vec::new(),
            rows: None,
            member: None,
            record: Record::default(),
            skipped_members: 0,
            refusal: None,
        };
        let opened = reader
            .enter(Box::new(file.clone()), Some(file), name, 0)
            .and_then(|()| reader.find_rows());
        reader.conclude(opened)?;
        Ok(reader)
    }

    /// The next record, or `None` once the whole source is accounted for. A refusal is final.
    pub fn next_record(&mut self) -> Result<Option<&Record>, Refusal> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        while let Some(rows) = &mut self.rows {
            let outcome = match rows.read(&mut self.record) {
                Ok(true) => return Ok(Some(&self.record)),
                Ok(false) => {
                    self.rows = None;
                    self.find_rows()
                }
                Err(refusal) => Err(refusal),
            };
            self.conclude(outcome)?;
        }
        Ok(None)
    }

    /// How many archive members so far were by-products, as [`is_skipped`] defines them.
    pub fn skipped_members(&self) -> u64 {
        self.skipped_members
    }

    /// The layout of the file that is being read. It is known even if the file has only a header.
    pub fn layout(&self) -> &Arc<Layout> {
        self.record.layout()
    }

    fn conclude(&mut self, outcome: Result<(), Refusal>) -> Result<(), Refusal> {
        let outcome = outcome.map_err(|refusal| match &self.member {
            Some(member) => Refusal {
                reason: format!("in `{member}`: {refusal}"),
                ..refusal
            },
            None => refusal,
        });
        self.watch
            .blame(outcome)
            .inspect_err(|refusal| self.refusal = Some(refusal.clone()))
    }

    /// Opens archive members until one has rows or none is left.
    fn find_rows(&mut self) -> Result<(), Refusal> {
        while self.rows.is_none()
            && let Some((archive, place)) = self.archives.last_mut()
        {
            self.member.clone_from(&place.member);
            match archive.next_member()? {
                None => drop(self.archives.pop()),
                Some(member) if is_skipped(&member.name) => self.skipped_members += 1,
                Some(member) => {
                    let wrappers = place.wrappers + 1;
                    self.member = Some(within(place.member.as_deref(), &member.name));
                    self.enter(member.stream, None, &member.name, wrappers)?;
                }
            }
        }
        Ok(())
    }

    /// Opens one layer. `file` has the same bytes as `stream`, where they can be had without a copy.
    fn enter(
        &mut self,
        mut stream: Stream,
        file: Option<SharedFile>,
        name: &str,
        wrappers: usize,
    ) -> Result<(), Refusal> {
        if wrappers > MAX_WRAPPERS {
            return Err(Refusal::new(format!(
                "the file is packed in more layers than the limit of {MAX_WRAPPERS}"
            )));
        }
        let mut head = Vec::new();
        if read_up_to(&mut stream, HEAD_BYTES, &mut head)? == 0 {
            return Ok(());
        }
        let stream: Stream = Box::new(Cursor::new(head.clone()).chain(stream));
        let seekable = |stream| file.map_or_else(|| SharedFile::spool(stream, &self.watch), Ok);
        let opened = match detect::signature(&head)? {
            packing @ (Signature::Gzip | Signature::Zstd) => {
                let unpacked = self.allowance.unpack(packing, stream)?;
                return self.enter(unpacked, None, name, wrappers + 1);
            }
            Signature::Zip => {
                let file = seekable(stream)?;
                let archive = Archive::open(&file, &self.allowance)?;
                if !archive.is_workbook()? {
                    self.archives.push((
                        archive,
                        Place {
                            member: self.member.clone(),
                            wrappers,
                        },
                    ));
                    return Ok(());
                }
                self.expect(Format::Xlsx)?;
                xlsx::open(file, archive, &self.options, &self.wanted)?
            }
            Signature::Parquet => {
                self.expect(Format::Parquet)?;
                parquet::open(seekable(stream)?, &self.wanted)?
            }
            Signature::None => self.open_text(stream, &head, name)?,
        };
        if let Some((mut layout, rows)) = opened {
            layout.member = match layout.member {
                Some(sheet) => Some(within(self.member.as_deref(), &sheet)),
                None => self.member.clone(),
            };
            self.record.set_layout(layout);
            self.rows = Some(rows);
        }
        Ok(())
    }

    fn expect(&self, found: Format) -> Result<(), Refusal> {
        match self.options.format {
            Some(stated) if stated != found => Err(wrong_format(&format!("is {found}"), stated)),
            _ => Ok(()),
        }
    }

    fn open_text(&self, stream: Stream, head: &[u8], name: &str) -> Result<Opened, Refusal> {
        let (options, wanted) = (&self.options, &self.wanted);
        let stated = options.format.or_else(|| detect::format_of_name(name));
        if let Some(binary @ (Format::Parquet | Format::Xlsx)) = stated {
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

fn within(outer: Option<&str>, name: &str) -> String {
    outer.map_or_else(|| name.to_owned(), |outer| format!("{outer}/{name}"))
}
