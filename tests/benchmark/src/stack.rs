//! Usage through a new stack on the emulator, and all that the functions did for it.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use meterpost_simulator::Stats;
use meterpost_tests::emulator::{Activity, Call, Deployment, Invocation, Site, eventually};

use crate::bill::MEMORY_MB;
use crate::laptop::{booked, tenants};
use crate::streams::STREAM;
use crate::usage::Shape;

/// The template's `BatchSize`.
pub const BATCH_MESSAGES: u64 = 1000;
const STEADY_GAP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    File,
    SmallFiles,
    FullMessages,
    /// Sent ten to a call, as fast as the queue takes them.
    BurstOfMessages,
    /// As a burst, but each full batch is billed before the next is sent, so no two share a commit.
    FullBatches,
    /// Ten a second, each in a call of its own.
    SteadyMessages,
    /// Each finds the function idle.
    LoneMessages,
}

pub struct Trial {
    pub calls: Vec<Call>,
    pub invocations: Vec<Invocation>,
    /// To send, receive and delete the messages, notifications of files included.
    pub queue_requests: u64,
    pub vendors: Stats,
}

/// What a row's records come to.
#[derive(Clone, Copy)]
pub enum Yield {
    /// So many are sent.
    Sent(u64),
    /// Its one record waits for a flush, which no schedule orders meanwhile.
    Accrued,
}

impl Trial {
    pub async fn run(
        latency_ms: u64,
        (vendor, streams, each): (&str, &str, Yield),
        shape: Shape,
        arrival: Arrival,
        records: u64,
    ) -> Result<Self> {
        let site = Site::start(tenants(latency_ms)).await?;
        let memory = MEMORY_MB.to_string();
        let configuration =
            (site.configuration(streams)).replace("type: zuora,", "type: zuora, timezone: UTC,");
        let stack = site
            .deploy(&configuration, &[("MemorySize", &memory)])
            .await?;

        // A message for each record is where Lambda's batches decide the cost.
        if matches!(
            arrival,
            Arrival::BurstOfMessages | Arrival::FullBatches | Arrival::SteadyMessages
        ) {
            site.aws.gather_batches().await?;
        }
        let size = match arrival {
            Arrival::File => records,
            Arrival::SmallFiles | Arrival::BurstOfMessages => 10,
            Arrival::FullMessages => 500,
            Arrival::FullBatches => BATCH_MESSAGES,
            Arrival::SteadyMessages | Arrival::LoneMessages => 1,
        };
        let bring = async |part: u64| {
            let numbers = part * size..records.min((part + 1) * size);
            if matches!(arrival, Arrival::File | Arrival::SmallFiles) {
                let path = format!("{vendor}/{STREAM}/{part}.csv");
                return stack.drop_file(&path, shape.csv(numbers)?).await.map(drop);
            }
            let records: Vec<_> = numbers.map(|number| shape.json(number)).collect();
            let queue = stack.output(vendor, "QueueUrl");
            if arrival == Arrival::BurstOfMessages {
                return site.aws.send_together(queue, &records).await;
            }
            if arrival == Arrival::FullBatches {
                for records in records.chunks(10) {
                    site.aws.send_together(queue, records).await?;
                }
                return await_outcome(&stack, each, (part + 1) * size).await;
            }
            let body = format!("[{}]", records.join(","));
            let send = stack.send(vendor, Some(STREAM), &body);
            match arrival {
                Arrival::SteadyMessages => tokio::join!(send, tokio::time::sleep(STEADY_GAP)).0,
                Arrival::LoneMessages => {
                    send.await?;
                    await_outcome(&stack, each, part + 1).await
                }
                _ => send.await,
            }
        };
        let sends = records.div_ceil(size);
        let (together, queue_requests) = match arrival {
            // Lambda receives each as it comes, and deletes a batch ten at a time.
            Arrival::SteadyMessages => (1, 2 * sends + sends.div_ceil(10)),
            Arrival::LoneMessages => (1, 3 * sends),
            Arrival::FullBatches => (1, 3 * records.div_ceil(10)),
            _ => (16, 3 * sends),
        };
        let work = async {
            let parts = stream::iter(0..sends).map(&bring);
            parts.buffer_unordered(together).try_collect::<()>().await?;
            await_outcome(&stack, each, records).await
        };
        let Activity { calls, invocations } = stack.activity(work).await?;
        Ok(Self {
            calls,
            invocations,
            queue_requests,
            vendors: site.vendors.stats(),
        })
    }
}

async fn await_outcome(stack: &Deployment<'_>, each: Yield, rows: u64) -> Result<()> {
    match each {
        Yield::Sent(records) => await_billing(stack, records * rows).await,
        Yield::Accrued => {
            let has_all = async || {
                let receipts = stack.settled().await?;
                let accrued = receipts.iter().map(|receipt| receipt.records.accrued);
                Ok(accrued.sum::<u64>() == rows)
            };
            stack.until("all rows to accrue", has_all).await?;
            await_last_invocation().await;
            Ok(())
        }
    }
}

/// An invocation is listed once it has ended, which is a moment after its last run.
async fn await_last_invocation() {
    tokio::time::sleep(Duration::from_secs(1)).await;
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
    await_last_invocation().await;
    ensure!(
        booked(vendors) == records,
        "more than {records} records were billed"
    );
    Ok(())
}
