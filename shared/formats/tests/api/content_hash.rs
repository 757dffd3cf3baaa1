//! What makes two records the same under `key: content`.

use meterpost_formats::Record;

use crate::support::file;
use crate::writers::{DATE_TIME, leaf, number, parquet, xlsx};

fn hash(bytes: impl AsRef<[u8]>) -> [u8; 16] {
    let hashes = file("u")
        .fields(&[])
        .each(bytes, Record::content_hash)
        .unwrap();
    assert_eq!(hashes.len(), 1);
    hashes[0]
}

/// Ledgers store these hashes. If this test fails, the change would bill old usage again.
#[test]
fn the_hash_never_changes() {
    let record = r#"{"Time":"2026-03-04T11:00:00.5+01:00","GB":2.50,"id":" 007 ","none":null,"c":{"l":[0,null,true,-1200]}}"#;
    let hashed: &[&[u8]] = &[
        b"\x01\0\0\0co\x2a\0\0\0",
        b"\x01\0\0\0la\x20\0\0\0n\x01\0\0\x000t\0\0\0\0t\x04\0\0\0truen\x07\0\0\0-12\x02\0\0\0",
        b"\x02\0\0\0gbn\x07\0\0\0+25\xff\xff\xff\xff",
        b"\x02\0\0\0idt\x03\0\0\x00007",
        b"\x04\0\0\0timed\x0b\0\0\0\xea\x07\x03\x04\x0a\0\0\0\x65\xcd\x1d",
    ];
    assert_eq!(
        hash(record),
        blake3::hash(&hashed.concat()).as_bytes()[..16]
    );
}

#[test]
fn the_hash_of_a_faulty_row_never_changes() {
    let hashes = file("u.csv")
        .each("account,gb\nA,1,2\n", Record::content_hash)
        .unwrap();
    assert_eq!(hashes[0], blake3::hash(b"\xffA,1,2").as_bytes()[..16]);
}

#[test]
fn a_record_has_one_hash_in_every_format() {
    let clean = hash("id,gb,time,paid,note\n007,2.5,2026-03-04T10:00:00Z,true,\n");
    let copies = [
        "Paid;GB;Time;ID \r\nTRUE;2,50;2026-03-04 10:00;\"007\"\r\n".into(),
        "id,gb,time,paid,note\n007,25E-01,2026-03-04T11:00:00.000+01:00,True,NULL\n".into(),
        r#"{"id":"\u003007","gb":2.500,"time":"2026-03-04T10:00:00Z","paid":true,"note":null}"#
            .into(),
        "<a><u id='007' paid='true'><gb>2.5</gb><time>2026-03-04T10:00:00Z</time><note/></u></a>"
            .into(),
        xlsx(&[
            &["id", "gb", "time", "paid"],
            &[
                "007",
                &number("2.5", 0),
                &number("46085.416666666664", DATE_TIME),
                r#"=t="b"><v>1</v>"#,
            ],
        ]),
        parquet(
            "required binary id; required int32 gb (DECIMAL(9,2)); required int64 time (TIMESTAMP(MILLIS,true)); required boolean paid;",
            &[
                leaf(&["007"]),
                leaf(&[250]),
                leaf(&[1772618400000_i64]),
                leaf(&[true]),
            ],
        ),
    ];
    for (index, copy) in copies.iter().enumerate() {
        assert_eq!(hash(copy), clean, "copy {index}");
    }
}

#[test]
fn records_that_differ_have_different_hashes() {
    let values = [
        r#""""#,
        "0",
        "7",
        "-7",
        "70",
        "0.7",
        "0.07",
        "7.07",
        r#""007""#,
        r#""+7""#,
        r#""7e1""#,
        r#""7.7.7""#,
        r#""x""#,
        r#""X""#,
        "[7]",
        "[[7]]",
        "[7,null]",
        "[null,7]",
        r#"{"a":7}"#,
        r#"null,"b":7"#,
        r#""x","b":"yz""#,
        r#""xy","b":"z""#,
        r#""2026-03-04""#,
        r#""2026-03-04T00:00:00.000000001Z""#,
        r#""2026-03-04T00:00:00+01:00""#,
        r#""2026-03-04-1""#,
    ];
    let hashes: std::collections::BTreeSet<_> = values
        .iter()
        .map(|value| hash(format!("{{\"a\":{value}}}")))
        .collect();
    assert_eq!(hashes.len(), values.len());
}

#[test]
fn an_accent_is_the_same_whether_composed_or_not() {
    assert_eq!(
        hash("café,n\nZürich,1\n"),
        hash("cafe\u{301},n\nZu\u{308}rich,1\n")
    );
}
