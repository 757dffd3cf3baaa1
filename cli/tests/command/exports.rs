//! Exports as they come: from the file to the vendor's books.

use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::destination::{Destination, HEADER};

const TIME: &str = "2026-03-04T10:00:00Z";

/// A bench whose stream `usage` maps these three fields. `settings` are lines of YAML.
fn bench(settings: &[&str], [account, quantity, time]: [&str; 3]) -> Bench {
    let bench = Bench::new();
    let map = format!(
        "map:\n      AccountNumber: {account}\n      UOM: {{ value: Each }}\n      Quantity: {quantity}\n      StartDateTime: {time}"
    );
    let lines = ["connection: zuora", &map]
        .into_iter()
        .chain(settings.iter().copied());
    let lines: String = lines.map(|line| format!("    {line}\n")).collect();
    bench.streams(&format!("  usage:\n{lines}"));
    bench
}

fn plain(settings: &[&str]) -> Bench {
    bench(settings, ["account", "qty", "time"])
}

/// The account, quantity and time of each record, in order.
fn described(records: impl IntoIterator<Item = serde_json::Value>) -> Vec<String> {
    let describe = |record: serde_json::Value| {
        let fields = ["AccountNumber", "Quantity", "StartDateTime"];
        let texts = fields.map(|name| record[name].to_string().replace('"', ""));
        texts.join(" ").replace("+00:00", "Z")
    };
    let mut lines: Vec<_> = records.into_iter().map(describe).collect();
    lines.sort();
    lines
}

fn books(bench: &Bench) -> Vec<String> {
    let records = bench.simulator.books().into_iter();
    described(records.map(|record| serde_json::from_str(&record.json).unwrap()))
}

/// Each holds 2.5 for the account `A1`, on 4 March 2026.
const SAMPLES: [(&str, &str, &str); 14] = [
    (
        "AWS Cost and Usage Report",
        "cur.csv",
        "identity/LineItemId,lineItem/UsageStartDate,lineItem/UsageAmount,resourceTags/user:customer\nx1,2026-03-04T10:00:00Z,2.5000000000,A1\n",
    ),
    (
        "AWS Data Exports (CUR 2.0)",
        "cur.csv",
        "line_item_usage_amount,line_item_usage_start_date,resource_tags\n2.5,2026-03-04T10:00:00.000Z,\"{\"\"user_customer\"\":\"\"A1\"\"}\"\n",
    ),
    (
        "AWS Cost Explorer",
        "costs.json",
        r#"{"ResultsByTime":[{"TimePeriod":{"Start":"2026-03-04","End":"2026-03-05"},"Total":{},"Groups":[{"Keys":["A1"],"Metrics":{"UsageQuantity":{"Amount":"2.5","Unit":"Hrs"}}}],"Estimated":true}]}"#,
    ),
    (
        "Azure cost export",
        "part_0_0001.csv",
        "Date,Quantity,Tags\n03/04/2026,2.5,\"\"\"env\"\": \"\"prod\"\",\"\"customer\"\": \"\"A1\"\"\"\n",
    ),
    (
        "FOCUS",
        "focus.csv",
        "ChargePeriodStart,ConsumedQuantity,RegionId,Tags\n2026-03-04 10:00:00,2.5,NULL,\"{\"\"customer\"\": \"\"A1\"\"}\"\n",
    ),
    (
        "Google Cloud billing, from BigQuery",
        "000000000000",
        r#"{"usage_start_time":"2026-03-04 10:00:00 UTC","labels":[{"key":"app","value":"web"},{"key":"customer","value":"A1"}],"usage":{"amount":2.5,"unit":"seconds"},"credits":[]}"#,
    ),
    (
        "OpenAI usage",
        "page.json",
        r#"{"object":"page","data":[{"object":"bucket","start_time":1772582400,"results":[{"input_tokens":2.5,"project_id":"A1"}]},{"start_time":1772668800,"results":[]}],"has_more":false}"#,
    ),
    (
        "OpenCost allocation",
        "allocation.json",
        r#"{"code":200,"data":[{"A1":{"start":"2026-03-04T00:00:00Z","cpuCoreHours":2.5}}]}"#,
    ),
    (
        "Prometheus range query",
        "range.json",
        r#"{"status":"success","data":{"resultType":"matrix","result":[{"metric":{"customer":"A1"},"values":[[1772618400.5,"2.5"]]}]}}"#,
    ),
    (
        "Redshift `UNLOAD … ESCAPE`",
        "0000_part_00",
        "\"two\\\nlines \\| here|A1|2.5|2026-03-04 10:00:00\n",
    ),
    (
        "Snowflake `COPY INTO`",
        "data_0_0_0.csv",
        "a\\,b,A1,2.5,2026-03-04 02:00:00.000 -0800\n",
    ),
    (
        "Athena or Spark, partitioned",
        "account=A1/day=2026-03-04/part-0",
        "{\"qty\":2.5}\n",
    ),
    (
        "CloudFront standard log",
        "E2.2026-03-04-10.a1",
        "#Version: 1.0\n#Fields: date time sc-bytes cs(Host) cs(Referer)\n2026-03-04\t10:00:00\t2.5\tA1\t-\n",
    ),
    (
        "`psql`, `sqlcmd`",
        "result.txt",
        " account | qty |          time\n---------+-----+------------------------\n A1      | 2.5 | 2026-03-04 10:00:00+00\n(1 row)\n\n",
    ),
];

