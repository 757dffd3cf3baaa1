//! Streams records out of usage files: CSV, JSON, Parquet, Avro, XLSX and XML, plain or compressed.
//!
//! Every byte of a source is accounted for: it ends up in a [`Record`], which may carry a fault,
//! or the source gets a [`Refusal`]. A refusal can come as late as the last byte, so act on no
//! record until [`Reader::next_record`] has returned `None`.
//!
//! ```
//! use meterpost_formats::{Cell, FieldPath, InputOptions, Reader, Wanted};
//!
//! let file = std::io::Cursor::new("May usage\nAccount;GB\n004217;2.5\n");
//! let wanted = [Wanted { path: FieldPath::parse("account")?, required: true }];
//! let mut reader = Reader::open(Box::new(file), "may.csv", &InputOptions::default(), &wanted)?;
//! let record = reader.next_record()?.expect("one row");
//! assert_eq!((record.line(), record.get(0)), (3, Cell::Text("004217")));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod accents;
mod archive;
mod avro;
mod cell;
mod content_hash;
mod csv;
mod detect;
mod file_hash;
mod file_path;
mod header;
mod json;
mod json_text;
mod layers;
mod layout;
pub mod limits;
mod options;
mod parquet;
mod path;
mod queue;
mod reader;
mod record;
mod refusal;
mod scan;
mod source;
mod split;
mod steady_file;
mod text;
mod typed;
mod utf8_guard;
mod xlsx;
mod xml;

pub use accents::composed;
pub use cell::Cell;
pub use detect::is_skipped;
pub use file_hash::{file_hash, path_hash};
pub use file_path::{PATH_FIELD, partitions, reads_path};
pub use json::{JsonRecords, NAME_FIELD, PARENT_FIELD, message_records};
pub use json_text::{MemberTexts, ObjectWriter, members_of, text_of, write_text};
pub use layout::{EXTRA_CELLS_MEMBER, FAULT_MEMBER, Layout, Packing, TEXT_MEMBER};
pub use options::{Encoding, Format, InputOptions, Quote};
pub use path::{FieldPath, Wanted};
pub use reader::Reader;
pub use record::Record;
pub use refusal::Refusal;
pub use source::Source;
pub use steady_file::{SteadyFile, ensure_unchanged};
