//! What tells records, and copies of a record, apart.

use meterpost_core::{key_bytes, key_parts};

use crate::support::{Case, assert_like, map};

fn keys(case: &Case, source: &str) -> Vec<Vec<u8>> {
    case.each(source, |_, mapped| mapped.key().unwrap().to_vec())
        .unwrap()
}

#[test]
fn the_bytes_of_a_key_are_fixed() {
    let case = map("Note: a").with("key: [a, b]");
    assert_eq!(
        keys(&case, "a,b\na-b,c\na,b-c"),
        [b"\x03a-b\x01c", b"\x01a\x03b-c"]
    );
    let long = "é".repeat(100);
    assert_eq!(key_bytes(&[&long])[..2], [0xc8, 0x01]);
    assert_eq!(key_parts(&key_bytes(&[&long, " x "])), [&long, "x"]);
}

#[test]
fn a_key_is_the_same_in_every_format_and_zone() {
    let expected = [key_bytes(&["42", "2026-03-04T10:00:00Z"])];
    for zone in ["UTC", "Asia/Tokyo"] {
        let case = map("Note: a")
            .with("key: [a, b]")
            .with(&format!("input: {{timezone: {zone}}}"));
        for source in [
            "a,b\n 42 ,2026-03-04 10:00:00",
            r#"{"b":"2026-03-04T11:00:00.000+01:00","a":42}"#,
        ] {
            assert_eq!(keys(&case, source), expected);
        }
    }
    assert_eq!(key_parts(&expected[0]), ["42", "2026-03-04T10:00:00"]);
    assert_ne!(key_bytes(&["042"]), key_bytes(&["42"]));
}

#[test]
fn a_record_without_its_key_is_rejected() {
    let outcomes = map("Unit: {value: GB}")
        .with("key: [id]")
        .run("*", "{}\n{\"id\":\" \"}\n{\"id\":null}\n{\"id\":{}}");
    assert_like(
        &outcomes,
        &[
            "rejected: the key field `id` is missing",
            "rejected: …empty",
            "rejected: …null",
            "rejected: …an object…",
        ],
    );
}

#[test]
fn identity_names_who_is_billed_for_what() {
    let identity = map("Note: v\nUnit: v\nPlan: n").each("n,v\nS1,GB", |_, mapped| {
        let mut identity = Vec::new();
        mapped.write_identity(&mut identity);
        key_parts(&identity).join(" ")
    });
    assert_eq!(identity.unwrap(), ["Account A Plan S1 Unit GB"]);
}

#[test]
fn versions_order_as_their_values_do() {
    let case = map("Note: n")
        .with("key: [n]")
        .with("on_existing: overwrite")
        .with("version: v");
    for rising in [
        &[
            "-1e20",
            "-10",
            "-9.5",
            "-9",
            "-1e-30",
            "0",
            "1e-38",
            "0.5",
            "1",
            "9",
            "10",
            "10.01",
            "9007199254740992",
            "9007199254740993",
            "9e27",
        ][..],
        &[
            "2026-03-04T11:00:00+02:00",
            "2026-03-04T10:00:00Z",
            "2026-03-04T10:00:00.000000001Z",
        ],
        &["A", "a", "ab", "b"],
    ] {
        let source = format!("n,v\n1,{}", rising.join("\n1,"));
        let versions = case
            .each(&source, |_, mapped| mapped.version().unwrap().to_vec())
            .unwrap();
        assert!(
            versions.is_sorted_by(|a, b| a < b && a.len() == 16),
            "{rising:?}"
        );
    }
    case.check(
        "Note",
        &[
            ("", "rejected: `version`…empty"),
            ("sixteen-letters!", "rejected: …too long…"),
            ("2026-03-04 10:00", "refused: …`input.timezone`…"),
        ],
    );
}

#[test]
fn an_accent_is_the_same_whether_composed_or_not() {
    let case = map("Note: {from: café, lookup: {Zürich: found}}")
        .with("key: [café]")
        .with("where: {café: {in: [Zürich], matches: ü}}");
    let (composed, apart) = ("café\nZürich", "cafe\u{301}\nZu\u{308}rich");
    assert_eq!(case.run("Note", apart), ["found"]);
    assert_eq!(keys(&case, apart), keys(&case, composed));
}