#[test]
fn each_export_in_the_manual_is_read_with_its_settings() {
    let manual = include_str!("../../../docs/input.md");
    let (_, section) = manual.split_once("## Well-known exports").unwrap();
    let table = section.lines().skip_while(|line| !line.starts_with("|---"));
    let rows: Vec<_> = table
        .skip(1)
        .take_while(|line| line.starts_with('|'))
        .collect();
    assert_eq!(rows.len(), SAMPLES.len());
    for (row, (export, name, text)) in rows.iter().zip(SAMPLES) {
        let cells: Vec<_> = row.trim_matches('|').split('|').map(str::trim).collect();
        let [input, account, quantity, time] = [1, 2, 3, 4].map(|at| cells[at].trim_matches('`'));
        assert_eq!(cells[0], export);
        let input = format!("input: {{ {input} }}");
        let bench = bench(&["key: content", &input], [account, quantity, time]);
        bench.write(name, text);
        let ran = bench.run(&format!("preview usage {name}")).exits(0);
        let found = described(ran.json());
        assert!(
            found.len() == 1 && found[0].starts_with("A1 2.5 2026-03-04"),
            "{export}: {found:?}"
        );
    }
}

#[test]
fn an_account_that_became_a_float_is_rejected() {
    let bench = plain(&["key: [id]"]);
    bench.write(
        "u.csv",
        format!("id,account,qty,time\n1,4000000017.0,1,{TIME}\n2,4.01,2,{TIME}\n"),
    );
    bench
        .run("preview usage u.csv")
        .exits(1)
        .says("`4000000017.0` is an id");
    bench.deliver("u.csv", 1);
    assert_eq!(books(&bench), [format!("4.01 2 {TIME}")]);
}

#[test]
fn an_id_is_billed_once_with_or_without_its_float_ending() {
    let bench = plain(&["key: [id, part]"]);
    let deliver = |rows: &[(&str, u32)], exit| {
        let lines = rows
            .iter()
            .map(|(key, qty)| format!("{key},A1,{qty},{TIME}\n"));
        bench.write(
            "u.csv",
            format!("id,part,account,qty,time\n{}", String::from_iter(lines)),
        );
        bench.deliver("u.csv", exit)
    };
    let first = [
        ("1,x", 1),
        ("2.0,x", 2),
        ("3,7.0", 3),
        ("4.0,x", 4),
        ("4,x", 4),
    ];
    assert_eq!(deliver(&first, 0), "4 delivered, 1 duplicate");
    let again = [
        ("1.0,x", 1),
        ("2,x", 2),
        ("3.0,7", 3),
        ("4,x", 4),
        ("4.0,x", 4),
    ];
    assert_eq!(deliver(&again, 0), "5 duplicate");
    let others = [
        ("1.0,x", 9),
        ("01.0,x", 5),
        ("01,x", 6),
        ("1.10,x", 7),
        ("1.1,x", 8),
    ];
    assert_eq!(deliver(&others, 1), "4 delivered, 1 rejected");
    assert_eq!(bench.billed(), ["1", "2", "3", "4", "5", "6", "7", "8"]);
}

