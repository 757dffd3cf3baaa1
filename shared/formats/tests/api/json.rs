//! JSON files and messages.

use meterpost_formats::{Cell, JsonRecords, message_records};

use crate::support::{Case, as_json, assert_like, file, show, wanted};

const A: &str = r#"{"account":"A","gb":1}"#;
const B: &str = r#"{"account":"B","gb":2}"#;

fn json() -> Case {
    file("u.json")
}

#[test]
fn lines_arrays_and_runs_of_objects_read_alike() {
    for text in [
        format!("{A}\n{B}\n"),
        format!("\u{feff}{A}\r\n\r\n\u{feff}{B}"),
        format!("{A}{B}"),
        format!("[{A},{B}]"),
        format!("[\n  {A},\n  {B}\n]\n"),
        format!("[{A}]\n[]\n[{B}]\n"),
        format!("{{\n  \"GB\": 1,\n  \"Account\": \"\\u0041\"\n}}\n{B}"),
    ] {
        for name in ["u.json", "u.jsonl", "firehose-1-2026-05-01-a1b2"] {
            assert_eq!(file(name).values(&text).unwrap(), ["A|1", "B|2"], "{text}");
        }
    }
    json().gives("[]", &[]);
    json().places(format!("[\n{A},\n\n{B}]"), &["2 A|1", "4 B|2"]);
}

#[test]
fn numbers_keep_every_digit() {
    let text = r#"{"account":9007199254740993,"gb":12345678901.123456789}"#;
    let exact = json().each(text, |record| {
        [record.get(0), record.get(1)]
            == [
                Cell::Number("9007199254740993"),
                Cell::Number("12345678901.123456789"),
            ]
    });
    assert_eq!(exact.unwrap(), [true]);
}

#[test]
fn paths_reach_into_objects_arrays_and_embedded_text() {
    json()
        .fields(&[
            "c.ids[1]",
            "a.b",
            "body.n",
            "c.none",
            "flag",
            "c.nothing",
            "c.ids",
        ])
        .gives(
            r#"{"c":{"ids":["x","y\n"],"nothing":null},"a.b":1,"body":"{\"n\":2.50}","flag":true}"#,
            &["y\n|1|2.50|(missing)|true|(null)|[\"x\",\"y\\n\"]"],
        );
}

#[test]
fn a_bad_line_is_rejected_alone() {
    json().places(
        format!("{A}\n{{\"account\":\"X\",\"gb\":\n{B}\nnot json\n5\n{{\"gb\":1,\"gb\":2}}\n{{\"account\":\"\\ud800\"}}\n{{\"gb\":NaN}}\n{A}\n"),
        &[
            "1 A|1",
            "2 rejected: the line is not valid JSON…",
            "3 B|2",
            "4 rejected: the line is not valid JSON…",
            "5 rejected: the record is not a JSON object",
            "6 rejected: `gb` appears twice",
            "7 rejected: `account` has a \\u escape…",
            "8 rejected: the line is not valid JSON…",
            "9 A|1",
        ],
    );
    let kept = json().each(format!("oops\n{A}\n"), as_json).unwrap();
    assert_like(
        &kept,
        &[
            r#"{"_text":"oops","_fault":"the line is not valid JSON…"}"#,
            A,
        ],
    );
}

#[test]
fn damage_that_could_hide_records_refuses_the_file() {
    for text in [
        format!("{A}\n{{\"account\":\"B\",\"gb\":2"),
        format!("{A}{{\"account\":oops}}{B}\n"),
        format!("{{\"account\":oops}}{B}\n"),
        format!("[{A},{B}"),
        format!("[{A},{B},]"),
        format!("[{A} {B}]"),
        format!("[{A},\n{{\"gb\":oops}},\n{B}]"),
        format!("[{A}] oops"),
        format!("{{\n  \"account\": oops\n}}\n{B}\n"),
    ] {
        json().refuses(&text, "the JSON is damaged or cut off: … at line …");
    }
}

