//! The forms of `map` and `custom`, and `where`.

use meterpost_core::{Config, CustomRule, FieldSpec, Mapping, Mistakes, Schema, Verdict};
use meterpost_formats::JsonRecords;

use crate::support::{assert_like, load, map, time};

#[test]
fn members_are_json_in_a_fixed_order() {
    let case = map("Note: note\nMarker: id\nUnit: unit\nAccount: customer.ids[0]\nPlan: plan")
        .with("custom: {Zone__c: zone, Cores: {from: cores, type: number, multiply: 2}, Paid: {from: paid, type: boolean}, At: {from: at, type: time}}");
    let record = r#"{"id":"m","note":"a \"b\"\n\\ é","unit":"GB","customer":{"ids":["A1"]},"plan":null,"zone":7,"cores":"1.50","paid":"YES","at":1772618400}"#;
    assert_eq!(
        case.run("*", record),
        [
            r#""Account":"A1","Unit":"GB","Note":"a \"b\"\n\\ é","At__c":"2026-03-04T10:00:00+00:00","Cores__c":3,"Paid__c":true,"Zone__c":"7""#
        ]
    );
    assert_eq!(
        case.each(record, |_, mapped| format!(
            "{:?}",
            mapped.markers().collect::<Vec<_>>()
        ))
        .unwrap(),
        [r#"[("Marker", "m")]"#]
    );
}

#[test]
fn custom_fields_can_have_an_object_of_their_own() {
    let mut case = map("Unit: {value: GB}").with("custom: {site: v}");
    case.schema.custom = Some(CustomRule {
        nest_under: Some("more"),
        ..CustomRule::default()
    });
    case.check(
        "*",
        &[
            ("x", r#""Account":"A","Unit":"GB","more":{"site":"x"}"#),
            ("", r#""Account":"A","Unit":"GB""#),
        ],
    );
}

#[test]
fn nothing_is_cut_and_every_fault_is_told() {
    map("Account: v").check("Account", &[("éééééééééééééééé", "éééééééééééééééé"), ("12345678901234567", "rejected: Account (from `v`): `12345678901234567` has 17 characters, and the vendor holds 16")]);
    map("Note: v\nQuantity: v").check(
        "Note",
        &[(
            "a|b",
            "rejected: Quantity…not a number. Note (from `v`): `a|b` holds a `|`",
        )],
    );
}

#[test]
fn one_of_a_group_is_enough() {
    assert_like(
        &map("Account: a\nAccountId: b").run("*", "n,a,b\n1,x,\n2,,y\n3,,"),
        &[
            r#""Account":"x""#,
            r#""AccountId":"y""#,
            "rejected: AccountId or Account needs a value, and `b` is empty and `a` is empty",
        ],
    );
}

#[test]
fn arithmetic_is_exact_and_rounds_half_away_from_zero() {
    map("Quantity: {from: v, divide: 1000000000, round: 6}").check(
        "Quantity",
        &[
            ("1500", "0.000002"),
            ("-1500", "-0.000002"),
            ("2499", "0.000002"),
            ("499", "0"),
        ],
    );
    map("Quantity: {from: v, multiply: 3}").check(
        "Quantity",
        &[("0.1", "0.3"), ("9e27", "rejected: …is too large")],
    );
    map("Quantity: {from: v, divide: 60}").check(
        "Quantity",
        &[("90", "1.5"), ("1", "rejected: …1 / 60…`round`")],
    );
    map("Quantity: {from: v, divide: 1099511627776, round: 3}")
        .check("Quantity", &[("1649267441664", "1.5"), ("1", "0")]);
}

#[test]
fn a_summed_stream_leaves_digit_limits_to_the_sum() {
    let case = map("Quantity: {from: v, divide: 3}").with("aggregate: {every: 1d}");
    let seen = case.each("n,v\n1,0.0000000001", |verdict, mapped| {
        (verdict, mapped.raw_quantity(), mapped.quantity())
    });
    assert_eq!(
        seen.unwrap(),
        [(Verdict::Mapped, "1e-10".parse().ok(), None)]
    );
}

#[test]
fn templates_never_leave_a_hole() {
    map("Note: {template: '{{{n}}} S-{v}'}").check("Note", &[("7", "{1} S-7"), ("", "none")]);
    map("Note: {template: 'S {v?} {absent?}'}").check("Note", &[("7", "S 7"), ("", "S")]);
    map("Account: {template: 'A-{v}'}").check(
        "Account",
        &[("", "rejected: Account needs a value, and `v` is empty")],
    );
}

#[test]
fn text_steps_run_in_order() {
    map("Note: v").check("Note", &[(" a\u{a0}", "a"), ("  ", "none")]);
    map("Note: {from: v, trim: false, case: upper}").check("Note", &[(" straße ", " STRASSE ")]);
    map(r"Note: {from: v, capture: '^arn:(\w+):', case: lower, lookup: {s3: Storage}}").check(
        "Note",
        &[
            ("arn:S3:x", "Storage"),
            (
                "arn:EC2:x",
                "rejected: Note (from `v`): `ec2` is not in its `lookup`",
            ),
            ("x", "rejected: …`capture` finds nothing in `x`"),
            ("", "none"),
        ],
    );
    map(r"Quantity: {from: v, capture: '[\d.]+'}").check("Quantity", &[("about 2.5 GB", "2.5")]);
}

#[test]
fn a_default_stands_in_for_no_value_and_for_no_match() {
    map("Note: {from: v, lookup: {a: b, z: ''}, default: other}").check(
        "Note",
        &[("a", "b"), ("c", "other"), ("", "other"), ("z", "none")],
    );
    map("Quantity: {from: v, default: 2}").check("Quantity", &[("", "2"), ("x", "rejected: …")]);
}

#[test]
fn only_a_form_without_a_way_out_requires_its_column() {
    map("Note: {from: absent, default: d}").check("Note", &[("", "d")]);
    map("Note: [absent, v, n]").check("Note", &[("x", "x"), ("", "1")]);
    assert_like(
        &[map("Note: absent").each("n,v\n1,2", |_, _| ()).unwrap_err()],
        &["…absent…"],
    );
}

#[test]
fn where_keeps_the_records_that_meet_every_condition() {
    let kept = |condition: &str, pairs: &[(&str, &str)]| {
        map("Note: n")
            .with("input: {nulls: [NULL]}")
            .with(&format!("where: {condition}"))
            .check("Note", pairs)
    };
    kept(
        "{v: [a, b]}",
        &[(" a", "1"), ("A", "filtered"), ("", "filtered")],
    );
    kept("{v: true}", &[("TRUE", "1"), ("false", "filtered")]);
    kept(
        "{v: {not: [trial]}}",
        &[("trial", "filtered"), ("paid", "1"), ("", "1")],
    );
    kept("{v: {not: [NULL]}}", &[("NULL", "filtered"), ("x", "1")]);
    kept(
        "{v: {above: 0, at_most: 10}}",
        &[
            ("0", "filtered"),
            ("1e1", "1"),
            ("10.01", "filtered"),
            ("", "rejected: `where` on `v`: `v` is empty…"),
            ("x", "rejected: …"),
            ("3,5", "refused: …"),
        ],
    );
    kept(
        "{v: {at_least: 2026-01-01T00:00:00Z, below: 2026-02-01T00:00:00Z}}",
        &[("1767225600", "1"), ("2026-02-01T00:00:00Z", "filtered")],
    );
    kept("{v: {above: 0}, n: [2]}", &[("x", "filtered")]);
    kept(
        "{v: {matches: '^eu-'}}",
        &[("eu-1", "1"), ("us-eu-1", "filtered")],
    );
    kept("{v: {present: false}}", &[("NULL", "1"), ("x", "filtered")]);
}

#[test]
fn a_date_in_a_condition_stands_for_its_whole_day() {
    let times =
        "n,v\n1,2026-03-30 23:59\n1,2026-03-31 00:00\n1,2026-03-31 23:59\n1,2026-04-01 00:00\n";
    for (condition, outcomes) in [
        ("below", ["1", "filtered", "filtered", "filtered"]),
        ("at_most", ["1", "1", "1", "filtered"]),
        ("at_least", ["filtered", "1", "1", "1"]),
        ("above", ["filtered", "filtered", "filtered", "1"]),
    ] {
        let case = map("Quantity: n")
            .with("input: {timezone: Europe/Berlin}")
            .with(&format!("where: {{v: {{{condition}: 2026-03-31}}}}"));
        assert_eq!(case.run("Quantity", times), outcomes, "{condition}");
    }
}

#[test]
fn filtered_and_rejected_records_still_count_and_inherit_nothing() {
    let case = map("Account: a\nQuantity: q\nUnit: u")
        .with("where: {kind: x}")
        .with("key: [id]");
    let seen = case.each(
        "id,kind,a,q,u\n1,x,A,1,GB\n2,y,,2,MB\n3,x,,3,KB\n,x,A,,\n5,x",
        |verdict, mapped| {
            format!(
                "{verdict:?} {:?} {:?} {}",
                mapped.raw_quantity(),
                mapped.unit(),
                mapped.key().is_some()
            )
        },
    );
    assert_like(
        &seen.unwrap(),
        &[
            "Mapped Some(1) Some(\"GB\") true",
            "Filtered Some(2) Some(\"MB\") true",
            "Rejected… Some(3) Some(\"KB\") true",
            "Rejected… None None false",
            "Rejected… None None false",
        ],
    );
}

#[test]
fn without_a_map_the_vendors_names_pass_through() {
    let mut case = map("");
    assert_like(
        &[case.mistakes()],
        &["…`map` is missing; it needs AccountId or Account, Quantity, Start"],
    );
    case.schema.pass_through = true;
    assert_eq!(
        case.run("*", "Account,Quantity,Start,other\nA,1,1772618400,x"),
        [r#""Account":"A""#]
    );
}

#[test]
fn a_vendor_can_bring_forms_from_its_own_settings() {
    let (config, _): (Config, _) = load(
        "connections: {c: {type: query}}\nstreams: {s: {connection: c, key: content, id: {template: 'C{no}'}}}",
    );
    let stream = &config.streams[0];
    let schema = Schema {
        extra: vec![(
            FieldSpec::text("id").required(),
            stream.settings.get("id").unwrap().clone(),
        )],
        ..Schema::default()
    };
    let mapping = Mapping::compile(
        stream,
        &config.connections[0],
        &schema,
        &mut Mistakes::default(),
    )
    .unwrap();
    let mut mapper = mapping.mapper(time("2026-01-01T00:00:00Z"));
    let mut parser = JsonRecords::new(mapping.wanted());
    let record = parser.parse(br#"{"no":7}"#, 1);
    mapper.begin(record);
    assert_eq!(mapper.next(record), Some(Verdict::Mapped));
    assert_eq!(mapper.mapped().text("id"), Some("C7"));
}

#[test]
fn a_wrong_form_is_a_mistake() {
    let cases = [
        ("note: x", "no field `note`; did you mean `Note`?"),
        ("Site__c: x", "go under `custom`"),
        ("Note: {from: x, defualt: y}", "did you mean `default`?"),
        ("Note: {from: x, value: y}", "exactly one of…"),
        ("Note: {from: x, round: 2}", "apply to numbers…"),
        ("Note: {from: x, take: y}", "only to a `table`"),
        ("Note: {from: x, type: number}", "only to custom fields…"),
        ("Note:", "a value is missing here"),
        ("Note: {template: {x}}", "needs quotes"),
        ("Note: {template: 'a {x'}", "no partner…"),
        (
            "Note: {from: x, capture: '('}",
            "not a regular expression: unclosed group",
        ),
        ("Note: {from: x, capture: '(a)(b)'}", "one group…"),
        ("Quantity: {from: x, divide: 0}", "cannot be 0"),
        ("Quantity: {from: x, divide: '1,000'}", "not a number…"),
        (
            "Quantity: {from: x, default: none}",
            "`none` is not a number",
        ),
        (
            "Account: {from: x, lookup: {a: 12345678901234567}}",
            "17 characters…",
        ),
    ];
    for (form, message) in cases {
        assert_like(
            &[map(form).mistakes()],
            &[&format!("…meterpost.yaml:8: …{message}")],
        );
    }
    assert_like(
        &[map("Note: x").with("custom: {A: x, A__c: y}").mistakes()],
        &["…already a field `A__c`"],
    );
    assert_like(
        &[map("Marker: x").with("aggregate: {every: 1h}").mistakes()],
        &["…cannot be mapped under `aggregate`…"],
    );
    assert_like(
        &[map("").with("map: {Quantity: q, Strat: t}").mistakes()],
        &["…lacks `AccountId` or `Account`, which the vendor requires\n…did you mean `Start`?"],
    );
}
