//! `report`, as figures and as a page in Chromium.

use std::process::Command;

use serde_json::{Value, json};

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, HEADER, for_each_destination, usage};
use crate::operate::{text, usage_with_unknown, with_accounts_fixed};
use crate::operate_accrued::accrue;

for_each_destination!(usage_is_split_by_the_tenants_days);

/// Opens the report in a frame as narrow as a phone, and writes what it finds as its title.
const INSPECTOR: &str = r#"<!doctype html>
<iframe src="report.html" width="360" height="600" onload="inspect(this.contentDocument)"></iframe>
<script>
function inspect(page) {
  const all = (selector) => [...page.querySelectorAll(selector)];
  all("details:not([open])").forEach((details) => details.querySelector("summary").click());
  const box = (element) => element?.getBoundingClientRect();
  const seen = {
    text: page.body.innerText,
    tags: [...new Set(all("body *").map((element) => element.localName))],
    attributes: [...new Set(all("body *").flatMap((element) => element.getAttributeNames()))],
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    columns: all("figure .column").map((column) => {
      const [whole, bar] = [box(column), box(column.querySelector(".bar"))];
      const percent = (pixels) => Math.round((100 * pixels) / whole.height);
      return [column.title, bar ? [percent(whole.bottom - bar.bottom), percent(bar.height)] : null];
    }),
  };
  document.title = [...new TextEncoder().encode(JSON.stringify(seen))].join();
}
</script>"#;

fn in_browser(bench: &Bench) -> Value {
    bench.run("report").exits(0).says("Wrote report.html");
    bench.write("inspector.html", INSPECTOR);
    let output = Command::new(std::env::var("CHROMIUM").unwrap_or("chromium".into()))
        // Its sandbox does not start in a container. It reads two files of ours and resolves no host.
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"])
        .args([
            "--allow-file-access-from-files",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ])
        .arg(format!(
            "--user-data-dir={}",
            bench.path("browser").display()
        ))
        .arg(bench.path("inspector.html"))
        .output()
        .expect("this test needs Chromium; see scripts/test");
    let dom = String::from_utf8_lossy(&output.stdout);
    let title = dom
        .split("<title>")
        .nth(1)
        .and_then(|rest| rest.split('<').next());
    let title = title.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    let bytes: Vec<u8> = title.split(',').map(|byte| byte.parse().unwrap()).collect();
    serde_json::from_slice(&bytes).unwrap()
}

fn figures(bench: &Bench) -> Value {
    bench.run("report --json").exits(0).json().remove(0)
}

/// Each a quantity and a time in March 2026.
fn file(rows: &[(&str, &str)]) -> String {
    let line = |(quantity, time): &(&str, &str)| {
        format!("{time},A-1,MEGABYTE,{quantity},2026-03-{time}:00Z\n")
    };
    HEADER.to_owned() + &rows.iter().map(line).collect::<String>()
}

fn usage_is_split_by_the_tenants_days(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.config(&bench.read("meterpost.yaml").replace("UTC", "Europe/Berlin"));
    bench.run_file(
        file(&[
            ("0.1", "04T22:59"),
            ("0.2", "04T23:00"),
            ("lots", "04T10:00"),
        ]),
        1,
    );
    bench.run_file(file(&[("0.2", "04T23:00"), ("4", "05T10:00")]), 0);
    let stream = figures(&bench)["streams"][0].take();
    assert_eq!(
        stream["usage"],
        json!({ "MEGABYTE": { "total": "4.3", "days": { "2026-03-04": "0.1", "2026-03-05": "4.2" }, "undated": "0" } })
    );
    assert_eq!(outcomes(&stream), "3 delivered, 1 duplicate, 1 rejected");
    assert_eq!(
        json!([
            stream["causes"][0]["records"],
            stream["latency"]["requests"]
        ]),
        json!([1, 2])
    );
    assert!(!bench.path("report.html").exists());
}

#[test]
fn a_run_is_a_loose_end_until_its_errors_are_settled() {
    let bench = Destination::Usage.bench(&[]);
    let loose_ends = || {
        let runs = figures(&bench)["loose_ends"]["runs"].take();
        let runs = runs.as_array().unwrap().iter();
        json!(Vec::from_iter(
            runs.map(|run| [&run["run"], &run["errors_left"]])
        ))
    };
    let run = bench.run_file(usage_with_unknown(3, |_| true), 1);
    assert_eq!(loose_ends(), json!([[run, 3]]));
    let errors = bench.errors_csv(&run);
    for _ in 0..3 {
        bench.replay(&run, errors.replace("e1,UNKNOWN-1-", "e1,"), 1);
    }
    assert_eq!(loose_ends(), json!([[run, 2]]));
    bench.run_file(usage(2..=3), 0);
    assert_eq!(
        bench.replay(&run, with_accounts_fixed(&errors), 0),
        "3 duplicate"
    );
    assert_eq!(loose_ends(), json!([]));

    bench.simulator.set_unknown(["A-1"]);
    bench.run_file(usage([4]), 1);
    let again = bench.run_file(usage([4]), 1);
    assert_eq!(loose_ends(), json!([[again, 1]]));
    bench.simulator.set_unknown([""; 0]);
    bench.run_file(usage([4]), 0);
    assert_eq!(loose_ends(), json!([]));
}

