//! Hashes of what a configuration says, so that a local copy can be held against the deployed one.
//! Comments, spacing, line endings and the files' places play no part.

use std::collections::BTreeMap;
use std::path::Path;

use meterpost_core::{Config, Entry, Mistakes, Node, Shape};
use meterpost_engine::{Error, Key, Result};

/// By stream. Each covers the stream's settings, its connection's, and its tables.
pub(crate) type Digests = BTreeMap<String, Key>;

pub(crate) fn digests(config: &Config) -> Result<Digests> {
    let mut files = BTreeMap::new();
    for path in config.files() {
        let mut bytes = std::fs::read(path)
            .map_err(|cause| Error::store(format_args!("read {}", path.display()), cause))?;
        bytes.retain(|byte| *byte != b'\r');
        files.insert(path.as_path(), Key::of("file", &[&bytes]));
    }
    let hasher = Hasher { files };
    let digests = config.streams.iter().map(|stream| {
        let connection = config.connection(&stream.connection);
        let shared = connection.map_or(&[][..], |connection| connection.settings.entries());
        let parts = [stream.settings.entries(), shared].map(|entries| hasher.entries(entries));
        (stream.name.clone(), joined("stream", parts))
    });
    Ok(digests.collect())
}

struct Hasher<'a> {
    files: BTreeMap<&'a Path, Key>,
}

impl Hasher<'_> {
    fn entries(&self, entries: &[Entry]) -> Key {
        let entries = entries.iter().map(|Entry { name, value, .. }| {
            let value = (self.table(name, value)).unwrap_or_else(|| self.node(value));
            Key::of("entry", &[name.as_bytes(), &value.0])
        });
        joined("map", entries)
    }

    fn table(&self, name: &str, value: &Node) -> Option<Key> {
        let path = (name == "table").then(|| value.path(&mut Mistakes::default()))??;
        self.files.get(path.as_path()).copied()
    }

    fn node(&self, node: &Node) -> Key {
        match &node.shape {
            Shape::Text(text) => Key::of("text", &[text.as_bytes()]),
            Shape::List(items) => joined("list", items.iter().map(|item| self.node(item))),
            Shape::Map(entries) => self.entries(entries),
        }
    }
}

fn joined(purpose: &str, parts: impl IntoIterator<Item = Key>) -> Key {
    let bytes: Vec<u8> = parts.into_iter().flat_map(|part| part.0).collect();
    Key::of(purpose, &[&bytes])
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAIN: &str = "\
connections:
  billing: { type: zuora, timezone: UTC }
  other: { type: zuora }
streams:
  calls:
    connection: billing
    key: content
    map: { UOM: { table: units.csv, match: { metric: metric }, take: unit } }
  seats: { connection: other, key: content, map: { Quantity: { from: seats, divide: 10 } } }
";
    const TABLE: &str = "metric,unit\ncall,Each\n";

    fn digests_of(main: &str, table: &str) -> Digests {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("main.yaml"), main).unwrap();
        std::fs::write(folder.path().join("units.csv"), table).unwrap();
        let mut mistakes = Mistakes::default();
        let config = Config::load(&folder.path().join("main.yaml"), &mut mistakes);
        assert!(mistakes.is_empty(), "{mistakes}");
        digests(&config).unwrap()
    }

    #[test]
    fn a_streams_digest_changes_with_its_meaning_and_with_nothing_else() {
        let before = digests_of(MAIN, TABLE);
        let changed = |main: &str, table: &str| {
            let mut after = digests_of(main, table);
            after.retain(|stream, digest| before[stream] != *digest);
            Vec::from_iter(after.into_keys()).join(" ")
        };
        let restyled = format!("# Usage\n{MAIN}").replace("UTC", "'UTC'");
        assert_eq!(changed(&restyled, &TABLE.replace('\n', "\r\n")), "");
        assert_eq!(changed(&MAIN.replace("10", "100"), TABLE), "seats");
        assert_eq!(changed(&MAIN.replace("UTC", "Asia/Tokyo"), TABLE), "calls");
        assert_eq!(changed(MAIN, &TABLE.replace("Each", "Call")), "calls");
    }
}
