//! The first records of a file, by field.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail};
use meterpost_core::{DecimalMark, Fault, Moment, TimeReader, read_number};
use meterpost_formats::{
    FieldPath, NAME_FIELD, PARENT_FIELD, PATH_FIELD, Reader, Refusal, Wanted, partitions,
};
use serde_json::value::RawValue;

use super::reading::Reading;
use crate::input::InputFile;

const RECORDS_MAX: usize = 2000;
const BYTES_MAX: usize = 16 << 20;
const FIELDS_MAX: usize = 1000;
/// What exports write for no value.
const NULL_MARKERS: [&str; 6] = ["NULL", "null", "\\N", "n/a", "N/A", "#N/A"];
/// What names a value in a list of pairs.
const LABELS: [&str; 2] = ["key", "name"];
pub const DATE_FORMATS: [&str; 6] = [
    "DD/MM/YYYY",
    "MM/DD/YYYY",
    "DD.MM.YYYY",
    "MM.DD.YYYY",
    "DD-MM-YYYY",
    "MM-DD-YYYY",
];

pub struct Sample {
    pub reading: Reading,
    /// `records` does not apply to it.
    pub is_table: bool,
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
        let grandparent = format!("{PARENT_FIELD}.{PARENT_FIELD}");
        let around = [PATH_FIELD, NAME_FIELD, PARENT_FIELD, &grandparent];
        // All that lies around the records may be more than a reader keeps.
        Self::read_with(
            file,
            reading,
            &around[..if reading.records.is_some() { 4 } else { 1 }],
        )
        .or_else(|_| Self::read_with(file, reading, &around[..1]))
    }

    fn read_with(file: &InputFile, reading: &Reading, around: &[&str]) -> Result<Self> {
        let unreadable =
            |reason: &str| anyhow!("cannot read {}: {}", file.name, reading.as_options(reason));
        let refused = |refusal: Refusal| unreadable(&refusal.reason);
        let optional = |name: &&str| Wanted {
            path: FieldPath::parse(name).expect("it is not blank"),
            required: false,
        };
        let wanted: Vec<_> = around.iter().map(optional).collect();
        let mut reader = Reader::open(file.open()?, &file.name, &reading.options()?, &wanted)
            .map_err(refused)?;
        let mut sample = Self {
            reading: reading.clone(),
            is_table: !reader.layout().columns.is_empty(),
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
            if let Some(fault) = record.fault() {
                // Without that setting, other records may be misread.
                if fault.contains("`input.") {
                    return Err(unreadable(&format!("line {}: {fault}", record.line())));
                }
            } else {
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
        if !reading
            .records
            .as_ref()
            .is_some_and(|path| path.contains('*'))
        {
            sample
                .fields
                .retain(|field| !field.is_from_around() || !field.path.ends_with(NAME_FIELD));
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
                "the first row of {} holds values; name its columns with `--columns`",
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

    /// Of a list it takes each labelled value, or else the first item.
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
                if let Some(labelled) = labelled_values(&items) {
                    let mut labelled = labelled.iter();
                    return labelled
                        .try_for_each(|(step, value)| self.add(&format!("{path}{step}"), value));
                }
                return items
                    .first()
                    .map_or(Ok(()), |item| self.add(&format!("{path}[0]"), item));
            }
            b'"' => serde_json::from_str(json)?,
            b'n' => String::new(),
            _ => json.to_owned(),
        };
        if path == PATH_FIELD {
            return partitions(&text).try_for_each(|(name, value)| {
                self.add(
                    &format!("{path}.{name}"),
                    &serde_json::value::to_raw_value(&value)?,
                )
            });
        }
        if text.starts_with(['{', '['])
            && let Ok(embedded) = serde_json::from_str::<serde_json::Value>(&text)
        {
            return self.add(path, &serde_json::value::to_raw_value(&embedded)?);
        }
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

/// For items like `{"key": "team", "value": "web"}`, each step `[key=team].value` with its value.
fn labelled_values<'a>(items: &[&'a RawValue]) -> Option<BTreeMap<String, &'a RawValue>> {
    let labelled = items.iter().map(|item| {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(item.get()).ok()?;
        let [(label, text), (name, value)] = Vec::from_iter(members).try_into().ok()?;
        let text: String = serde_json::from_str(text.get()).ok()?;
        let is_pair =
            LABELS.contains(&label.to_lowercase().as_str()) && name.eq_ignore_ascii_case("value");
        (is_pair && !text.contains(']')).then(|| (format!("[{label}={text}].{name}"), value))
    });
    let labelled: BTreeMap<_, _> = labelled.collect::<Option<_>>()?;
    (labelled.len() == items.len()).then_some(labelled)
}

impl Field {
    /// Whether it is not the record's own, but its parent's or its file's.
    pub fn is_from_around(&self) -> bool {
        let first = self.path.split('.').next().unwrap_or_default();
        [PARENT_FIELD, NAME_FIELD, PATH_FIELD].contains(&first)
    }

    /// `SubAccountId`, `sub_account.id` and `tags[key=Sub account ID].value` have the same words.
    pub fn words(&self) -> Vec<String> {
        let label = self
            .path
            .rsplit_once(']')
            .and_then(|(start, _)| start.rsplit_once('='));
        let (mut spaced, mut previous) = (String::new(), ' ');
        for char in label.map_or(self.path.as_str(), |(_, label)| label).chars() {
            if char.is_uppercase() && previous.is_lowercase() {
                spaced.push(' ');
            }
            spaced.push(char);
            previous = char;
        }
        let words = spaced.split(|char: char| !char.is_alphabetic());
        words
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect()
    }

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
