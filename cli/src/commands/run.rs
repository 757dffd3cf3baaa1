//! `meterpost run`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use meterpost_aws::Stack;
use meterpost_engine::{Error, Route, RunId, Setup, Unfinished};
use meterpost_local::StateFolder;

use crate::context::Context;
use crate::exit::Exit;
use crate::follow::{self, POLL_STACK};
use crate::home::{Home, Place, person};
use crate::input::InputFile;

/// Each open run takes memory, so these are delivered before more files are read.
const FILES_OPEN_MAX: usize = 500;
/// Small files are read side by side, so that they share their syncs of the disk.
const SMALL_FILE_BYTES: u64 = 16 << 10;
const SMALL_FILES_AT_ONCE: usize = 100;
const SLOW_PICKUP: Duration = Duration::from_secs(60);
const INSPECT_EVERY: Duration = Duration::from_secs(30);

const EXAMPLES: &str = "\
Examples:
  meterpost run api-calls usage.csv
  meterpost run api-calls exports/*.parquet --json";

/// Deliver files, and print a receipt for each
///
/// It waits through retries and `then`. It is safe to kill and repeat: nothing is billed twice.
/// With `stack` in the configuration, it uploads the files and follows them there.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A stream of the configuration
    stream: String,
    /// Each becomes a run
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub async fn execute(arguments: Arguments, context: &Context) -> Result<Exit> {
    let (stream, setup) = (&arguments.stream, context.setup()?);
    setup.route(stream)?;
    let files = InputFile::all_for_stream(&arguments.files, stream, &setup, context)?;
    let home = Home::open_to_send(setup, stream).await?;
    let _attending = home.attend()?;
    let runs = match &home.place {
        Place::Folder(state) => stage_in_turns(context, &home, state, stream, &files).await?,
        Place::Stack(stack) => upload(context, &home, stack, stream, &files).await?,
    };
    follow::and_print(context, &home, &runs).await
}

/// Gives the files' runs, and then any others that have ended with errors meanwhile.
async fn stage_in_turns(
    context: &Context,
    home: &Home,
    state: &StateFolder,
    stream: &str,
    files: &[InputFile],
) -> Result<Vec<RunId>> {
    let mut runs = Vec::new();
    let mut with_errors = Vec::new();
    let mut may_be_outdated =
        files.len() > FILES_OPEN_MAX && has_outdated_run(home, stream).await?;
    for files in files.chunks(FILES_OPEN_MAX) {
        if !runs.is_empty() {
            may_be_outdated = may_be_outdated && has_outdated_run(home, stream).await?;
            if !may_be_outdated {
                with_errors.extend(follow::deliver_due(context, home, state).await?);
            }
        }
        runs.extend(stage(context, home, stream, files).await?);
    }
    runs.extend(with_errors);
    Ok(runs)
}

/// It may be that of a file which is still to be read, and must then be cancelled before it is sent.
async fn has_outdated_run(home: &Home, stream: &str) -> Result<bool> {
    let unfinished = home.engine.unfinished(stream).await?;
    let configured = last_change(home.engine.setup()).map(|time| time.min(Timestamp::now()));
    Ok(configured.is_some_and(|time| unfinished.has_run_from_before(time)))
}

/// Files in their order, each with those that can be read beside it.
fn side_by_side<'a>(
    files: &'a [InputFile],
    route: &Route,
) -> impl Iterator<Item = &'a [InputFile]> {
    // Corrections must be committed in order, and a run has no id before its tables are fetched.
    let is_ordered = route.stream.overwrite || !route.stream.tables_in_s3().is_empty();
    let alike = files
        .chunk_by(move |one, next| !is_ordered && one.bytes.max(next.bytes) <= SMALL_FILE_BYTES);
    alike.flat_map(|files| files.chunks(SMALL_FILES_AT_ONCE))
}

/// A file that an earlier command left unfinished goes on as the same run.
pub async fn stage(
    context: &Context,
    home: &Home,
    stream: &str,
    files: &[InputFile],
) -> Result<Vec<RunId>> {
    let (mut unfinished, mut runs) = (home.engine.unfinished(stream).await?, Vec::<RunId>::new());
    let (began, configured) = (Timestamp::now(), last_change(home.engine.setup()));
    for files in side_by_side(files, home.engine.setup().route(stream)?) {
        let reads = files
            .iter()
            .map(|file| stage_one(home, stream, file, &unfinished));
        let staged = join_all(reads).await;
        for (file, run) in files.iter().zip(staged) {
            let mut run = run?;
            let is_earlier = run.time().as_millisecond() < began.as_millisecond();
            if is_earlier
                && Some(run.time()) < configured
                && cancel_outdated(context, home, file, run).await?
            {
                unfinished = home.engine.unfinished(stream).await?;
                run = stage_one(home, stream, file, &unfinished).await?;
            }
            runs.push(run);
        }
    }
    Ok(runs)
}

/// For a run from before the configuration changed. `false`: it goes on.
async fn cancel_outdated(
    context: &Context,
    home: &Home,
    file: &InputFile,
    run: RunId,
) -> Result<bool> {
    home.progress.hide();
    let is_cancelled = withdraw(home, run).await?;
    if is_cancelled {
        context.out.note(format_args!(
            "Run {run} had sent nothing of {}, and is cancelled, as the configuration has changed.",
            file.name
        ));
    } else {
        context.out.note(format_args!(
            "{} goes on as run {run}, under the configuration that it began with.",
            file.name
        ));
    }
    Ok(is_cancelled)
}

async fn stage_one(
    home: &Home,
    stream: &str,
    file: &InputFile,
    unfinished: &Unfinished,
) -> Result<RunId> {
    home.progress.busy(&format!("Reading {}", file.name));
    let opened = file.open()?;
    let arrival = file.arrival(&opened);
    let engine = &home.engine;
    let mut staged = (engine.stage_file(stream, arrival, opened.clone(), unfinished)).await;
    if let (Err(_), Err(change)) = (&staged, opened.check()) {
        let vendor = engine.setup().route(stream)?.vendor();
        staged = (engine.refuse_file(vendor, Some(stream), arrival, &change.to_string())).await;
    }
    let failed = || format!("cannot stage {}", file.path.display());
    Ok(staged.with_context(failed)?.run)
}

/// Of the configuration, its includes and its tables.
fn last_change(setup: &Setup) -> Option<Timestamp> {
    let changed = |file: &PathBuf| file.metadata().ok()?.modified().ok()?.try_into().ok();
    setup.config.files().iter().filter_map(changed).max()
}

/// `false`: the run has begun, or another command is delivering it.
async fn withdraw(home: &Home, run: RunId) -> Result<bool> {
    let Place::Folder(state) = &home.place else {
        return Ok(false);
    };
    let Some(_lock) = state.try_lock()? else {
        return Ok(false);
    };
    match home.engine.cancel(run).await {
        Err(Error::WrongCall(_)) => Ok(false),
        cancelled => Ok(cancelled.map(|_| true)?),
    }
}

async fn upload(
    context: &Context,
    home: &Home,
    stack: &Stack,
    stream: &str,
    files: &[InputFile],
) -> Result<Vec<RunId>> {
    let route = home.engine.setup().route(stream)?;
    let by = person();
    // A stack stages files side by side, but corrections must keep the order that they were given in.
    let together = if route.stream.overwrite {
        1
    } else {
        files.len()
    };
    let mut runs = Vec::new();
    let mut next_upload = Instant::now();
    for files in files.chunks(together) {
        tokio::time::sleep_until(next_upload.into()).await;
        let mut uploads = Vec::new();
        for file in files {
            home.progress.busy(&format!("Uploading {}", file.name));
            let upload = stack.upload(
                route.vendor(),
                stream,
                &file.name,
                &file.path,
                by.as_deref(),
            );
            uploads.push(upload.await?);
        }
        // Without `version`, S3's time of writing orders corrections, and it counts whole seconds.
        next_upload = Instant::now() + Duration::from_secs(1);
        for (file, upload) in files.iter().zip(&uploads) {
            runs.push(await_staging(context, home, stack, file, upload).await?);
        }
    }
    Ok(runs)
}

async fn await_staging(
    context: &Context,
    home: &Home,
    stack: &Stack,
    file: &InputFile,
    upload: &str,
) -> Result<RunId> {
    let mut slow_from = Some(Instant::now() + SLOW_PICKUP);
    let mut next_inspection = Instant::now() + INSPECT_EVERY;
    let mut has_new_dead_letters = false;
    loop {
        if let Some(receipt) = home.engine.staged_before(upload).await? {
            return Ok(receipt.run);
        }
        ensure!(
            !has_new_dead_letters,
            "the stack has not read {}, and has given up on a message that may be its notification; see `{}`",
            file.name,
            context.command(&["status"])
        );
        if next_inspection < Instant::now() {
            let inspection = stack.inspect(home.engine.setup()).await?;
            has_new_dead_letters = inspection.dead_messages() > home.inspection.dead_messages();
            next_inspection = Instant::now() + INSPECT_EVERY;
        }
        if slow_from.take_if(|from| *from < Instant::now()).is_some() {
            home.progress.hide();
            context.out.note(format_args!(
                "The stack has not read {} yet. Unless the file is large, look at the function's log. Ending this command does not withdraw the file.",
                file.name
            ));
        }
        home.progress
            .busy(&format!("The stack is reading {}", file.name));
        tokio::time::sleep(POLL_STACK).await;
    }
}
