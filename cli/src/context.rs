//! What every command is given.

use std::path::{Path, PathBuf};

use anyhow::Result;
use meterpost_engine::vendor::Vendor;
use meterpost_engine::{Scope, Setup};

use crate::exit::wrong_call;
use crate::home::Home;
use crate::print::Output;

pub const CONFIG_DEFAULT: &str = "meterpost.yaml";

pub const VENDORS: &[&dyn Vendor] = &[
    &meterpost_zuora::Zuora,
    &meterpost_gotransverse::Gotransverse,
    &meterpost_sap::Sap,
];

pub struct Context {
    pub config: PathBuf,
    pub out: Output,
}

impl Context {
    pub fn setup(&self) -> Result<Setup> {
        if self.has_default_config() && !self.config.exists() {
            return Err(wrong_call(format!(
                "there is no {CONFIG_DEFAULT} in this folder; name one with --config, or make one with `meterpost init`"
            )));
        }
        Ok(Setup::load(&self.config, VENDORS, Scope::Whole)?)
    }

    /// For a command that bills, or that changes what will be billed.
    pub async fn home(&self) -> Result<Home> {
        Home::open(self.setup()?).await?.fit_to_bill()
    }

    /// For a command that maps no records, and so can work on a stack with another configuration.
    pub async fn home_as_deployed(&self) -> Result<Home> {
        let home = Home::open(self.setup()?).await?;
        if let Some(difference) = &home.inspection.difference {
            self.out.note(format_args!("Note: {difference}."));
        }
        if let Some(why) = &home.inspection.unanswered {
            self.out.note(format_args!(
                "Note: the stack's configuration and dead letters are unknown: {why}"
            ));
        }
        Ok(home)
    }

    /// A command on this configuration, fit to paste into a shell.
    pub fn command(&self, words: &[&str]) -> String {
        let config = self.config.to_string_lossy();
        let option = ["--config", &config];
        let option = option.iter().filter(|_| !self.has_default_config());
        shell_words(["meterpost"].iter().chain(words).chain(option).copied())
    }

    fn has_default_config(&self) -> bool {
        self.config == Path::new(CONFIG_DEFAULT)
    }
}

pub fn shell_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.join(words).expect("only a nul is refused")
}
