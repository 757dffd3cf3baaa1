//! Parquet files.

use meterpost_formats::Record;
use parquet::basic::Compression;

use crate::support::{Case, as_json, file, show};
use crate::writers::{USAGE_FIELDS, leaf, parquet, parquet_groups};

fn table() -> Case {
    file("u.parquet")
}

#[test]
fn a_value_reads_as_its_type_means_it() {
    let spark_time = (2_461_104_i128 << 64 | 36_000_000_000_001).to_string();
    for (field, stored, meant) in [
        ("int32 v (DECIMAL(9,2))", "750", "7.50"),
        ("int64 v (DECIMAL(18,4))", "-5", "-0.0005"),
        (
            "fixed_len_byte_array(16) v (DECIMAL(38,9))",
            "12345678901123456789",
            "12345678901.123456789",
        ),
        ("fixed_len_byte_array(16) v (DECIMAL(38,0))", "-12", "-12"),
        ("int64 v", "9007199254740993", "9007199254740993"),
        ("int64 v (INTEGER(64,false))", "-1", "18446744073709551615"),
        ("int32 v (INTEGER(32,false))", "-1", "4294967295"),
        ("float v", "0.1", "0.1"),
        ("double v", "8e-7", "0.0000008"),
        ("double v", "NaN", "NaN"),
        ("boolean v", "true", "true"),
        ("binary v", "004217", "004217"),
        ("fixed_len_byte_array(2) v", "255", "0x00ff"),
        ("fixed_len_byte_array(2) v (FLOAT16)", "65", "2.5"),
        ("fixed_len_byte_array(2) v (FLOAT16)", "26158", "0.1"),
        ("fixed_len_byte_array(2) v (FLOAT16)", "65403", "65504"),
        (
            "fixed_len_byte_array(16) v (UUID)",
            "255",
            "00000000-0000-0000-0000-0000000000ff",
        ),
        (
            "int64 v (TIMESTAMP(MILLIS,true))",
            "1772618400123",
            "2026-03-04T10:00:00.123Z",
        ),
        (
            "int64 v (TIMESTAMP(MICROS,true))",
            "1772618400123456",
            "2026-03-04T10:00:00.123456Z",
        ),
        (
            "int64 v (TIMESTAMP(NANOS,true))",
            "1772618400123456789",
            "2026-03-04T10:00:00.123456789Z",
        ),
        (
            "int64 v (TIMESTAMP(MILLIS,true))",
            "-1",
            "1969-12-31T23:59:59.999Z",
        ),
        (
            "int64 v (TIMESTAMP(MICROS,false))",
            "1772618400000000",
            "2026-03-04T10:00:00",
        ),
        (
            "int64 v (TIMESTAMP_MILLIS)",
            "1772618400000",
            "2026-03-04T10:00:00Z",
        ),
        ("int96 v", &spark_time, "2026-03-04T10:00:00.000000001Z"),
        ("int32 v (DATE)", "20516", "2026-03-04T00:00:00"),
        ("int32 v (DATE)", "2932896", "9999-12-31T00:00:00"),
        ("int32 v (DATE)", "2147483647", "#DATE(…)"),
        ("int32 v (TIME(MILLIS,true))", "36000000", "10:00:00"),
    ] {
        let bytes = parquet(
            &format!("optional {field};"),
            &[leaf(&[stored]).defined(&[0, 1])],
        );
        table().fields(&["v"]).gives(bytes, &["(null)", meant]);
    }
}

#[test]
fn structs_lists_and_maps_become_json() {
    let bytes = parquet(
        "optional group c { optional binary id (STRING); required int32 n; }
         optional group ids (LIST) { repeated group list { optional int32 element; } }
         optional group tags (MAP) { repeated group key_value { required binary key (STRING); optional binary value (STRING); } }
         repeated int32 old;",
        &[
            leaf(&["A"]).defined(&[2, 1, 0]),
            leaf(&[1, 2]).defined(&[1, 1, 0]),
            leaf(&[7, 8]).defined(&[3, 2, 3, 1, 0]).repeated(&[0, 1, 1, 0, 0]),
            leaf(&["team", "env"]).defined(&[2, 2, 1, 0]).repeated(&[0, 1, 0, 0]),
            leaf(&["web"]).defined(&[3, 2, 1, 0]).repeated(&[0, 1, 0, 0]),
            leaf(&[4, 5, 6]).defined(&[1, 0, 1, 1]).repeated(&[0, 0, 0, 1]),
        ],
    );
    let case = table().fields(&["c.id", "ids[2]", "tags.team"]);
    case.gives(
        &bytes,
        &[
            "A|8|web",
            "(null)|(missing)|(missing)",
            "(missing)|(missing)|(missing)",
        ],
    );
    assert_eq!(
        case.each(&bytes, as_json).unwrap(),
        [
            r#"{"c":{"id":"A","n":1},"ids":[7,null,8],"tags":{"team":"web","env":null},"old":[4]}"#,
            r#"{"c":{"id":null,"n":2},"ids":[],"tags":{},"old":[]}"#,
            r#"{"c":null,"ids":null,"tags":null,"old":[5,6]}"#,
        ]
    );
}

#[test]
fn rows_are_counted_across_groups_under_every_codec() {
    let group = |accounts: &[&str], gb: &[i32]| vec![leaf(accounts), leaf(gb)];
    let groups = [
        group(&["A"], &[1]),
        group(&[], &[]),
        group(&["B", "C"], &[2, 3]),
    ];
    for codec in [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::LZ4_RAW,
        Compression::GZIP(Default::default()),
        Compression::ZSTD(Default::default()),
        Compression::BROTLI(Default::default()),
    ] {
        table().places(
            parquet_groups(USAGE_FIELDS, &groups, codec),
            &["1 A|1", "2 B|2", "3 C|3"],
        );
    }
    table().gives(parquet_groups(USAGE_FIELDS, &[], Compression::SNAPPY), &[]);
}

#[test]
fn a_missing_column_refuses_the_file() {
    table().refuses(
        parquet("required int32 gb;", &[leaf(&[1])]),
        "there is no column `account`; the columns found are `gb`",
    );
}

#[test]
fn joined_files_are_refused() {
    let part = |account, gb| parquet(USAGE_FIELDS, &[leaf(&[account]), leaf(&[gb])]);
    table().refuses(
        [part("A", 1), part("B", 2)].concat(),
        "…several files joined into one",
    );
}

#[test]
fn a_text_of_a_wrong_length_refuses_the_file() {
    let group = vec![leaf(&["A", "B"]), leaf(&[1, 2])];
    let mut bytes = parquet_groups(USAGE_FIELDS, &[group], Compression::UNCOMPRESSED);
    let length = bytes.windows(5).position(|text| text == b"\x01\0\0\0A");
    bytes[length.unwrap()] = 4;
    table().refuses(bytes, "the Parquet file is damaged or cut off: …");
}

#[test]
fn text_of_a_fixed_length_is_read_as_text_and_keyed_in_hex() {
    let bytes = parquet(
        "required fixed_len_byte_array(6) v;",
        &[leaf(&[0x3030_3432_3137_i64])],
    );
    let in_hex = file("u.csv")
        .fields(&["v"])
        .each("v\n0x303034323137\n", Record::content_hash);
    let seen = table().fields(&["v"]).each(bytes, |record| {
        assert_eq!(as_json(record), r#"{"v":"004217"}"#);
        assert_eq!(
            [show(record, 1), show(record.as_keyed(), 1)],
            ["004217", "0x303034323137"]
        );
        record.content_hash()
    });
    assert_eq!(seen.unwrap(), in_hex.unwrap());
}
