//! A value taken from another file.

use std::{fs::File, io::Cursor, path::Path};

use jiff::Timestamp;
use meterpost_formats::{Reader, Source};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    Compiler,
    source::{Row, Slot, Slots, Value},
};
use crate::{Fault, Input, Moment, Node, Settings, TableAddress, value::quoted};

const ROWS_MAX: usize = 500_000;
/// Of the values that are taken, which are all that is kept of a table.
const VALUE_BYTES_MAX: usize = 32 << 20;

pub struct Table {
    name: String,
    /// The source fields that are matched.
    fields: Vec<Slot>,
    when: When,
    /// Sorted by key, then by the start of validity.
    rows: Vec<TableRow>,
    /// `false` for one in S3, in the mapping that comes with the configuration.
    is_read: bool,
}

/// The time at which a row has to be valid.
enum When {
    Always,
    Start,
    Field(Slot),
}

struct TableRow {
    key: u128,
    from: Timestamp,
    /// The first instant at which the row no longer holds.
    until: Timestamp,
    /// The start of the last day, where `until` is a date.
    last_day: Option<Timestamp>,
    /// Of the rows with its key up to this one, the two that end last; a first row names itself
    /// twice. If any of them holds at a time after this one's start, these do.
    longest: [u32; 2],
    line: u64,
    value: Box<str>,
}

/// The columns that are read from a table.
struct Columns {
    slots: Slots,
    matched: Vec<Slot>,
    take: Slot,
    valid: Option<[Slot; 2]>,
}

impl Table {
    pub(super) fn compile(
        node: &Node,
        form: &Settings,
        required: bool,
        compiler: &mut Compiler,
    ) -> Option<Table> {
        let Compiler {
            stream,
            connection,
            has_start,
            slots,
            mistakes,
        } = compiler;
        let mut own = Slots::default();
        let take = form.require(
            "take",
            "name the table's column that holds the value",
            mistakes,
        );
        let take = take.and_then(|node| own.at(node, true, mistakes));
        let pairs = form.require("match", "write `{ TABLE_COLUMN: SOURCE_FIELD }`", mistakes)?;
        let (mut matched, mut fields) = (Vec::new(), Vec::new());
        for pair in pairs.entries(mistakes)? {
            matched.push(mistakes.check(pair, own.named(&pair.name, true))?);
            fields.push(slots.at(&pair.value, required, mistakes)?);
        }
        if matched.is_empty() {
            return mistakes.check(
                pairs,
                Err("`match` needs at least one `TABLE_COLUMN: SOURCE_FIELD`"),
            );
        }
        let (valid, when) = match form.get("valid").map(|valid| (valid, valid.items())) {
            None => {
                form.refuse("at", "applies only to a table with `valid`", mistakes);
                (None, When::Always)
            }
            Some((_, [from, until])) => {
                let when = match form.get("at") {
                    None if *has_start => When::Start,
                    _ => {
                        let at = form.require(
                            "at",
                            "name the source field that holds the time for `valid`",
                            mistakes,
                        )?;
                        When::Field(slots.at(at, true, mistakes)?)
                    }
                };
                (
                    Some([
                        own.at(from, true, mistakes)?,
                        own.at(until, true, mistakes)?,
                    ]),
                    when,
                )
            }
            Some((valid, _)) => {
                return mistakes.check(
                    valid,
                    Err("`valid` takes two of the table's columns, as in `[from, until]`"),
                );
            }
        };
        if let Some(decimal) = form.get("input").and_then(|input| input.get("decimal")) {
            mistakes.add(
                decimal,
                "`decimal` does not apply to a table; write its numbers with a point",
            );
        }
        for name in ["optional", "drop"] {
            if let Some(node) = form.get("input").and_then(|input| input.get(name)) {
                mistakes.add(
                    node,
                    format!("`{name}` belongs to the stream's `input`, not a table's"),
                );
            }
        }
        let mut input = Input::parse(form.get("input"), mistakes);
        input.timezone = input
            .timezone
            .or_else(|| connection.timezone.clone())
            .or_else(|| stream.input.timezone.clone());
        input.nulls.extend_from_slice(&stream.input.nulls);
        let (path, name) = (node.path(mistakes)?, node.as_text()?);
        let columns = Columns {
            slots: own,
            matched,
            take: take?,
            valid,
        };
        let mut is_read = true;
        let rows = if !TableAddress::is_meant(node) {
            File::open(&path)
                .map_err(|error| format!("{} cannot be read: {error}", path.display()))
                .and_then(|file| read_rows(Box::new(file), &path, &input, &columns))
        } else if let Some(content) = stream.table_contents.get(name) {
            // An export that failed must not send every record to the field's `default`.
            read_rows(
                Box::new(Cursor::new(content.clone())),
                &path,
                &input,
                &columns,
            )
            .and_then(|rows| {
                (!rows.is_empty())
                    .then_some(rows)
                    .ok_or("it has no rows".into())
            })
        } else {
            TableAddress::parse(node, mistakes)?;
            is_read = false;
            Ok(Vec::new())
        };
        let rows = mistakes.check(
            node,
            rows.map_err(|why| format!("the table {}: {why}", quoted(name))),
        )?;
        Some(Table {
            name: name.into(),
            fields,
            when,
            rows,
            is_read,
        })
    }

