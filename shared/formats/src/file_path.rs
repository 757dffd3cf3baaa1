//! The fields that a file's name gives: `_path`, and `_path.account` for a folder `account=A1`.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::layers::within;
use crate::path::{self, Wanted, same_name};
use crate::record::Supplied;

pub const PATH_FIELD: &str = "_path";
/// The folder in which Hive and Spark put the rows that have no value.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Whether any of the fields is taken from the file's name.
pub fn reads_path(wanted: &[Wanted]) -> bool {
    (wanted.iter()).any(|field| field.path.starts_with(PATH_FIELD))
}

/// The names and values of the folders like `account=A1` in a file's name, outermost first.
pub fn partitions(name: &str) -> impl DoubleEndedIterator<Item = (String, Option<String>)> {
    let (folders, _) = name.rsplit_once(['/', '\\']).unwrap_or_default();
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    folders.split(['/', '\\']).filter_map(move |folder| {
        let (name, value) = folder.split_once('=')?;
        Some((
            decoded(name),
            (value != NULL_PARTITION).then(|| decoded(value)),
        ))
    })
}

/// The wanted fields that the source's name and the archive member's have.
pub(crate) fn fields(name: &str, member: Option<&str>, wanted: &[Wanted]) -> Vec<Supplied> {
    let field = |(slot, field): (usize, &Wanted)| {
        let value = match path::after_name(field.path.as_str(), PATH_FIELD)? {
            "" => Some(member.map_or_else(|| name.to_owned(), |member| within(Some(name), member))),
            rest => {
                let mut folders = partitions(name).chain(partitions(member.unwrap_or_default()));
                folders
                    .rfind(|(name, _)| same_name(name, path::next_name(rest)))?
                    .1
            }
        };
        Some(Supplied::new(slot, field, &Value::from(value).to_string()))
    };
    wanted.iter().enumerate().filter_map(field).collect()
}
