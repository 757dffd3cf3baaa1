//! The report as one page. All text that is not ours goes through [`Text`].

mod chart;
mod html;
mod loose_ends;
mod usage;

use std::fmt::{self, Display, Formatter};

use meterpost_engine::Outcome;
use meterpost_engine::operate::{Figures, Latency, StreamFigures};

use self::chart::{Chart, Column};
use self::html::{Text, duration};
use crate::context::Context;
use crate::print::{count, number, time};

const STYLE: &str = include_str!("style.css");

pub struct Page<'a> {
    pub figures: &'a Figures,
    pub context: &'a Context,
}

impl Display for Page<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Figures {
            made,
            since,
            streams,
            loose_ends,
            runs_left_out,
        } = self.figures;
        write!(
            out,
            r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Usage report, {}</title>
<style>{STYLE}</style>
</head>
<body>
<h1>Usage report</h1>
<p class="note">Runs since {since}, as of {}.</p>
"#,
            made.strftime("%Y-%m-%d"),
            time(*made)
        )?;
        if *runs_left_out > 0 {
            let runs = count(*runs_left_out, "run");
            writeln!(
                out,
                r#"<p class="note">Left out: {runs} to an address that the stream no longer has.</p>"#
            )?;
        }
        if streams.is_empty() {
            writeln!(
                out,
                "<p>There are none. <code>--since</code> goes further back.</p>"
            )?;
        } else {
            contents(streams, out)?;
            loose_ends::write(loose_ends, self.context, out)?;
        }
        for (place, stream) in streams.iter().enumerate() {
            section(place, stream, out)?;
        }
        out.write_str("</body>\n</html>\n")
    }
}

fn contents(streams: &[StreamFigures], out: &mut Formatter<'_>) -> fmt::Result {
    if streams.len() < 2 {
        return Ok(());
    }
    out.write_str("<nav>")?;
    for (place, figures) in streams.iter().enumerate() {
        write!(
            out,
            r##"<a href="#stream-{place}">{}</a>"##,
            Text(&figures.stream)
        )?;
    }
    out.write_str("</nav>\n")
}

fn section(place: usize, stream: &StreamFigures, out: &mut Formatter<'_>) -> fmt::Result {
    let mut runs = vec![count(stream.runs, "run")];
    for (some, state) in [
        (stream.unfinished_runs, "not finished"),
        (stream.refused_runs, "refused"),
    ] {
        runs.extend((some > 0).then(|| format!("{} {state}", number(some))));
    }
    writeln!(
        out,
        r#"<section id="stream-{place}"><h2>{} <small>{} · {}</small></h2>"#,
        Text(&stream.stream),
        Text(&stream.vendor),
        runs.join(", ")
    )?;
    outcomes(stream, out)?;
    causes(stream, out)?;
    usage::write(stream, out)?;
    if let Some(figures) = &stream.latency {
        latency(figures, out)?;
    }
    out.write_str("</section>\n")
}

fn outcomes(stream: &StreamFigures, out: &mut Formatter<'_>) -> fmt::Result {
    let mut records = stream.records;
    let terms = Outcome::ALL.map(Some).into_iter().chain([None]);
    let terms: Vec<_> = terms
        .map(|term| (term.map_or("pending", Outcome::name), *records.term(term)))
        .filter(|(_, records)| *records > 0)
        .collect();
    write!(
        out,
        r#"<h3>Outcomes of {}</h3><div class="stack" aria-hidden="true">"#,
        count(records.read, "record")
    )?;
    for (name, records) in &terms {
        write!(
            out,
            r#"<div class="{name}" style="flex-grow:{records}"></div>"#
        )?;
    }
    out.write_str(r#"</div><dl class="figures">"#)?;
    for (name, records) in terms {
        let label = match name {
            "delivered" if stream.is_query => "enriched".into(),
            _ => name.replace('_', " "),
        };
        write!(
            out,
            r#"<div><dt><i class="{name}"></i>{label}</dt><dd>{}</dd></div>"#,
            number(records)
        )?;
    }
    if stream.delivered_by_replay > 0 {
        write!(
            out,
            "<div><dt>since delivered by replay</dt><dd>{}</dd></div>",
            number(stream.delivered_by_replay)
        )?;
    }
    out.write_str("</dl>\n")
}

fn causes(stream: &StreamFigures, out: &mut Formatter<'_>) -> fmt::Result {
    if stream.causes.is_empty() {
        return Ok(());
    }
    out.write_str("<h3>Top causes of errors</h3>")?;
    let errors = stream.records.rejected + stream.records.failed;
    if stream.errors_read < errors {
        write!(
            out,
            r#"<p class="note">From the latest {} of {}.</p>"#,
            number(stream.errors_read),
            count(errors, "error")
        )?;
    }
    out.write_str(
        r#"<table class="causes"><tr><th class="number">Records</th><th>Cause</th></tr>"#,
    )?;
    for cause in &stream.causes {
        let shown = if cause.records == 1 {
            &cause.example
        } else {
            &cause.cause
        };
        write!(
            out,
            r#"<tr><td class="number">{}</td><td>{}"#,
            number(cause.records),
            Text(shown)
        )?;
        if *shown != cause.example {
            write!(
                out,
                r#"<div class="note">such as: {}</div>"#,
                Text(&cause.example)
            )?;
        }
        out.write_str("</td></tr>\n")?;
    }
    out.write_str("</table>\n")
}

fn latency(latency: &Latency, out: &mut Formatter<'_>) -> fmt::Result {
    let requests = count(latency.requests, "successful request");
    write!(
        out,
        r#"<h3>Vendor latency, over the latest {requests}</h3><div class="latency"><dl class="figures">"#
    )?;
    for (name, time_ms) in [
        ("median", latency.median_ms),
        ("95th percentile", latency.p95_ms),
        ("slowest", latency.max_ms),
    ] {
        write!(
            out,
            "<div><dt>{name}</dt><dd>{}</dd></div>",
            duration(time_ms)
        )?;
    }
    let bars = &latency.histogram;
    let first = bars.iter().position(|bar| bar.requests > 0);
    let last = bars.iter().rposition(|bar| bar.requests > 0);
    let columns = bars[first.unwrap_or(0)..=last.unwrap_or(0)]
        .iter()
        .map(|bar| Column {
            label: bar
                .up_to_ms
                .map_or("slower".into(), |bound| format!("≤ {}", duration(bound))),
            value: count(bar.requests, "request"),
            size: bar.requests as f64,
        });
    let (name, columns) = ("Requests by latency", columns.collect());
    writeln!(out, "</dl>{}</div>", Chart { name, columns })
}
