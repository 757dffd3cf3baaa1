//! `meterpost status`.

use std::collections::BTreeSet;

use anyhow::Result;
use meterpost_aws::Inspection;
use meterpost_engine::operate::{Obstacle, Overview, Standing};
use meterpost_engine::{Outcome, Receipt, RunId, Setup};
use serde::Serialize;

use crate::context::Context;
use crate::exit::{Exit, wrong_call};
use crate::home::Home;
use crate::print::{self, Output, Table, count, next_steps, number, status_word, time};

const EXAMPLES: &str = "\
Examples:
  meterpost status
  meterpost status --last 100
  meterpost status 20260304-101500-0a1b2c3d";

/// Show what is running, waiting, held, stopped or in doubt, and what to do about it
///
/// The exit status is 1 while something needs a person. With RUN, it prints that run's receipt.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    run: Option<RunId>,
    /// How many finished runs to list. A terminal shows as many of each other kind
    #[arg(
        long,
        default_value_t = 10,
        value_name = "COUNT",
        conflicts_with = "run"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    last: u32,
}

#[derive(Serialize)]
struct Status {
    attention: Vec<Concern>,
    #[serde(flatten)]
    overview: Overview,
    recent: Vec<Receipt>,
}

/// Something that waits for a person.
#[derive(Serialize)]
struct Concern {
    what: String,
    why: String,
    next: Vec<String>,
}

pub async fn execute(Arguments { run, last }: Arguments, context: &Context) -> Result<Exit> {
    let home = context.home_as_deployed().await?;
    if let Some(run) = run {
        return one_run(context, &home, run).await;
    }
    // Asked first, or a command that ends meanwhile would seem to have left its runs behind.
    let is_attended = home.is_attended()?;
    let overview = home.overview().await?;
    let mut attention = stack_concerns(context, &home.inspection);
    attention.extend(concerns(
        context,
        home.engine.setup(),
        &overview,
        is_attended,
    ));
    let status = Status {
        attention,
        overview,
        recent: home.engine.recent(last as usize).await?,
    };
    if context.out.is_json() {
        context.out.json(&status);
    } else {
        print_status(context, &status, last as usize);
    }
    Ok(Exit::well_if(status.attention.is_empty()))
}

async fn one_run(context: &Context, home: &Home, id: RunId) -> Result<Exit> {
    let standings = home.engine.standings(&[id]).await?;
    let Some(Standing { receipt, obstacle }) = standings.runs.first() else {
        return Err(wrong_call(match standings.handovers.first() {
            Some(waiting) => format!("run {id} of stream `{}` has not begun", waiting.stream),
            None => format!("there is no run {id}"),
        }));
    };
    print::receipts(context, &standings.runs);
    if !context.out.is_json() {
        context.out.lines(origins(receipt));
    }
    let is_on_its_way = !receipt.is_finished() && obstacle.is_none();
    Ok(Exit::well_if(receipt.is_clean() || is_on_its_way))
}

/// What an auditor asks of a run.
fn origins(receipt: &Receipt) -> impl Iterator<Item = String> {
    let facts = [
        ("by", receipt.by.clone()),
        (
            "file hash",
            receipt.source_hash.map(|hash| hash.to_string()),
        ),
        ("config", receipt.configuration.map(|hash| hash.to_string())),
    ];
    facts
        .into_iter()
        .filter_map(|(name, value)| Some(format!("  {name:<10} {}", value?)))
}

fn stack_concerns(context: &Context, inspection: &Inspection) -> Vec<Concern> {
    let dead_letters = inspection.dead_letters.iter().map(|queue| Concern {
        what: print::dead_letters(queue),
        why: "the function's log gives each one's reason; remove it, and then redrive them".into(),
        next: vec![print::redrive(queue)],
    });
    let unanswered = inspection.unanswered.iter().map(|why| Concern {
        what: "The stack does not answer".into(),
        why: why.clone(),
        next: vec![context.command(&["check", "--connect"])],
    });
    dead_letters.chain(unanswered).collect()
}