#[test]
fn a_correction_under_the_other_spelling_is_not_billed_beside_its_original() {
    let bench = Destination::Gotransverse.bench(&["on_existing: overwrite"]);
    for (id, qty, exit, outcomes) in [
        ("1", 5, 0, "1 delivered"),
        ("1.0", 5, 0, "1 duplicate"),
        ("1.0", 6, 1, "1 rejected"),
    ] {
        bench.write("u.csv", format!("{HEADER}{id},A-1,MEGABYTE,{qty},{TIME}\n"));
        assert_eq!(bench.deliver("u.csv", exit), outcomes);
    }
    assert_eq!(bench.billed(), ["5"]);
}

#[test]
fn a_whole_number_matches_with_or_without_its_float_ending() {
    let account = "{ from: customer, lookup: { '17': A1 }, default: HOUSE }";
    let bench = bench(
        &["key: [id]", "where: { plan: [2] }"],
        [account, "qty", "time"],
    );
    bench.write(
        "u.csv",
        format!("id,customer,plan,qty,time\na,17.0,2.0,1,{TIME}\nb,17,2.01,2,{TIME}\n"),
    );
    assert_eq!(bench.deliver("u.csv", 0), "1 delivered, 1 filtered");
    assert_eq!(books(&bench), [format!("A1 1 {TIME}")]);
}

#[test]
fn tags_that_are_not_json_are_not_taken_for_no_tags() {
    let text = format!("id,Tags,qty,time\n1,customer=A1,1,{TIME}\n2,,2,{TIME}\n3,n/a,3,{TIME}\n");
    let fields = ["{ from: Tags.customer, default: HOUSE }", "qty", "time"];
    let bench = bench(&["key: [id]", "input: { nulls: [n/a] }"], fields);
    bench.write("u.csv", &text);
    assert_eq!(bench.deliver("u.csv", 1), "2 delivered, 1 rejected");
    assert_eq!(bench.billed(), ["2", "3"]);

    for condition in [
        "[A1]",
        "{ present: true }",
        "{ present: false }",
        "{ matches: A }",
    ] {
        let condition = format!("where: {{ Tags.customer: {condition} }}");
        let bench = self::bench(&["key: [id]", &condition], ["id", "qty", "time"]);
        bench.write("u.csv", &text);
        let ran = bench.run("preview usage u.csv").exits(1);
        ran.says("`customer=A1`, which is not JSON");
    }
}

