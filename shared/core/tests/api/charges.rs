//! A stream's `charges`, and the settings of `aggregate`.

use std::time::Duration;

use meterpost_core::{Charge, Take, Verdict};
use meterpost_formats::JsonRecords;

use crate::support::{Case, assert_like, map, time};

fn with_charges(case: Case, charges: &[&str]) -> Case {
    case.with(&format!("charges:\n      {}", charges.join("\n      ")))
}

fn records(case: &Case, source: &str) -> Vec<String> {
    let seen = case.each(source, |verdict, mapped| {
        let mut members = Vec::new();
        mapped.write_members(&mut members);
        let amount = match (mapped.of(), mapped.raw_quantity()) {
            (Some(of), _) => format!("of {}", String::from_utf8_lossy(of)),
            (_, quantity) => format!("{quantity:?}"),
        };
        match verdict {
            Verdict::Mapped => format!("{} {amount}", String::from_utf8(members).unwrap()),
            other => format!("{other:?} {} {amount}", mapped.unit().unwrap_or("-")),
        }
    });
    seen.unwrap()
}

#[test]
fn a_row_gives_a_record_for_each_charge_and_a_fault_rejects_only_its_users() {
    let case = map("Account: who\nNote: {value: all}")
        .with("fields: {net: input - cached}")
        .with("where: {who: {not: test}}")
        .with("custom: {Zone: {value: eu}}");
    let case = with_charges(
        case,
        &[
            "input: {map: {Unit: {value: In}, Quantity: net}, custom: {Kind: {value: k}}}",
            "output: {where: {output: {above: 0}}, map: {Unit: {value: Out}, Quantity: output, Note: {value: own}}}",
        ],
    );
    assert_like(
        &records(
            &case,
            "who,input,cached,output\nA,9,2,4\nB,9,x,4\nC,9,2,0\ntest,9,2,4\n,9,2,4\nD,1\n",
        ),
        &[
            r#""Account":"A","Unit":"In","Note":"all","Kind__c":"k","Zone__c":"eu" Some(7)"#,
            r#""Account":"A","Unit":"Out","Note":"own","Zone__c":"eu" Some(4)"#,
            "Rejected(…in `cached`, `x` is not a number\") In None",
            r#""Account":"B","Unit":"Out"… Some(4)"#,
            r#""Account":"C","Unit":"In"… Some(7)"#,
            "Filtered Out Some(0)",
            "Filtered In Some(7)",
            "Filtered Out Some(4)",
            "Rejected(…`who` is empty\") In Some(7)",
            "Rejected(…`who` is empty\") Out Some(4)",
            "Rejected(…) - None",
            "Rejected(…) - None",
        ],
    );
}

#[test]
fn a_shared_table_is_read_at_each_charges_own_start() {
    let case = map("Plan: {table: t.csv, match: {id: id}, take: plan, valid: [from, until]}")
        .table(
            "t.csv",
            "id,plan,from,until\n1,old,,2026-03-31\n1,new,2026-04-01,\n",
        );
    let case = with_charges(
        case,
        &["a: {}", "b: {map: {Start: {value: 2026-05-01T00:00:00Z}}}"],
    );
    assert_like(&case.run("Plan", "id,x\n1,1\n"), &["old", "new"]);
}

#[test]
fn a_charges_aggregate_replaces_the_streams() {
    let case =
        map("Quantity: {from: n, divide: 10}").with("aggregate: {every: 1d, take: max, wait: 2h}");
    let case = with_charges(
        case,
        &[
            "peak: {}",
            "seats: {aggregate: {every: 1mo, cycle_day: 1, take: distinct, of: user}}",
        ],
    );
    let (_, mapping) = case.compile().unwrap();
    let settings = |charge: &Charge| charge.aggregate.as_ref().map(|it| (it.take, it.wait));
    assert_eq!(
        mapping.charges().iter().map(settings).collect::<Vec<_>>(),
        [
            Some((Take::Max, Some(Duration::from_secs(7200)))),
            Some((Take::Distinct, None))
        ]
    );
    let stored = serde_json::to_string(mapping.charges()).unwrap();
    assert_eq!(
        serde_json::from_str::<Vec<Charge>>(&stored).unwrap(),
        mapping.charges()
    );
    assert_like(
        &records(&case, "n,user\n5, ann \n6,\n"),
        &[
            "… Some(5)",
            "… of ann",
            "… Some(6)",
            "Rejected(\"the `of` field `user` is empty\") - None",
        ],
    );
}

