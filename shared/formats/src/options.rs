//! The `input` settings that decide how bytes become records.

use std::str::FromStr;

/// What is left unset is found from the file.
#[derive(Clone, Debug, Default)]
pub struct InputOptions {
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    pub quote: Quote,
    /// Makes the next character a part of its cell.
    pub escape: Option<u8>,
    pub encoding: Option<Encoding>,
    /// Names for the columns of a file that has no header, or of JSON rows that are lists.
    pub columns: Option<Vec<String>>,
    pub sheet: Option<String>,
    /// The path to the records in a JSON document, or the name of their XML element.
    pub records: Option<String>,
    /// Gives remarks and manifests as [framing](crate::Record::is_framing) in place of skipping them.
    /// Where a record's number is its key, ledgers have counted those too.
    pub counts_framing: bool,
}

/// What encloses a cell that holds a delimiter or a line break.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Quote {
    #[default]
    Double,
    Single,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    Json,
    Parquet,
    Avro,
    Xlsx,
    Xml,
}

impl Format {
    /// Every name that [`FromStr`] accepts.
    pub const NAMES: &[&str] = &[
        "csv", "tsv", "json", "jsonl", "ndjson", "parquet", "avro", "xlsx", "xml",
    ];
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "tsv" => Ok(Self::Tsv),
            "json" | "jsonl" | "ndjson" => Ok(Self::Json),
            "parquet" => Ok(Self::Parquet),
            "avro" => Ok(Self::Avro),
            "xlsx" => Ok(Self::Xlsx),
            "xml" => Ok(Self::Xml),
            _ => Err(format!(
                "`{name}` is not a format; use one of {}",
                Self::NAMES.join(", ")
            )),
        }
    }
}

/// A character encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(pub(crate) &'static encoding_rs::Encoding);

impl Encoding {
    /// Looks up a label of the WHATWG Encoding Standard, such as `windows-1252` or `shift_jis`.
    pub fn named(label: &str) -> Option<Self> {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).map(Self)
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::Csv => "CSV",
            Self::Tsv => "TSV",
            Self::Json => "JSON",
            Self::Parquet => "Parquet",
            Self::Avro => "Avro",
            Self::Xlsx => "XLSX",
            Self::Xml => "XML",
        })
    }
}
