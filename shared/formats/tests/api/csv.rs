//! Delimited text, as programs and people write it.

use meterpost_formats::{Encoding, Quote, Record};

use crate::support::{Case, as_json, file};

fn csv() -> Case {
    file("u.csv")
}

fn encoded(label: &str) -> Case {
    csv().with(|options| options.encoding = Encoding::named(label))
}

#[test]
fn a_file_as_people_save_it_reads_as_the_clean_one() {
    for text in [
        "account,gb\nA,1\nB,2\n",
        "\u{feff}account,gb\nA,1\nB,2\n",
        "account,gb\r\nA,1\r\nB,2\r\n",
        "account,gb\rA,1\rB,2\r",
        "account,gb\nA,1\nB,2",
        "\n\naccount,gb\n\nA,1\n,\n \nB,2\n,,,\n\n",
        "Usage for May\nExported by, billing, team\n\naccount,gb\nA,1\nB,2\n",
        "Account,\n,\naccount,gb\nA,1\nB,2\n",
        "account;gb\nA;1\nB;2\n",
        "account\tgb\nA\t1\nB\t2\n",
        "account|gb\nA|1\nB|2\n",
        "sep=:\r\naccount:gb\r\nA:1\r\nB:2\r\n",
        "Account , GB\nA,1\nB,2\n",
        "\"account\",\"gb\"\n\"A\", \"1\"\n\"B\" ,\"2\"\n",
        ",gb,note,account,\n0,1,\"x;y;z\",A,\n1,2,,B,\n",
        "account;gb;a, b, c\nA;1;1,2,3\nB;2;4,5,6\n",
    ] {
        assert_eq!(csv().values(text).unwrap(), ["A|1", "B|2"], "{text:?}");
    }
}

#[test]
fn an_empty_file_or_a_header_alone_has_no_records() {
    for text in [
        "",
        "\n",
        "\u{feff}",
        "\r\n,,\r\n",
        "account,gb",
        "account,gb\r\n",
    ] {
        csv().gives(text, &[]);
    }
    for name in [
        "u.json",
        "u.xml",
        "u.parquet",
        "u.xlsx",
        "u.csv.gz",
        "u.zip",
    ] {
        file(name).gives("", &[]);
    }
}

#[test]
fn a_missing_or_doubled_column_refuses_the_file() {
    csv().refuses(
        "account,bytes\nA,1\n",
        "there is no column `gb`; the columns found are `account`, `bytes`",
    );
    csv().refuses(
        "account,gb,gb\nA,1,2\n",
        "the column `gb` appears twice; the columns found are `account`, `gb`, `gb`",
    );
    csv().refuses(
        "Account,ACCOUNT,gb\nA,B,2\n",
        "the column `account` appears twice…",
    );
    csv().refuses("A,1\nB,2\n", "…set `input.columns`");
    csv().refuses("account:gb\nA:1\n", "…set `input.delimiter`");
    csv()
        .fields(&["account", "note?"])
        .gives("account,x,x\nA,1,2\n", &["A|(missing)"]);
}

#[test]
fn a_row_of_another_width_is_rejected_with_its_line() {
    csv().places(
        "Title\r\n\r\naccount,gb\r\nA,1\r\nB\r\n\"C\r\nc\",3\r\n\r\nD,4,5\r\nE,5",
        &[
            "4 A|1",
            "5 rejected: the row has 1 cells, but the header has 2",
            "6 C\r\nc|3",
            "9 rejected: the row has 3 cells…",
            "10 E|5",
        ],
    );
}