#[test]
fn the_page_draws_each_day_to_scale_and_fits_a_phone() {
    let bench = Destination::Usage.bench(&[]);
    let rows = [
        ("4000", "01T10:00"),
        ("1000.5", "02T10:00"),
        ("-2000", "04T10:00"),
        ("lots", "05T10:00"),
    ];
    let run = bench.run_file(file(&rows), 1);
    let page = in_browser(&bench);
    assert_eq!(
        json!(page["columns"].as_array().unwrap()[..4]),
        json!([
            ["Mar 1: 4,000", [33, 67]],
            ["Mar 2: 1,000.5", [33, 17]],
            ["Mar 3: 0", null],
            ["Mar 4: -2,000", [0, 33]]
        ])
    );
    assert_eq!(page["columns"].as_array().unwrap().len(), 31);
    assert_eq!(page["overflow"], 0);
    let shown = text(&page["text"]);
    for part in [
        "3,000.5 MEGABYTE",
        "2026-03-02\t1,000.5",
        "Outcomes of 4 records",
        "`lots` is not a number",
        "95th percentile",
        &format!("meterpost errors {run}"),
    ] {
        assert!(shown.contains(part), "`{part}` is not in:\n{shown}");
    }
}

#[test]
fn the_page_shows_each_charge_what_waits_and_what_people_decided() {
    let bench = Destination::Usage.bench(&[
"map: { AccountNumber: account, UOM: unit, StartDateTime: time }",
"aggregate: { every: 1d, wait: 2h }",
"charges: { traffic: { map: { Quantity: quantity } }, peak: { map: { Quantity: quantity }, aggregate: { every: 1mo, cycle_day: 1, take: max, wait: 2h } } }",
]);
    let march = file(&[("5", "01T10:00"), ("7", "03T10:00")]);
    accrue(
        &bench,
        march
            .replace("03T", "02T")
            .replace("-03-", "-02-")
            .replace("T10", "T11"),
        0,
    );
    accrue(&bench, march, 0);
    let wrong = accrue(&bench, file(&[("900", "05T10:00")]), 0).remove(0);
    bench
        .run(&format!("undo {wrong} --note 'a <b> typo' --yes"))
        .exits(0);
    accrue(&bench, file(&[("2", "06T10:00")]), 0);
    bench.run_file(
        format!("{HEADER}now,A-1,MEGABYTE,4,{}\n", jiff::Timestamp::now()),
        0,
    );

    let page = in_browser(&bench);
    assert_eq!(page["overflow"], 0);
    let shown = text(&page["text"])
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    for part in [
        "traffic 14 MEGABYTE +2 (+16.7%) on February",
        "peak 7 MEGABYTE no change on February",
        "Days without usage: 2, 4–5, 7–31",
        "traffic 1 aggregate 4 MEGABYTE",
        &format!("undo of {wrong}: 2 removed"),
        "a <b> typo",
    ] {
        assert!(shown.contains(part), "`{part}` is not in:\n{shown}");
    }
}

#[test]
fn users_text_stays_text_on_the_page() {
    let bench = Destination::Usage.bench(&[]);
    let (name, unit, quantity) = ("<u>a&amp;b.csv", "\" id=\"x\"><hr>'", "<script>1</script>");
    let quoted = unit.replace('"', "\"\"");
    bench.write(
        name,
        file(&[("1", "01T10:00"), (quantity, "02T10:00")])
            .replace("MEGABYTE", &format!("\"{quoted}\"")),
    );
    bench.run(&format!("run usage '{name}'")).exits(1);
    let page = in_browser(&bench);
    let shown = text(&page["text"]);
    for part in [name, unit, quantity] {
        assert!(shown.contains(part), "`{part}` is not in:\n{shown}");
    }

    let plain = Destination::Usage.bench(&[]);
    plain.run_file(file(&[("1", "01T10:00"), ("lots", "02T10:00")]), 1);
    let plain = in_browser(&plain);
    assert_eq!(
        (&page["tags"], &page["attributes"]),
        (&plain["tags"], &plain["attributes"])
    );
}
