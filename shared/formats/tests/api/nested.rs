//! Records inside other elements, and the fields that they get from around them.

use std::io::Cursor;

use meterpost_formats::{InputOptions, JsonRecords, Record, path_hash};

use crate::support::{Case, as_json, file, show, wanted};
use crate::writers::{usage_files, zip};

fn buckets(name: &'static str) -> Case {
    file(name)
        .records("data.results")
        .fields(&["project", "tokens", "_parent.start_time"])
}

#[test]
fn records_pass_through_lists_and_see_the_element_around_them() {
    let expected = ["p1|100|1", "p2|20|1", "p1|7|2", "p3|9|(missing)"];
    buckets("u.json").gives(
        r#"{"data":[
            {"start_time":1,"results":[{"project":"p1","tokens":100},{"project":"p2","tokens":20}]},
            {"start_time":8,"results":[]}, {"start_time":9},
            {"results":[{"project":"p1","tokens":7}],"start_time":2},
            {"results":{"project":"p3","tokens":9}}]}
           {"data":[]}"#,
        &expected,
    );
    buckets("u.xml").gives(
        r#"<page>
            <data start_time="1"><results project="p1" tokens="100"/><results project="p2" tokens="20"/></data>
            <data><start_time>8</start_time></data>
            <data><results project="p1" tokens="7"/><start_time>2</start_time></data>
            <data><results><project>p3</project><tokens>9</tokens></results></data></page>"#,
        &expected,
    );
    buckets("u.json").refuses(
        r#"{"data":[{"start_time":1,"result":[{}]}]}"#,
        "…is not there; the members found are `start_time`, `result`",
    );
    buckets("u.json").refuses(
        r#"{"data":[{"results":[],"results":[]}]}"#,
        "…appears twice",
    );
}

#[test]
fn a_refusal_names_the_path_that_works() {
    let case = || file("u.json").fields(&["project", "tokens"]);
    for (document, path) in [
        (
            r#"{"links":[{"to":1}],"data":[{"results":[{"project":"p","tokens":1}]}]}"#,
            "data.results",
        ),
        (
            r#"{"data":[{"team-a":{"project":"p","tokens":1}}]}"#,
            "data.*",
        ),
    ] {
        case().refuses(document, &format!("…seem to be in `{path}`…"));
        case().records(path).gives(document, &["p|1"]);
    }
}

