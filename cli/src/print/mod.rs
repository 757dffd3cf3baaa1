//! All printing. Users' and vendors' text passes through here, so none of it can drive a terminal.

mod correction;
mod dead_letters;
mod decision;
pub mod preview;
mod receipt;
mod table;
mod text;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use anyhow::{Result, bail};
use meterpost_engine::operate::Silence;
use serde::Serialize;

pub use self::correction::correction_plan;
pub use self::dead_letters::{dead_letters, redrive};
pub use self::decision::decision;
pub use self::receipt::{
    next_steps, outcome_word, receipts, release, some_runs, status_word, totals, write_off,
};
pub use self::table::Table;
pub use self::text::{count, harmless, harmless_json, number, time};

/// Results go to standard output and all else to standard error. A failed write ends no work, as
/// a delivery matters more than its report; [`Output::finish`] tells of it.
pub struct Output {
    json: bool,
    failure: OnceLock<io::Error>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            failure: OnceLock::new(),
        }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    /// One line: a line break in it is shown as an escape.
    pub fn line(&self, text: impl Display) {
        self.raw(format!("{}\n", harmless(&text.to_string())).as_bytes());
    }

    pub fn lines(&self, lines: impl IntoIterator<Item = String>) {
        lines.into_iter().for_each(|line| self.line(line));
    }

    /// One line of JSON.
    pub fn json(&self, value: &impl Serialize) {
        self.raw(json_line(value).as_bytes());
    }

    /// A further member of an object that is being printed, an item at a time.
    pub fn json_list<T: Serialize>(
        &self,
        name: &str,
        list: impl Iterator<Item = meterpost_engine::Result<T>>,
    ) -> Result<()> {
        self.raw(format!(",\"{name}\":[").as_bytes());
        for (index, item) in list.enumerate() {
            let comma = if index > 0 { "," } else { "" };
            let json = serde_json::to_string(&item?)?;
            self.raw(format!("{comma}{}", harmless_json(&json)).as_bytes());
        }
        self.raw(b"]");
        Ok(())
    }

    /// Bytes that are ours, or have been made harmless.
    pub fn raw(&self, bytes: &[u8]) {
        if self.is_open()
            && let Err(cause) = io::stdout().write_all(bytes)
        {
            self.failure.get_or_init(|| cause);
        }
    }

    /// `false` once a write has failed, as when the reader of a pipe has gone.
    pub fn is_open(&self) -> bool {
        self.failure.get().is_none()
    }

    /// A line on standard error.
    pub fn aside(&self, text: impl Display) {
        write_aside(&format!("{}\n", harmless(&text.to_string())));
    }

    pub fn aside_json(&self, value: &impl Serialize) {
        write_aside(&json_line(value));
    }

    /// A remark on standard error, which with `--json` is `{"note":…}`.
    pub fn note(&self, text: impl Display) {
        if self.json {
            self.aside_json(&serde_json::json!({ "note": text.to_string() }));
        } else {
            self.aside(text);
        }
    }

    /// Fails if the output was lost, unless its reader wanted no more of it.
    pub fn finish(&self) -> Result<()> {
        let flushed = io::stdout().flush();
        match self.failure.get().or(flushed.as_ref().err()) {
            Some(cause) if cause.kind() != ErrorKind::BrokenPipe => {
                bail!("cannot write the output: {cause}")
            }
            _ => Ok(()),
        }
    }
}

fn write_aside(text: &str) {
    // There is nowhere left to report this failure.
    let _ = io::stderr().write_all(text.as_bytes());
}

fn json_line(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("what is printed has text keys");
    format!("{}\n", harmless_json(&json))
}

pub fn silence(Silence { stream, since }: &Silence) -> String {
    format!(
        "Stream `{stream}` has had no new usage since {}",
        time(*since)
    )
}
