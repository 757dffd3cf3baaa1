//! Past a limit, a source is refused after little of it is read.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use meterpost_formats::file_hash;
use meterpost_formats::limits::{
    MAX_COLUMNS, MAX_EMPTY_LINES, MAX_FILE_BYTES, MAX_NESTING, MAX_PARQUET_FOOTER_BYTES,
    MAX_RECORD_BYTES, MAX_WORKBOOK_PART_BYTES, MAX_WRAPPERS,
};

use crate::support::{assert_like, drain, file};
use crate::writers::{USAGE_FIELDS, gzip, leaf, parquet, xlsx, zip};

/// A file of any length: a start, and then one byte over and over.
struct Huge {
    start: &'static str,
    filler: u8,
    len: u64,
    position: u64,
    bytes_read: Arc<AtomicU64>,
}

impl Read for Huge {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut start = self
            .start
            .as_bytes()
            .get(self.position as usize..)
            .unwrap_or_default();
        let from_start = start.read(buffer)?;
        buffer[from_start..].fill(self.filler);
        self.position += buffer.len() as u64;
        self.bytes_read
            .fetch_add(buffer.len() as u64, Ordering::Relaxed);
        Ok(buffer.len())
    }
}

impl Seek for Huge {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = if let SeekFrom::Start(position) = to {
            position
        } else {
            self.len
        };
        Ok(self.position)
    }
}

/// The reason, and how much was read to find it.
fn refusal_of(start: &'static str, filler: u8, len: u64) -> (String, u64) {
    let bytes_read = Arc::<AtomicU64>::default();
    let source = Huge {
        start,
        filler,
        len,
        position: 0,
        bytes_read: bytes_read.clone(),
    };
    let outcome = file("u")
        .open(source)
        .and_then(|reader| drain(reader, |_| ()));
    (
        outcome.unwrap_err().reason,
        bytes_read.load(Ordering::Relaxed),
    )
}

#[test]
fn a_file_that_is_too_large_is_refused_unread() {
    let (reason, bytes_read) = refusal_of("", b'x', MAX_FILE_BYTES + 1);
    assert_eq!(
        (reason.as_str(), bytes_read),
        ("the file is larger than the limit of 20 GiB; split it", 0)
    );
}

#[test]
fn a_record_without_an_end_is_refused_early() {
    for start in [
        "",
        "account,gb\nA,1\n",
        "account,gb\n\"",
        "{\"a\":\"",
        "[{\"a\":\"",
        "{}\n{oops",
        "<a><u>",
        "<a><u gb='",
        "<a><!--",
    ] {
        let (reason, bytes_read) = refusal_of(start, b'x', MAX_FILE_BYTES);
        assert_like(
            &[reason],
            &["the record at line … is larger than the limit of 1 MiB…"],
        );
        assert!(
            bytes_read < 2 * MAX_RECORD_BYTES as u64,
            "{start}: {bytes_read}"
        );
    }
}

#[test]
fn endless_empty_lines_are_refused_early() {
    let too_many = "there are more empty lines in a row than the limit of 2000000";
    for start in ["", "account,gb\nA,1\n", "{}", "["] {
        let (reason, bytes_read) = refusal_of(start, b'\n', MAX_FILE_BYTES);
        assert_eq!(reason, too_many);
        assert!(bytes_read < 2 * MAX_EMPTY_LINES, "{start}: {bytes_read}");
    }
    let lines = io::Cursor::new(gzip(vec![b'\n'; 2 * MAX_EMPTY_LINES as usize]));
    assert_eq!(file_hash(Box::new(lines)).err().unwrap().reason, too_many);
}

#[test]
fn a_record_may_reach_the_limit_but_not_pass_it() {
    let lengths = |name, text: String| {
        file(name)
            .fields(&["a"])
            .each(text, |record| record.fault().is_none())
    };
    for (name, before, after) in [("u.csv", "a\n", "\r\n"), ("u.json", "", "\n")] {
        let record = |len| {
            if name == "u.csv" {
                "x".repeat(len)
            } else {
                format!("{{\"a\":\"{}\"}}", "x".repeat(len - 8))
            }
        };
        assert_eq!(
            lengths(name, format!("{before}{}{after}", record(MAX_RECORD_BYTES))).unwrap(),
            [true]
        );
        assert!(
            lengths(
                name,
                format!("{before}{}{after}", record(MAX_RECORD_BYTES + 1))
            )
            .is_err()
        );
    }
    let long = "x".repeat(MAX_RECORD_BYTES + 1);
    file("u.parquet").refuses(
        parquet(USAGE_FIELDS, &[leaf(&[&long]), leaf(&[1])]),
        "the record at line 1 is larger…",
    );
    file("u.xlsx").refuses(
        xlsx(&[&["account", "gb"], &[&long]]),
        "the record at line 2 is larger…",
    );
    file("u.xlsx").refuses(
        xlsx(&[&[&long.repeat(9)]]),
        "a cell in `xl/sharedStrings.xml` is larger…",
    );
}

