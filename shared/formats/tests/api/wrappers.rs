//! Compression, archives, and the files that are skipped.

use std::io::Cursor;

use meterpost_formats::{Format, is_skipped};

use crate::support::file;
use crate::writers::{USAGE, gzip, usage_files, xlsx, zip, zstd};

#[test]
fn every_format_is_read_in_every_wrapper_whatever_its_name() {
    for (name, bytes) in usage_files() {
        file(name).gives(&bytes, &USAGE);
        let zipped = zip(&[(name, &bytes)]);
        for packed in [
            gzip(&bytes),
            zstd(&bytes),
            gzip(gzip(&bytes)),
            zstd(&zipped),
            zip(&[("u.gz", &gzip(&bytes))]),
            zipped,
            bytes,
        ] {
            file("part-00000").gives(packed, &USAGE);
        }
    }
}

#[test]
fn every_member_of_a_stream_is_read() {
    let parts = ["account,gb\nA,1", "5\n", "", "B,27\n"];
    file("u.csv.gz").gives(parts.map(gzip).concat(), &USAGE);
    file("u.csv.zst").gives(parts.map(zstd).concat(), &USAGE);
}

#[test]
fn each_file_of_an_archive_has_its_own_format_and_place() {
    let inner = zip(&[("c.xlsx", &xlsx(&[&["account", "gb"], &["C", "3"]]))]);
    let bytes = zip(&[
        ("may/", b""),
        ("may/a.csv", b"account,gb\nA,1\n"),
        ("may/_SUCCESS", b""),
        ("may/empty.csv", b""),
        ("__MACOSX/may/._a.csv", b"\0\x05\x16\x07"),
        ("may/b.tsv", b"gb\taccount\n2\tB\n"),
        ("more.zip", &inner),
    ]);
    file("u.zip").places(
        &bytes,
        &[
            "may/a.csv:2 A|1",
            "may/b.tsv:2 B|2",
            "more.zip/c.xlsx/May:2 C|3",
        ],
    );
    let mut reader = file("u.zip").open(Cursor::new(bytes)).unwrap();
    while reader.next_record().unwrap().is_some() {}
    assert_eq!(reader.skipped_members(), 3);
    file("u.zip").gives(zip(&[]), &[]);
}

#[test]
fn a_member_that_is_no_usage_refuses_the_archive() {
    let bytes = zip(&[
        ("a.csv", b"account,gb\nA,1\n"),
        ("README.txt", b"Usage for May\n"),
    ]);
    file("u.zip").refuses(bytes, "in `README.txt`: there is no column…");
}

#[test]
fn only_listed_by_products_are_skipped() {
    for name in [
        "out/_SUCCESS",
        ".part-0.crc",
        "q.csv.metadata",
        "dt=05/",
        "dt=05_$folder$",
        "~$may.xlsx",
        "_temporary/0/part-0",
        "cur-Manifest.json",
    ] {
        assert!(is_skipped(name), "{name}");
    }
    for name in [
        "dt=05/May use+1.csv",
        "_may.csv",
        ".may.csv",
        "success.csv",
        "metadata.csv",
        "part-00000",
    ] {
        assert!(!is_skipped(name), "{name}");
    }
}

#[test]
fn a_format_that_is_not_read_or_not_expected_is_named() {
    file("u.bz2").refuses(b"BZh91AY&SY", "the file is compressed with bzip2; use CSV…");
    file("u.avro").refuses(b"Obj\x01", "the file is an Avro file…");
    let as_csv = file("u.json").with(|options| options.format = Some(Format::Csv));
    as_csv.gives("account,gb\nA,1\n", &["A|1"]);
    as_csv.refuses(xlsx(&[]), "the file is XLSX, but `input.format`…says CSV");
}
