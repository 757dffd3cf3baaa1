//! The page of recipes.

use crate::bench::Bench;

const PAGE: &str = include_str!("../../../docs/recipes.md");

#[test]
fn each_recipe_passes_its_test() {
    let blocks = PAGE.split("```yaml\n").skip(1);
    let blocks: Vec<_> = blocks.filter_map(|rest| rest.split("```").next()).collect();
    let (connections, recipes) = blocks.split_first().unwrap();
    assert_eq!(recipes.len(), PAGE.matches("\n## ").count());
    for recipe in recipes {
        let bench = Bench::new();
        bench.config(&format!("{connections}{recipe}"));
        bench.run("check").exits(0).says("1 test passed");
    }
}

/// The recipe under this heading, against the simulator.
fn cook(heading: &str) -> Bench {
    let block = |text: &'static str| text.split("```yaml\n").nth(1)?.split("```").next();
    let recipe = block(PAGE.split_once(heading).unwrap().1).unwrap();
    let connections = block(PAGE).unwrap().replace("billing:", "zuora:");
    let bench = Bench::new();
    bench.config(
        &(connections.replace("environment: us2-api-sandbox", "url: URL")
            + &recipe.replace("billing", "zuora")),
    );
    bench
}

/// The commands under this heading, without `meterpost` and remarks.
fn commands(heading: &str) -> Vec<&'static str> {
    let section = PAGE
        .split_once(heading)
        .unwrap()
        .1
        .split("\n## ")
        .next()
        .unwrap();
    let commands = section
        .lines()
        .filter_map(|line| line.strip_prefix("meterpost "));
    commands
        .filter_map(|words| words.split(" #").next())
        .collect()
}

#[test]
fn an_export_that_comes_again_bills_only_its_latest_costs() {
    let heading = "## Cloud costs";
    let bench = cook(heading);
    let [first, again] = commands(heading)[..] else {
        panic!("the recipe has two commands")
    };
    let export = |costs: &[(u32, u32)]| {
        let row = |(day, cost): &(u32, u32)| {
            format!("Usage,\"{{\"\"customer\"\":\"\"A1\"\"}}\",{cost},2026-03-0{day}T10:00:00Z\n")
        };
        let header = "ChargeCategory,Tags,BilledCost,ChargePeriodStart\n".to_owned();
        bench.write(
            "export.csv",
            header + &String::from_iter(costs.iter().map(row)),
        );
    };
    export(&[(1, 100), (2, 200)]);
    bench.run(first).exits(0);
    export(&[(1, 100), (2, 20), (3, 400)]);
    for _ in 0..2 {
        bench.run(&format!("{again} --yes")).exits(0);
        assert_eq!(bench.billed(), ["23", "115", "460"]);
    }
}

#[test]
fn a_wrong_amount_is_undone_and_billed_again() {
    let heading = "## I billed the wrong amount";
    let bench = cook(heading);
    let right = bench.read("meterpost.yaml");
    bench.config(&right.replace("divide: 1000000000", "divide: 1000000"));
    bench.write(
        "usage.csv",
        "event_id,account,bytes,time\ne1,A1,101100000000,2026-03-04T10:00:00Z\n",
    );
    let receipt = bench.run("run egress usage.csv --json").exits(0).receipt();
    assert_eq!(bench.billed(), ["101100"]);
    bench.run("check").exits(1);

    bench.config(&right);
    for words in commands(heading) {
        let words = words.replace("undo RUN", &format!("undo {} --yes", receipt["run"]));
        bench.run(&words).exits(0);
    }
    assert_eq!(bench.billed(), ["101.1"]);
}