#[test]
fn nesting_is_limited() {
    let too_deep = "…deeper than the limit of 64 levels";
    let arrays = |depth| {
        format!(
            "{{\"a\":{}{}}}",
            "[".repeat(depth - 1),
            "]".repeat(depth - 1)
        )
    };
    file("u.json")
        .fields(&["a"])
        .gives(arrays(MAX_NESTING), &["[[…]]"]);
    file("u.json").refuses(arrays(MAX_NESTING + 1), too_deep);
    file("u.json").refuses(arrays(200_000), too_deep);
    file("u.json")
        .records("b")
        .refuses(arrays(200_000), too_deep);
    file("u.xml").refuses("<a>".repeat(200_000), too_deep);
    let groups = format!(
        "{} required int32 v; {}",
        "required group g {".repeat(MAX_NESTING),
        "}".repeat(MAX_NESTING)
    );
    file("u.parquet")
        .fields(&["g"])
        .refuses(parquet(&groups, &[leaf(&[1])]), too_deep);
    let in_a_cell = format!(
        "a\tb\n{{\"x\":{}1{}}}\t1\n",
        "{\"#text\":".repeat(20_000),
        "}".repeat(20_000)
    );
    file("u.tsv")
        .fields(&["a.x"])
        .gives(in_a_cell, &["(not JSON: …"]);
}

#[test]
fn columns_are_limited() {
    let too_wide = "…more columns than the limit of 4096";
    let each = |write: fn(usize) -> String| (0..=MAX_COLUMNS).map(write).collect::<String>();
    let commas = ",".repeat(MAX_COLUMNS - 2);
    file("u.csv").gives(format!("account,gb{commas}\nA,1{commas}\n"), &["A|1"]);
    file("u.csv").refuses(format!("account,gb{commas},\n"), too_wide);
    file("u.csv").refuses(format!("account,gb\nA,1{commas},\n"), too_wide);
    file("u.json").refuses(
        format!("{{{}\"z\":1}}", each(|n| format!("\"{n}\":1,"))),
        too_wide,
    );
    file("u.xlsx").refuses(
        xlsx(&[&[r#"=><v>1</v></c><c r="XFD1"><v>1</v>"#]]),
        too_wide,
    );
    let fields = each(|n| format!("required int32 c{n};"));
    file("u.parquet").refuses(
        crate::writers::parquet_groups(&fields, &[], parquet::basic::Compression::SNAPPY),
        too_wide,
    );
}

#[test]
fn wrappers_are_limited() {
    let wrapped = |layers| (0..layers).fold(b"account,gb\nA,1\n".to_vec(), |bytes, _| gzip(bytes));
    file("u").gives(wrapped(MAX_WRAPPERS), &["A|1"]);
    file("u").refuses(
        wrapped(MAX_WRAPPERS + 1),
        "…more layers than the limit of 4",
    );
}

/// Changes the unpacked size that the directory states for the archive's last member.
fn stating_size(mut archive: Vec<u8>, size: u32) -> Vec<u8> {
    let entry = archive
        .windows(4)
        .rposition(|bytes| bytes == b"PK\x01\x02")
        .unwrap();
    archive[entry + 24..][..4].copy_from_slice(&size.to_le_bytes());
    archive
}

#[test]
fn an_archive_is_held_to_the_sizes_that_it_states() {
    let archive = || zip(&[("a.csv", b"account,gb\nA,1\n")]);
    file("u.zip").refuses(
        stating_size(archive(), 2 << 30),
        "the file unpacks to more than 1024 MiB…",
    );
    file("u.zip").refuses(
        stating_size(archive(), 11),
        "…does not match its size and checksum",
    );
    file("u.xlsx").refuses(
        stating_size(xlsx(&[]), MAX_WORKBOOK_PART_BYTES as u32 + 1),
        "the workbook's `xl/sharedStrings.xml` is larger than the limit of 128 MiB…",
    );
}

#[test]
fn a_parquet_footer_is_limited() {
    let len = MAX_PARQUET_FOOTER_BYTES as u32 + 1;
    let bytes = [
        &b"PAR1"[..],
        &vec![0; len as usize],
        &len.to_le_bytes(),
        b"PAR1",
    ]
    .concat();
    file("u.parquet").refuses(
        bytes,
        "the Parquet footer is larger than the limit of 16 MiB…",
    );
}
