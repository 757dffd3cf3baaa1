//! A stream's `fields`.

use meterpost_core::key_parts;

use crate::support::{Case, assert_like, map};

const ROW: &str = r#"{"seven":7,"text":"2.50","id":"007","name":" Ab ","none":null,"yes":"TRUE","user":"u","a b":3,"nest":{"list":[4,5]},"from":"2026-03-31T21:30:00Z","to":"2026-03-31T22:30:00.25Z"}"#;

fn computing(expression: &str) -> Case {
    map("Note: x").with(&format!("fields:\n      x: >-\n        {expression}"))
}

#[track_caller]
fn check(pairs: &[(&str, &str)]) {
    for (expression, expected) in pairs {
        let found = computing(expression).run("Note", ROW);
        assert_like(
            &[format!("{expression} → {}", found[0])],
            &[&format!("{expression} → {expected}")],
        );
    }
}

#[test]
fn arithmetic_is_exact() {
    check(&[
        ("1 + 2 * 3 - -4", "11"),
        ("0.1 + 0.2", "0.3"),
        ("ceil(7 / 3 * 3)", "7"),
        ("seven / 8", "0.875"),
        ("text * 4", "10"),
        ("-seven % 3", "-1"),
        ("text % 0.75", "0.25"),
        ("ceil(-seven / 2) || ' ' || floor(-seven / 2)", "-3 -4"),
        ("round(text) || ' ' || round(-text)", "3 -3"),
        ("round(2 / 3, 4)", "0.6667"),
        ("round(1250, -2)", "1300"),
        ("abs(3 - seven)", "4"),
        ("1e27 * 10 / 100", "100000000000000000000000000"),
        (
            "seven / 3",
            "rejected: …7/3 has no exact decimal result; use `round`…",
        ),
        ("1e27 * 10", "rejected: …is too large"),
        ("1e27 * 1e27", "rejected: …too many digits"),
        (
            "seven / (seven - 7)",
            "rejected: …`x` cannot be computed: 7 is divided by zero",
        ),
        ("name + 1", "rejected: …in `name`, `Ab` is not a number"),
    ]);
}

#[test]
fn a_null_stays_null() {
    check(&[
        ("none + 1", "none"),
        ("greatest(none, 0)", "none"),
        ("'a' || absent", "none"),
        ("coalesce(none, absent, seven)", "7"),
        ("nullif(seven, 7)", "none"),
        ("none IS NULL AND seven IS NOT NULL", "true"),
        ("none > 1 OR seven > 1", "true"),
        ("none > 1 AND seven > 1", "none"),
        ("NOT none > 1", "none"),
        ("seven NOT IN (1, none)", "none"),
        ("CASE WHEN none > 1 THEN 1 END", "none"),
    ]);
    let case = map("Quantity: net").with("fields: {net: a - b}");
    assert_like(
        &case.run("Quantity", "a,b\n5,\n"),
        &["rejected: Quantity needs a value, and `net` is null, as `b` is empty"],
    );
}

