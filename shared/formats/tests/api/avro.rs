//! Avro files.

use apache_avro::types::Value;
use apache_avro::{Codec, Decimal, Schema, Writer};

use crate::support::{as_json, file};
use crate::writers::USAGE;

/// `fields` holds each name with its type as JSON.
fn avro(
    fields: &[(&str, &str)],
    rows: impl IntoIterator<Item = Vec<Value>>,
    codec: Codec,
) -> Vec<u8> {
    let declared: Vec<_> = (fields.iter())
        .map(|(name, kind)| format!(r#"{{"name":"{name}","type":{kind}}}"#))
        .collect();
    let schema = format!(
        r#"{{"type":"record","name":"usage","fields":[{}]}}"#,
        declared.join(",")
    );
    let schema = Schema::parse_str(&schema).unwrap();
    let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
    for row in rows {
        let names = fields.iter().map(|(name, _)| name.to_string());
        writer
            .append_value(Value::Record(names.zip(row).collect()))
            .unwrap();
    }
    writer.into_inner().unwrap()
}

fn usage_avro(codec: Codec) -> Vec<u8> {
    let rows = [("A", 15_i64), ("B", 27)].map(|(account, gb)| vec![account.into(), gb.into()]);
    avro(
        &[("account", r#""string""#), ("gb", r#""long""#)],
        rows,
        codec,
    )
}

#[test]
fn a_value_reads_as_its_type_means_it() {
    let logical = |base: &str, name: &str| format!(r#"{{"type":"{base}","logicalType":"{name}"}}"#);
    let numeric = r#"{"type":"bytes","logicalType":"decimal","precision":38,"scale":9}"#;
    let amount = || Value::Decimal(Decimal::new((-2_500_000_001_i64).to_be_bytes()).unwrap());
    let pair = Value::Record(vec![
        ("key".into(), "team".into()),
        ("cost".into(), amount()),
    ]);
    let pairs = format!(
        r#"{{"type":"array","items":{{"type":"record","name":"p","fields":[{{"name":"key","type":"string"}},{{"name":"cost","type":{numeric}}}]}}}}"#
    );
    for (kind, stored, meant) in [
        (numeric.into(), amount(), "-2.500000001"),
        (
            format!(r#"["null",{numeric}]"#),
            Value::Union(1, amount().into()),
            "-2.500000001",
        ),
        (
            r#"["null","long"]"#.into(),
            Value::Union(0, Value::Null.into()),
            "(null)",
        ),
        (
            r#""long""#.into(),
            Value::Long(9_007_199_254_740_993),
            "9007199254740993",
        ),
        (r#""float""#.into(), Value::Float(0.1), "0.1"),
        (
            logical("int", "date"),
            Value::Date(20516),
            "2026-03-04T00:00:00",
        ),
        (
            logical("long", "timestamp-millis"),
            Value::TimestampMillis(1_772_618_400_123),
            "2026-03-04T10:00:00.123Z",
        ),
        (
            logical("long", "timestamp-micros"),
            Value::TimestampMicros(1_772_618_400_000_001),
            "2026-03-04T10:00:00.000001Z",
        ),
        (
            logical("long", "local-timestamp-millis"),
            Value::LocalTimestampMillis(1_772_618_400_000),
            "2026-03-04T10:00:00",
        ),
        (
            logical("string", "datetime"),
            "2026-03-04T10:00:00".into(),
            "2026-03-04T10:00:00",
        ),
        (
            r#"{"type":"fixed","name":"f","size":6}"#.into(),
            Value::Fixed(6, "004217".into()),
            "004217",
        ),
        (
            pairs,
            Value::Array(vec![pair]),
            r#"[{"key":"team","cost":-2.500000001}]"#,
        ),
    ] {
        let bytes = avro(&[("v", &kind)], [vec![stored]], Codec::Null);
        file("u.avro").fields(&["v"]).gives(bytes, &[meant]);
    }
}

#[test]
fn blocks_may_be_compressed_or_empty() {
    for codec in [
        Codec::Snappy,
        Codec::Deflate(Default::default()),
        Codec::Zstandard(Default::default()),
    ] {
        file("u.avro").gives(usage_avro(codec), &USAGE);
    }
    let bytes = usage_avro(Codec::Null);
    let marker = &bytes[bytes.len() - 16..];
    let header_len = bytes.windows(16).position(|part| part == marker).unwrap() + 16;
    let (header, blocks) = bytes.split_at(header_len);
    file("u.avro").gives([header, &[0, 0], marker, blocks].concat(), &USAGE);
    file("u.avro").gives(header, &[]);
    for len in (1..bytes.len()).filter(|len| *len != header_len) {
        assert!(
            file("u.avro").values(&bytes[..len]).is_err(),
            "cut to {len}"
        );
    }
    file("u.avro").refuses([&bytes[..], &[0x80]].concat(), "the Avro file is damaged…");
    assert_eq!(
        file("u.avro").each(&bytes, as_json).unwrap()[0],
        r#"{"account":"A","gb":15}"#
    );
}
