//! What `undo` and `restate` share: show the plan, get a yes, apply it and follow it.

use std::io::{BufRead, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use jiff::civil::Date;
use meterpost_engine::operate::CorrectionPlan;

use crate::context::Context;
use crate::exit::{Exit, wrong_call};
use crate::export::{self, Delimiter};
use crate::home::Home;
use crate::{follow, print};

#[derive(clap::Args)]
pub struct Approval {
    /// Why, for the receipt
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    note: String,

    /// Apply the plan without asking
    #[arg(long)]
    yes: bool,

    /// With --yes: apply only the plan with this hash
    #[arg(long, value_name = "HASH", requires = "yes")]
    plan: Option<String>,

    /// Send the difference for invoiced usage, dated on this day of an open period
    #[arg(long, value_name = "DATE")]
    pub offset_on: Option<Date>,

    /// Where to list what is invoiced and differs [default: memo-HASH.csv]
    #[arg(long, value_name = "FILE")]
    memo: Option<PathBuf>,

    /// Between that file's cells
    #[arg(long, value_enum, default_value = "comma")]
    delimiter: Delimiter,
}

impl Approval {
    /// A repeated command first ends what the last one began.
    pub async fn finish_earlier(&self, context: &Context, home: &Home) -> Result<Exit> {
        let unfinished = home.engine.unfinished_corrections().await?;
        if !self.yes || unfinished.is_empty() {
            return Ok(Exit::Well);
        }
        context.out.note("Finishing what was begun before.");
        follow::and_print(context, home, &unfinished).await
    }

    pub async fn apply(
        &self,
        context: &Context,
        home: &Home,
        mut plan: CorrectionPlan,
    ) -> Result<Exit> {
        home.progress.hide();
        let summary = &plan.summary;
        let stream = summary.stream.clone();
        let exit = Exit::well_if(summary.memo_lines == 0);
        let changes_anything = summary.changes_anything;
        let is_approved = self
            .show(context, &mut plan)
            .and_then(|()| self.is_approved(context, &plan));
        if !matches!(is_approved, Ok(true)) {
            home.engine.discard_correction(plan).await;
            is_approved?;
            if self.yes && !changes_anything {
                // An earlier command may have ended before its flush.
                let flushes = follow::flush(context, home, &stream, false).await?;
                return Ok(exit.max(follow::print(context, &flushes)));
            }
            return Ok(exit);
        }
        let _attending = home.attend()?;
        let run = home
            .engine
            .commit_correction(plan, &person(), &self.note)
            .await?;
        follow::wake(home, home.engine.setup().route(&stream)?.vendor()).await?;
        let mut ended = follow::to_end(context, home, &[run]).await?;
        if !home.engine.setup().route(&stream)?.accrues() {
            // It may have had aggregates before.
            ended.extend(follow::flush(context, home, &stream, false).await?);
        }
        let applied = follow::print(context, &ended);
        follow::note_waiting(context, home, &stream).await?;
        Ok(exit.max(applied))
    }

    fn show(&self, context: &Context, plan: &mut CorrectionPlan) -> Result<()> {
        let mut memo = None;
        if plan.summary.memo_lines > 0 {
            let path = (self.memo.clone())
                .unwrap_or_else(|| format!("memo-{}.csv", plan.summary.hash).into());
            plan.write_memo(export::create(&path)?, self.delimiter as u8)?;
            memo = Some(path);
        }
        print::correction_plan(context, plan, memo.as_deref(), self.offset_on)
    }

    fn is_approved(&self, context: &Context, plan: &CorrectionPlan) -> Result<bool> {
        let hash = &plan.summary.hash;
        if !plan.summary.changes_anything {
            return Ok(false);
        }
        if let Some(wanted) = self
            .plan
            .as_ref()
            .filter(|wanted| !wanted.eq_ignore_ascii_case(hash))
        {
            return Err(wrong_call(format!(
                "the plan is now {hash}, not {wanted}, so nothing was changed; read it again"
            )));
        }
        if self.yes {
            return Ok(true);
        }
        let input = std::io::stdin();
        if input.is_terminal() && std::io::stdout().is_terminal() && !context.out.is_json() {
            context
                .out
                .aside("Apply this plan? A withdrawal is final. Type yes:");
            let mut answer = String::new();
            input
                .lock()
                .read_line(&mut answer)
                .context("cannot read the answer")?;
            if answer.trim().eq_ignore_ascii_case("yes") {
                return Ok(true);
            }
        }
        context.out.note(format_args!(
            "Nothing was changed. To apply this plan, repeat the command with `--yes --plan {hash}`."
        ));
        Ok(false)
    }
}

fn person() -> String {
    let names = ["METERPOST_USER", "USER", "USERNAME"].into_iter();
    let mut names = names.filter_map(|name| std::env::var(name).ok());
    names
        .find(|name| !name.is_empty())
        .unwrap_or_else(|| "unknown".into())
}