#[test]
fn a_side_with_a_type_decides_how_fields_compare() {
    check(&[
        ("text = 2.5", "true"),
        ("text = '2.5'", "false"),
        ("id = seven", "false"),
        ("id = 7", "true"),
        ("text < seven", "true"),
        (r#""from" < "to""#, "true"),
        (r#""from" >= '2026-04-01T00:00:00+02:00'"#, "false"),
        ("yes = TRUE AND yes", "true"),
        ("lower(name) IN ('x', 'ab')", "true"),
        ("least(seven, text, 3)", "2.50"),
        (
            "CASE seven WHEN 6 THEN 'a' WHEN 7 THEN 'b' ELSE 'c' END",
            "b",
        ),
        ("CASE WHEN seven = 7 THEN 0 ELSE 1 / (seven - 7) END", "0"),
        ("name > seven", "rejected: …`Ab` and `7` cannot be ordered…"),
    ]);
}

#[test]
fn names_paths_text_and_times() {
    check(&[
        (r#"upper(user) || "a b" + nest.list[1]"#, "U8"),
        (r#"seconds("from", "to")"#, "3600.25"),
        (r#"date_trunc('month', "from")"#, "2026-02-28T23:00:00Z"),
        (r#"date_trunc('month', "to")"#, "2026-03-31T22:00:00Z"),
    ]);
}

#[test]
fn fields_are_computed_in_order_and_used_like_the_sources() {
    let case = map("Quantity: Double\nAccount: who")
        .with("fields: {who: upper(who), third: n / 3, double: third * 6}")
        .with("key: [who, double]")
        .with("where: {third: {above: 0.3}}");
    let seen = case.each("who,n\na,1\nb,0.5\n", |verdict, mapped| {
        let key = key_parts(mapped.key().unwrap()).join(" ");
        format!("{verdict:?} {key} {}", mapped.raw_quantity().unwrap())
    });
    assert_like(&seen.unwrap(), &["Mapped A 2 2", "Filtered B 1 1"]);
    assert_eq!(
        case.compile().unwrap().1.key_definitions(),
        ["who: upper ( who )", "third: n / 3", "double: third * 6"]
    );
}

#[test]
fn a_forms_round_ends_a_division_but_not_within_an_aggregate() {
    let case = || map("Quantity: {from: x, multiply: 3, round: 0}").with("fields: {x: n / 6}");
    assert_like(&case().run("Quantity", "n\n1\n5\n"), &["1", "3"]);
    let summed = case().with("aggregate: {every: 1d}");
    assert_like(
        &summed.run("Account", "n\n1\n3\n"),
        &["rejected: …1/6 has no exact…", "A"],
    );
}

#[test]
fn numbers_are_read_as_the_mapping_reads_them() {
    let case = || map("Quantity: x").with("fields: {x: n + 0.5}");
    let german = case().with("input: {decimal: ','}");
    assert_like(
        &german.run("Quantity", "n;m\n2.000;1\n1,5;1\n"),
        &["2000.5", "2"],
    );
    assert_like(
        &case().run("Quantity", "n;m\n2.000;3,5\n"),
        &["refused: the point in `2.000` (line 2) may mark thousands…"],
    );
}

#[test]
fn a_mistake_has_its_line_and_column() {
    let nested = format!("{}1{}", "(".repeat(200), ")".repeat(200));
    let chained = format!("1{}", "+1".repeat(1900));
    // The expression starts in column 9 of line 7.
    for (expression, expected) in [
        (
            "1 + * 2",
            "7:13: this is no SQL expression: expected an expression, found *",
        ),
        (
            "(1 + 2",
            "7:15: this is no SQL expression: expected ), found its end",
        ),
        (
            "1 +\n          sqrt(a)",
            "8:11: the function `sqrt` is not known…ceil, floor, round…",
        ),
        ("1 + secnds(a, b)", "7:13: …did you mean `seconds`?"),
        ("input tokens", "7:15: `tokens` cannot follow here…"),
        (
            "round(a, b)",
            "7:9: write round(number) or round(number, 2)",
        ),
        ("abs(DISTINCT a)", "7:9: write abs(number)"),
        ("1 + CAST(a AS int)", "7:18: a cast is not known…"),
        ("a = NULL", "7:13: nothing equals NULL…"),
        (
            "date_trunc('week', a)",
            "7:9: write date_trunc('month', time)…",
        ),
        (&nested, "7:9: this expression has too many steps…"),
        (&chained, "7:9: this expression has too many steps…"),
    ] {
        assert_like(
            &[computing(expression).mistakes()],
            &[&format!("…meterpost.yaml:{expected}")],
        );
    }
    let quoted = map("Note: a").with(r#"fields: {a: "'é' || b", b: '1'}"#);
    assert_like(
        &[quoted.mistakes()],
        &["…:5:25: `b` is computed further down…"],
    );
}

#[test]
fn random_arithmetic_agrees_with_fractions() {
    type Fraction = (i128, i128);
    fn draw(random: &mut fastrand::Rng, depth: u8) -> (String, Option<Fraction>) {
        if depth == 0 {
            let tenths = random.i128(0..200);
            return (
                format!("{}.{}", tenths / 10, tenths % 10),
                Some((tenths, 10)),
            );
        }
        let (left, right) = (draw(random, depth - 1), draw(random, depth - 1));
        let sign = random.choice(['+', '-', '*', '/']).unwrap();
        let value = left.1.zip(right.1).and_then(|((a, b), (c, d))| match sign {
            '+' => Some((a * d + c * b, b * d)),
            '-' => Some((a * d - c * b, b * d)),
            '*' => Some((a * c, b * d)),
            _ => (c != 0).then(|| (a * d * c.signum(), b * c.abs())),
        });
        (format!("({} {sign} {})", left.0, right.0), value)
    }
    let mut random = fastrand::Rng::with_seed(12);
    for _ in 0..200 {
        let (text, value) = draw(&mut random, 3);
        let expected = value.map_or("rejected: …divided by zero".into(), |(above, below)| {
            (above * 1000).div_euclid(below).to_string()
        });
        check(&[(&format!("floor({text} * 1000)"), &expected)]);
    }
}
