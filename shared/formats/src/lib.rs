//! Streams records out of usage files: CSV, JSON, Parquet, XLSX and XML, plain or compressed.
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
mod content_hash;
mod csv;
mod detect;
mod file_hash;
mod header;
mod json;
mod layout;
pub mod limits;
mod options;
mod parquet;
mod path;
mod reader;
mod record;
mod refusal;
mod source;
mod text;
mod utf8_guard;
mod xlsx;
mod xml;

pub use accents::composed;
pub use detect::is_skipped;
pub use file_hash::file_hash;
pub use json::{JsonRecords, message_records};
pub use layout::{EXTRA_CELLS_MEMBER, FAULT_MEMBER, Layout, Packing, TEXT_MEMBER};
pub use options::{Encoding, Format, InputOptions};
pub use path::{FieldPath, Wanted};
pub use reader::Reader;
pub use record::{Cell, Record};
pub use refusal::Refusal;
pub use source::Source;
