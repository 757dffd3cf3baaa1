//! `meterpost.yaml`, and the files that it includes.

pub mod connection;
pub mod input;
pub mod limits;
pub mod location;
pub mod meter;
pub mod mistakes;
pub mod node;
mod references;
pub mod settings;
pub mod stream;
pub mod tests;
mod yaml;

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
};

use self::{
    connection::Connection,
    mistakes::{Mistakes, Place},
    node::{Entry, Node},
    settings::Settings,
    stream::Stream,
    tests::Test,
};
use crate::value::quoted;

pub(crate) const FILE_SETTINGS: &[&str] = &[
    "stack",
    "state",
    "include",
    "connections",
    "streams",
    "tests",
];
/// Each run's document names its vendor's other streams, and the ledger holds 400 KB of it.
const DECLARED_MAX: usize = 4_000;

/// Where a configuration's one ledger is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    Stack(String),
    State(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Config {
    pub path: PathBuf,
    pub home: Home,
    pub connections: Vec<Connection>,
    /// The connection of each is among `connections`.
    pub streams: Vec<Stream>,
    pub tests: Vec<Test>,
    files: Vec<PathBuf>,
}

impl Config {
    /// Reads as much as can be read, so that vendors can add their mistakes to the same report.
    /// The result is fit for nothing else unless `mistakes` stays empty.
    pub fn load(path: &Path, mistakes: &mut Mistakes) -> Config {
        let text = mistakes.check(&Place::new(path, 0), read(path));
        Config::build(path, text.as_deref(), mistakes)
    }

    /// Like `load`, for a file at `path` that holds `text`.
    pub fn parse(path: &Path, text: &str, mistakes: &mut Mistakes) -> Config {
        Config::build(path, Some(text), mistakes)
    }

    fn build(path: &Path, text: Option<&str>, mistakes: &mut Mistakes) -> Config {
        let before = mistakes.additions();
        let mut found = Declarations {
            files: vec![path.into()],
            ..Declarations::default()
        };
        let root = text.and_then(|text| found.add_file(path, text, mistakes));
        if text.is_some() && found.streams.is_empty() && mistakes.additions() == before {
            mistakes.add(
                &Place::new(path, 1),
                "`streams` is missing; a configuration needs at least one",
            );
        }
        for (what, declared) in [
            ("connections", &mut found.connections),
            ("streams", &mut found.streams),
        ] {
            if let Some(excess) = declared.get(DECLARED_MAX) {
                mistakes.add(
                    excess,
                    format!("a configuration has at most {DECLARED_MAX} {what}"),
                );
                declared.truncate(DECLARED_MAX);
            }
        }
        let connections: Vec<_> = found
            .connections
            .iter()
            .filter_map(|entry| Connection::parse(entry, mistakes))
            .collect();
        let mut streams: Vec<_> = found
            .streams
            .iter()
            .filter_map(|entry| Stream::parse(entry, &connections, mistakes))
            .collect();
        let stream_names = names(&found.streams);
        let tests = (found.tests.iter())
            .filter_map(|entry| Test::parse(entry, &stream_names, mistakes))
            .collect();
        references::check(
            &streams,
            &stream_names,
            &names(&found.connections),
            mistakes,
        );
        streams.retain(|stream| {
            connections
                .iter()
                .any(|connection| connection.name == stream.connection)
        });
        for table in streams
            .iter()
            .flat_map(Stream::all_settings)
            .flat_map(tables)
            .filter(|table| !location::TableAddress::is_meant(table))
            .filter_map(|table| table.path(&mut Mistakes::default()))
        {
            if !found.files.contains(&table) {
                found.files.push(table);
            }
        }
        let home = root
            .and_then(|root| home(&root, mistakes))
            .unwrap_or_else(|| Home::State(path.with_file_name(".meterpost")));
        Config {
            path: path.into(),
            home,
            connections,
            streams,
            tests,
            files: found.files,
        }
    }

    pub fn stream(&self, name: &str) -> Option<&Stream> {
        self.streams.iter().find(|stream| stream.name == name)
    }

    pub fn connection(&self, name: &str) -> Option<&Connection> {
        self.connections
            .iter()
            .find(|connection| connection.name == name)
    }

    /// The file itself, then its includes and tables: all that has to ship with a deploy.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }
}

/// The connections, streams and tests of a file and its includes.
#[derive(Default)]
struct Declarations {
    files: Vec<PathBuf>,
    connections: Vec<Entry>,
    streams: Vec<Entry>,
    tests: Vec<Entry>,
    /// By block and folded name, each one's place in its list.
    names: HashMap<(&'static str, String), usize>,
}

impl Declarations {
    fn add_file(&mut self, path: &Path, text: &str, mistakes: &mut Mistakes) -> Option<Settings> {
        let settings =
            Settings::open(&yaml::parse(path, text, mistakes)?, FILE_SETTINGS, mistakes)?;
        // Names that start with `x-` are a place for anchors.
        let own: Vec<_> = settings
            .unshared()
            .map(|entry| entry.name.as_str())
            .filter(|name| name.starts_with("x-"))
            .collect();
        settings.allow_only(&own, mistakes);
        for (name, declared) in [
            ("connections", &mut self.connections),
            ("streams", &mut self.streams),
            ("tests", &mut self.tests),
        ] {
            for entry in settings
                .get(name)
                .and_then(|node| node.entries(mistakes))
                .unwrap_or_default()
            {
                declare(name, entry, declared, &mut self.names, mistakes);
            }
        }
        for node in settings.get("include").map(Node::items).unwrap_or_default() {
            if let Some(included) = self.include(node, mistakes) {
                for name in ["stack", "state"] {
                    included.refuse(
                        name,
                        "belongs in the main file, not in an included one",
                        mistakes,
                    );
                }
            }
        }
        Some(settings)
    }

    fn include(&mut self, node: &Node, mistakes: &mut Mistakes) -> Option<Settings> {
        let path = node.path(mistakes)?;
        let text = mistakes.check(
            node,
            read(&path).map_err(|why| format!("{}: {why}", path.display())),
        )?;
        let real = path.canonicalize().ok();
        if self
            .files
            .iter()
            .any(|file| file.canonicalize().ok() == real)
        {
            return None;
        }
        self.files.push(path.clone());
        self.add_file(&path, &text, mistakes)
    }
}

fn read(path: &Path) -> Result<String, String> {
    fs::read_to_string(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => "there is no such file".into(),
        io::ErrorKind::InvalidData => "the file is not in UTF-8; save it in that encoding".into(),
        _ => format!("the file cannot be read: {error}"),
    })
}

/// Names become folders, markers and environment variables, where case and `-` can be lost.
fn declare(
    block: &'static str,
    entry: &Entry,
    declared: &mut Vec<Entry>,
    names: &mut HashMap<(&'static str, String), usize>,
    mistakes: &mut Mistakes,
) {
    check_name(&entry.name, entry, mistakes);
    let folded = entry.name.to_lowercase().replace('-', "_");
    let index = *names.entry((block, folded)).or_insert(declared.len());
    if let Some(first) = declared.get(index) {
        mistakes.add(
            entry,
            format!(
                "the name `{}` is taken by `{}` at {}",
                entry.name, first.name, first.place
            ),
        );
    } else {
        declared.push(entry.clone());
    }
}

fn check_name(name: &str, at: &impl AsRef<Place>, mistakes: &mut Mistakes) {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !(1..=64).contains(&name.len()) || !name.bytes().all(allowed) {
        mistakes.add(
            at,
            format!(
                "{} cannot be a name; use 1 to 64 of A-Z, a-z, 0-9, `_` and `-`",
                quoted(name)
            ),
        );
    }
}

fn names(entries: &[Entry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.name.as_str()).collect()
}

fn home(root: &Settings, mistakes: &mut Mistakes) -> Option<Home> {
    let Some(stack) = root.get("stack") else {
        return root.get("state")?.path(mistakes).map(Home::State);
    };
    root.refuse(
        "state",
        "excludes `stack`, as a configuration has one ledger; keep one of them",
        mistakes,
    );
    stack.read(
        "a stack's name: a letter, then letters, digits and `-`",
        mistakes,
        |name| {
            let fits = name.len() <= 128
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            (fits && name.starts_with(|first: char| first.is_ascii_alphabetic()))
                .then(|| Home::Stack(name.into()))
        },
    )
}

/// A form is a setting of a stream or charge (`id`), or an entry of one (`map`, `custom`, `params`).
fn tables(stream: &Settings) -> Vec<&Node> {
    let settings = stream.entries().iter().map(|entry| &entry.value);
    let entries = settings
        .clone()
        .filter_map(Node::as_map)
        .flatten()
        .map(|entry| &entry.value);
    let forms = settings
        .chain(entries)
        .filter(|form| form.get("match").and_then(Node::as_map).is_some());
    forms.filter_map(|form| form.get("table")).collect()
}
