//! The `table` form.

use crate::support::{Case, assert_like, map};

fn dated(table: &str) -> Case {
    map("Start: v\nPlan: {table: plans.csv, match: {customer: n}, take: plan, valid: [from, until]}").table("plans.csv", table)
}

#[test]
fn exactly_one_row_must_match() {
    let case = map("Plan: {table: plans.csv, match: {customer: a, product: p}, take: plan}")
        .table("plans.csv", "\u{feff}Customer;Product;Plan\r\n007;api;S1\r\n7;api;S2\r\n7;db;S3\r\n7;db;S4\r\n;api;S5\r\n8;api;\r\n");
    assert_like(
        &case.run("Plan", "a,p\n007,api\n7,api\n7,db\n9,api\n,api\n8,api"),
        &[
            "S1",
            "S2",
            "rejected: Plan: lines 4 and 5 of the table `plans.csv` both match a `7` and p `db`",
            "rejected: Plan: no row of the table `plans.csv` matches a `9` and p `api`",
            "rejected: …`a` is empty…",
            "none",
        ],
    );
}

#[test]
fn a_period_may_end_on_its_last_day_or_on_the_first_of_the_next() {
    for table in [
        "customer,plan,from,until\n1,new,2026-03-01,2026-03-31\n1,old,,2026-02-28",
        "customer,plan,from,until\n1,new,2026-03-01,2026-03-31\n1,old,1900-01-01,2026-03-01",
        "customer,plan,from,until\n1,new,2026-03-01 00:00,2026-04-01 00:00\n1,old,,2026-03-01 00:00",
    ] {
        // The tenant is in Berlin.
        dated(table).check(
            "Plan",
            &[
                ("2026-02-28T22:59:59Z", "old"),
                ("2026-02-28T23:00:00Z", "new"),
                ("2026-03-31T21:59:59Z", "new"),
                (
                    "2026-03-31T22:00:00Z",
                    "rejected: …no row…at 2026-03-31T22:00:00Z",
                ),
            ],
        );
    }
}

#[test]
fn overlapping_periods_reject_only_where_they_overlap() {
    dated("customer,plan,from,until\n1,old,2026-01-01,2026-03-15\n1,new,2026-03-01,9999-12-31")
        .check(
            "Plan",
            &[
                ("2026-03-04T00:00:00Z", "rejected: …both match…"),
                ("2026-04-04T00:00:00Z", "new"),
            ],
        );
}

#[test]
fn a_table_has_its_own_input_time_and_default() {
    map("Plan: {table: p.csv, match: {c: n}, take: plan, valid: [a, b], at: v, default: other, input: {date_format: DD.MM.YYYY}}")
        .table("p.csv", "c,plan,a,b\n1,S1,01.02.2026,")
        .check("Plan", &[("2026-02-02T00:00:00Z", "S1"), ("2026-01-03T00:00:00Z", "other")]);
}

#[test]
fn a_faulty_table_is_a_mistake() {
    for (table, message) in [
        ("customer,plan,from\n1,a,", "until…"),
        ("customer,plan,from,until\n1,a,,\n2,b", "line 3: …"),
        (
            "customer,plan,from,until\n1,a,03/04/2026,",
            "line 2: …`input.date_format`…",
        ),
        (
            "customer,plan,from,until\n1,a,2026-03-01,2026-01-01",
            "line 2: …before it starts",
        ),
    ] {
        assert_like(
            &[dated(table).mistakes()],
            &[&format!("…:9: the table `plans.csv`: …{message}")],
        );
    }
    assert_like(
        &[map("Plan: {table: gone.csv, match: {a: b}, take: c}").mistakes()],
        &["…gone.csv cannot be read…"],
    );
}

#[test]
fn a_table_past_its_limits_is_a_mistake() {
    let wide_row = format!("1,{}\n", "x".repeat(1 << 19));
    for (rows, message) in [
        ("1,a\n".repeat(500_001), "…it has more than 500000 rows"),
        (wide_row.repeat(65), "…holds more than 32 MiB"),
    ] {
        let case = map("Plan: {table: p.csv, match: {c: n}, take: plan}");
        let mistakes = case.table("p.csv", &format!("c,plan\n{rows}")).mistakes();
        assert_like(&[mistakes], &[message]);
    }
}

#[test]
fn overlapping_rows_are_found_as_a_scan_finds_them() {
    let mut random = fastrand::Rng::with_seed(28);
    let second = |second: u32| 1_772_000_000 + second;
    for _ in 0..40 {
        let draw = |_| {
            let from = random.u32(0..60);
            (random.u8(0..3), from, from + random.u32(0..20))
        };
        let rows: Vec<_> = (0..12).map(draw).collect();
        let lines = (rows.iter().enumerate()).map(|(plan, (customer, from, until))| {
            format!("{customer},{plan},{},{}\n", second(*from), second(*until))
        });
        let table = format!("customer,plan,from,until\n{}", lines.collect::<String>());
        let source: String = (0..80)
            .map(|time| format!("1,{}\n", second(time)))
            .collect();
        let scan = |time: u32| {
            let holds =
                |(_, row): &(usize, &(u8, u32, u32))| row.0 == 1 && (row.1..row.2).contains(&time);
            match rows.iter().enumerate().filter(holds).collect::<Vec<_>>()[..] {
                [] => "rejected: Plan: no row…".into(),
                [(plan, _)] => plan.to_string(),
                _ => "rejected: …both match…".into(),
            }
        };
        let expected: Vec<String> = (0..80).map(scan).collect();
        let expected: Vec<_> = expected.iter().map(String::as_str).collect();
        assert_like(
            &dated(&table).run("Plan", &format!("n,v\n{source}")),
            &expected,
        );
    }
}
