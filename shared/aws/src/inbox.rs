//! Where files are dropped, and what names one upload. The command and the functions must agree.

use std::path::Path;

use meterpost_engine::Key;

pub(crate) const INBOX: &str = "inbox/";
/// Holds a folder for each local path that the command has uploaded.
const COMMAND_FOLDER: &str = "_run/";

pub(crate) fn stream_folder(vendor: &str, stream: &str) -> String {
    format!("{INBOX}{vendor}/{stream}/")
}

/// `may/usage.csv` and `june/usage.csv` get different keys, and one path always gets the same,
/// so `key: source` judges them as it does in a state folder.
pub(crate) fn command_key(vendor: &str, stream: &str, path: &Path, file_name: &str) -> String {
    let folder = Key::of("path", &[path.as_os_str().as_encoded_bytes()]);
    format!(
        "{}{COMMAND_FOLDER}{folder}/{file_name}",
        stream_folder(vendor, stream)
    )
}

pub(crate) fn version_id(bucket: &str, key: &str, version: &str) -> String {
    format!("version {version} of s3://{bucket}/{key}")
}

/// A file's name as receipts show it, if it is in this stream's inbox.
pub(crate) fn name_within<'a>(vendor: &str, stream: &str, key: &'a str) -> Option<&'a str> {
    let name = key.strip_prefix(&stream_folder(vendor, stream))?;
    let uploaded = name
        .strip_prefix(COMMAND_FOLDER)
        .and_then(|rest| rest.split_once('/'));
    Some(uploaded.map_or(name, |(_, name)| name))
}
