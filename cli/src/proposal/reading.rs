//! The `input` settings that a file may need before it can be read at all.

use anyhow::Result;
use meterpost_formats::{Encoding, InputOptions, Quote};

use super::yaml::scalar;
use crate::exit::wrong_call;

#[derive(Clone, clap::Args)]
pub struct Reading {
    /// The file's encoding, if it is not UTF-8, such as windows-1252
    #[arg(long)]
    encoding: Option<String>,
    /// A workbook's sheet
    #[arg(long)]
    sheet: Option<String>,
    /// The path to the records in a JSON or XML document
    #[arg(long, value_name = "PATH")]
    pub records: Option<String>,
    /// The names of the columns, if there is no header
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// What parts the cells, if it is not , ; | or a tab
    #[arg(long, value_name = "SIGN", value_parser = sign)]
    delimiter: Option<u8>,
    /// What encloses a cell
    #[arg(long, value_parser = ["\"", "'", "none"])]
    quote: Option<String>,
    /// What comes before a delimiter or a line break that is text
    #[arg(long, value_name = "SIGN", value_parser = sign)]
    escape: Option<u8>,
}

impl Reading {
    pub fn options(&self) -> Result<InputOptions> {
        let encoding = self.encoding.as_ref().map(|label| {
            Encoding::named(label).ok_or_else(|| {
                wrong_call(format!(
                    "`{label}` is not an encoding; try windows-1252 or utf-16"
                ))
            })
        });
        Ok(InputOptions {
            encoding: encoding.transpose()?,
            sheet: self.sheet.clone(),
            records: self.records.clone(),
            columns: self.columns.clone(),
            delimiter: self.delimiter,
            quote: match self.quote.as_deref() {
                Some("none") => Quote::None,
                Some("'") => Quote::Single,
                _ => Quote::Double,
            },
            escape: self.escape,
            ..InputOptions::default()
        })
    }

    /// Each setting's name, and its value as YAML if it is given.
    pub fn settings(&self) -> [(&'static str, Option<String>); 7] {
        let text = |value: &Option<String>| value.as_deref().map(scalar);
        let sign = |sign: Option<u8>| sign.map(|sign| scalar(&char::from(sign).to_string()));
        let list = |names: &Vec<String>| {
            let names: Vec<_> = names.iter().map(|name| scalar(name)).collect();
            format!("[{}]", names.join(", "))
        };
        [
            ("encoding", text(&self.encoding)),
            ("sheet", text(&self.sheet)),
            ("records", text(&self.records)),
            ("columns", self.columns.as_ref().map(list)),
            ("delimiter", sign(self.delimiter)),
            ("quote", text(&self.quote)),
            ("escape", sign(self.escape)),
        ]
    }

    /// There is no configuration yet, so the settings that a reason names are options here.
    pub fn as_options(&self, reason: &str) -> String {
        (self.settings().iter()).fold(reason.to_owned(), |reason, (name, _)| {
            reason
                .replace(&format!("`input.{name}:"), &format!("`--{name}"))
                .replace(&format!("`input.{name}"), &format!("`--{name}"))
        })
    }
}

fn sign(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" => Ok(b'\t'),
        &[sign] if !sign.is_ascii_alphanumeric() => Ok(sign),
        _ => Err("give one character that is no letter or digit"),
    }
}
