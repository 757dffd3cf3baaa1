//! A plain form, condition or expression takes a short cut. One that means the same by a longer way
//! does not, so the two must agree on any value.

use meterpost_core::{Mapped, Verdict};

use crate::support::{Case, map};

const ROWS: usize = 1500;
const INPUTS: [&str; 4] = [
    "input: {timezone: Australia/Lord_Howe}",
    "input: {timezone: Europe/Berlin, decimal: ',', nulls: ['0', NA]}",
    "input: {decimal: '.'}",
    "input: {timezone: America/Los_Angeles}",
];

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Mostly left as it is, and now and then with one character changed.
fn spoiled(random: &mut fastrand::Rng, text: String) -> String {
    let mut chars: Vec<_> = text.chars().collect();
    if !chars.is_empty() && random.u8(..6) == 0 {
        let place = random.usize(..chars.len());
        chars[place] = random
            .choice("069 .:-TéE|".chars().collect::<Vec<_>>())
            .unwrap();
    }
    chars.into_iter().collect()
}

fn number(random: &mut fastrand::Rng) -> String {
    let mut digits = |most| {
        (0..random.usize(..=most))
            .map(|_| random.digit(10))
            .collect::<String>()
    };
    let [short, long, fraction] = [digits(3), digits(20), digits(4)];
    let forms = [
        short.clone(),
        format!("{short}.{fraction}"),
        format!("{long}.{short}"),
        long,
        format!("-{short}"),
    ];
    let text = random.choice(forms).unwrap();
    spoiled(random, text)
}

fn text(random: &mut fastrand::Rng) -> String {
    let texts = [
        "A1",
        "NA",
        "0",
        " z",
        "e\u{301}x",
        "17.0",
        "1.2E+15",
        "sixteen-letters!",
        "seventeen-letters",
        "2026-03-04 10:00Z",
    ];
    let text = pick(random, &texts).into();
    spoiled(random, text)
}

/// Around changes of clocks, `not_before` and now.
fn time(random: &mut fastrand::Rng) -> String {
    let days = [
        "2026-03-29",
        "2026-10-25",
        "2026-04-05",
        "2026-10-04",
        "2026-11-01",
        "2026-12-03",
        "2026-02-01",
        "1969-12-31",
    ];
    let text = format!(
        "{}{}{}:{:02}:{:02}{}{}",
        pick(random, &days),
        pick(random, &["T", " "]),
        pick(random, &["00", "01", "02", "03", "23", "24"]),
        random.u8(..61),
        random.u8(..62),
        pick(
            random,
            &["", "", ".5", ".123456789", ".1234567891", ",5", "."]
        ),
        pick(
            random,
            &["", "Z", "Z", "+01:00", "-0330", " PST", " PM", " UTC"]
        ),
    );
    spoiled(random, text)
}

fn seen(verdict: Verdict, mapped: &Mapped) -> String {
    let mut members = Vec::new();
    mapped.write_members(&mut members);
    let verdict = format!("{verdict:?}");
    let kind = verdict.split('(').next();
    let numbers = (mapped.raw_quantity(), mapped.quantity());
    format!(
        "{kind:?} {members:?} {numbers:?} {:?} {:?} {:?}",
        mapped.start(),
        mapped.end(),
        mapped.key()
    )
}

/// The source has the fields `a` and `b`.
#[track_caller]
fn agree(cases: impl Fn() -> [Case; 2], draw: fn(&mut fastrand::Rng) -> String) {
    let mut random = fastrand::Rng::with_seed(5);
    let mut mapped = 0;
    for input in INPUTS {
        let rows: Vec<_> = (0..ROWS)
            .map(|_| format!("1\t{}\t{}\n", draw(&mut random), draw(&mut random)))
            .collect();
        let source = format!("n\ta\tb\n{}", rows.concat());
        let [quick, general] = cases().map(|case| case.with(input).each(&source, seen).unwrap());
        for ((quick, general), row) in quick.iter().zip(&general).zip(&rows) {
            assert_eq!(quick, general, "{input}: {row}");
            mapped += usize::from(quick.contains("Mapped"));
        }
    }
    assert!(mapped > ROWS / 4, "only {mapped} records were mapped");
}

#[test]
fn texts_constants_and_keys() {
    agree(
        || {
            [
                map("Account: a\nNote: b\nUnit: {value: ' U'}").with("key: [a, b]"),
                map("Account: [a, a]\nNote: [b, b]\nUnit: {value: U, lookup: {U: ' U'}}")
                    .with("key: [x, y]")
                    .with("fields: {x: a, y: b}"),
            ]
        },
        text,
    );
}

#[test]
fn quantities_and_conditions() {
    for (steps, aggregate) in [
        ("round: 2", "max_rejected: 0"),
        (
            "multiply: 10000, divide: 1.000000001",
            "aggregate: {every: 1d}",
        ),
        (
            "multiply: 0.000000007, divide: 4398046511104",
            "aggregate: {every: 1d}",
        ),
        ("multiply: 1e14", "aggregate: {every: 1d}"),
    ] {
        let case = |from: &str, compared: &str| {
            map(&format!("Quantity: {{from: {from}, {steps}}}"))
                .with("key: source")
                .with("fields: {x: b}")
                .with(&format!("where: {{{compared}: {{above: 2.5}}}}"))
                .with(aggregate)
        };
        agree(|| [case("a", "b"), case("[a, a]", "x")], number);
    }
}

#[test]
fn times() {
    let case = |form: &str| map(form).with("not_before: 2026-02-01T01:30:00Z");
    agree(|| [case("Start: a"), case("Start: [a, a]")], time);
    agree(|| [case("End: b"), case("End: [b, b]")], time);
}

#[test]
fn arithmetic() {
    for expression in [
        "a - b",
        "ceil(a / b) * 0.5",
        "round(-a * b % 7, 1) + floor(abs(b))",
    ] {
        let case =
            |expression: &str| map("Note: x").with(&format!("fields: {{x: '{expression}'}}"));
        agree(
            || [case(expression), case(&format!("coalesce({expression})"))],
            number,
        );
    }
}
