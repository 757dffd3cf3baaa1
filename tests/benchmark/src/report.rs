//! Markdown tables, printed a row at a time.

const TARGETS: &[&str] = &["What", "Target", "Measured", ""];

#[derive(Default)]
pub struct Report {
    heading: &'static [&'static str],
}

impl Report {
    pub fn target(&mut self, what: &str, target: &str, measured: String, is_met: bool) {
        let verdict = if is_met { "met" } else { "**missed**" };
        self.row(TARGETS, &[what, target, &measured, verdict]);
    }

    pub fn beside_targets(&mut self, what: &str, measured: &str) {
        self.row(TARGETS, &[what, "none", measured, ""]);
    }

    /// Starts a table unless the last row had the same heading.
    pub fn row(&mut self, heading: &'static [&'static str], cells: &[&str]) {
        if std::mem::replace(&mut self.heading, heading) != heading {
            println!(
                "\n| {} |\n{}|",
                heading.join(" | "),
                "|---".repeat(heading.len())
            );
        }
        println!("| {} |", cells.join(" | "));
    }
}

/// To three figures, with commas.
pub fn rounded(number: f64) -> String {
    let step = 10f64.powf((number.log10().floor() - 2.0).max(0.0));
    count(((number / step).round() * step) as u64)
}

pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Cut off, so that a miss is never rounded up to its target.
pub fn at_least(number: f64, places: usize) -> String {
    let scale = 10f64.powi(places as i32);
    format!("{:.places$}", (number * scale).floor() / scale)
}
