//! Whether memory stays flat, and time stays linear, at ten times the rows.

use anyhow::Result;

use crate::laptop::Laptop;
use crate::report::{Report, count};
use crate::streams::zuora;
use crate::usage::Shape;

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    let sizes = [rows, rows * 10];
    let inputs = [
        Shape::Plain.file(0..sizes[0])?,
        Shape::Plain.file(0..sizes[1])?,
    ];
    for (name, stream) in [
        ("`key: source`", zuora("source")),
        ("`key: [id]`", zuora("[id]")),
        ("`key: content`", zuora("content")),
    ] {
        let run = async |size: usize| {
            let laptop = Laptop::new(&stream).await?;
            laptop
                .run(&[inputs[size].path()], sizes[size], "delivered")
                .await
        };
        let (small, large) = (run(0).await?, run(1).await?);
        let (peaks, growth) = (
            [small, large].map(|used| used.peak_mib.ceil()),
            large.cpu_s / small.cpu_s,
        );
        report.target(
            &format!("{} and {} rows, {name}", count(sizes[0]), count(sizes[1])),
            "under 128 MiB; at most 11x the CPU time",
            format!(
                "{} and {} MiB; {:.1}x",
                peaks[0],
                peaks[1],
                (growth * 10.0).ceil() / 10.0
            ),
            peaks.iter().all(|peak| *peak < 128.0) && growth <= 11.0,
        );
    }
    Ok(())
}
