//! Usage through a new stack on the emulator, and all that the functions did for it.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use meterpost_simulator::Stats;
use meterpost_tests::emulator::{Activity, Call, Deployment, Invocation, Site, eventually};

use crate::bill::MEMORY_MB;
use crate::laptop::{booked, tenants};
use crate::streams::STREAM;
use crate::usage::Shape;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    File,
    SmallFiles,
    FullMessages,
    BurstOfMessages,
    /// Each finds the function idle.
    LoneMessages,
}

pub struct Trial {
    pub calls: Vec<Call>,
    pub invocations: Vec<Invocation>,
    /// Notifications of files included.
    pub messages: u64,
    pub vendors: Stats,
}

impl Trial {
    pub async fn run(
        latency_ms: u64,
        vendor: &str,
        streams: &str,
        shape: Shape,
        arrival: Arrival,
        records: u64,
    ) -> Result<Self> {
        let site = Site::start(tenants(latency_ms)).await?;
        let memory = MEMORY_MB.to_string();
        let stack = site
            .deploy(&site.configuration(streams), &[("MemorySize", &memory)])
            .await?;

        let size = match arrival {
            Arrival::File => records,
            Arrival::SmallFiles => 10,
            Arrival::FullMessages => 500,
            Arrival::BurstOfMessages | Arrival::LoneMessages => 1,
        };
        let bring = async |part: u64| {
            let numbers = part * size..records.min((part + 1) * size);
            if matches!(arrival, Arrival::File | Arrival::SmallFiles) {
                let path = format!("{vendor}/{STREAM}/{part}.csv");
                return stack.drop_file(&path, shape.csv(numbers)?).await.map(drop);
            }
            let records: Vec<_> = numbers.map(|number| shape.json(number)).collect();
            stack
                .send(vendor, Some(STREAM), &format!("[{}]", records.join(",")))
                .await?;
            if arrival == Arrival::LoneMessages {
                await_billing(&stack, part + 1).await?;
            }
            Ok(())
        };
        let (messages, together) = (
            records.div_ceil(size),
            if arrival == Arrival::LoneMessages {
                1
            } else {
                16
            },
        );
        let work = async {
            let parts = stream::iter(0..messages).map(&bring);
            parts.buffer_unordered(together).try_collect::<()>().await?;
            await_billing(&stack, records).await
        };
        let Activity { calls, invocations } = stack.activity(work).await?;
        Ok(Self {
            calls,
            invocations,
            messages,
            vendors: site.vendors.stats(),
        })
    }
}

async fn await_billing(stack: &Deployment<'_>, records: u64) -> Result<()> {
    let vendors = &stack.site.vendors;
    while let Some(so_far) = Some(booked(vendors)).filter(|so_far| *so_far < records) {
        eventually("more to be billed", async || {
            Ok((booked(vendors) > so_far).then_some(()))
        })
        .await?;
    }
    stack.settled().await?;
    // An invocation is listed once it has ended, which is a moment after its last run.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    ensure!(
        booked(vendors) == records,
        "more than {records} records were billed"
    );
    Ok(())
}
