//! The names of the files that delivery adds to a run's own.

use crate::RunId;
use crate::stored::work::RunFolder;

pub const DOUBT_FILES: &str = "doubt/";
pub const RESPONSE_FILES: &str = "responses/";

pub fn doubt_file(window: u32) -> String {
    format!("{DOUBT_FILES}{window}")
}

/// Starts the names of the files that list the rows which the vendor did not bill.
pub fn unbilled_files(reopenings: u32) -> String {
    format!("unbilled/{reopenings}/")
}

/// Where records wait for the stream that `then` or `responses` names.
pub fn handover_folder(run: RunId, reopenings: u32, setting: &str) -> RunFolder {
    RunFolder::new(
        "work/handover",
        run,
        format_args!(".{reopenings}.{setting}"),
    )
}
