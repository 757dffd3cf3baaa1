//! Values as exports and people write them.

use crate::support::{assert_like, map};

const TEN: &str = "2026-03-04T10:00:00+00:00";

#[test]
fn a_quantity_is_exact_or_rejected() {
    let long = "12345678901.123456789";
    map("Quantity: v").check(
        "Quantity",
        &[(
            long,
            "rejected: Quantity (from `v`): 12345678901.123456789 has 21 characters…`round`…",
        )],
    );
    map("Quantity: {from: v, round: 4}").check("Quantity", &[(long, "12345678901.1235")]);
    for source in [format!("n,v\n1,{long}"), format!("{{\"v\":{long}}}")] {
        let raw = map("Quantity: v").each(&source, |_, mapped| {
            mapped.raw_quantity().unwrap().to_string()
        });
        assert_eq!(raw.unwrap(), [long]);
    }
    map("Quantity: v").check(
        "Quantity",
        &[
            ("1234567890123.12", "1234567890123.12"),
            ("12345678901234", "rejected: …14 digits before the point…"),
            ("0.000000001", "0.000000001"),
            ("0.0000000001", "rejected: …10 decimal places…`round`"),
            ("-1234567890123.12", "rejected: …17 characters…"),
            ("1e40", "rejected: …`1e40` has too many digits…"),
        ],
    );
}

#[test]
fn spellings_of_a_number_agree() {
    map("Quantity: v").check(
        "Quantity",
        &[
            ("2.000000000000000", "2"),
            ("1e3", "1000"),
            (" 5 ", "5"),
            ("+5", "5"),
            ("1.5E-3", "0.0015"),
            (".5", "0.5"),
            ("-0.0", "0"),
            ("007", "7"),
            ("1\u{a0}234.5", "1234.5"),
            ("1'234", "1234"),
        ],
    );
}

#[test]
fn a_decimal_comma_in_any_column_puts_a_point_in_doubt() {
    let case = map("Quantity: v");
    let doubt = "refused: the point in `2.000` (line …) may mark thousands, as the file also has `3,5`…`input.decimal`…";
    for (source, outcomes) in [
        ("n;v;price\n1;2.000;3,5\n", &[doubt][..]),
        ("n;v;price\n1;2.000;4\n2;7;\"3,5\"\n", &["2", doubt]),
        ("n,v,price\n1,7,\"3,5\"\n2,2.000,4\n", &["7", doubt]),
        ("n;v;price\n1;2.5;3,5\n2;0.125;3,5\n", &["2.5", "0.125"]),
        ("n;v;price\n1;2.000;1,234\n2;7;a,b\n", &["2", "7"]),
        ("n,v,a,b,c\n\"1\",\"2.000\",3,5,\"x\"\n", &["2"]),
    ] {
        assert_like(&case.run("Quantity", source), outcomes);
    }
    let stated = case.with("input: {decimal: '.'}");
    assert_eq!(stated.run("Quantity", "n;v;ids\n1;2.000;3,5\n"), ["2"]);
}

#[test]
fn the_decimal_mark_is_never_guessed() {
    map("Quantity: v").check(
        "Quantity",
        &[
            ("1,234", "refused: …`1,234`…`input.decimal`…"),
            ("3,5", "refused: …`input.decimal`…"),
            ("1.234,5", "refused: …`input.decimal`…"),
            ("a,b", "rejected: …not a number"),
        ],
    );
    let comma = map("Quantity: v").with("input: {decimal: ','}");
    comma.check(
        "Quantity",
        &[
            ("2.000", "2000"),
            ("3,5", "3.5"),
            ("-1.234.567,25", "-1234567.25"),
            ("1,5E+3", "1500"),
            ("2.5", "refused: …`input.decimal…"),
            ("0.125", "refused: …"),
        ],
    );
    assert_eq!(
        comma.run("Quantity", "{\"v\":2.125}\n{\"v\":\"2.125\"}"),
        ["2.125", "2125"]
    );
    map("Quantity: v").with("input: {decimal: '.'}").check(
        "Quantity",
        &[
            ("1,234.5", "1234.5"),
            ("3,5", "refused: …"),
            ("1,2,3", "rejected: …"),
        ],
    );
    let negated = map("Quantity: {template: '-{v}'}").with("input: {decimal: ','}");
    assert_eq!(negated.run("Quantity", "{\"v\":2.125}"), ["-2.125"]);
    map("Quantity: {from: v, default: 1.125}")
        .with("input: {decimal: ','}")
        .check("Quantity", &[("", "1.125")]);
}

#[test]
fn a_comma_refuses_the_source_from_a_filtered_or_rejected_row_too() {
    let case = map("Quantity: q\nAccount: a").with("where: {kind: [x]}");
    assert_like(
        &case.run("Quantity", "q;a;kind\n2.000;A;x\n3,5;A;y\n3,5;;x"),
        &["2", "refused: …", "refused: …"],
    );
}