fn concerns(
    context: &Context,
    setup: &Setup,
    overview: &Overview,
    is_attended: bool,
) -> Vec<Concern> {
    let on_stream = |command: &str, stream: &str| {
        let route = (setup.routes.get(stream)).or_else(|| setup.route_by_first_name(stream));
        match route {
            Some(route) => context.command(&[command, &route.stream.name]),
            None => format!("put stream `{stream}` back in the configuration, or name it in `was`"),
        }
    };
    let resume = |stream: &str| on_stream("resume", stream);
    let stops = overview.stops.iter().map(|stop| Concern {
        what: format!(
            "Stream `{}` is stopped since {}",
            stop.stream,
            time(stop.since)
        ),
        why: stop.reason.clone(),
        next: vec![
            context.command(&["errors", &stop.run.to_string()]),
            resume(&stop.first_name),
        ],
    });
    let pauses = overview.pauses.iter().filter(|pause| pause.needs_person);
    let pauses = pauses.map(|pause| {
        let routes = setup
            .routes
            .values()
            .filter(|route| route.stream.connection == pause.connection);
        let has_runs =
            |name: &&String| overview.open.iter().any(|run| run.receipt.stream == **name);
        let streams = routes.map(|route| &route.stream.name).filter(has_runs);
        let resumes = streams
            .filter(|_| !is_attended)
            .map(|stream| resume(stream));
        Concern {
            what: format!(
                "Connection `{}` is paused since {}",
                pause.connection,
                time(pause.since)
            ),
            why: pause.reason.clone(),
            next: [context.command(&["check", "--connect"])]
                .into_iter()
                .chain(resumes)
                .collect(),
        }
    });
    let hindered = |kind: Obstacle, state: &'static str| {
        let runs = (overview.open.iter()).filter(move |run| run.obstacle == Some(kind));
        runs.map(move |Standing { receipt, obstacle }| Concern {
            what: format!("Run {} of {} {state}", receipt.run, receipt.source),
            why: receipt.reason.clone().unwrap_or_default(),
            next: next_steps(context, receipt, *obstacle),
        })
    };
    let stranded = hindered(Obstacle::Stranded, "cannot go");
    let silences = overview.silences.iter().map(|silence| Concern {
        what: print::silence(silence),
        why: "that is longer than its `max_silence`".into(),
        next: vec!["look at whatever sends its usage".into()],
    });
    let handovers = overview.handovers.iter().filter(|waiting| waiting.stranded);
    let handovers = handovers.map(|waiting| Concern {
        what: format!(
            "The records that run {} handed over cannot go",
            waiting.parent
        ),
        why: format!("the configuration has no stream `{}`", waiting.stream),
        next: vec![resume(&waiting.stream)],
    });
    let free_runs = overview.open.iter().filter(|run| run.obstacle.is_none());
    let free_handovers = overview
        .handovers
        .iter()
        .filter(|waiting| !waiting.stranded);
    let left: BTreeSet<_> = (free_runs.map(|run| &run.receipt.stream))
        .chain(free_handovers.map(|waiting| &waiting.stream))
        .filter(|_| !is_attended)
        .collect();
    let left = left.into_iter().map(|stream| Concern {
        what: format!("Stream `{stream}` has unfinished runs"),
        why: "no command is delivering them".into(),
        next: vec![resume(stream)],
    });
    let doubts = overview.in_doubt.iter().map(|run| Concern {
        what: format!(
            "Run {} of {} has {} in doubt",
            run.run,
            run.source,
            count(run.records.in_doubt, "record")
        ),
        why: "the vendor's books did not show whether they are billed, so they are not sent again"
            .into(),
        next: vec![context.command(&["resolve", &run.run.to_string()])],
    });
    let overdue = overview.aggregates.iter().filter(|waiting| waiting.overdue);
    let overdue = overdue.map(|waiting| Concern {
        what: format!(
            "Stream `{}` has aggregates that are due since {}",
            waiting.stream,
            time(waiting.due)
        ),
        why: "no flush has sent them, so their usage is not billed".into(),
        next: vec![on_stream("flush", &waiting.stream)],
    });
    let concerns = stops
        .chain(pauses)
        .chain(overdue)
        .chain(silences)
        .chain(hindered(Obstacle::Held, "is held"))
        .chain(left)
        .chain(handovers);
    concerns.chain(stranded).chain(doubts).collect()
}

