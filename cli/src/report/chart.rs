//! Column charts in plain HTML, which fit any width and need no script.

use std::fmt::{self, Display, Formatter};

use super::html::Text;

/// More labels would touch on a phone.
const LABELS_MAX: usize = 6;

pub struct Column {
    pub label: String,
    /// Exact, as the reader sees it.
    pub value: String,
    /// Decides nothing but the column's height.
    pub size: f64,
}

pub struct Chart<'a> {
    pub name: &'a str,
    pub columns: Vec<Column>,
}

impl Display for Chart<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Some(tallest) = self.columns.iter().max_by(|one, other| one.size.abs().total_cmp(&other.size.abs())) else {
            return Ok(());
        };
        let step = self.columns.len().div_ceil(LABELS_MAX);
        write!(
            out,
            r#"<div class="chart" role="img" aria-label="{}"><div class="top">{}</div><div class="columns">"#,
            Text(self.name),
            Text(&tallest.value)
        )?;
        for (index, Column { label, value, size }) in self.columns.iter().enumerate() {
            write!(out, r#"<div class="column" title="{}: {}">"#, Text(label), Text(value))?;
            if *size != 0.0 {
                let (class, percent) = (if *size < 0.0 { "bar negative" } else { "bar" }, 100.0 * size.abs() / tallest.size.abs());
                write!(out, r#"<div class="{class}" style="height:{percent:.2}%"></div>"#)?;
            }
            if index % step == 0 {
                write!(out, "<span>{}</span>", Text(label))?;
            }
            out.write_str("</div>")?;
        }
        writeln!(out, "</div></div>")
    }
}
