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