#[test]
fn mistakes_in_charges_and_aggregates() {
    let aggregate = |text: &str| map("Note: n").with(&format!("aggregate: {{every: 1d, {text}}}"));
    for (case, expected) in [
        (
            aggregate("take: min"),
            "`wait` is missing; more usage can lower…",
        ),
        (aggregate("take: last"), "`wait` is missing…"),
        (
            aggregate("take: average, wait: 1h"),
            "…`take: average` needs `round` on Quantity",
        ),
        (
            aggregate("take: distinct, of: u"),
            "under `take: distinct` the count is the quantity; remove Quantity",
        ),
        (aggregate("take: distinct"), "`of` is missing…"),
        (aggregate("of: u"), "`of` applies only to `take: distinct`"),
        (aggregate("take: avg"), "`avg` is not known here…"),
        (
            map("Note: n").with("charges: {}"),
            "`charges` takes 1 to 100 charges",
        ),
        (
            with_charges(map("Note: n"), &["a: {mapp: {}}"]),
            "unknown setting `mapp`; did you mean `map`?",
        ),
        (
            with_charges(map(""), &["a: {map: {Account: a, Start: s}}"]),
            "the charge `a` lacks `Quantity`…",
        ),
        (
            with_charges(map("Marker: m"), &["a: {}", "b: {}"]),
            "this charge has the same marker as an earlier one…",
        ),
        (
            with_charges(map("Note: n"), &["a: {map: {Marker: m}}", "b: {}"]),
            "…for every charge, or for none",
        ),
        (
            with_charges(map("Marker: m"), &["a: {aggregate: {every: 1d}}"]),
            "Marker cannot be mapped under `aggregate`…",
        ),
    ] {
        assert_like(&[case.mistakes()], &[&format!("…: {expected}")]);
    }
}

#[test]
fn grouping_changes_with_the_forms_that_part_aggregates_and_with_no_others() {
    let grouping = |forms: &str, fields: &str| {
        let case = map(forms).with(fields).with("aggregate: {every: 1d}");
        case.compile().unwrap().1.charges()[0].grouping.clone()
    };
    let first = grouping("Account: a\nQuantity: n", "fields: {a: upper(x), n: 1}");
    assert_eq!(
        first,
        grouping(
            "Quantity: m\nAccount: {from: a}",
            "fields: {m: 2, a: upper( x )}"
        )
    );
    assert_ne!(
        first,
        grouping("Account: a\nQuantity: n", "fields: {a: lower(x), n: 1}")
    );
    assert_ne!(
        first,
        grouping(
            "Account: a\nQuantity: n\nNote: a",
            "fields: {a: upper(x), n: 1}"
        )
    );
}

#[test]
fn what_was_sent_maps_to_the_same_members_again() {
    for nest_under in [None, Some("more")] {
        let case =
            map("Note: {value: ' a '}\nQuantity: {from: n, divide: 4}").with("input: {nulls: [A]}");
        let mut case = with_charges(
            case,
            &[
                "a: {custom: {Z: {from: n, type: number, multiply: 2}}}",
                "b: {custom: {Y: {from: t, type: time}}}",
            ],
        );
        case.schema.custom.as_mut().unwrap().nest_under = nest_under;
        let (config, mapping) = case.compile().unwrap();
        let again = mapping.of_sent_fields(&case.schema, &config.streams[0].place);
        let mut parser = JsonRecords::new(again.wanted());
        let mut mapper = again.mapper(time("2026-12-01T00:00:00Z"));
        let checked = case.each("n,t\n5,2026-03-04T10:00:00.5+01:00\n", |_, first| {
            let [mut members, mut members_again] = [Vec::new(), Vec::new()];
            first.write_members(&mut members);
            let sent = [
                b"{",
                &members[..],
                br#","Quantity":1.25,"Start":"2026-03-04T10:00:00+00:00"}"#,
            ]
            .concat();
            let record = parser.parse(&sent, 1);
            mapper.begin(record);
            assert_eq!(mapper.next(record), Some(Verdict::Mapped));
            mapper.mapped().write_members(&mut members_again);
            assert_eq!(String::from_utf8(members_again), String::from_utf8(members));
            assert_eq!(mapper.mapped().quantity(), first.quantity());
        });
        assert_eq!(checked.unwrap().len(), 2);
    }
}
