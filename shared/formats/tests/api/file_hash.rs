//! What makes two files the same under `key: source`.

use std::io::{Cursor, Read};

use meterpost_formats::file_hash;

use crate::writers::{gzip, zip, zstd};

fn hash(bytes: impl Into<Vec<u8>>) -> blake3::Hash {
    let bytes = bytes.into();
    let (hash, mut source) = file_hash(Box::new(Cursor::new(bytes.clone()))).unwrap();
    let mut again = Vec::new();
    source.read_to_end(&mut again).unwrap();
    assert!(again == bytes);
    hash
}

#[test]
fn packing_and_line_ends_play_no_part() {
    // Long enough for line ends to fall on each side of a chunk's edge.
    for padding in 65_525..65_540 {
        let text = format!("a,b\n{},1\n\n2,3\n", "x".repeat(padding));
        let members = [("may.csv", text.as_bytes()), ("__MACOSX/._may.csv", b"x")];
        for copy in [
            text.clone().into(),
            text.trim_end().into(),
            format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")).into(),
            gzip(&text),
            zstd(gzip(&text)),
            zip(&members),
        ] {
            // Ledgers store this hash. If it changes, old usage is billed again.
            assert_eq!(hash(copy), blake3::hash(text.as_bytes()));
        }
    }
}

#[test]
fn other_rows_give_another_hash() {
    assert_ne!(hash("a\n1\n23\n"), hash("a\n12\n3\n"));
    assert_ne!(hash(gzip("a\n1\n")), hash(gzip("a\n2\n")));
}
