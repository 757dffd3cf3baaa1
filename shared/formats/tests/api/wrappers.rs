//! Compression, archives, and the files that are skipped.

use std::io::{Cursor, Read};

use meterpost_formats::{Format, Record, file_hash, is_skipped};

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
        "export/_manifest.json",
        "export/manifest.json",
        "manifest",
        "unload_manifest",
    ] {
        assert!(is_skipped(name), "{name}");
    }
    for name in [
        "dt=05/May use+1.csv",
        "_may.csv",
        ".may.csv",
        "success.csv",
        "metadata.csv",
        "manifest.csv",
        "manifest/part-0",
        "part-00000",
    ] {
        assert!(!is_skipped(name), "{name}");
    }
}

#[test]
fn a_format_that_is_not_read_or_not_expected_is_named() {
    file("u.7z").refuses(b"7z\xbc\xaf", "the file is a 7-Zip archive; use CSV…");
    let as_csv = file("u.json").with(|options| options.format = Some(Format::Csv));
    as_csv.gives("account,gb\nA,1\n", &["A|1"]);
    as_csv.refuses(xlsx(&[]), "the file is XLSX, but `input.format`…says CSV");
}

#[test]
fn bzip2_and_xz_are_read_whole_or_refused() {
    const TEXT: &[u8] = b"account,gb\nA,15\nB,27\n";
    const XZ: &[u8] = b"\xfd7zXZ\x00\x00\x04\xe6\xd6\xb4F\x02\x00!\x01\x16\x00\x00\x00t/\xe5\xa3\x01\x00\x14account,gb\x0aA,15\x0aB,27\x0a\x00\x00\x00\x00LHV\xce}\x15\x9f\xcf\x00\x01-\x15/\x0bqm\x1f\xb6\xf3}\x01\x00\x00\x00\x00\x04YZ";
    let mut bzip2 = Vec::new();
    let mut encoder = bzip2::read::BzEncoder::new(TEXT, Default::default());
    encoder.read_to_end(&mut bzip2).unwrap();
    for (name, bytes) in [("u.csv.bz2", &bzip2[..]), ("u.csv.xz", XZ)] {
        file(name).gives(bytes, &USAGE);
        file(name).gives(bytes.repeat(2), &USAGE.repeat(2));
        let (hash, _) = file_hash(Box::new(Cursor::new(bytes.to_vec()))).unwrap();
        assert_eq!(hash, blake3::hash(TEXT));
        for len in 1..bytes.len() {
            assert!(
                file(name).values(&bytes[..len]).is_err(),
                "{name} cut to {len}"
            );
        }
        assert!(
            file(name).values([bytes, b"C,3\n"].concat()).is_err(),
            "{name}"
        );
    }
}

#[test]
fn a_manifest_is_skipped_but_keeps_its_part_in_numbers_and_hashes() {
    let members: [(&str, &[u8]); 3] = [
        ("_manifest.json", b"{\"parts\":1}\n"),
        ("a.csv", b"account,gb\nA,1\n"),
        ("manifest", b"{\"entries\":[{\"url\":\"a.csv\"}]}\n"),
    ];
    let bytes = zip(&members);
    file("u.zip").gives(&bytes, &["A|1"]);
    let mut reader = file("u.zip").open(Cursor::new(bytes.clone())).unwrap();
    while reader.next_record().unwrap().is_some() {}
    assert_eq!(reader.skipped_members(), 2);

    let counting = file("u.zip").with(|options| options.counts_framing = true);
    assert_eq!(
        counting.each(&bytes, Record::is_framing).unwrap(),
        [true, false]
    );
    let (hash, _) = file_hash(Box::new(Cursor::new(bytes))).unwrap();
    assert_eq!(hash, blake3::hash(&members.map(|member| member.1).concat()));
}
