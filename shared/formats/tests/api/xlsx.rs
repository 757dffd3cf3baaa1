//! Workbooks.

use crate::support::{Case, file};
use crate::writers::{DATE, DATE_TIME, PERCENT, SIX_DIGITS, Workbook, number, rows, xlsx, zip};

fn workbook() -> Case {
    file("u.xlsx")
}

#[test]
fn a_cell_reads_as_it_is_shown() {
    for (cell, shown) in [
        (number("0.1", 0), "0.1"),
        (number("0.10000000000000001", 0), "0.1"),
        (number("0.30000000000000004", 0), "0.3"),
        (number("8.0000000000000007E-7", 0), "0.0000008"),
        (number("123456789012345", 0), "123456789012345"),
        (number("0.5", PERCENT), "0.5"),
        (number("4217", SIX_DIGITS), "004217"),
        (number("42.5", SIX_DIGITS), "42.5"),
        (number("46085", DATE), "2026-03-04T00:00:00"),
        (
            number("46085.416666666664", DATE_TIME),
            "2026-03-04T10:00:00",
        ),
        (
            number("46085.999999999993", DATE_TIME),
            "2026-03-05T00:00:00",
        ),
        (number("0.75", DATE_TIME), "18:00:00"),
        (number("1772618400", DATE), "#DATE(1772618400)"),
        (
            r#"=t="d"><v>2026-03-04T10:00:00</v>"#.into(),
            "2026-03-04T10:00:00",
        ),
        (r#"=t="b"><v>1</v>"#.into(), "true"),
        (r#"=t="e"><v>#DIV/0!</v>"#.into(), "#DIV/0!"),
        ("=><f>1+2</f><v>3</v>".into(), "3"),
        (r#"=t="inlineStr"><is><t>007</t></is>"#.into(), "007"),
        (String::new(), ""),
    ] {
        workbook().gives(
            xlsx(&[&["account", "gb"], &["A", &cell]]),
            &[&format!("A|{shown}")],
        );
    }
}

#[test]
fn dates_may_count_from_1904() {
    let mut book = Workbook::default().sheet(
        "May",
        &rows(&[&["account", "gb"], &["A", &number("44623", DATE)]]),
    );
    book.counts_from_1904 = true;
    workbook().gives(book.save(), &["A|2026-03-04T00:00:00"]);
}

#[test]
fn a_wanted_number_that_has_lost_digits_is_rejected() {
    let long = number("1.23456789012346E+17", 0);
    workbook().gives(
        xlsx(&[
            &["account", "gb", "other"],
            &[&long, "1"],
            &["B", "2", &long],
        ]),
        &[
            "rejected: `account` is a number of more than 15 digits…",
            "B|2",
        ],
    );
}

#[test]
fn a_table_is_found_under_a_title_and_beside_a_margin() {
    workbook().places(
        xlsx(&[
            &["Usage for May"],
            &[],
            &["", "Account ", "GB"],
            &["", "A", "1"],
            &["", " "],
            &["", "B"],
            &["", "account", "gb"],
            &["", "C", "3", "note"],
            &["", "", "", "", "checked"],
        ]),
        &["May:4 A|1", "May:6 B|", "May:8 C|3"],
    );
    workbook()
        .columns(&["gb", "account"])
        .gives(xlsx(&[&["1", "A"]]), &["A|1"]);
    workbook().gives(xlsx(&[&["account", "gb"]]), &[]);
    workbook().gives(xlsx(&[]), &[]);
    workbook().refuses(
        xlsx(&[&["account", "mb"], &["A", "1"]]),
        "there is no column `gb`; the columns found are `account`, `mb`",
    );
}

#[test]
fn a_sheet_is_never_guessed() {
    let table = |account| rows(&[&["account", "gb"], &[account, "1"]]);
    let one = Workbook::default()
        .sheet("Empty", &rows(&[]))
        .sheet("Notes", &rows(&[&["Usage for May"], &["", "by account"]]))
        .sheet("May", &table("A"));
    workbook().places(one.save(), &["May:2 A|1"]);
    let headerless = Workbook::default()
        .sheet("May", &table("A"))
        .sheet("More", &table("B")[1..]);
    workbook().refuses(headerless.save(), "…set `input.sheet`…");
    let two = one.sheet("June", &table("B")).save();
    let named = |name: &str| workbook().with(|options| options.sheet = Some(name.into()));
    workbook().refuses(
        &two,
        "the workbook has the sheets `May`, `June`; set `input.sheet`…",
    );
    named("june").gives(&two, &["B|1"]);
    named("July").refuses(
        &two,
        "`input.sheet` names `July`, but the sheets are `Empty`, `Notes`, `May`, `June`",
    );
}

#[test]
fn other_spreadsheet_formats_are_named() {
    file("u.xls").refuses(
        b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
        "the file is an old or password-protected Excel workbook…",
    );
    file("u.ods").refuses(
        zip(&[("mimetype", b"x"), ("META-INF/manifest.xml", b"<a/>")]),
        "…save it as XLSX or CSV",
    );
    workbook().refuses("account,gb\nA,1\n", "the file does not start like XLSX…");
}

#[test]
fn a_formula_that_was_never_calculated_is_rejected() {
    let formula = |result: &str| format!("=><f>E2/60</f><v>{result}</v>");
    let (zero, empty) = (formula("0"), formula(""));
    let cells = rows(&[
        &["account", "gb", "note"],
        &["A", &zero],
        &[&empty, &empty],
        &["B", &empty],
        &["C", &formula("2")],
        &["D", &number("0", 0), &zero],
    ]);
    let mut book = Workbook::default().sheet("May", &cells);
    let (fourth, third) = (
        "May:4 rejected: `gb` is a formula that was never calculated…",
        "May:3 rejected: `account` is a formula…",
    );
    workbook().places(
        book.save(),
        &["May:2 A|0", fourth, "May:5 C|2", "May:6 D|0", third],
    );
    book.asks_for_calculation = true;
    let second = "May:2 rejected: `gb` is a formula…";
    workbook().places(
        book.save(),
        &[second, fourth, "May:5 C|2", "May:6 D|0", third],
    );
}
