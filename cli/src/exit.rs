//! How a command ends.

use std::process::ExitCode;

use meterpost_core::Mistakes;
use meterpost_engine::Error;
use serde_json::json;

use crate::print::{Output, count};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Well = 0,
    /// Something was rejected, failed, refused, stopped or left in doubt, or differs.
    Attention = 1,
    WrongCall = 2,
}

/// An error that ends the command with status 2. Any other gives 1.
pub fn wrong_call(message: impl Into<String>) -> anyhow::Error {
    Error::WrongCall(message.into()).into()
}

impl Exit {
    pub fn well_if(is_well: bool) -> Self {
        if is_well { Self::Well } else { Self::Attention }
    }

    /// Says on standard error why a command could not go on.
    pub fn report(error: &anyhow::Error, out: &Output) -> Self {
        if let Some(mistakes) = error.downcast_ref::<Mistakes>() {
            let summary = format!("the configuration has {}", count(mistakes.len(), "mistake"));
            let mistakes: Vec<_> = mistakes.iter().collect();
            if out.is_json() {
                out.aside_json(&json!({ "error": summary, "mistakes": mistakes }));
            } else {
                mistakes.iter().for_each(|mistake| out.aside(mistake));
                out.aside(format_args!("error: {summary}"));
            }
            return Self::WrongCall;
        }
        if out.is_json() {
            out.aside_json(&json!({ "error": format!("{error:#}") }));
        } else {
            out.aside(format_args!("error: {error:#}"));
        }
        match error.downcast_ref() {
            Some(Error::WrongCall(_)) => Self::WrongCall,
            _ => Self::Attention,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
