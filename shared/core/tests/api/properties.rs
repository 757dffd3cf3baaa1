//! Seeded properties of the parsers and the arithmetic.

use fastrand::Rng;
use jiff::{
    Timestamp,
    fmt::strtime,
    tz::{Offset, TimeZone},
};
use meterpost_core::{
    Decimal, DecimalMark, Digits, Scaling, Sum, TimeReader, read_number, write_json_text,
    write_time,
};

use crate::support::map;

fn for_seeds(count: u64, property: impl Fn(&mut Rng)) {
    (0..count).for_each(|seed| property(&mut Rng::with_seed(seed)));
}

fn any_decimal(random: &mut Rng) -> Decimal {
    let digits = random.u32(1..=38);
    let bound = 10i128.pow(digits);
    Decimal::from_parts(
        random.i128(1 - bound..bound),
        random.u8(digits.saturating_sub(28) as u8..=38),
    )
    .unwrap()
}

fn any_text(random: &mut Rng, alphabet: &str) -> String {
    let chars: Vec<_> = alphabet.chars().collect();
    (0..random.usize(0..12))
        .map(|_| chars[random.usize(..chars.len())])
        .collect()
}

#[test]
fn a_decimal_survives_every_notation() {
    for_seeds(5000, |random| {
        let number = any_decimal(random);
        let (mantissa, scale) = number.parts();
        let padded = if scale == 0 {
            format!("{number}.000")
        } else {
            format!("{number}000")
        };
        for text in [
            number.to_string(),
            format!("{mantissa}e-{scale}"),
            format!("{mantissa}00E-{}", scale + 2),
            padded,
        ] {
            assert_eq!(text.parse(), Ok(number), "{text}");
            assert_eq!(
                read_number(&text.replace('.', ","), Some(DecimalMark::Comma)),
                Ok(number),
                "{text}"
            );
        }
        assert_eq!(
            serde_json::to_string(&number).unwrap(),
            format!("\"{number}\"")
        );
        assert_eq!(
            postcard::from_bytes(&postcard::to_stdvec(&number).unwrap()),
            Ok(number)
        );
    });
}

