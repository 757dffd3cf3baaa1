//! The first records of a file, by field.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail};
use meterpost_core::{DecimalMark, Fault, Moment, TimeReader, read_number};
use meterpost_formats::{Encoding, InputOptions, Reader};
use serde_json::value::RawValue;

use crate::exit::wrong_call;
use crate::input::InputFile;

const RECORDS_MAX: usize = 2000;
const BYTES_MAX: usize = 16 << 20;
const FIELDS_MAX: usize = 1000;
/// What exports write for no value.
const NULL_MARKERS: [&str; 6] = ["NULL", "null", "\\N", "n/a", "N/A", "#N/A"];
pub const DATE_FORMATS: [&str; 6] = [
    "DD/MM/YYYY",
    "MM/DD/YYYY",
    "DD.MM.YYYY",
    "MM.DD.YYYY",
    "DD-MM-YYYY",
    "MM-DD-YYYY",
];

/// The `input` settings that a file may need before it can be read at all.
#[derive(clap::Args)]
pub struct Reading {
    /// The file's encoding, if it is not UTF-8, such as windows-1252
    #[arg(long)]
    pub encoding: Option<String>,
    /// A workbook's sheet
    #[arg(long)]
    pub sheet: Option<String>,
    /// The path to the records in a JSON document, or the name of their XML element
    #[arg(long, value_name = "PATH")]
    pub records: Option<String>,
}

pub struct Sample {
    pub name: String,
    pub records: usize,
    pub fields: Vec<Field>,
}

#[derive(Default)]
pub struct Field {
    pub path: String,
    /// Trimmed, and without those that are empty or null.
    pub values: Vec<String>,
    pub null_markers: BTreeSet<&'static str>,
}

impl Sample {
    pub fn read(file: &InputFile, reading: &Reading) -> Result<Self> {
        let encoding = reading.encoding.as_ref().map(|label| {
            Encoding::named(label).ok_or_else(|| {
                wrong_call(format!(
                    "`{label}` is not an encoding; try windows-1252 or utf-16"
                ))
            })
        });
        let options = InputOptions {
            encoding: encoding.transpose()?,
            sheet: reading.sheet.clone(),
            records: reading.records.clone(),
            ..InputOptions::default()
        };
        // There is no configuration yet, so the settings that a refusal names are options here.
        let refused = |refusal: meterpost_formats::Refusal| {
            let options = ["encoding", "sheet", "records"].iter();
            let reason = options.fold(refusal.reason, |reason, name| {
                reason.replace(&format!("`input.{name}"), &format!("`--{name}"))
            });
            anyhow!("cannot read {}: {reason}", file.name)
        };
        let mut reader = Reader::open(file.open()?, &file.name, &options, &[]).map_err(refused)?;
        let mut sample = Self {
            name: file.name.clone(),
            records: 0,
            fields: Vec::new(),
        };
        for column in &reader.layout().columns {
            sample.field(column);
        }
        let mut bytes = 0;
        while sample.records < RECORDS_MAX
            && bytes < BYTES_MAX
            && let Some(record) = reader.next_record().map_err(refused)?
        {
            if record.fault().is_none() {
                let (mut packed, mut json) = (Vec::new(), Vec::new());
                record.pack(&mut packed);
                record.layout().write_json(&packed, &mut json);
                sample.add("", serde_json::from_slice(&json)?)?;
                (sample.records, bytes) = (sample.records + 1, bytes + json.len());
            }
        }
        if sample.records == 0 {
            bail!("{} has no usable records to learn from", file.name);
        }
        let is_value = |name: &str| read_number(name, None).is_ok() || moment(name, None).is_ok();
        if sample
            .fields
            .iter()
            .filter(|field| is_value(&field.path))
            .count()
            > 1
        {
            bail!(
                "the first row of {} holds values; give the sample a header, and then list its names in `input.columns`",
                file.name
            );
        }
        Ok(sample)
    }

    fn field(&mut self, path: &str) -> Option<&mut Field> {
        let known = self.fields.iter().position(|field| field.path == path);
        if known.is_none() && self.fields.len() < FIELDS_MAX {
            let path = path.into();
            return Some(self.fields.push_mut(Field {
                path,
                ..Field::default()
            }));
        }
        Some(&mut self.fields[known?])
    }

    /// Of a list it takes the first item.
    fn add(&mut self, path: &str, value: &RawValue) -> Result<()> {
        let json = value.get();
        let text = match json.as_bytes()[0] {
            b'{' => {
                let dot = if path.is_empty() { "" } else { "." };
                let members: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
                let mut members = members.iter();
                return members
                    .try_for_each(|(name, value)| self.add(&format!("{path}{dot}{name}"), value));
            }
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(json)?;
                return items
                    .first()
                    .map_or(Ok(()), |item| self.add(&format!("{path}[0]"), item));
            }
            b'"' => serde_json::from_str(json)?,
            b'n' => String::new(),
            _ => json.to_owned(),
        };
        let (text, Some(field)) = (text.trim(), self.field(path)) else {
            return Ok(());
        };
        match NULL_MARKERS.iter().find(|marker| **marker == text) {
            Some(marker) => drop(field.null_markers.insert(marker)),
            None if text.is_empty() => {}
            None => field.values.push(text.into()),
        }
        Ok(())
    }
}

impl Field {
    pub fn distinct(&self) -> usize {
        self.values.iter().collect::<BTreeSet<_>>().len()
    }

    /// A sample may hold bad rows, so nearly all is enough.
    fn mostly(&self, holds: impl Fn(&str) -> bool) -> bool {
        let holding = self.values.iter().filter(|value| holds(value)).count();
        holding > 0 && holding * 5 >= self.values.len() * 4
    }

    pub fn is_number(&self) -> bool {
        self.mostly(|value| !matches!(read_number(value, None), Err(Fault::Record(_))))
    }

    /// No value shows that this is the wrong decimal mark, or that one must be named.
    pub fn suits_mark(&self, mark: Option<DecimalMark>) -> bool {
        let mut numbers = self.values.iter().map(|value| read_number(value, mark));
        !numbers.any(|number| matches!(number, Err(Fault::Source(_))))
    }

    pub fn is_time(&self) -> bool {
        self.is_time_in(None)
            || DATE_FORMATS
                .iter()
                .any(|format| self.is_time_in(Some(format)))
    }

    pub fn is_time_in(&self, format: Option<&str>) -> bool {
        self.mostly(|value| moment(value, format).is_ok())
    }

    /// It reads as times, and no value has day and month the other way round.
    pub fn suits_format(&self, format: &str) -> bool {
        let mut moments = self.values.iter().map(|value| moment(value, Some(format)));
        self.is_time_in(Some(format))
            && !moments.any(|moment| matches!(moment, Err(Fault::Source(_))))
    }

    pub fn needs_zone(&self) -> bool {
        let mut moments = self.values.iter().map(|value| moment(value, None));
        !self.is_time_in(None)
            || moments.any(|moment| matches!(moment, Ok(Moment::Civil(_) | Moment::Day(_))))
    }
}

fn moment(text: &str, format: Option<&str>) -> Result<Moment, Fault> {
    let pattern = format.map(|format| {
        format
            .replace("DD", "%d")
            .replace("MM", "%m")
            .replace("YYYY", "%Y")
    });
    let reader = TimeReader {
        zone: None,
        format: pattern.as_deref(),
    };
    reader.moment(text)
}
