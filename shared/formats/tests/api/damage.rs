//! Every byte of a source is accounted for, or the source is refused.

use std::io::{self, Cursor, Read, Seek, SeekFrom};

use crate::support::{drain, file};
use crate::writers::{USAGE, gzip, usage_files, zip, zstd};

/// The files whose end shows: all but plain CSV and JSON Lines.
fn closed_files() -> Vec<(&'static str, Vec<u8>)> {
    let [(_, csv), _, closed @ ..] = usage_files();
    let (first, second) = (b"account,gb\nA,15\n", b"account,gb\nB,27\n");
    let packed = [
        ("u.csv.gz", gzip(&csv)),
        ("u.csv.zst", zstd(&csv)),
        ("u.zip", zip(&[("a.csv", first), ("b.csv", second)])),
    ];
    closed.into_iter().chain(packed).collect()
}

#[test]
fn a_file_that_is_cut_off_anywhere_is_refused() {
    for (name, bytes) in closed_files() {
        file(name).gives(&bytes, &USAGE);
        for len in 1..bytes.len() {
            let outcome = file(name).values(&bytes[..len]);
            assert!(
                outcome.as_ref().is_err_and(|refusal| !refusal.is_io),
                "{name} cut to {len}: {outcome:?}"
            );
        }
    }
}

#[test]
fn json_lines_that_are_cut_off_within_a_record_are_refused() {
    let [_, (name, bytes), ..] = usage_files();
    for len in 1..bytes.len() {
        let is_between_records = matches!(bytes[len - 1], b'}' | b'\n');
        assert_eq!(
            file(name).values(&bytes[..len]).is_ok(),
            is_between_records,
            "cut to {len}"
        );
    }
}

#[test]
fn bytes_after_the_end_refuse_the_file() {
    for (name, bytes) in closed_files() {
        for extra in [&b"C,3\n"[..], &[0; 8]] {
            let outcome = file(name).values([&bytes, extra].concat());
            assert!(outcome.is_err(), "{name} with {extra:?}: {outcome:?}");
        }
    }
}

#[test]
fn joined_files_are_read_whole_or_refused() {
    for (name, bytes) in closed_files() {
        match file(name).values(bytes.repeat(2)) {
            Ok(values) => assert_eq!(values, USAGE.repeat(2), "{name}"),
            Err(_) => assert!(["u.parquet", "u.xlsx", "u.zip"].contains(&name), "{name}"),
        }
    }
}

fn with_each_byte_changed(bytes: &[u8]) -> impl Iterator<Item = (usize, Vec<u8>)> {
    (0..bytes.len())
        .flat_map(|at| [(at, 0x01), (at, 0x82)])
        .map(|(at, bits)| {
            let mut changed = bytes.to_vec();
            changed[at] ^= bits;
            (at, changed)
        })
}

#[test]
fn a_changed_byte_under_a_checksum_changes_no_record() {
    let has_checksum = |name: &str| {
        ["gz", "zst", "zip", "xlsx"]
            .iter()
            .any(|end| name.ends_with(end))
    };
    for (name, bytes) in closed_files()
        .into_iter()
        .filter(|(name, _)| has_checksum(name))
    {
        for (at, changed) in with_each_byte_changed(&bytes) {
            if let Ok(values) = file(name).values(changed) {
                assert_eq!(values, USAGE, "{name} at {at}");
            }
        }
    }
}

/// Without a checksum a value can change unseen, but no record may vanish.
#[test]
fn a_changed_byte_elsewhere_loses_no_record() {
    let [_, _, json, xml, parquet, _] = usage_files();
    for (name, bytes) in [json, xml, parquet] {
        for (at, changed) in with_each_byte_changed(&bytes) {
            if let Ok(values) = file(name).values(changed) {
                assert_eq!(values.len(), USAGE.len(), "{name} at {at}: {values:?}");
            }
        }
    }
}

/// Storage that cannot read one of its bytes.
struct Failing(Cursor<Vec<u8>>, u64);

impl Read for Failing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.0.position();
        let count = self.0.read(buffer)?;
        if (start..self.0.position()).contains(&self.1) {
            return Err(io::Error::other("connection reset"));
        }
        Ok(count)
    }
}

impl Seek for Failing {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn a_failure_of_the_storage_is_not_blamed_on_the_file() {
    let long = (
        "u.csv",
        format!(
            "account,gb\n{}",
            format!("{},1\n", "A".repeat(999)).repeat(1500)
        )
        .into_bytes(),
    );
    for (name, bytes) in closed_files().into_iter().chain([long]) {
        let last = bytes.len() as u64 - 1;
        let outcome = file(name)
            .open(Failing(Cursor::new(bytes), last))
            .and_then(|reader| drain(reader, |_| ()));
        let refusal = outcome.unwrap_err();
        assert!(
            refusal.is_io && refusal.reason.ends_with("connection reset"),
            "{name}: {refusal}"
        );
    }
}

#[test]
fn a_refusal_is_final() {
    let mut reader = file("u.json").open(Cursor::new("[{}, oops, {}]")).unwrap();
    reader.next_record().unwrap();
    let refusal = reader.next_record().unwrap_err();
    assert_eq!(reader.next_record().unwrap_err(), refusal);
}
