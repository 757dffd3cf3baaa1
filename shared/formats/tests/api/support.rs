//! Ways to read a file, and to say briefly what came of it.

use std::io::Cursor;

use meterpost_formats::{Cell, FieldPath, InputOptions, Reader, Record, Refusal, Source, Wanted};

/// A file's name, the fields to read from it, and the settings.
pub struct Case {
    name: &'static str,
    wanted: Vec<Wanted>,
    options: InputOptions,
}

/// Reads the fields `account` and `gb`.
pub fn file(name: &'static str) -> Case {
    Case {
        name,
        wanted: wanted(&["account", "gb"]),
        options: InputOptions::default(),
    }
}

/// A path that ends in `?` is optional.
pub fn wanted(paths: &[&str]) -> Vec<Wanted> {
    let field = |path: &&str| Wanted {
        path: FieldPath::parse(path.trim_end_matches('?')).unwrap(),
        required: !path.ends_with('?'),
    };
    paths.iter().map(field).collect()
}

impl Case {
    pub fn fields(self, paths: &[&str]) -> Self {
        Self {
            wanted: wanted(paths),
            ..self
        }
    }

    pub fn with(mut self, set: impl FnOnce(&mut InputOptions)) -> Self {
        set(&mut self.options);
        self
    }

    pub fn records(self, path: &str) -> Self {
        self.with(|options| options.records = Some(path.into()))
    }

    pub fn columns(self, names: &[&str]) -> Self {
        self.with(|options| options.columns = Some(names.iter().map(|&name| name.into()).collect()))
    }

    pub fn open(&self, source: impl Source + 'static) -> Result<Reader, Refusal> {
        Reader::open(Box::new(source), self.name, &self.options, &self.wanted)
    }

    pub fn each<T>(
        &self,
        bytes: impl AsRef<[u8]>,
        look: impl FnMut(&Record) -> T,
    ) -> Result<Vec<T>, Refusal> {
        drain(self.open(Cursor::new(bytes.as_ref().to_vec()))?, look)
    }

    /// Each record's fields, joined by `|`, or its fault.
    pub fn values(&self, bytes: impl AsRef<[u8]>) -> Result<Vec<String>, Refusal> {
        self.each(bytes, |record| show(record, self.wanted.len()))
    }

    #[track_caller]
    pub fn gives(&self, bytes: impl AsRef<[u8]>, patterns: &[&str]) {
        assert_like(&self.values(bytes).unwrap(), patterns);
    }

    /// As [`gives`](Self::gives), with each record's place before it.
    #[track_caller]
    pub fn places(&self, bytes: impl AsRef<[u8]>, patterns: &[&str]) {
        let placed = self.each(bytes, |record| {
            let member = record
                .layout()
                .member
                .as_ref()
                .map(|member| format!("{member}:"));
            format!(
                "{}{} {}",
                member.unwrap_or_default(),
                record.line(),
                show(record, self.wanted.len())
            )
        });
        assert_like(&placed.unwrap(), patterns);
    }

    #[track_caller]
    pub fn refuses(&self, bytes: impl AsRef<[u8]>, pattern: &str) {
        let refusal = self.values(bytes).unwrap_err();
        assert!(!refusal.is_io, "{refusal}");
        assert_like(&[refusal.reason], &[pattern]);
    }
}

pub fn drain<T>(mut reader: Reader, mut look: impl FnMut(&Record) -> T) -> Result<Vec<T>, Refusal> {
    let mut seen = Vec::new();
    while let Some(record) = reader.next_record()? {
        seen.push(look(record));
    }
    Ok(seen)
}

pub fn show(record: &Record, slots: usize) -> String {
    if let Some(fault) = record.fault() {
        return format!("rejected: {fault}");
    }
    let cell = |slot| match record.get(slot) {
        Cell::Missing => "(missing)".to_owned(),
        Cell::Null => "(null)".to_owned(),
        Cell::Text(text) | Cell::Number(text) | Cell::Nested(text) => text.to_owned(),
        Cell::NotJson(text) => format!("(not JSON: {text})"),
        Cell::Bool(truth) => truth.to_string(),
        Cell::Instant(instant) => instant.to_string(),
        Cell::Civil(civil) => civil.to_string(),
    };
    (0..slots).map(cell).collect::<Vec<_>>().join("|")
}

/// The record as the logs and a replay get it: packed, and unpacked by a stored layout.
pub fn as_json(record: &Record) -> String {
    let (mut packed, mut json) = (Vec::new(), Vec::new());
    record.pack(&mut packed);
    let stored = postcard::to_stdvec(&**record.layout()).unwrap();
    postcard::from_bytes::<meterpost_formats::Layout>(&stored)
        .unwrap()
        .write_json(&packed, &mut json);
    String::from_utf8(json).unwrap()
}

/// `…` in a pattern stands for any text.
#[track_caller]
pub fn assert_like(found: &[String], patterns: &[&str]) {
    fn is_like(text: &str, pattern: &str) -> bool {
        match pattern.split_once('…') {
            None => text == pattern,
            Some((start, rest)) => text.strip_prefix(start).is_some_and(|text| {
                (0..=text.len())
                    .filter_map(|at| text.get(at..))
                    .any(|text| is_like(text, rest))
            }),
        }
    }
    assert!(
        found.len() == patterns.len()
            && found
                .iter()
                .zip(patterns)
                .all(|(text, pattern)| is_like(text, pattern)),
        "\n   found: {found:?}\nexpected: {patterns:?}"
    );
}