#[test]
fn a_field_may_be_an_object_in_one_record_and_its_id_in_the_next() {
    let bench = bench(
        &["key: content"],
        ["[customer.id, customer]", "qty", "time"],
    );
    let line = |customer| format!("{{\"customer\":{customer},\"qty\":1,\"time\":\"{TIME}\"}}\n");
    bench.write("u.jsonl", line(r#"{"id":"A1"}"#) + &line(r#""A2""#));
    assert_eq!(bench.deliver("u.jsonl", 0), "2 delivered");
}

#[test]
fn equal_rows_in_two_partitions_are_both_billed_once() {
    for key in ["key: content", "key: source", "key: [id, _path.account]"] {
        let fields = ["_path.account", "qty", "_path.day"];
        let bench = bench(&[key, "input: { timezone: UTC }"], fields);
        let files =
            ["A1", "A2"].map(|account| format!("out/account={account}/day=2026-03-04/part-0.csv"));
        files
            .iter()
            .for_each(|file| bench.write(file, "id,qty\ne1,5\n"));
        bench
            .run(&format!("run usage {}", files.join(" ")))
            .exits(0);
        let mut from_within = bench.command("run usage part-0.csv -c ../../../meterpost.yaml");
        from_within.current_dir(bench.path("out/account=A1/day=2026-03-04"));
        assert!(from_within.output().unwrap().status.success(), "{key}");
        let expected = ["A1 5 2026-03-04T00:00:00Z", "A2 5 2026-03-04T00:00:00Z"];
        assert_eq!(books(&bench), expected, "{key}");
    }
}

#[test]
fn naming_one_more_field_from_around_a_record_is_a_change_of_key() {
    let bench = plain(&["key: content"]);
    bench.write("team=a/u.csv", format!("account,qty,time\nA1,1,{TIME}\n"));
    bench.deliver("team=a/u.csv", 0);
    bench.config(&(bench.read("meterpost.yaml") + "    where: { _path.team: [a] }\n"));
    let ran = bench.run("run usage team=a/u.csv").exits(1);
    ran.says("what `key` is made from has changed");
    assert_eq!(bench.billed(), ["1"]);
}

#[test]
fn a_replay_has_the_fields_from_around_its_records() {
    let account = "{ from: _path, capture: 'in/(.+)/', lookup: { acme: A1 } }";
    let settings = ["key: [id]", "input: { records: data.results }"];
    let bench = bench(&settings, [account, "qty", "_parent.start_time"]);
    let page = r#"{"data":[{"results":[{"id":"e1","qty":5}],"start_time":1772618400}]}"#;
    bench.write("in/bolt/u.json", page);
    let receipt = bench
        .run("run usage in/bolt/u.json --json")
        .exits(1)
        .receipt();
    bench.config(&bench.read("meterpost.yaml").replace("acme: A1", "bolt: A2"));
    bench
        .run(&format!("replay {}", receipt["run"].as_str().unwrap()))
        .exits(0);
    assert_eq!(books(&bench), [format!("A2 5 {TIME}")]);
}

#[test]
fn by_products_among_the_files_are_skipped_and_counted() {
    let bench = plain(&["key: [id]"]);
    bench.write(
        "out/part-0.csv",
        format!("id,account,qty,time\n1,A1,1,{TIME}\n"),
    );
    let others = ["out/_manifest.json", "out/manifest", "out/_SUCCESS"];
    others
        .iter()
        .for_each(|name| bench.write(name, "{\"parts\":1}"));
    bench.write("out/_delta_log/0.json", "{}");
    let all = format!(
        "run usage {} out/_delta_log out/part-0.csv",
        others.join(" ")
    );
    bench.run(&all).exits(0).says("Skipped 4 files");
    assert_eq!(bench.billed(), ["1"]);
    bench
        .run("run usage out/manifest")
        .exits(2)
        .says("rename it");
}

#[test]
fn framing_is_no_error_and_keeps_its_number_where_numbers_are_keys() {
    for (key, outcomes) in [
        ("key: [id]", "1 delivered"),
        ("key: source", "1 delivered, 2 filtered"),
    ] {
        let bench = plain(&[key, "input: { columns: [id, account, qty, time] }"]);
        bench.write(
            "u.log",
            format!("#Version: 1.0\n#Fields: a b c d\n1\tA1\t1\t{TIME}\n"),
        );
        assert_eq!(bench.deliver("u.log", 0), outcomes);
    }
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    for key in ["key: [id]", "key: source"] {
        let bench = plain(&[key]);
        let sparse = std::fs::File::create(bench.path("u.csv")).unwrap();
        sparse.set_len(21 << 30).unwrap();
        for command in ["run", "preview"] {
            let began = Instant::now();
            let ran = bench.run(&format!("{command} usage u.csv")).exits(1);
            ran.says("larger than the limit of 20 GiB");
            assert!(began.elapsed() < Duration::from_secs(10), "{key}");
        }
    }
}

/// What `init` proposes for the file, with a unit, previews as these records.
#[track_caller]
fn assert_proposes(name: &str, text: &str, options: &str, expected: &[&str]) {
    let bench = Bench::new();
    bench.write(name, text);
    let proposal = bench
        .run(&format!("init {name} --to zuora {options}"))
        .exits(0)
        .stdout;
    bench.config(&proposal.replace("# UOM:", "UOM:"));
    let found = described(bench.run(&format!("preview usage {name}")).exits(0).json());
    let expected: Vec<_> = expected
        .iter()
        .map(|record| format!("{record} {TIME}"))
        .collect();
    assert_eq!(found, expected, "{proposal}");
}

#[test]
fn a_proposal_finds_where_the_records_and_their_fields_lie() {
    let both = ["A1 100", "A2 20"];
    let results = r#"[{"project":"A1","tokens":100},{"project":"A2","tokens":20}]"#;
    let page = format!(r#"{{"count":1,"data":[{{"start_time":1772618400,"results":{results}}}]}}"#);
    assert_proposes("u.json", &page, "", &both);
    assert_proposes("u.json", &page, "--records data", &both);
    let xml = format!(
        "<all><day start='{TIME}'><uses><u project='A1' tokens='100'/><u project='A2' tokens='20'/></uses></day></all>"
    );
    assert_proposes("u.xml", &xml, "", &both);
    let map = format!(
        r#"{{"data":[{{"A1":{{"start":"{TIME}","hours":100}},"A2":{{"start":"{TIME}","hours":20}}}}]}}"#
    );
    assert_proposes("u.json", &map, "", &both);
    let labelled = format!(
        r#"{{"time":"{TIME}","qty":5,"labels":[{{"key":"app","value":"web"}},{{"key":"customer","value":"A2"}}]}}"#
    );
    assert_proposes("u.jsonl", &labelled, "", &["A2 5"]);
    let tagged = format!("time\tqty\tTags\n{TIME}\t5\t{{\"customer\":\"A2\"}}\n");
    assert_proposes("u.tsv", &tagged, "", &["A2 5"]);
    assert_proposes(
        "account=A1/part-0.csv",
        &format!("qty,time\n5,{TIME}\n"),
        "",
        &["A1 5"],
    );
}

#[test]
fn a_proposal_names_the_options_that_its_sample_needs() {
    for (name, text, advice, options) in [
        (
            "u.json",
            format!(r#"{{"rows":[[5,"{TIME}","A1"],[6,"{TIME}","A2"]]}}"#),
            "`--records` to `rows`",
            "--records rows --columns qty,time,account",
        ),
        (
            "u.csv",
            format!("account|note|qty|time\nA1|a\\|b|5|{TIME}\nA2||6|{TIME}\n"),
            "`--escape '\\'`",
            "--escape '\\'",
        ),
        (
            "u.tsv",
            format!("account\tnote\tqty\ttime\nA1\t\"cut\t5\t{TIME}\nA2\t\t6\t{TIME}\n"),
            "`--quote none`",
            "--quote none",
        ),
    ] {
        let bench = Bench::new();
        bench.write(name, &text);
        bench
            .run(&format!("init {name} --to zuora"))
            .exits(1)
            .says(advice);
        assert_proposes(name, &text, options, &["A1 5", "A2 6"]);
    }
}

#[test]
fn a_proposal_has_a_charge_for_each_quantity() {
    let text = format!(
        "request_id,account,input_tokens,output_tokens,total_tokens,time\nr1,A1,30,7,37,{TIME}\n"
    );
    assert_proposes("u.csv", &text, "", &["A1 30", "A1 7"]);
    let bench = Bench::new();
    bench.write("u.csv", text);
    let ran = bench.run("init u.csv --to gotransverse").exits(0);
    ran.says("# TODO: Name the tenant's time zone");
    assert_eq!(bench.run("preview usage u.csv").exits(0).json().len(), 2);
}
