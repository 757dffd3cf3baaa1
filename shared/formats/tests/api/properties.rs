//! Seeded properties of the readers and of paths.

use fastrand::Rng;
use meterpost_formats::{JsonRecords, Record};
use parquet::basic::Compression;
use quick_xml::escape::escape;
use serde_json::{Value, json};

use crate::support::{as_json, file, show, wanted};
use crate::writers::{Workbook, gzip, leaf, parquet_groups, zip, zstd};

const NAMES: [&str; 3] = ["id", "note", "gb"];

fn any_text(random: &mut Rng, alphabet: &str, most: usize) -> String {
    let chars: Vec<_> = alphabet.chars().collect();
    (0..random.usize(0..=most))
        .map(|_| chars[random.usize(..chars.len())])
        .collect()
}

/// Its texts are trimmed, as XML keeps no space around them.
fn any_table(random: &mut Rng, rows: usize, most_chars: usize) -> Vec<[String; 3]> {
    let row = |row| {
        let note = any_text(random, "ab01 ,;|\t\n\"'\\<&>{[é€😀", most_chars)
            .trim()
            .to_owned();
        // A first line with as many cells as a row could be a stray quote, and is rejected.
        let note = if note.contains('\n') {
            format!("n\n{note}")
        } else {
            note
        };
        [
            format!("r{row}"),
            note,
            format!("{}.{}", random.i64(..), random.u32(..)),
        ]
    };
    (0..rows).map(row).collect()
}