#[test]
fn records_names_the_list_in_a_document() {
    let page =
        format!(r#"{{"meta":{{"rows":[1,{{"x":"]"}}]}},"data":{{"rows":[{A},{B}]}},"next":null}}"#);
    for path in ["data.rows", "$.data.rows", "$.data.rows[*]", "Data.Rows"] {
        json().records(path).gives(&page, &["A|1", "B|2"]);
    }
    json().records("data.rows[1]").gives(&page, &["B|2"]);
    json().records("data.rows").gives(
        format!("{page}\n{{\"data\":{{\"rows\":null}}}}\n{page}"),
        &["A|1", "B|2", "A|1", "B|2"],
    );
    json().records("rows").refuses(
        &page,
        "`input.records` names `rows`…the members found are `meta`, `data`, `next`",
    );
    json()
        .records("a")
        .refuses(format!(r#"{{"a":[{A}],"a":[{B}]}}"#), "…appears twice");
    json()
        .records("a")
        .refuses(r#"{"a":5}"#, "…neither an array nor an object");
    json()
        .records("a")
        .refuses(format!(r#"{{"a":[{A}],"b":oops}}"#), "the JSON is damaged…");
    json().refuses(
        &page,
        "…its records seem to be in `data.rows`; set `input.records`…",
    );
}

#[test]
fn a_message_has_one_of_four_shapes() {
    let records = |body: String| message_records(&body).map(|records| records.join(" "));
    assert_eq!(records(format!(" {A}\n")).unwrap(), A);
    assert_eq!(
        records(format!("[{A}, 5, {B}]")).unwrap(),
        format!("{A} 5 {B}")
    );
    assert_eq!(records(format!(r#"{{"payload":{A}}}"#)).unwrap(), A);
    assert_eq!(
        records(format!(r#"{{"payload":{{"usageEvents":[{A},{B}]}}}}"#)).unwrap(),
        format!("{A} {B}")
    );
    assert_eq!(
        records(r#"{"payload":"x"}"#.into()).unwrap(),
        r#"{"payload":"x"}"#
    );
    for body in [
        "",
        "5",
        "[{}",
        "{}{}",
        r#"{"payload":{},"payload":{}}"#,
        r#"{"payload":{"usageEvents":null}}"#,
    ] {
        assert!(message_records(body).is_err(), "{body}");
    }
}

#[test]
fn one_bad_record_of_a_message_leaves_no_trace_in_the_next() {
    let mut parser = JsonRecords::new(&wanted(&["account", "gb"]));
    let bodies: [&[u8]; 6] = [
        A.as_bytes(),
        b"5",
        b"{\"gb\":",
        b"\xff",
        b"{}",
        B.as_bytes(),
    ];
    assert_like(
        &bodies.map(|body| show(parser.parse(body, 1), 2)),
        &[
            "A|1",
            "rejected: …not a JSON object",
            "rejected: …not valid JSON…",
            "rejected: …UTF-8…",
            "(missing)|(missing)",
            "B|2",
        ],
    );
}

#[test]
fn a_file_may_hold_saved_messages() {
    let one = format!(r#"{{"id":"m1","payload":{A}}}"#);
    let several = format!(r#"{{"payload":{{"usageEvents":[{A},{B}]}}}}"#);
    json().places(
        format!("{one}\n{several}\n{{\"payload\":[]}}\n{B}\n"),
        &["1 A|1", "2 A|1", "2 B|2", "4 B|2"],
    );
    json().gives(&several, &["A|1", "B|2"]);
    json().gives(format!("[{one},{one}]"), &["A|1", "A|1"]);
    json().fields(&["payload.gb"]).gives(&one, &["1"]);
    json().gives(
        format!(r#"{{"account":"C","gb":3,"payload":{A}}}"#),
        &["C|3"],
    );
}

#[test]
fn a_number_that_only_python_writes_is_named() {
    let line = r#"{"account": "A", "latency": NaN}"#;
    let named = "the `NaN` of `latency` must be a number or null";
    json().places(
        format!("{line}\n{B}\n"),
        &[&format!("1 rejected: …{named}"), "2 B|2"],
    );
    json().refuses(format!("[{B},\n{line}]"), &format!("…{named} at line 2"));
    json().gives(
        format!("{{\"gb\": [-Infinity]}}\n{B}\n"),
        &["rejected: …the `Infinity` in column 10…", "B|2"],
    );
    assert!(message_records(line).unwrap_err().reason.contains(named));
}

#[test]
fn a_nested_value_that_neighbours_share_or_nearly_share_is_each_ones_own() {
    let tags = [
        r#"{"team":"a"}"#,
        r#"{"team":"a"}"#,
        r#"{"team":"ab"}"#,
        r#"{"team":"a","x":1}"#,
        r#"{}"#,
        r#"{"team":"a"}"#,
        r#""{\"team\":\"c\"}""#,
    ];
    let lines = tags.map(|tags| format!("{{\"account\":\"A\",\"tags\":{tags}}}\n"));
    json().fields(&["account", "tags.team"]).gives(
        lines.concat(),
        &["A|a", "A|a", "A|ab", "A|a", "A|(missing)", "A|a", "A|c"],
    );
}
