//! A month with a late file, two held files, write-offs and a restated week, closed as the manual
//! says. The emulator's tests play it too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;

use meterpost_simulator::Simulator;
use serde_json::Value;

/// For the connection `zuora`, whose zone is Europe/Berlin.
pub const STREAMS: &str = "  egress:
    connection: zuora
    key: [id]
    input: { timezone: Europe/Berlin }
    max_growth: 5x
    max_silence: 26h
    map:
      AccountNumber: account
      UOM: { value: GB }
      Quantity: { from: kilobytes, divide: 1000000, round: 3 }
      StartDateTime: time
  llm:
    connection: zuora
    key: [id]
    input: { timezone: Europe/Berlin }
    max_growth: 5x
    max_silence: 26h
    fields: { uncached: input - cached }
    map: { AccountNumber: account, StartDateTime: time }
    aggregate: { every: 1d, wait: 2h }
    charges:
      input:
        map: { UOM: { value: MTok }, Quantity: { from: uncached, divide: 1000000, round: 3 } }
      output:
        map: { UOM: { value: MTok }, Quantity: { from: output, divide: 1000000, round: 3 } }
      seats:
        map: { UOM: { value: Seat } }
        aggregate: { every: 1mo, cycle_day: 1, take: distinct, of: user, wait: 2h }
";

const PERSON: &str = "Büro, billing";
const MARCH: &str = "--from 2026-03-01 --to 2026-03-31";
const ACCOUNTS: [&str; 3] = ["A-1", "A-2", "A-3"];
/// The vendor refuses it.
const TEST_ACCOUNT: &str = "UNKNOWN-test";

/// In thousandths, by account, charge and unit.
type Bill = BTreeMap<[String; 3], i64>;

#[derive(Clone)]
struct Row {
    id: String,
    account: &'static str,
    user: u32,
    /// On the tenant's clock.
    date: String,
    hour: u32,
    size: i64,
}

impl Row {
    fn new(account: &'static str, date: String, hour: u32, seed: u32) -> Self {
        Self {
            id: format!("{account}/{date}/{hour}"),
            account,
            user: seed * 7 % 11,
            date,
            hour,
            size: 100_000 + i64::from(seed) * 7_919 % 90_000,
        }
    }

    fn times(mut self, factor: i64) -> Self {
        self.size *= factor;
        self
    }

    /// Kilobytes, and input, cached and output tokens.
    fn amounts(&self) -> [i64; 4] {
        [3 * self.size, self.size, self.size / 5, self.size / 3]
    }
}

/// Each account's first, middle and last hour of these days in March.
fn days(days: RangeInclusive<u32>) -> Vec<Row> {
    let mut rows = Vec::new();
    for day in days {
        for (number, account) in (0..).zip(ACCOUNTS) {
            let row = |hour| {
                Row::new(
                    account,
                    format!("2026-03-{day:02}"),
                    hour,
                    100 * day + 31 * number + hour,
                )
            };
            rows.extend([0, 12, 23].map(row));
        }
    }
    rows
}

/// What March is worth, in whole numbers and with nothing of meterpost's.
fn bill(rows: &[Row]) -> Bill {
    let rounded = |millionths: i64| (millionths + 500) / 1000;
    let mut bill = Bill::new();
    let mut add =
        |names: [&str; 3], amount| *bill.entry(names.map(String::from)).or_default() += amount;
    let mut tokens = BTreeMap::<_, i64>::new();
    let mut seats = BTreeSet::new();
    for row in rows.iter().filter(|row| row.date.starts_with("2026-03")) {
        let [kilobytes, input, cached, output] = row.amounts();
        add([row.account, "", "GB"], rounded(kilobytes));
        *tokens.entry((row.account, "input", &row.date)).or_default() += input - cached;
        *tokens
            .entry((row.account, "output", &row.date))
            .or_default() += output;
        seats.insert((row.account, row.user));
    }
    for ((account, charge, _), sum) in tokens {
        add([account, charge, "MTok"], rounded(sum));
    }
    for (account, _) in seats {
        add([account, "seats", "Seat"], 1000);
    }
    bill
}

fn billionths(number: &str) -> i64 {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    format!("{whole}{fraction:0<9}").parse().unwrap()
}

