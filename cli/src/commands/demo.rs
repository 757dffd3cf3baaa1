//! `meterpost demo`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use jiff::civil::{Date, date};
use meterpost_aws::Aws;
use meterpost_core::Sum;
use meterpost_engine::operate::{Period, RestatedFile, Restatement, Unbilled};
use meterpost_engine::ports::Secrets;
use meterpost_engine::{Receipt, RunId, Scope, Setup};
use meterpost_simulator::{Account, Booked, Charge, Fault, Simulator, Vendor};
use secrecy::SecretString;
use serde_json::json;

use super::reconcile;
use super::run::stage;
use super::simulator::{PORT_DEFAULT, secrets};
use crate::context::{CONFIG_DEFAULT, Context, VENDORS};
use crate::exit::Exit;
use crate::follow;
use crate::home::{Home, temporary_folder};
use crate::input::InputFile;
use crate::print::{Output, Table, correction_plan, count, totals};

struct Example {
    folder: &'static str,
    files: &'static [(&'static str, &'static str)],
    stream: &'static str,
    steps: &'static [Step],
}

struct Step {
    story: &'static str,
    action: Action,
}

enum Action {
    Run(&'static str),
    /// Zuora's reply to the first request is lost.
    RunLosingReply(&'static str),
    Restate {
        file: &'static str,
        day: Date,
    },
    Reconcile {
        from: Date,
        to: Date,
    },
}

macro_rules! example {
    ($folder:literal, [$($file:literal),*], $stream:literal, $steps:expr) => {
        Example {
            folder: $folder,
            files: &[$(($file, include_str!(concat!(env!("EMBEDDED"), "/examples/", $folder, "/", $file)))),*],
            stream: $stream,
            steps: $steps,
        }
    };
}

/// The one that reconciles is first, as the others' usage would be extras to it.
const EXAMPLES: [Example; 5] = [
    example!(
        "metered",
        [
            "meterpost.yaml",
            "requests.csv",
            "late.csv",
            "requests-v2.csv"
        ],
        "llm",
        &[
            Step {
                story: "A meter. Each request counts towards input, output and seats, and a flush sends Zuora their totals.",
                action: Action::Run("requests.csv"),
            },
            Step {
                story: "A late file sends only the differences.",
                action: Action::Run("late.csv"),
            },
            Step {
                story: "One request was exported ten times too large. `restate` makes its day agree with the new export.",
                action: Action::Restate {
                    file: "requests-v2.csv",
                    day: date(2026, 3, 4),
                },
            },
            Step {
                story: "`reconcile` adds it all up, from the source to Zuora's books.",
                action: Action::Reconcile {
                    from: date(2026, 3, 4),
                    to: date(2026, 3, 5),
                },
            },
        ]
    ),
    example!(
        "zuora-usage",
        ["meterpost.yaml", "subscriptions.csv", "usage.csv"],
        "cloud-usage",
        &[
            Step {
                story: "A CSV file goes to Zuora's Usage API. Zuora stores it, but its reply is lost.",
                action: Action::RunLosingReply("usage.csv"),
            },
            Step {
                story: "The same file again bills nothing.",
                action: Action::Run("usage.csv"),
            },
        ]
    ),
    example!(
        "zuora-active-rating",
        ["meterpost.yaml", "jobs.jsonl"],
        "build-time",
        &[Step {
            story: "JSON events are summed by day, and a flush sends the sums to Zuora's Active Rating.",
            action: Action::Run("jobs.jsonl"),
        }]
    ),
    example!(
        "gotransverse",
        ["meterpost.yaml", "sessions.csv", "corrections.csv"],
        "data-sessions",
        &[
            Step {
                story: "Data sessions go to Gotransverse.",
                action: Action::Run("sessions.csv"),
            },
            Step {
                story: "A correction replaces one of them.",
                action: Action::Run("corrections.csv"),
            },
        ]
    ),
    example!(
        "sap-to-zuora",
        ["meterpost.yaml", "readings.csv"],
        "find-account",
        &[Step {
            story: "SAP Subscription Billing supplies each reading's account, and Zuora bills it.",
            action: Action::Run("readings.csv"),
        }]
    ),
];

/// Run the examples against the built-in simulator, and show what was billed
///
/// It needs no configuration and no account, and leaves nothing behind.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  meterpost demo")]
pub struct Arguments {}

pub async fn execute(_: Arguments, context: &Context) -> Result<Exit> {
    let (out, simulator) = (&context.out, Simulator::default());
    simulator.set_accounts(["A-00000021", "A-00000022"].map(metered_account));
    let server = (simulator.serve(0).await).context("cannot start the simulator")?;
    let (scratch, mut finished) = (temporary_folder()?, true);
    for example in &EXAMPLES {
        let folder = scratch.path().join(example.folder);
        let home = unpack(example, &folder, &simulator, &server.url()).await?;
        for step in example.steps {
            if !out.is_json() {
                out.line(format_args!("examples/{}: {}", example.folder, step.story));
            }
            let file = |name| InputFile::find(&folder.join(name));
            let runs = match step.action {
                Action::Run(name) => stage(context, &home, example.stream, &[file(name)?]).await?,
                Action::RunLosingReply(name) => {
                    simulator.script(Vendor::Zuora, [Fault::LostReply]);
                    stage(context, &home, example.stream, &[file(name)?]).await?
                }
                Action::Restate { file: name, day } => {
                    vec![restate(context, &home, example.stream, &file(name)?, day).await?]
                }
                Action::Reconcile { from, to } => {
                    finished &= reconcile_days(context, &home, from, to).await?;
                    continue;
                }
            };
            let runs = follow::to_end(context, &home, &runs).await?;
            for run in &runs {
                finished &= run.receipt.records.pending + run.receipt.records.in_doubt == 0;
                print_receipt(out, &home, &run.receipt).await?;
            }
        }
    }
    print_books(out, &simulator.books())?;
    Ok(Exit::well_if(finished && simulator.violations().is_empty()))
}

/// So that the catalog check has something to read.
fn metered_account(number: &str) -> Account {
    let charge = |unit| Charge::new(&format!("{number}-{unit}"), unit, date(2026, 1, 1));
    Account::new(number, ["InputMTok", "OutputMTok", "Seat"].map(charge))
}

async fn restate(
    context: &Context,
    home: &Home,
    stream: &str,
    input: &InputFile,
    day: Date,
) -> Result<RunId> {
    let file = input.open()?;
    let files = vec![RestatedFile {
        arrival: input.arrival(&file),
        file,
    }];
    let asked = Restatement {
        stream,
        from: day,
        to: day,
        accounts: &[],
        looks_up_all: false,
        offset_on: None,
    };
    let mut plan = home.engine.plan_restatement(asked, files).await?;
    if !context.out.is_json() {
        correction_plan(context, &mut plan, None, None)?;
    }
    Ok((home.engine.commit_correction(plan, "demo", "export v2")).await?)
}

/// Returns whether they are clean.
async fn reconcile_days(context: &Context, home: &Home, from: Date, to: Date) -> Result<bool> {
    let period = Period {
        stream: None,
        connection: None,
        from,
        to,
        accounts: &[],
        lists_unbilled: false,
        allows_gaps: false,
    };
    let reconciliation = home.engine.reconcile(period).await?.remove(0);
    let is_clean = reconciliation.summary.clean;
    if !context.out.is_json() {
        reconcile::print(context, reconciliation, period.allows_gaps)?;
        context.out.line("");
    }
    Ok(is_clean)
}

async fn unpack(
    example: &Example,
    folder: &Path,
    simulator: &Simulator,
    url: &str,
) -> Result<Home> {
    let usual_url = format!("http://127.0.0.1:{PORT_DEFAULT}");
    let failed = || format!("cannot write the examples to {}", folder.display());
    fs::create_dir(folder).with_context(failed)?;
    for (name, text) in example.files {
        fs::write(folder.join(name), text.replace(&usual_url, url)).with_context(failed)?;
    }
    let setup = Setup::load(&folder.join(CONFIG_DEFAULT), VENDORS, Scope::Whole)?;
    let secrets = SimulatorSecrets(secrets(simulator, url));
    Home::with_secrets(setup, &Aws::new(), Arc::new(secrets)).await
}

/// Each of the examples' connections is named after its vendor.
struct SimulatorSecrets(BTreeMap<&'static str, String>);

#[async_trait]
impl Secrets for SimulatorSecrets {
    async fn get(
        &self,
        connection: &str,
        _: Option<&str>,
    ) -> meterpost_engine::Result<SecretString> {
        Ok(self.0[connection].clone().into())
    }
}

async fn print_receipt(out: &Output, home: &Home, receipt: &Receipt) -> Result<()> {
    if out.is_json() {
        out.json(receipt);
        return Ok(());
    }
    out.line(format_args!("  {} → {}", receipt.source, receipt.stream));
    out.lines(
        totals(receipt, "delivered")
            .iter()
            .map(|line| format!("  {line}")),
    );
    for unbilled in home.engine.errors(receipt.run, true).await?.records {
        let Unbilled { line, reason, .. } = unbilled?;
        out.line(format_args!("    Line {line}: {reason}"));
    }
    out.line("");
    Ok(())
}

fn print_books(out: &Output, books: &[Booked]) -> Result<()> {
    let mut sums = BTreeMap::<_, (u64, Sum)>::new();
    for record in books.iter().filter(|record| !record.voided) {
        let vendor = match record.vendor {
            Vendor::Zuora => "Zuora",
            Vendor::Gotransverse => "Gotransverse",
            Vendor::Sap => "SAP",
        };
        let (records, quantity) = sums
            .entry((vendor, &record.account, &record.unit))
            .or_default();
        *records += 1;
        *quantity += record.quantity.parse::<Sum>().map_err(anyhow::Error::msg)?;
    }
    if out.is_json() {
        let billed = sums.iter().map(|((vendor, account, unit), (records, quantity))| {
            json!({ "vendor": vendor, "account": account, "unit": unit, "records": records, "quantity": quantity })
        });
        out.json(&json!({ "billed": billed.collect::<Vec<_>>() }));
        return Ok(());
    }
    let mut table = Table::new(["vendor", "account", "records", "quantity", "unit"]).numeric(2..4);
    for ((vendor, account, unit), (records, quantity)) in &sums {
        table.row([
            *vendor,
            account,
            &records.to_string(),
            &quantity.to_string(),
            unit,
        ]);
    }
    let accounts: BTreeSet<_> = sums
        .keys()
        .map(|(vendor, account, _)| (vendor, account))
        .collect();
    out.line(format_args!(
        "Billed to {}, by the simulated vendors' own books:",
        count(accounts.len(), "account")
    ));
    out.lines(table.lines());
    out.line("");
    out.line("Next, with a file of your own: meterpost init FILE --to zuora");
    Ok(())
}
