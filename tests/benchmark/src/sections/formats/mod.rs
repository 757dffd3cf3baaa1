//! Each format: its crate alone, meterpost's reader, and the whole command.

mod bare;
#[allow(dead_code, reason = "the readers' tests use the rest")]
#[path = "../../../../../shared/formats/tests/api/writers.rs"]
mod writers;

use std::fs::File;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use meterpost_formats::{Cell, FieldPath, InputOptions, Reader, Wanted};
use parquet::basic::Compression;

use crate::laptop::Laptop;
use crate::report::{Report, at_least, rounded};
use crate::streams::zuora;
use crate::usage::{COLUMNS, Input, Shape};

const HEADING: &[&str] = &[
    "Format",
    "The crate alone, rows a second",
    "Our reader",
    "Ratio",
    "To Zuora, rows a CPU-second",
    "MiB",
];
const ROUNDS: usize = 3;
const ROWS_PER_GROUP: usize = 100_000;

/// Gives the number of rows.
type Read = fn(&Path) -> Result<u64>;

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    let csv = Shape::Plain.csv(0..rows)?;
    let objects: Vec<_> = (0..rows).map(|number| Shape::Plain.json(number)).collect();
    let cells: Vec<_> = (0..rows).map(|number| Shape::Plain.row(number)).collect();
    let formats: [(&str, Vec<u8>, Read); 9] = [
        ("csv", csv.clone(), bare::csv),
        ("csv.gz", writers::gzip(&csv), bare::gzip),
        ("csv.zst", writers::zstd(&csv), bare::zstd),
        ("zip", writers::zip(&[("usage.csv", &csv)]), bare::zip),
        ("jsonl", objects.join("\n").into(), bare::json_lines),
        (
            "json",
            format!("[{}]", objects.join(",\n")).into(),
            bare::json,
        ),
        ("parquet", parquet(&cells), bare::parquet),
        ("xlsx", xlsx(&cells), bare::xlsx),
        ("xml", xml(&cells), bare::xml),
    ];
    for (ending, bytes, bare) in formats {
        let input = Input::create(&format!("usage.{ending}"), |out| Ok(out.write_all(&bytes)?))?;
        let (alone, ours) = (
            rate(bare, input.path(), rows)?,
            rate(read, input.path(), rows)?,
        );
        let laptop = Laptop::new(&zuora("[id]")).await?;
        let used = laptop.run(&[input.path()], rows, "delivered").await?;
        let (whole, peak) = (
            rounded(rows as f64 / used.cpu_s),
            rounded(used.peak_mib.ceil()),
        );
        report.row(
            HEADING,
            &[
                &format!("`.{ending}`"),
                &rounded(alone),
                &rounded(ours),
                &at_least(ours / alone, 2),
                &whole,
                &peak,
            ],
        );
    }
    Ok(())
}

fn rate(read: Read, path: &Path, rows: u64) -> Result<f64> {
    (0..ROUNDS).try_fold(0.0, |best, _| {
        let started = Instant::now();
        ensure!(read(path)? == rows, "{path:?} gave another number of rows");
        Ok((rows as f64 / started.elapsed().as_secs_f64()).max(best))
    })
}

fn read(path: &Path) -> Result<u64> {
    let wanted = COLUMNS.map(|name| Wanted {
        path: FieldPath::parse(name).expect("a plain name is a path"),
        required: true,
    });
    let (file, name) = (Box::new(File::open(path)?), path.to_string_lossy());
    let (mut reader, mut rows) = (
        Reader::open(file, &name, &InputOptions::default(), &wanted)?,
        0,
    );
    while let Some(record) = reader.next_record()? {
        rows += u64::from(matches!(record.get(0), Cell::Text(_)));
    }
    Ok(rows)
}

fn parquet(cells: &[[String; 7]]) -> Vec<u8> {
    let fields = COLUMNS.map(|name| format!("required binary {name} (STRING);"));
    let leaves = |rows: &[[String; 7]]| {
        let leaf = |column| {
            writers::leaf(&Vec::from_iter(
                rows.iter()
                    .map(|row: &[String; 7]| -> &String { &row[column] }),
            ))
        };
        (0..COLUMNS.len()).map(leaf).collect()
    };
    let groups: Vec<_> = cells.chunks(ROWS_PER_GROUP).map(leaves).collect();
    writers::parquet_groups(&fields.concat(), &groups, Compression::SNAPPY)
}

fn xlsx(cells: &[[String; 7]]) -> Vec<u8> {
    let mut rows = vec![COLUMNS.map(String::from)];
    rows.extend(cells.iter().cloned().map(|mut row| {
        row[4] = writers::number(&row[4], 0);
        row
    }));
    writers::Workbook::default().sheet("Usage", &rows).save()
}

fn xml(cells: &[[String; 7]]) -> Vec<u8> {
    let records = cells.iter().map(|row| {
        let fields = COLUMNS
            .iter()
            .zip(row)
            .map(|(name, value)| format!("<{name}>{value}</{name}>"));
        format!("<record>{}</record>\n", String::from_iter(fields))
    });
    format!("<usage>\n{}</usage>\n", String::from_iter(records)).into()
}