    /// The value of the one row that matches. `None` if there is no such row.
    pub fn find(
        &self,
        row: Row,
        start: Option<Timestamp>,
        key: &mut Vec<u8>,
    ) -> Result<Option<&str>, Fault> {
        if !self.is_read {
            let name = quoted(&self.name);
            return Err(Fault::Record(format!("the table {name} could not be read")));
        }
        let Some(key) = hash(row, &self.fields, key)? else {
            return Ok(None);
        };
        let time = self.time(row, start)?;
        let begun = (key, time.unwrap_or(Timestamp::MAX));
        let begun = &self.rows[..self
            .rows
            .partition_point(|row| (row.key, row.from) <= begun)];
        let Some(last) = begun.last().filter(|last| last.key == key) else {
            return Ok(None);
        };
        let [one, other] = last.longest;
        let candidates = [
            Some(one.min(other)),
            (one != other).then_some(one.max(other)),
        ];
        let mut matches = (candidates.into_iter().flatten())
            .map(|index| &self.rows[index as usize])
            .filter(|candidate| time.is_none_or(|time| time < candidate.until));
        match (matches.next(), matches.next()) {
            (Some(one), Some(other)) => Err(Fault::Record(format!(
                "lines {} and {} of the table {} both match {}",
                one.line,
                other.line,
                quoted(&self.name),
                self.sought(row, start)
            ))),
            (found, _) => Ok(found.map(|found| &*found.value)),
        }
    }

    fn time(&self, row: Row, start: Option<Timestamp>) -> Result<Option<Timestamp>, Fault> {
        match &self.when {
            When::Always => Ok(None),
            When::Start => start
                .map(Some)
                .ok_or_else(|| Fault::Record("the record has no start for `valid`".into())),
            When::Field(slot) => row.require(slot)?.time(row.input).map(Some),
        }
    }

    #[cold]
    pub fn no_match(&self, row: Row, start: Option<Timestamp>) -> Fault {
        Fault::Record(format!(
            "no row of the table {} matches {}",
            quoted(&self.name),
            self.sought(row, start)
        ))
    }

    fn sought(&self, row: Row, start: Option<Timestamp>) -> String {
        let values = self.fields.iter().map(|slot| match row.get(slot) {
            Ok(Some(value)) => format!("{} {}", slot.name, value.quoted()),
            _ => format!("nothing ({})", row.why_absent(slot)),
        });
        let when = self
            .time(row, start)
            .ok()
            .flatten()
            .map(|time| format!(" at {time}"));
        values.collect::<Vec<_>>().join(" and ") + &when.unwrap_or_default()
    }
}