#[test]
fn no_quantity_is_not_zero() {
    map("Quantity: v")
        .with("input: {nulls: [NULL, n/a]}")
        .check(
            "Quantity",
            &[
                ("", "rejected: Quantity needs a value, and `v` is empty"),
                ("NaN", "rejected: …`NaN` is not a number"),
                ("-", "rejected: …"),
                (".", "rejected: …"),
                ("inf", "rejected: …"),
                ("5 GB", "rejected: …"),
                ("NULL", "rejected: …`v` is null (`NULL`)"),
                (" n/a ", "rejected: …null…"),
            ],
        );
    assert_like(
        &map("Quantity: v").run("Quantity", "{\"v\":null}\n{}\n{\"v\":true}\n{\"v\":[1]}"),
        &[
            "rejected: …null",
            "rejected: …missing",
            "rejected: …",
            "rejected: …a list…",
        ],
    );
}

#[test]
fn null_markers_hold_in_every_column() {
    map("Note: v")
        .with("input: {nulls: [NULL]}")
        .check("Note", &[("NULL", "none"), ("null", "null")]);
    map("Account: v").with("input: {nulls: [NULL]}").check(
        "Account",
        &[("NULL", "rejected: Account needs a value, and `v` is null…")],
    );
}

#[test]
fn ids_stay_as_written() {
    map("Account: v").check(
        "Account",
        &[("004217", "004217"), ("1e3", "1e3"), ("12E45", "12E45")],
    );
    assert_eq!(
        map("Account: v").run("*", "{\"v\":9007199254740993}"),
        [r#""Account":"9007199254740993""#]
    );
    map("Account: {value: 007}").check("Account", &[("", "007")]);
    map("Note: {from: v, lookup: {NO: Norway, 1.10: NULL, null: ~}}")
        .check("Note", &[("NO", "Norway"), ("1.10", "NULL"), ("null", "~")]);
}

#[test]
fn an_id_that_a_spreadsheet_rounded_is_rejected() {
    let damaged = [
        ("1.23457E+15", "rejected: …spreadsheet…"),
        ("1,23457E+15", "rejected: …spreadsheet…"),
        ("1E+15", "rejected: …spreadsheet…"),
    ];
    map("Account: v").check("Account", &damaged);
    map("Note: n").with("key: [v]").check("Note", &damaged);
}

#[test]
fn spellings_of_an_instant_agree() {
    let spellings = [
        "2026-03-04T10:00:00Z",
        "2026-03-04 11:00+0100",
        "2026-03-04T05:00:00-05",
        "2026-03-04 15:30:00.000 +05:30",
        "4 Mar 2026 10:00 UTC",
        "Wed, 04 Mar 2026 10:00:00 GMT",
        "March 4, 2026 10:00 AM UTC",
        "04-Mar-2026 10:00:00Z",
        "2026/03/04 10:00:00 UTC",
        "1772618400",
        "1772618400000",
        "1772618400000000",
        "1772618400000000000",
        "20260304T100000Z",
        "2026-03-04T11:00:00+01:00[Europe/Berlin]",
        "2026-03-04 11:00:00.000 Europe/Berlin",
        "2026-03-04 05:00:00 America/New_York",
        "2026-03-04 11:00:00 +0100 CET",
    ];
    map("Start: v").check("Start", &spellings.map(|spelling| (spelling, TEN)));
    map("Start: v").check(
        "Start",
        &[
            ("1772618400.25", "2026-03-04T10:00:00.250+00:00"),
            (
                "2026-03-04T10:00:00.1234567Z",
                "2026-03-04T10:00:00.123+00:00",
            ),
        ],
    );
    let instants = map("Start: v").each(
        "{\"v\":\"2026-03-04T10:00:00.1234567Z\"}\n{\"v\":1772618400001}",
        |_, mapped| mapped.start().unwrap().to_string(),
    );
    assert_eq!(
        instants.unwrap(),
        ["2026-03-04T10:00:00.1234567Z", "2026-03-04T10:00:00.001Z"]
    );
}

#[test]
fn what_is_no_time_is_rejected() {
    let wrong = [
        "soon",
        "2026-02-30T00:00:00Z",
        "2026-03-04T25:00:00Z",
        "2026-03-04 10:00 CST",
        "202603041000",
        "46085",
        "0",
        "0001-01-01T00:00:00Z",
        "1900-01-01T00:00:00Z",
        "4 Mar 26 10:00 UTC",
    ];
    map("Start: v").with("input: {timezone: UTC}").check(
        "Start",
        &wrong.map(|text| (text, "rejected: Start (from `v`): …")),
    );
}

#[test]
fn a_time_without_an_offset_needs_a_zone() {
    map("Start: v").check(
        "Start",
        &[
            (
                "2026-03-04 10:00:00",
                "refused: …`2026-03-04 10:00:00`…`input.timezone`…",
            ),
            ("2026-03-04", "refused: …`input.timezone`…"),
        ],
    );
    map("Start: v")
        .with("input: {timezone: Europe/Berlin}")
        .check(
            "Start",
            &[
                ("2026-03-04 11:00", TEN),
                ("2026-07-04", "2026-07-03T22:00:00+00:00"),
                ("2026-03-04T10:00:00Z", TEN),
                ("2026-03-04 12:30 AM", "2026-03-03T23:30:00+00:00"),
                ("2026-03-04 1:30:00 pm", "2026-03-04T12:30:00+00:00"),
                (
                    "2026-10-25 02:30",
                    "rejected: …`2026-10-25 02:30` is ambiguous…Europe/Berlin…",
                ),
                ("2026-03-29 02:30", "rejected: …does not exist…"),
            ],
        );
    map("Start: v")
        .with("input: {timezone: America/Santiago}")
        .check("Start", &[("2026-09-06", "2026-09-06T04:00:00+00:00")]);
}

#[test]
fn day_and_month_are_never_guessed() {
    let ambiguous = ["03/04/2026", "3/4/26 10:00", "25.03.2026", "03-04-2026"];
    map("Start: v").with("input: {timezone: UTC}").check(
        "Start",
        &ambiguous.map(|text| (text, "refused: …ambiguous…`input.date_format`…")),
    );
    for format in [
        "%d/%m/%Y",
        "DD/MM/YYYY",
        "%d/%m/%Y %H:%M",
        "dd/MM/yyyy HH:mm",
    ] {
        map("Start: v")
            .with(&format!(
                "input: {{timezone: UTC, date_format: '{format}'}}"
            ))
            .check(
                "Start",
                &[
                    ("04/03/2026 10:00", TEN),
                    ("4/3/2026 10:00", TEN),
                    ("2026-03-04T10:00:00Z", TEN),
                    ("04/03/2026 10:00:00", TEN),
                    ("04/03/2026", "2026-03-04T00:00:00+00:00"),
                    ("03/25/2026 10:00", "refused: …the other way round…"),
                    ("04/03/26 10:00", "rejected: …`input.date_format`…"),
                ],
            );
    }
    map("Start: v")
        .with("input: {timezone: UTC, date_format: '%m/%d/%y %I:%M %p'}")
        .check("Start", &[("3/4/26 10:00 PM", "2026-03-04T22:00:00+00:00")]);
    map("Start: v")
        .with("input: {timezone: UTC, date_format: '%Y%m%d%H%M'}")
        .check("Start", &[("202603041000", TEN)]);
}

#[test]
fn a_time_that_cannot_be_usage_is_rejected() {
    map("Start: v").check(
        "Start",
        &[
            ("2026-12-03T00:00:00Z", "2026-12-03T00:00:00+00:00"),
            ("2026-12-03T00:00:01Z", "rejected: …two days ahead"),
            ("9999-12-31T23:00:00Z", "rejected: …two days ahead"),
        ],
    );
    map("End: v").check(
        "Start",
        &[
            (TEN, TEN),
            (
                "2026-03-04T09:59:59Z",
                "rejected: End (from `v`): …before the start…",
            ),
        ],
    );
    map("Start: v").with("not_before: 2026-01-01").check(
        "Start",
        &[
            ("2025-12-31T23:00:00Z", "2025…"),
            ("2025-12-31T22:59:59Z", "rejected: …`not_before`…"),
        ],
    );
    map("Start: v").with("not_before: 30d").check(
        "Start",
        &[
            ("2026-11-01T00:00:00Z", "2026…"),
            ("2026-10-31T23:59:59Z", "rejected: …`not_before`…"),
        ],
    );
}

#[test]
fn a_minus_may_come_last() {
    let comma = map("Quantity: v").with("input: {decimal: ','}");
    comma.check(
        "Quantity",
        &[
            ("234,500-", "-234.5"),
            ("1.234-", "-1234"),
            ("−2,5", "-2.5"),
            ("-5-", "rejected: …"),
            ("5--", "rejected: …"),
        ],
    );
    map("Quantity: v").check(
        "Quantity",
        &[("2.5-", "-2.5"), ("234,500-", "refused: …`input.decimal`…")],
    );
}

#[test]
fn an_abbreviation_is_read_only_in_its_own_zone() {
    let zoned = |zone: &str| map("Start: v").with(&format!("input: {{timezone: {zone}}}"));
    zoned("America/Los_Angeles").check(
        "Start",
        &[
            ("2026-03-04 10:00:00 PST", "2026-03-04T18:00:00+00:00"),
            ("Mar 4, 2026 10:00 AM PST", "2026-03-04T18:00:00+00:00"),
            ("2025-11-02 01:30 PDT", "2025-11-02T08:30:00+00:00"),
            ("2025-11-02 01:30 PST", "2025-11-02T09:30:00+00:00"),
            (
                "2025-07-04 10:00 PST",
                "rejected: …is in `PST`, but…is then in `PDT`…",
            ),
        ],
    );
    zoned("Europe/Berlin").check(
        "Start",
        &[(
            "2026-03-04 10:00:00 PST",
            "rejected: …is in `PST`, but `input.timezone` (Europe/Berlin)…",
        )],
    );
    map("Start: v").check(
        "Start",
        &[("2026-03-04 10:00:00 PST", "refused: …PST…`input.timezone`…")],
    );
}
