//! The CSV of `errors` after a trip through a spreadsheet.

use serde_json::json;

use crate::bench::Bench;
use crate::destination::{Destination, HEADER};
use crate::operate::text;

/// Each with what a spreadsheet saves for it, unless it is shielded.
const REWRITTEN: [(&str, &str); 11] = [
    ("=1+1", "2"),
    ("+4930123", "4930123"),
    ("-1+2", "1"),
    ("@SUM(1)", "1"),
    ("004217", "4217"),
    ("12345678901234567890", "1.23457E+19"),
    ("1.500", "1500"),
    ("1E5", "1.00E+05"),
    ("3-4", "04-Mar"),
    ("OKT-12", "Okt 12"),
    ("2026-03-04 10:00:01", "3/4/2026 10:00"),
];
const KEPT: [&str; 4] = ["Müller 東京", "'quoted", "a;=1\n@b", "say \"hi\", twice"];

fn notes() -> impl Iterator<Item = &'static str> {
    REWRITTEN.iter().map(|(note, _)| *note).chain(KEPT)
}

/// A run in which the account `UNKNOWN` has a rejected record for each note.
fn rejected_notes() -> (Bench, String) {
    let bench = Destination::Usage.bench(&[]);
    let rows = notes().zip(1..).map(|(note, number)| {
        let note = note.replace('"', "\"\"");
        format!("e{number},UNKNOWN,MEGABYTE,{number}.50,2026-03-04T10:00:00Z,\"{note}\"\n")
    });
    let run = bench.run_file(
        HEADER.replace('\n', ",note\n") + &rows.collect::<String>(),
        1,
    );
    (bench, run)
}

/// The cells as a spreadsheet holds them, once a person has fixed the accounts.
fn opened_and_fixed(file: &str, delimiter: u8) -> Vec<Vec<String>> {
    let held = |cell: &str| match REWRITTEN.iter().find(|(note, _)| *note == cell) {
        Some((_, rewritten)) => (*rewritten).to_owned(),
        None if cell == "UNKNOWN" => "A-1".into(),
        None => cell.into(),
    };
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true);
    let rows = reader.from_reader(file.as_bytes()).into_records();
    rows.map(|row| row.unwrap().iter().map(held).collect())
        .collect()
}