fn in_every_format(table: &[[String; 3]], random: &mut Rng) -> [(&'static str, Vec<u8>); 6] {
    let headed = [&[NAMES.map(String::from)], table].concat();
    let mut delimited = csv::WriterBuilder::new()
        .delimiter(b",;\t|"[random.usize(..4)])
        .terminator([csv::Terminator::CRLF, csv::Terminator::Any(b'\n')][random.usize(..2)])
        .quote_style([csv::QuoteStyle::Always, csv::QuoteStyle::Necessary][random.usize(..2)])
        .from_writer(Vec::new());
    headed
        .iter()
        .for_each(|row| delimited.write_record(row).unwrap());

    let objects = table
        .iter()
        .map(|[id, note, gb]| format!(r#"{{"gb":{gb},"id":"{id}","note":{}}}"#, json!(note)));
    let objects: Vec<_> = objects.collect();
    let elements = table.iter().map(|[id, note, gb]| {
        format!(
            "<u id='{id}'><note>{}</note><gb>{gb}</gb></u>\n",
            escape(note)
        )
    });
    let group = |rows: &[[String; 3]]| {
        [0, 1, 2]
            .map(|column| leaf(&rows.iter().map(|row| &row[column]).collect::<Vec<_>>()))
            .to_vec()
    };
    let groups: Vec<_> = table
        .chunks(random.usize(1..=table.len() + 1))
        .map(group)
        .collect();
    let fields = NAMES
        .map(|name| format!("required binary {name} (STRING);"))
        .concat();
    [
        ("u.csv", delimited.into_inner().unwrap()),
        ("u.jsonl", objects.join("\n").into()),
        ("u.json", format!("[{}]", objects.join(",")).into()),
        (
            "u.xml",
            format!("<all>{}</all>", elements.collect::<String>()).into(),
        ),
        (
            "u.parquet",
            parquet_groups(&fields, &groups, Compression::SNAPPY),
        ),
        ("u.xlsx", Workbook::default().sheet("May", &headed).save()),
    ]
}

#[test]
fn every_format_gives_the_same_records() {
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        // The first is long enough to cross every window and batch.
        let table = if seed == 0 {
            any_table(random, 1500, 1200)
        } else {
            any_table(random, seed as usize % 12, 12)
        };
        let expected: Vec<_> = table.iter().map(|row| row.join("|")).collect();
        let mut first_hashes = None;
        for (name, bytes) in in_every_format(&table, random) {
            let bytes = match seed % 4 {
                1 => gzip(bytes),
                2 => zstd(bytes),
                3 => zip(&[(name, &bytes)]),
                _ => bytes,
            };
            let mut replay = JsonRecords::new(&wanted(&NAMES));
            let look = |record: &Record| {
                let (values, hash) = (show(record, 3), record.content_hash());
                let replayed = replay.parse(as_json(record).as_bytes(), 1);
                assert_eq!(
                    (&show(replayed, 3), replayed.content_hash()),
                    (&values, hash),
                    "{name}, seed {seed}"
                );
                (values, hash)
            };
            let (values, hashes): (Vec<_>, Vec<_>) = file(name)
                .fields(&NAMES)
                .each(bytes, look)
                .unwrap()
                .into_iter()
                .unzip();
            assert_eq!(values, expected, "{name}, seed {seed}");
            assert_eq!(
                &hashes,
                first_hashes.get_or_insert(hashes.clone()),
                "{name}, seed {seed}"
            );
        }
    }
}

#[test]
fn no_letter_of_a_delimited_file_is_lost() {
    let case = file("u.csv")
        .fields(&["a"])
        .with(|options| options.delimiter = Some(b','));
    let mut read = 0;
    for seed in 0..3000 {
        let text = any_text(&mut Rng::with_seed(seed), "XXX,,\n\n\r\" \\", 24);
        if let Ok(records) = case.each(format!("a,b\n{text}"), as_json) {
            assert_eq!(
                records.concat().matches('X').count(),
                text.matches('X').count(),
                "{text:?}"
            );
            read += 1;
        }
    }
    assert!(read > 1500, "{read}");
}

/// Adds the path and the number of every leaf to `leaves`.
fn any_value(
    random: &mut Rng,
    path: &str,
    depth: usize,
    leaves: &mut Vec<(String, usize)>,
) -> Value {
    match if path.is_empty() {
        0
    } else {
        random.usize(..3).max(depth / 2)
    } {
        0 => {
            // A name may hold the signs of a path. Its first letter keeps it apart from the others.
            let member = |letter| {
                let name = format!("{letter}{}z", any_text(random, "x.[0] é\"", 4));
                let dot = if path.is_empty() { "" } else { "." };
                let value = any_value(random, &format!("{path}{dot}{name}"), depth + 1, leaves);
                (name, value)
            };
            Value::Object(['a', 'b', 'c'].map(member).into_iter().collect())
        }
        1 => (0..2)
            .map(|index| any_value(random, &format!("{path}[{index}]"), depth + 1, leaves))
            .collect(),
        _ => {
            leaves.push((path.into(), leaves.len()));
            json!(leaves.len() - 1)
        }
    }
}

#[test]
fn a_path_finds_its_leaf_and_no_other() {
    for seed in 0..200 {
        let (random, mut leaves) = (&mut Rng::with_seed(seed), Vec::new());
        let document = any_value(random, "", 0, &mut leaves).to_string();
        for (path, number) in leaves {
            let astray = format!("{path}{}q", any_text(random, ".[]09-é", 5));
            let mut parser = JsonRecords::new(&wanted(&[&path, &path.to_uppercase(), &astray]));
            let found = show(parser.parse(document.as_bytes(), 1), 3);
            let nothing = ["(missing)".to_owned(), format!("(not JSON: {number})")];
            assert!(
                nothing
                    .iter()
                    .any(|astray| found == format!("{number}|{number}|{astray}")),
                "{astray} in {document}: {found}"
            );
        }
    }
}

#[test]
fn escaped_cells_come_back_whole() {
    let case = file("u").fields(&NAMES).columns(&NAMES).with(|options| {
        options.delimiter = Some(b'|');
        options.escape = Some(b'\\');
    });
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        // The first is long enough for escapes to fall on a window's edge.
        let rows = if seed == 0 { 5000 } else { 5 };
        let notes: Vec<_> = (0..rows)
            .map(|_| any_text(random, "aNn |\n\r\"\\é", 90))
            .collect();
        let line = |note: &String| {
            let escaped = ["\\", "|", "\n", "\r", "\""]
                .iter()
                .fold(note.clone(), |note, sign| {
                    note.replace(sign, &format!("\\{sign}"))
                });
            format!("r|1|{escaped}\n")
        };
        let expected: Vec<_> = notes.iter().map(|note| format!("r|1|{note}")).collect();
        let found = case
            .values(String::from_iter(notes.iter().map(line)))
            .unwrap();
        assert!(found == expected, "seed {seed}");
    }
}