/// `None` if one of the fields has no value: nothing matches nothing.
fn hash(row: Row, fields: &[Slot], key: &mut Vec<u8>) -> Result<Option<u128>, Fault> {
    key.clear();
    for slot in fields {
        let Some(value) = row.get(slot)? else {
            return Ok(None);
        };
        value.without_float_ending().push_key(key);
    }
    Ok(Some(xxh3_128(key)))
}

fn read_rows(
    file: Box<dyn Source>,
    path: &Path,
    input: &Input,
    columns: &Columns,
) -> Result<Vec<TableRow>, String> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut reader = Reader::open(file, &name, &input.options, &columns.slots.wanted)
        .map_err(|refusal| refusal.reason)?;
    let (mut rows, mut key, mut value_bytes) = (Vec::new(), Vec::new(), 0);
    while let Some(record) = reader.next_record().map_err(|refusal| refusal.reason)? {
        let row = read_row(Row::new(record, input), columns, &mut key)
            .map_err(|fault| format!("line {}: {}", record.line(), fault.into_reason()))?;
        value_bytes += row.as_ref().map_or(0, |row| row.value.len());
        rows.extend(row);
        if value_bytes > VALUE_BYTES_MAX {
            let mib = VALUE_BYTES_MAX >> 20;
            return Err(format!("its `take` column holds more than {mib} MiB"));
        }
        if rows.len() > ROWS_MAX {
            return Err(format!("it has more than {ROWS_MAX} rows"));
        }
    }
    rows.sort_unstable_by_key(|row| (row.key, row.from, row.line));
    // Some tables end a period on its last day, others on the first day of the next.
    for index in 1..rows.len() {
        let (key, from) = (rows[index].key, rows[index].from);
        let earlier = &mut rows[index - 1];
        if earlier.key == key && earlier.last_day == Some(from) && earlier.from < from {
            earlier.until = from;
        }
    }
    mark_longest(&mut rows);
    Ok(rows)
}

fn mark_longest(rows: &mut [TableRow]) {
    let mut longest = [0; 2];
    for index in 0..rows.len() {
        let [first, second] = longest;
        let outlasts = |other: u32| rows[index].until > rows[other as usize].until;
        let own = index as u32;
        if index == 0 || rows[index - 1].key != rows[index].key {
            longest = [own; 2];
        } else if outlasts(first) {
            longest = [own, first];
        } else if first == second || outlasts(second) {
            longest = [first, own];
        }
        rows[index].longest = longest;
    }
}

fn read_row(row: Row, columns: &Columns, key: &mut Vec<u8>) -> Result<Option<TableRow>, Fault> {
    if let Some(fault) = row.record.fault() {
        return Err(Fault::Record(fault.into()));
    }
    let Some(key) = hash(row, &columns.matched, key)? else {
        return Ok(None);
    };
    let value = row
        .get(&columns.take)?
        .map(|value| value.text(&mut String::new()).into())
        .unwrap_or_default();
    let mut found = TableRow {
        key,
        from: Timestamp::MIN,
        until: Timestamp::MAX,
        last_day: None,
        longest: [0; 2],
        line: row.record.line(),
        value,
    };
    let Some([from, until]) = &columns.valid else {
        return Ok(Some(found));
    };
    if let Some(from) = row.get(from)? {
        found.from = from.time(row.input)?;
    }
    if let Some(until) = row.get(until)? {
        found.until = until.time(row.input)?;
        if let Moment::Day(day) = row.input.times().moment(until.text(&mut String::new()))? {
            found.last_day = Some(found.until);
            found.until =
                Value::Time(Moment::Day(day.tomorrow().unwrap_or(day))).time(row.input)?;
        }
        if found.until < found.from {
            return Err(Fault::Record(format!(
                "the row ends ({}) before it starts",
                until.quoted()
            )));
        }
    }
    Ok(Some(found))
}