#[test]
fn fields_come_from_any_level_however_many_records_wait_for_them() {
    let (days, per_day) = (40, 500);
    let mut expected = Vec::new();
    let (mut json, mut xml) = (Vec::new(), String::new());
    for day in 0..days {
        let numbers = day * per_day..(day + 1) * per_day;
        expected.extend(numbers.clone().map(|number| format!("{number}|{day}|A1")));
        let objects: Vec<_> = numbers
            .clone()
            .map(|number| format!(r#"{{"n":{number}}}"#))
            .collect();
        json.push(format!(
            r#"{{"u":[{}],"day":{{"no":{day}}}}}"#,
            objects.join(",")
        ));
        let elements = String::from_iter(numbers.map(|number| format!("<u n='{number}'/>")));
        xml += &format!("<days>{elements}<day><no>{day}</no></day></days>");
    }
    for (name, text) in [
        (
            "u.json",
            format!(r#"{{"days":[{}],"account":"A1"}}"#, json.join(",")),
        ),
        ("u.xml", format!("<all>{xml}<account>A1</account></all>")),
    ] {
        let fields = ["n", "_parent.day.no", "_parent._parent.account"];
        let found = file(name).records("days.u").fields(&fields).values(text);
        assert!(found.unwrap() == expected, "{name}");
    }
}

#[test]
fn xml_records_at_different_depths_each_have_their_own_parent() {
    file("u.xml")
        .records("u")
        .fields(&["n", "_parent.k", "_name"])
        .gives(
            "<a><u n='1'/><b><u n='2'/><k>inner</k></b><u n='3'/><k>outer</k></a>",
            &["1|outer|u", "2|inner|u", "3|outer|u"],
        );
}

#[test]
fn only_the_fields_that_are_named_count_towards_the_limit() {
    let large = "x".repeat(600_000);
    let json = format!(r#"{{"a":"{large}","b":"{large}","c":1,"u":[{{"n":1}}]}}"#);
    let xml = format!("<r><a>{large}</a><b>{large}</b><c>1</c><u n='1'/></r>");
    for (name, text) in [("u.json", json), ("u.xml", xml)] {
        let case = |fields| file(name).records("u").fields(fields);
        case(&["n", "_parent.c"]).gives(&text, &["1|1"]);
        case(&["_parent.a", "_parent.b"]).refuses(&text, "…larger than the limit of 1 MiB");
    }
}

#[test]
fn an_objects_values_are_records_with_their_names() {
    let case = |path| file("u.json").records(path).fields(&["_name", "gb"]);
    case("data.*").gives(
        r#"{"data":[{"team-a":{"gb":1},"team-b":{"gb":2}},{},{"team-a":[{"gb":3},{"gb":4}],"idle":null}]}"#,
        &["team-a|1", "team-b|2", "team-a|3", "team-a|4"],
    );
    case("*").gives(r#"{"a":{"gb":1,"_name":"own"}}"#, &["own|1"]);
    case("*.*").fields(&["_parent._name", "_name", "gb"]).gives(
        r#"{"A1":{"mon":{"gb":1}},"A2":{"tue":{"gb":2}}}"#,
        &["A1|mon|1", "A2|tue|2"],
    );
}

#[test]
fn rows_that_are_lists_are_read_by_their_columns() {
    let case = || file("u.json").columns(&["gb", "day", "account"]);
    let (first, second) = (r#"[1.5,"2026-03-04","A1"]"#, r#"[2,null,"A2"]"#);
    case().records("rows").gives(
        format!(r#"{{"rows":[{first},[1,"A3"],{second}]}}"#),
        &[
            "A1|1.5",
            "rejected: …`input.columns` must name each of its values",
            "A2|2",
        ],
    );
    case().gives(format!("[{first},{second}]"), &["A1|1.5", "A2|2"]);
    case().gives(format!("{first}\n{second}\n"), &["A1|1.5", "A2|2"]);
    file("u.json").gives(format!("[{first}]"), &["rejected: …`input.columns`…"]);
}

#[test]
fn a_list_item_is_chosen_by_one_of_its_fields() {
    let case = |name| file(name).fields(&["labels[key=customer].value"]);
    let label = |key, value| format!(r#"{{"key":"{key}","value":"{value}"}}"#);
    let (app, first, second) = (
        label("app", "web"),
        label("customer", "A2"),
        label("customer", "A3"),
    );
    case("u.jsonl").gives(
        format!("{{\"labels\":[{app},{first}]}}\n{{\"labels\":[{app}]}}\n{{\"labels\":[{first},{second}]}}\n"),
        &["A2", "(missing)", "rejected: `labels[key=customer].value` has several values…"],
    );
    case("u.tsv").gives(format!("labels\tgb\n[{app},{first}]\t1\n"), &["A2"]);
    case("u.xml").gives("<a><u><labels key='customer' value='A2'/></u></a>", &["A2"]);
    file("u.json")
        .fields(&["l[k.id='a.b'].v", "l.v", "m.*.v"])
        .gives(
            r#"{"l":[{"k":{"id":"a.b"},"v":1},{}],"m":{"x":{"v":2}}}"#,
            &["1|1|2"],
        );
    file("u.json").records("sets[kind=usage].rows").gives(
        r#"{"sets":[{"rows":[{"account":"X","gb":9}],"kind":"credit"},{"rows":[{"account":"A","gb":1}],"kind":"usage"}]}"#,
        &["A|1"],
    );
    for misspelt in ["sets[kind=usgae].rows", "sets[kind=usage].rowz"] {
        let document = r#"{"sets":[{"kind":"usage","rows":[]}]}"#;
        file("u.json")
            .records(misspelt)
            .refuses(document, "…is not there…");
    }
}

#[test]
fn folders_give_fields_in_every_format() {
    let fields = [
        "account",
        "_path.Tenant",
        "_path.day",
        "_path.none?",
        "_path",
    ];
    let name = "x/tenant=old/tenant=T%3A1/day=__HIVE_DEFAULT_PARTITION__/part-0";
    for (_, bytes) in usage_files() {
        let rest = format!("T:1|(null)|(missing)|{name}");
        file(name)
            .fields(&fields)
            .gives(bytes, &[&format!("A|{rest}"), &format!("B|{rest}")]);
    }
    let parts = zip(&[("t=1/a.csv", b"gb\n5\n"), ("t=2/a.csv", b"gb\n5\n")]);
    file("u.zip")
        .fields(&["_path.t", "_path"])
        .gives(parts, &["1|u.zip/t=1/a.csv", "2|u.zip/t=2/a.csv"]);
    file("a.csv")
        .fields(&["gb", "_path.t"])
        .refuses("gb\n5\n", "there is no column `_path.t`…");
    file("a.csv")
        .fields(&["_path"])
        .gives("_path,gb\nown,5\n", &["own"]);
}

#[test]
fn a_field_from_around_a_record_is_a_part_of_it() {
    let in_folder = |name| (file(name), "gb,note\n5,x\n", "_path.t");
    let in_bucket = |text| (file("u.json").records("u"), text, "_parent.t");
    for pair in [
        [in_folder("t=1/a.csv"), in_folder("t=2/a.csv")],
        [
            in_bucket(r#"{"t":1,"u":[{"gb":5}]}"#),
            in_bucket(r#"{"t":2,"u":[{"gb":5}]}"#),
        ],
    ] {
        let [first, second] = pair.map(|(case, text, field)| {
            let case = case.fields(&["gb"]);
            let unnamed = case.each(text, Record::content_hash).unwrap();
            let mut replay = JsonRecords::new(&wanted(&["gb", field]));
            let named = case.fields(&["gb", field]).each(text, |record| {
                let replayed = replay.parse(as_json(record).as_bytes(), 1);
                assert_eq!(show(replayed, 2), show(record, 2));
                assert_eq!(replayed.content_hash(), record.content_hash());
                record.content_hash()
            });
            (unnamed, named.unwrap())
        });
        assert_eq!(first.0, second.0);
        assert_ne!(first.1, second.1);
    }
}

#[test]
fn a_files_path_counts_only_as_far_as_the_stream_reads_it() {
    let hash = |name, field, bytes: &[u8]| {
        let source = Box::new(Cursor::new(bytes.to_vec()));
        let hashed = path_hash(source, name, &InputOptions::default(), &wanted(&[field]));
        hashed.unwrap().0
    };
    let csv = b"gb\n5\n";
    assert_eq!(hash("t=1/a.csv", "gb", csv), None);
    assert_eq!(hash("a.jsonl", "_path", br#"{"_path":"own"}"#), None);
    assert_eq!(
        hash("t=1/a.csv", "_path.t", csv),
        hash("old/t=1/b.csv", "_path.t", csv)
    );
    assert_ne!(
        hash("t=1/a.csv", "_path.t", csv),
        hash("t=2/a.csv", "_path.t", csv)
    );
    let archive = |member| hash("u.zip", "_path.t", &zip(&[(member, csv)]));
    assert_ne!(archive("t=1/a.csv"), archive("t=2/a.csv"));
}
