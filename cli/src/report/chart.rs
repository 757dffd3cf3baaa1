//! Column charts in plain HTML, which fit any width and need no script.

use maud::{Markup, Render, html};

use super::values::grouped;
use crate::print::harmless;

/// More labels would touch on a phone.
const LABELS_MAX: usize = 5;
const STEPS_WANTED: f64 = 3.0;

pub struct Column {
    pub label: String,
    /// Exact, as the reader sees it.
    pub value: String,
    /// Decides nothing but the column's height.
    pub size: f64,
    /// Something was expected here, and nothing came.
    pub is_gap: bool,
}

pub struct Chart<'a> {
    pub name: &'a str,
    pub columns: Vec<Column>,
}

/// Round steps that span zero and every size.
struct Axis {
    step: f64,
    /// In steps.
    low: i32,
    high: i32,
}

impl Axis {
    fn over(columns: &[Column]) -> Self {
        let sizes = columns.iter().map(|column| column.size);
        let (least, most) = (sizes.clone().fold(0.0, f64::min), sizes.fold(0.0, f64::max));
        let mut rough = if most > least {
            (most - least) / STEPS_WANTED
        } else {
            1.0
        };
        if columns.iter().all(|column| column.size.fract() == 0.0) {
            rough = rough.max(1.0);
        }
        let power = 10_f64.powf(rough.log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
        let step = steps.find(|step| *step >= rough).unwrap_or(10.0 * power);
        let low = (least / step).floor() as i32;
        Self {
            step,
            low,
            high: ((most / step).ceil() as i32).max(low + 1),
        }
    }

    /// How far up the chart a size stands.
    fn percent(&self, size: f64) -> f64 {
        100.0 * (size / self.step - f64::from(self.low)) / f64::from(self.high - self.low)
    }

    fn bar_style(&self, size: f64) -> String {
        let bottom = self.percent(size.min(0.0));
        let height = self.percent(size.max(0.0)) - bottom;
        format!("bottom:{bottom:.2}%;height:{height:.2}%")
    }

    fn label(&self, steps: i32) -> String {
        let places = if steps == 0 {
            0
        } else {
            (-self.step.log10()).ceil() as usize
        };
        grouped(format_args!("{:.places$}", f64::from(steps) * self.step))
    }
}

impl Render for Chart<'_> {
    fn render(&self) -> Markup {
        let axis = Axis::over(&self.columns);
        let every = self.columns.len().div_ceil(LABELS_MAX);
        html! {
            div.chart role="img" aria-label=(harmless(self.name)) {
                div.axis {
                    @for steps in (axis.low..=axis.high).rev() { span { (axis.label(steps)) } }
                }
                div.columns style={ "--steps:" (axis.high - axis.low) } {
                    @for (index, column) in self.columns.iter().enumerate() {
                        div.column.gap[column.is_gap] title={ (column.label) ": " (column.value) } {
                            @if column.size != 0.0 { div.bar style=(axis.bar_style(column.size)) {} }
                            @if index % every == 0 { span { (column.label) } }
                        }
                    }
                }
            }
        }
    }
}
