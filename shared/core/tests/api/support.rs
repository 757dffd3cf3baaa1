//! A small vendor, and ways to run a configuration against it.

use std::{fs, io::Cursor, path::Path};

use jiff::Timestamp;
use meterpost_core::{
    Config, CustomRule, Digits, FieldSpec, Mapped, Mapping, Mistakes, Role, Schema, Verdict,
    write_time,
};
use meterpost_formats::Reader;

pub fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

pub fn vendor() -> Schema {
    let digits = Digits {
        integer: Some(13),
        fraction: Some(9),
        chars: Some(16),
    };
    let no_pipes = |text: &str| {
        if text.contains('|') {
            Err("holds a `|`".into())
        } else {
            Ok(())
        }
    };
    Schema {
        fields: vec![
            FieldSpec::text("AccountId").role(Role::Account),
            FieldSpec::text("Account").max_chars(16).role(Role::Account),
            FieldSpec::text("Plan").role(Role::Identity),
            FieldSpec::text("Unit").role(Role::Unit),
            FieldSpec::decimal("Quantity", digits)
                .required()
                .role(Role::Quantity),
            FieldSpec::time("Start").required().role(Role::Start),
            FieldSpec::time("End").role(Role::End),
            FieldSpec::text("Note").check(no_pipes),
            FieldSpec::text("Marker").role(Role::Marker),
        ],
        one_of: vec![vec!["AccountId".into(), "Account".into()]],
        custom: Some(CustomRule {
            suffix: "__c",
            ..CustomRule::default()
        }),
        ..Schema::default()
    }
}

/// One stream, whose `Account`, `Quantity` and `Start` are constants unless the case maps them.
pub struct Case {
    settings: Vec<String>,
    forms: Vec<String>,
    tables: Vec<(&'static str, String)>,
    pub schema: Schema,
}

pub fn map(forms: &str) -> Case {
    let forms = forms.lines().map(|line| line.trim().to_owned()).collect();
    Case {
        settings: Vec::new(),
        forms,
        tables: Vec::new(),
        schema: vendor(),
    }
}

impl Case {
    pub fn with(mut self, setting: &str) -> Case {
        self.settings.push(setting.into());
        self
    }

    pub fn table(mut self, name: &'static str, content: &str) -> Case {
        self.tables.push((name, content.into()));
        self
    }

    fn yaml(&self) -> String {
        let block = |given: &[String], defaults: &[&str], indent: &str| -> String {
            let is_given = |line: &&str| {
                given
                    .iter()
                    .any(|own| own.split(':').next() == line.split(':').next())
            };
            let lines = given
                .iter()
                .map(String::as_str)
                .chain(defaults.iter().copied().filter(|line| !is_given(line)));
            lines.map(|line| format!("{indent}{line}\n")).collect()
        };
        let constants = [
            "Account: {value: A}",
            "Quantity: {value: 1}",
            "Start: {value: 2026-03-04T10:00:00Z}",
        ];
        let mut yaml =
            "connections:\n  c: {type: test, timezone: Europe/Berlin}\nstreams:\n  s:\n".to_owned();
        yaml += &block(&self.settings, &["connection: c", "key: content"], "    ");
        if !self.forms.is_empty() {
            yaml += &format!("    map:\n{}", block(&self.forms, &constants, "      "));
        }
        yaml
    }

    pub fn compile(&self) -> Result<(Config, Mapping), String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in &self.tables {
            fs::write(folder.path().join(name), content).unwrap();
        }
        let mut mistakes = Mistakes::default();
        let config = Config::parse(
            &folder.path().join("meterpost.yaml"),
            &self.yaml(),
            &mut mistakes,
        );
        let mapping = config.stream("s").and_then(|stream| {
            Mapping::compile(stream, &config.connections[0], &self.schema, &mut mistakes)
        });
        if mistakes.is_empty() {
            Ok((config, mapping.unwrap()))
        } else {
            Err(mistakes.to_string())
        }
    }