#[test]
fn a_rejected_row_keeps_every_cell_and_its_fault() {
    let json = csv()
        .each(
            "account,gb,,gb_,gb_\nA,1,\"x\"\"y\",,\nB,2,3,4,5,6\n",
            as_json,
        )
        .unwrap();
    assert_eq!(
        json[0],
        r#"{"account":"A","gb":"1","column_3":"x\"y","gb_":"","gb__2":""}"#
    );
    assert!(
        json[1].contains(r#""gb__2":"5","_extra_cells":["6"],"_fault":"the row has 6"#),
        "{}",
        json[1]
    );
    file("u.jsonl").gives(&json[1], &["rejected: the row has 6 cells…"]);
}

#[test]
fn other_encodings_are_named_and_never_guessed() {
    let western = b"account,gb\nA,1\nM\xfcller,2\n";
    csv().refuses(western, "line 3 is not UTF-8 text; set `input.encoding`…");
    encoded("windows-1252").gives(western, &["A|1", "Müller|2"]);
    encoded("windows-1252").gives("\u{feff}account,gb\nMüller,2\n", &["Müller|2"]);
    let garbled = "the file is UTF-8 text, which windows-1252 would garble; set `input.encoding`…";
    encoded("windows-1252").refuses("account,gb\nMüller,2\n", garbled);
    encoded("windows-1252").refuses(format!("account,gb\n{},2\n", "ü".repeat(40_000)), garbled);
    encoded("windows-1252").gives("account,gb\nA,1\n", &["A|1"]);
    encoded("windows-1252").gives(b"gb,account\n1,Caf\xe9", &["Café|1"]);
    encoded("windows-1252").gives(b"account,gb\n\xdf\x93,1\n\xfc,2\n", &["ß“|1", "ü|2"]);
    encoded("shift_jis").refuses(b"account,gb\n\x81,1\n", "line 2 is not Shift_JIS text…");
    csv().refuses(b"account,gb\nA,1\nB,\xe2\x82", "line 3 is not UTF-8…");

    let wide: Vec<u8> = "\u{feff}account\tgb\r\nMüller\t2\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    csv().gives(&wide, &["Müller|2"]);
    csv().refuses(&wide[2..], "…set `input.encoding`…");
    encoded("utf-16le").gives(&wide[2..], &["Müller|2"]);
    csv().refuses(&wide[..wide.len() - 1], "…not UTF-16LE text…");
}

#[test]
fn quotes_are_read_as_their_writer_meant_them() {
    csv().gives(
        "account,gb\n\"a,\"\"b\"\"\",1\n5\" disk,2\n\"say \\\"hi\\\"\",3\n\"C:\\\",4\n\"x\"y,5\n",
        &[
            "a,\"b\"|1",
            "5\" disk|2",
            "say \"hi\"|3",
            "C:\\|4",
            "rejected: a cell has text after its closing quote",
        ],
    );
    file("u.tsv").gives("account\tgb\n\"x\" y\t5\n", &["\"x\" y|5"]);
}

#[test]
fn an_unbalanced_quote_never_swallows_rows_quietly() {
    let unclosed = "a quote in the row at line 3 is not closed…";
    csv().refuses("account,gb\nA,1\n\"B,2\nC,3\n", unclosed);
    csv().refuses("account,gb\nA,1\n\"B,2\n\"C\",3\n", unclosed);
    csv().refuses("account,gb\nA,1\nB,\"2", unclosed);
    csv().refuses("account,gb\nA,1\n\"B,2\nC,3\nD,4\"\n", unclosed);
    csv().gives(
        "account,gb,note\nA,1,\"big\nB,2,5\"\nC,3,\n",
        &[
            "rejected: a quoted cell spans lines that look like rows of their own…",
            "C|3",
        ],
    );
}

#[test]
fn joined_files_read_as_one_unless_their_headers_differ() {
    for second in ["account,gb", "\u{feff}\"account\",\"gb\"", "Account, GB"] {
        csv().gives(format!("account,gb\nA,1\n{second}\nB,2\n"), &["A|1", "B|2"]);
    }
    for second in [
        "gb,account,day",
        "\"gb\",\"account\",\"day\"",
        "account,megabytes,day",
        "customer,gb,day",
    ] {
        csv().refuses(
            format!("account,gb,day\nA,1,x\n{second}\n2,3,y\n"),
            "line 3 is a second header…",
        );
    }
    csv()
        .columns(&["account", "gb"])
        .gives("\u{feff}A,1\n\u{feff}B,2\n", &["A|1", "B|2"]);
}

#[test]
fn records_never_pass_for_a_title() {
    csv().refuses(
        "A,1\naccount,gb\nB,2\n",
        "a row above the header looks like a record: `A`, `1`…",
    );
    let wider = "account,gb\nA,1\naccount,gb,note\nB,2,x\n";
    csv()
        .fields(&["account", "gb", "note?"])
        .gives(wider, &["A|1|(missing)", "rejected: …", "rejected: …"]);
    csv()
        .fields(&["account", "gb", "note"])
        .refuses(wider, "a row above the header looks like a record…");
}

#[test]
fn settings_stand_in_for_what_a_file_does_not_say() {
    let headerless = csv().columns(&["gb", "account"]);
    headerless.places("1;A\n2;B\n", &["1 A|1", "2 B|2"]);
    headerless.gives("gb,account\n1,A\n", &["A|1"]);
    headerless.refuses("account,gb\nA,1\n", "line 1 is a second header…");
    csv()
        .with(|options| options.delimiter = Some(1))
        .gives("account\u{1}gb\nA,a\u{1}1\n", &["A,a|1"]);
}

#[test]
fn a_path_reaches_into_json_in_a_cell() {
    csv().fields(&["tags.team", "cost.net"]).gives(
        "tags,cost.net\n\"{\"\"team\"\": \"\"web\"\"}\",1\nNULL,2\n",
        &["web|1", "(missing)|2"],
    );
    file("u.tsv").fields(&["tags.team"]).gives(
        "tags\tgb\n\"env\": \"a\",\"team\": \"web\"\t1\nteam=web\t2\n{'team': 'web'}\t3\n\t4\n{}\t5\n",
        &["web", "(not JSON: team=web)", "(not JSON: {'team': 'web'})", "(missing)", "(missing)"],
    );
    file("u.tsv")
        .fields(&["ids[0]"])
        .gives("ids\tgb\nA\t1\n['A']\t2\n", &["A", "(not JSON: ['A'])"]);
}

#[test]
fn escapes_are_read_only_where_they_are_stated() {
    let unload = || file("u_part_00").columns(&["gb", "account"]);
    let escaped = unload().with(|options| options.escape = Some(b'\\'));
    let text = "1|a\\|b\n2|two\\\nlines\n3|C:\\\\\n4|\\N\n5|\"q\\\"\"\"\\|\"\n6|\\\"x\\ty\n";
    escaped.places(
        text,
        &[
            "1 a|b|1",
            "2 two\nlines|2",
            "4 C:\\|3",
            "5 \\N|4",
            "6 q\"\"||5",
            "7 \"x\ty|6",
        ],
    );
    assert_eq!(
        escaped.each(text, as_json).unwrap()[0],
        r#"{"gb":"1","account":"a|b"}"#
    );

    unload().gives(
        "1|a\\|b\n2|c\n",
        &["rejected: …set `input.escape: '\\'`", "c|2"],
    );
    for text in ["1|two\\\nlines\n2|c\n", "1\\\n2|c\n3|d\n"] {
        unload().refuses(text, "line 1 seems to go on…set `input.escape: '\\'`");
    }
    unload().gives("1|C:\\\n2|D:\\\n", &["C:\\|1", "D:\\|2"]);
}

#[test]
fn quotes_may_be_plain_text_or_single() {
    let dump = "account\tgb\n\"cut off\t1\nB\"\"\t2\n";
    let quoted = |quote| file("u.tsv").with(|options| options.quote = quote);
    file("u.tsv").refuses(dump, "…set `input.quote: none`");
    quoted(Quote::None).gives(dump, &["\"cut off|1", "B\"\"|2"]);
    assert_eq!(
        quoted(Quote::None).each(dump, as_json).unwrap()[0],
        r#"{"account":"\"cut off","gb":"1"}"#
    );
    quoted(Quote::Single).gives("account,gb\n'O''Neil, \"A',1\n", &["O'Neil, \"A|1"]);
}

#[test]
fn what_tools_write_around_rows_is_skipped() {
    for text in [
        "#Version: 1.0\n#Fields: account gb\nA\t1\nB\t2\n",
        "#Software: web 10\n#Fields: account gb\nA 1\n#Date: 2026-03-04\n#Fields: account gb\nB 2\n",
        "#separator \\x09\n#path\tconn\n#fields\taccount\tgb\n#types\tstring\tcount\nA\t1\nB\t2\n#close\t2026-03-04\n",
        "#Fields: account gb\naccount,gb\nA,1\nB,2\n",
        "#Fields: account,gb\nA,1\nB,2\n",
        "# account,gb\nA,1\n# checked by billing\nB,2\n",
        "account|gb\n-------+--\nA|1\nB|2\n(2 rows)\n",
        "account,gb\n-------,--\nA,1\nB,2\n\n(2 rows affected)\n\nCompletion time: 2026-03-04T10:00:00\n",
        "account\tgb\nA\t1\nB\t2\n\\.\n",
    ] {
        assert_eq!(
            file("log").values(text).unwrap(),
            ["A|1", "B|2"],
            "{text:?}"
        );
    }
    let log = "#Version: 1.0\n#Fields: c-user sc-bytes\nA\t1\n";
    let named = || file("log").columns(&["account", "gb"]);
    named().gives(log, &["A|1"]);
    named().refuses(
        format!("{log}#Fields: sc-bytes c-user\n2\tB\n"),
        "line 4 is a second header…",
    );
    let counting = named().with(|options| options.counts_framing = true);
    assert_eq!(
        counting.each(log, Record::is_framing).unwrap(),
        [true, true, false]
    );
}

#[test]
fn a_row_with_usage_is_never_taken_for_a_remark() {
    csv().gives(
        "account,gb\n#1001,1\n#open,2\n# A,3\n#1002\n#sales,4,x\n--,5\n2 rows,6\n",
        &[
            "#1001|1",
            "#open|2",
            "# A|3",
            "rejected: …",
            "rejected: …",
            "--|5",
            "2 rows|6",
        ],
    );
}