/// The rows of a CSV file that has no quotes, by their columns' names.
fn table(csv: &str) -> Vec<BTreeMap<&str, &str>> {
    let mut lines = csv.trim_start_matches('\u{feff}').lines();
    let header = lines.next().unwrap();
    lines
        .map(|line| header.split(',').zip(line.split(',')).collect())
        .collect()
}

pub struct Operator<'a> {
    /// The command, in `folder`, with the vendor's secret.
    pub command: &'a dyn Fn() -> Command,
    pub folder: &'a Path,
    pub vendor: &'a Simulator,
}

impl Operator<'_> {
    #[track_caller]
    fn types(&self, words: &str, exit: i32) -> String {
        let mut command = (self.command)();
        let ended = command
            .args(words.split(' '))
            .env("METERPOST_USER", PERSON)
            .output()
            .unwrap();
        let [printed, remarks] =
            [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(
            ended.status.code(),
            Some(exit),
            "{words}\n{printed}{remarks}"
        );
        printed
    }

    #[track_caller]
    fn json(&self, words: &str, exit: i32) -> Value {
        let printed = self.types(&format!("{words} --json"), exit);
        serde_json::from_str(printed.lines().next().unwrap()).unwrap()
    }

    fn save(&self, name: &str, rows: &[Row]) {
        let line = |row: &Row| {
            let Row {
                id,
                account,
                user,
                date,
                hour,
                ..
            } = row;
            let amounts = row.amounts().map(|amount| amount.to_string()).join(",");
            format!("{id},{account},u{user},{date} {hour:02}:30,{amounts}\n")
        };
        let header = "id,account,user,time,kilobytes,input,cached,output\n";
        let csv = header.to_owned() + &String::from_iter(rows.iter().map(line));
        fs::write(self.folder.join(name), csv).unwrap();
    }

    /// Through both streams. Gives the two runs.
    #[track_caller]
    fn deliver(&self, name: &str, rows: &[Row], exit: i32) -> [String; 2] {
        self.save(name, rows);
        let receipts =
            ["egress", "llm"].map(|stream| self.json(&format!("run {stream} {name}"), exit));
        assert!(
            receipts.iter().all(|receipt| receipt["by"] == PERSON),
            "{receipts:?}"
        );
        receipts.map(|receipt| receipt["run"].as_str().unwrap().into())
    }

    pub fn close_march(&self) {
        let mut truth = days(1..=8);
        truth.push(Row::new("A-1", "2026-02-28".into(), 23, 1));
        truth.push(Row::new(TEST_ACCOUNT, "2026-03-02".into(), 9, 2));
        self.deliver("first.csv", &truth, 1);
        self.deliver("week.csv", &days(9..=15), 0);
        let (late, mut punctual): (Vec<_>, Vec<_>) = (days(16..=29).into_iter())
            .partition(|row| row.date == "2026-03-20" || row.account == "A-2" && row.hour == 0);
        punctual.push(Row::new("A-1", "2026-04-01".into(), 0, 3));
        self.deliver("rest.csv", &punctual, 0);
        let inflated = |day| Vec::from_iter(days(day..=day).into_iter().map(|row| row.times(50)));
        let wrong = self.deliver("wrong.csv", &inflated(30), 1);
        let launch = self.deliver("launch.csv", &inflated(31), 1);

        let reconcile = format!("reconcile {MARCH}");
        let open = self.types(&reconcile, 1);
        for loose_end in [
            "No usage on 2026-03-20",
            "Held",
            "1 rejected or failed record",
        ] {
            assert!(open.contains(loose_end), "{open}");
        }

        self.deliver("late.csv", &late, 0);
        for (wrong, launch) in wrong.iter().zip(&launch) {
            self.types(&format!("cancel {wrong}"), 0);
            self.types(&format!("resume {launch} --note launch"), 0);
        }
        self.deliver("mended.csv", &days(30..=30), 0);
        let mut week = days(9..=15);
        week.retain(|row| (row.account, &*row.date) != ("A-3", "2026-03-10"));
        week[3].size /= 2;
        week[40].size += 12_345;
        week.push(Row {
            user: 99,
            ..Row::new("A-2", "2026-03-14".into(), 7, 4)
        });
        self.save("week-v2.csv", &week);
        for stream in ["egress", "llm"] {
            let words =
                format!("restate {stream} week-v2.csv --from 2026-03-09 --to 2026-03-15 --note v2");
            let plan = self.json(&words, 0);
            let hash = plan["plan"]["hash"].as_str().unwrap();
            self.types(&format!("{words} --yes --plan {hash}"), 0);
        }
        self.types("flush llm --all", 0);
        // The test account's errors, and the two cancelled files.
        let left = self.json(&reconcile, 1)["loose_ends"]["runs"].take();
        assert_eq!(left.as_array().unwrap().len(), 4, "{left}");
        for run in left.as_array().unwrap() {
            let run = run["run"].as_str().unwrap();
            self.types(&format!("resolve {run} --write-off --note unwanted"), 0);
        }

        truth.extend([week, late, punctual, days(30..=30), inflated(31)].concat());
        self.assert_adds_up(&truth);
        self.vendor.mark_billed(None).unwrap();
        self.types(&format!("{reconcile} --unbilled"), 0);
        assert_eq!(self.vendor.violations(), []);
    }

    fn assert_adds_up(&self, truth: &[Row]) {
        let mut expected = bill(truth);
        expected
            .values_mut()
            .for_each(|amount| *amount *= 1_000_000);
        let printed = self.types(&format!("reconcile {MARCH} --totals march.csv"), 0);
        assert!(printed.contains(": clean"), "{printed}");
        let csv = fs::read_to_string(self.folder.join("march.csv")).unwrap();
        let mut sources = Bill::new();
        for row in table(&csv) {
            let of = |name: &str| billionths(row[&*format!("{name}_quantity")]);
            let unwanted = if row["account"] == TEST_ACCOUNT {
                of("source")
            } else {
                0
            };
            let billed = of("source") - unwanted;
            let steps = [
                "waiting",
                "unsettled",
                "other_days",
                "adjusted",
                "written_off",
                "delivered",
                "vendor",
            ];
            assert_eq!(
                steps.map(of),
                [0, 0, 0, 0, unwanted, billed, billed],
                "{row:?}"
            );
            sources.insert(
                ["account", "charge", "unit"].map(|name| row[name].into()),
                of("source"),
            );
        }
        assert_eq!(sources, expected);
        expected.retain(|[account, ..], _| account != TEST_ACCOUNT);

        let mut unbooked = BTreeMap::<_, i64>::new();
        for ([account, _, unit], amount) in &expected {
            *unbooked.entry((account.clone(), unit.clone())).or_default() += amount;
        }
        for booked in self.vendor.books() {
            let start = booked.start.to_string();
            if !booked.voided && ("2026-02-28T23".."2026-03-31T22").contains(&&*start) {
                *unbooked.entry((booked.account, booked.unit)).or_default() -=
                    billionths(&booked.quantity);
            }
        }
        assert!(unbooked.values().all(|amount| *amount == 0), "{unbooked:?}");

        let mut itemised = Bill::new();
        for account in ACCOUNTS {
            let csv = self.types(&format!("trace --account {account} {MARCH}"), 0);
            let entries = table(&csv);
            for entry in entries.iter().filter(|entry| !entry["quantity"].is_empty()) {
                let names = [account, entry["charge"], entry["unit"]].map(String::from);
                *itemised.entry(names).or_default() += billionths(entry["quantity"]);
            }
            let rows = truth
                .iter()
                .filter(|row| row.account == account && row.date.starts_with("2026-03"));
            let records = entries.iter().filter(|entry| !entry["line"].is_empty());
            assert_eq!(records.count(), 4 * rows.count());
        }
        assert_eq!(itemised, expected);

        let report = self.json("report", 0);
        let mut reported = Bill::new();
        let months = (report["streams"].as_array().unwrap().iter())
            .flat_map(|stream| stream["months"].as_array().unwrap());
        for march in months.filter(|month| month["first_day"] == "2026-03-01") {
            for charge in march["charges"].as_array().unwrap() {
                for one in charge["largest"].as_array().unwrap() {
                    let names = [&one["account"], &charge["charge"], &charge["unit"]];
                    let names = names.map(|name| name.as_str().unwrap_or_default().into());
                    reported.insert(names, billionths(one["quantity"].as_str().unwrap()));
                }
            }
        }
        assert_eq!(reported, expected);
        let decisions = report["decisions"]["listed"].as_array().unwrap();
        let of_kind = |kind| {
            decisions
                .iter()
                .filter(|one| one["kind"] == kind && one["by"] == PERSON)
                .count()
        };
        assert_eq!(
            ["correction", "release", "write_off"].map(of_kind),
            [2, 2, 4]
        );
    }
}