fn saved(rows: &[Vec<String>], delimiter: u8) -> String {
    let mut writer = csv::WriterBuilder::new()
        .delimiter(delimiter)
        .from_writer(Vec::new());
    rows.iter()
        .for_each(|row| writer.write_record(row).unwrap());
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

#[test]
fn no_cell_starts_a_formula_whichever_delimiter_is_assumed() {
    let (bench, run) = rejected_notes();
    for written in ["comma", "semicolon"] {
        let file = bench
            .run(&format!("errors {run} --delimiter {written}"))
            .exits(0)
            .stdout;
        assert!(file.starts_with('\u{feff}') && file.contains("'=1+1"));
        for assumed in [b',', b';', b'\t'] {
            for cell in opened_and_fixed(&file, assumed).concat() {
                assert!(
                    !cell.trim_start().starts_with(['=', '+', '-', '@']),
                    "{cell}"
                );
            }
        }
    }
}

#[test]
fn only_the_fix_arrives_however_the_sheet_is_sorted_and_saved() {
    type Save = fn(&[Vec<String>]) -> Vec<u8>;
    let ways: [(u8, Save); 4] = [
        (b',', |rows| saved(rows, b',').into()),
        (b';', |rows| format!("\u{feff}{}", saved(rows, b';')).into()),
        // Excel's "Unicode Text".
        (b',', |rows| {
            let text = format!("\u{feff}{}", saved(rows, b'\t'));
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        }),
        // A code page that lacks the characters.
        (b',', |rows| {
            saved(rows, b',')
                .replace(|char: char| !char.is_ascii(), "?")
                .into()
        }),
    ];
    for (delimiter, save) in ways {
        let (bench, run) = rejected_notes();
        let file = bench.run(&format!(
            "errors {run} --delimiter '{}'",
            char::from(delimiter)
        ));
        let mut rows = opened_and_fixed(&file.exits(0).stdout, delimiter);
        rows[1..].reverse();
        rows.iter_mut().for_each(|row| row.rotate_left(2));
        assert_eq!(bench.replay(&run, save(&rows), 0), "15 delivered");

        let changes = bench.state_lines("replays");
        let after = changes.iter().map(|change| change["after"].clone());
        let expected = notes().zip(1..).map(|(note, number)| {
            json!({ "id": format!("e{number}"), "account": "A-1", "unit": "MEGABYTE",
                "quantity": format!("{number}.50"), "time": "2026-03-04T10:00:00Z", "note": note })
        });
        assert_eq!(Vec::from_iter(after), Vec::from_iter(expected));
    }
}

#[test]
fn a_sheet_that_has_lost_digits_or_letters_is_refused_whole() {
    let (bench, run) = rejected_notes();
    let fixed = bench.errors_csv(&run).replace(",UNKNOWN,", ",A-1,");
    let windows_1252 = fixed[3..]
        .chars()
        .map(|char| u8::try_from(char).unwrap_or(b'?'));
    let long = "'12345678901234567890";
    for (content, message) in [
        (
            fixed.replace("'004217", "4217").into_bytes(),
            "`note` was `004217` and is now `4217`",
        ),
        (fixed.replace("'004217", "4218").into(), "dropped digits"),
        (fixed.replace(long, "1.23457E+19").into(), "dropped digits"),
        (
            fixed.replace(long, "12345678901234500000").into(),
            "dropped digits",
        ),
        (windows_1252.collect(), "save it as \"CSV UTF-8\""),
    ] {
        bench.write("fixed.csv", content);
        bench
            .run(&format!("replay {run} fixed.csv"))
            .exits(2)
            .says(message);
    }
    assert!(bench.billed().is_empty());
    assert_eq!(
        bench.replay(&run, fixed.replace("'004217", "'4217"), 0),
        "15 delivered"
    );
}

#[test]
fn a_json_record_keeps_its_types_and_nesting() {
    let map = "map: { AccountNumber: 'who.ids[0]', UOM: { value: GB }, Quantity: gb, StartDateTime: time }";
    let bench = Destination::Usage.bench(&[map]);
    let record = r#"{"id":12345678901234567891,"who":{"ids":["UNKNOWN"]},"gb":0.123456789,"time":"2026-03-04T10:00:00Z","test":false,"none":null}"#;
    bench.write("usage.jsonl", record);
    let run = text(&bench.run("run usage usage.jsonl --json").exits(1).receipt()["run"]);
    let fixed = bench
        .errors_csv(&run)
        .replace("UNKNOWN", "A-1")
        .replace("false", "FALSE");
    assert_eq!(bench.replay(&run, fixed, 0), "1 delivered");
    let kept = std::fs::read_to_string(&bench.state_files("replays")[0]).unwrap();
    assert!(kept.contains(&record.replace("UNKNOWN", "A-1")), "{kept}");
    assert_eq!(bench.billed(), ["0.123456789"]);
}

/// JSON has typed numbers, as a workbook does.
#[test]
fn a_typed_number_in_a_fix_is_not_read_with_the_decimal_comma() {
    let bench = Destination::Usage.bench(&["input: { decimal: ',' }"]);
    let rows = ["e1", "e2"].map(|id| format!("{id},A-1,MEGABYTE,n/a,2026-03-04T10:00:00Z\n"));
    let run = bench.run_file(HEADER.to_owned() + &rows.concat(), 1);
    let fixed = json!([
        { "meterpost_id": format!("{run}#0"), "quantity": 2.125 },
        { "meterpost_id": format!("{run}#1"), "quantity": "3.125" },
    ]);
    bench.write("fixed.json", fixed.to_string());
    bench.run(&format!("replay {run} fixed.json")).exits(0);
    assert_eq!(bench.billed(), ["2.125", "3125"]);
}