    pub fn mistakes(&self) -> String {
        self.compile().map(drop).unwrap_err()
    }

    /// What `look` sees of each record. The source is JSON Lines if it starts with `{`, or else CSV.
    pub fn each<T>(
        &self,
        source: &str,
        mut look: impl FnMut(Verdict, &Mapped) -> T,
    ) -> Result<Vec<T>, String> {
        let (config, mapping) = self.compile().unwrap();
        let name = if source.starts_with('{') {
            "usage.jsonl"
        } else {
            "usage.csv"
        };
        let file = Box::new(Cursor::new(source.to_owned()));
        let options = &config.streams[0].input.options;
        let mut reader = Reader::open(file, name, options, mapping.wanted())
            .map_err(|refusal| refusal.reason)?;
        let mut mapper = mapping.mapper(time("2026-12-01T00:00:00Z"));
        let mut seen = Vec::new();
        while let Some(record) = reader.next_record().map_err(|refusal| refusal.reason)? {
            mapper.begin(record);
            while let Some(verdict) = mapper.next(record) {
                seen.push(look(verdict, mapper.mapped()));
            }
        }
        Ok(seen)
    }

    /// Each record's `field` (`*` is all members), or its verdict.
    pub fn run(&self, field: &str, source: &str) -> Vec<String> {
        let outcome = |verdict, mapped: &Mapped| match verdict {
            Verdict::Mapped => show(field, mapped),
            Verdict::Filtered => "filtered".into(),
            Verdict::Rejected(why) => format!("rejected: {why}"),
            Verdict::Refused(why) => format!("refused: {why}"),
        };
        self.each(source, outcome).unwrap()
    }

    /// Each pair is a value of the source field `v`, and the outcome that `field` then has.
    #[track_caller]
    pub fn check(&self, field: &str, pairs: &[(&str, &str)]) {
        let rows = pairs
            .iter()
            .map(|(value, _)| format!("1,\"{}\"\n", value.replace('"', "\"\"")));
        let outcomes = self.run(field, &format!("n,v\n{}", rows.collect::<String>()));
        assert_like(
            &outcomes,
            &pairs
                .iter()
                .map(|&(_, outcome)| outcome)
                .collect::<Vec<_>>(),
        );
    }
}

fn show(field: &str, mapped: &Mapped) -> String {
    let mut out = Vec::new();
    match field {
        "*" => mapped.write_members(&mut out),
        "Quantity" => mapped.quantity().unwrap().write(&mut out),
        "Start" => write_time(mapped.start().unwrap(), &mut out),
        _ => out.extend(mapped.text(field).unwrap_or("none").bytes()),
    }
    String::from_utf8(out).unwrap()
}

/// `…` in a pattern stands for any text.
#[track_caller]
pub fn assert_like(found: &[impl AsRef<str>], patterns: &[&str]) {
    let found: Vec<_> = found.iter().map(AsRef::as_ref).collect();
    assert_eq!(found.len(), patterns.len(), "{found:#?}");
    for (text, pattern) in found.iter().zip(patterns) {
        let like = regex::Regex::new(&format!(
            "(?s)^{}$",
            regex::escape(pattern).replace('…', ".*")
        ))
        .unwrap();
        assert!(
            like.is_match(text),
            "\n   found: {text}\nexpected: {pattern}"
        );
    }
}

/// Loads `yaml` as a vendor without settings of its own would.
pub fn load(yaml: &str) -> (Config, Vec<String>) {
    let mut mistakes = Mistakes::default();
    let config = Config::parse(Path::new("m.yaml"), yaml, &mut mistakes);
    config
        .connections
        .iter()
        .for_each(|connection| connection.settings.allow_only(&["url"], &mut mistakes));
    config
        .streams
        .iter()
        .for_each(|stream| stream.settings.allow_only(&[], &mut mistakes));
    (config, mistakes.iter().map(ToString::to_string).collect())
}