#[test]
fn only_numbers_are_read_as_numbers() {
    let grammar =
        regex::Regex::new(r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$").unwrap();
    let short = regex::Regex::new("^[^e]*(e[+-]?[0-9])?$").unwrap();
    for_seeds(20_000, |random| {
        let text = any_text(random, "001239.-+e, é");
        let parsed = text.parse::<Decimal>();
        if !grammar.is_match(&text) || short.is_match(&text) {
            assert_eq!(parsed.is_ok(), grammar.is_match(&text), "{text}");
        }
        // Without `input.decimal`, nothing with a comma is ever a number.
        assert!(
            read_number(&text, None).is_err() || !text.contains(','),
            "{text}"
        );
    });
}

#[test]
fn sums_are_exact_and_agree_with_order() {
    for_seeds(2000, |random| {
        let [a, b] = [any_decimal(random), any_decimal(random)];
        let total = Sum::from(a) + b;
        assert_eq!((total - a).to_string(), b.to_string());
        assert_eq!(total.to_decimal(), a.checked_add(b));
        assert_eq!(
            serde_json::from_str::<Sum>(&serde_json::to_string(&total).unwrap()).unwrap(),
            total
        );
        assert_eq!(a < b, (Sum::from(a) - b).to_string().starts_with('-'));
    });
    assert_eq!(Sum::default().to_string(), "0");
    let mut total = Sum::from("9999999999999999999999999999".parse::<Decimal>().unwrap());
    (0..30).for_each(|_| total += total);
    assert_eq!(
        total.to_string(),
        (9999999999999999999999999999i128 << 30).to_string()
    );
}

#[test]
fn scaling_agrees_with_fractions() {
    for_seeds(20_000, |random| {
        let [raw, multiply, divide] = [10i128.pow(random.u32(1..20)), 2000, 2000]
            .map(|bound| (random.i128(-bound..bound), random.u8(0..4)));
        let places = random.u8(0..7);
        let [raw_number, multiplier, divisor] = [raw, multiply, divide]
            .map(|(mantissa, scale)| Decimal::from_parts(mantissa, scale).unwrap());
        let Ok(scaling) = Scaling::new(multiplier, divisor, Some(places), Digits::default()) else {
            return assert_eq!(divide.0, 0);
        };
        let above = raw.0 * multiply.0 * 10i128.pow((divide.1 + places).into());
        let below = divide.0 * 10i128.pow((raw.1 + multiply.1).into());
        let rounded =
            (2 * above.abs() + below.abs()) / (2 * below.abs()) * above.signum() * below.signum();
        let stored: Scaling =
            postcard::from_bytes(&postcard::to_stdvec(&scaling).unwrap()).unwrap();
        assert_eq!(
            stored.send(raw_number).ok(),
            Decimal::from_parts(rounded, places),
            "{raw_number} {scaling:?}"
        );
        if above % below == 0 {
            assert_eq!(
                scaling.read(raw_number),
                Decimal::from_parts(rounded, places)
            );
        }
    });
    let thirds = Scaling::new(Decimal::ONE, 3.into(), None, Digits::default()).unwrap();
    assert_eq!(
        thirds.read(2.into()).unwrap().to_string(),
        "0.666666666666666667"
    );
}

#[test]
fn a_time_survives_every_notation() {
    let reader = TimeReader {
        zone: None,
        format: None,
    };
    for_seeds(3000, |random| {
        let instant =
            Timestamp::from_millisecond(random.i64(1_000_000_000_000..4_000_000_000_000)).unwrap();
        let zone = TimeZone::fixed(Offset::from_seconds(random.i32(-48..=56) * 900).unwrap());
        for format in [
            "%Y-%m-%dT%H:%M:%S%.f%:z",
            "%Y-%m-%d %H:%M:%S%.9f %z",
            "%a, %d %b %Y %H:%M:%S%.f %z",
            "%B %-d, %Y %-I:%M:%S%.f %p %:z",
            "%Y%m%dT%H%M%S%.f%z",
            "%s%.3f",
            "%s%3f",
        ] {
            let text = strtime::format(format, &instant.to_zoned_datetime(zone.clone())).unwrap();
            assert_eq!(reader.read(&text), Ok(instant), "{text}");
        }
        let mut written = Vec::new();
        write_time(instant, &mut written);
        assert_eq!(
            str::from_utf8(&written)
                .unwrap()
                .parse::<Timestamp>()
                .unwrap(),
            instant
        );
    });
}

#[test]
fn a_damaged_time_is_read_as_jiff_reads_it_or_not_at_all() {
    let reader = TimeReader {
        zone: None,
        format: None,
    };
    for_seeds(20_000, |random| {
        let mut text = "2026-03-14T10:20:30.5+01:00".to_owned();
        let at = random.usize(..text.len());
        text.replace_range(
            at..=at,
            &any_text(random, "0123456789-:. Té")
                .chars()
                .take(random.usize(..3))
                .collect::<String>(),
        );
        if let (Ok(ours), Ok(theirs)) = (reader.read(&text), text.parse::<Timestamp>()) {
            assert_eq!(ours, theirs, "{text}");
        }
    });
}

#[test]
fn text_is_escaped_as_json() {
    for_seeds(2000, |random| {
        let text = any_text(random, "abcdefgh é😀\"\\\n\u{1}\u{1f}\u{7f}");
        let mut written = Vec::new();
        write_json_text(&text, &mut written);
        assert_eq!(serde_json::from_slice::<String>(&written).unwrap(), text);
    });
}

#[test]
fn a_template_gives_its_pieces_back() {
    for_seeds(200, |random| {
        let (mut template, mut expected) = ("<".to_owned(), "<".to_owned());
        for _ in 0..random.usize(0..4) {
            let (text, (field, value)) = (
                any_text(random, "ab{}é ?"),
                [("{a}", "{b}"), ("{ b }", "2"), ("{c?}", "")][random.usize(..3)],
            );
            template += &(text.replace('{', "{{").replace('}', "}}") + field);
            expected += &(text + value);
        }
        let case = map(&format!("Note: {{template: '{template}>'}}"));
        assert_eq!(
            case.run("Note", r#"{"a":"{b}","b":2}"#),
            [expected + ">"],
            "{template}"
        );
    });
}