fn print_status(context: &Context, status: &Status, limit: usize) {
    let (
        out,
        Status {
            attention,
            overview,
            recent,
        },
    ) = (&context.out, status);
    match attention.len() {
        0 if overview.open.is_empty() && recent.is_empty() => {
            return out.line("There are no runs yet.");
        }
        0 if overview.open.is_empty() => {
            out.line("No run is open, and nothing is stopped, paused or in doubt.")
        }
        0 => out.line("Nothing is stopped or in doubt."),
        _ => out.line("Needs attention"),
    }
    for Concern { what, why, next } in attention.iter().take(limit) {
        out.line(format_args!("  {what}"));
        out.line(format_args!("    Why: {why}"));
        out.lines(next.iter().map(|step| format!("    Next: {step}")));
    }
    print_rest(out, attention.len(), limit);
    if !overview.open.is_empty() {
        out.line("");
        out.line("Open runs, oldest first");
        print_runs(
            out,
            overview.open.iter().take(limit).map(|run| &run.receipt),
        );
        print_rest(out, overview.open.len(), limit);
    }
    if !overview.aggregates.is_empty() {
        out.line("");
        out.line("Accrued, and not sent yet");
        let mut table = Table::new(["stream", "records", "first due"]).numeric(1..2);
        for waiting in &overview.aggregates {
            table.row([
                waiting.stream.clone(),
                number(waiting.records).to_string(),
                time(waiting.due).to_string(),
            ]);
        }
        out.lines(table.lines());
    }
    if !recent.is_empty() {
        out.line("");
        out.line("Finished runs, newest first");
        print_runs(out, recent.iter());
        let mut steps = recent.iter().flat_map(|run| next_steps(context, run, None));
        out.lines(steps.next().map(|step| format!("  Next: {step}")));
    }
}

fn print_runs<'a>(out: &Output, runs: impl Iterator<Item = &'a Receipt> + Clone) {
    let mut table = Table::new(["run", "stream", "source", "status", "records"]);
    for run in runs.clone() {
        let (id, status) = (run.run.to_string(), status_word(run.status));
        table.row([&id, &run.stream, &run.source, status, &outcomes(run)]);
    }
    let reasons = runs.map(|run| {
        let due = run.due.map(|due| format!(" (next try at {})", time(due)));
        let reason = run.reason.as_ref()?;
        Some(format!("    {reason}{}", due.unwrap_or_default()))
    });
    for (line, reason) in table
        .lines()
        .into_iter()
        .zip([None].into_iter().chain(reasons))
    {
        out.lines([line].into_iter().chain(reason));
    }
}

fn print_rest(out: &Output, total: usize, shown: usize) {
    if total > shown {
        out.line(format_args!(
            "  … and {} more; raise --last to see them",
            number((total - shown) as u64)
        ));
    }
}

/// `941 delivered, 59 rejected`.
fn outcomes(run: &Receipt) -> String {
    let mut records = run.records;
    let terms = Outcome::ALL
        .map(Some)
        .into_iter()
        .chain([None])
        .filter_map(|outcome| {
            let amount = Some(*records.term(outcome)).filter(|amount| *amount > 0)?;
            Some(format!(
                "{} {}",
                number(amount),
                print::outcome_word(outcome)
            ))
        });
    terms.collect::<Vec<_>>().join(", ")
}
