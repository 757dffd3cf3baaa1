//! Paths to source fields, and how they find a column or member.
//!
//! A path is not split in advance, because only the data can tell whether `a.b` is one name or two.

use crate::accents::composed;

/// A source field: `account`, `customer.ids[0]`, `labels[key=team].value`, or a name with dots of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldPath(String);

impl FieldPath {
    /// Fails only on blank text, since anything else can be a column's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("a field's name cannot be empty".to_owned());
        }
        Ok(Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether its first name is exactly this one.
    pub fn starts_with(&self, name: &str) -> bool {
        after_name(&self.0, name).is_some()
    }
}

/// A field to read. Its index among the wanted fields is its slot in every record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub path: FieldPath,
    /// A table without this column is refused.
    pub required: bool,
}

/// Where a path leads among some names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    Nowhere,
    Twice,
    /// The name at `index` takes up the first `used` bytes of the path.
    At {
        index: usize,
        used: usize,
    },
}

/// Finds the name that covers the most of `path`, preferring an exact spelling to a lenient one.
pub(crate) fn find<S: AsRef<str>>(path: &str, names: impl Iterator<Item = S> + Clone) -> Found {
    for used in name_ends(path) {
        for is_same in [|a: &str, b: &str| a == b, same_name] {
            let mut matches = names
                .clone()
                .enumerate()
                .filter(|(_, name)| is_same(name.as_ref(), &path[..used]));
            if let Some((index, _)) = matches.next() {
                return matches
                    .next()
                    .map_or(Found::At { index, used }, |_| Found::Twice);
            }
        }
    }
    Found::Nowhere
}

/// The places where the path's first name could end, longest first.
fn name_ends(path: &str) -> impl Iterator<Item = usize> {
    let steps = path
        .rmatch_indices(['.', '['])
        .map(|(at, _)| at)
        .filter(|&at| at > 0);
    std::iter::once(path.len()).chain(steps)
}

/// Which items of a list a path takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ListStep<'a> {
    Index(usize),
    Every,
    Having { name: &'a str, value: &'a str },
}

/// Reads a leading `[3]`, `[*]` or `[name=value]`, and returns what follows it.
pub(crate) fn split_list_step(path: &str) -> Option<(ListStep<'_>, &str)> {
    let (inner, rest) = path.strip_prefix('[')?.split_once(']')?;
    let step = match inner.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => ListStep::Having {
            name: name.trim(),
            value: value.trim().trim_matches(['"', '\'']),
        },
        None if matches!(inner, "" | "*") => ListStep::Every,
        _ => ListStep::Index(inner.parse().ok()?),
    };
    Some((step, rest))
}

/// What follows the path's first name, if that is `name`.
pub(crate) fn after_name<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(name)?;
    (rest.is_empty() || rest.starts_with(['.', '['])).then_some(rest)
}

/// What follows a leading `*`, which stands for every member.
pub(crate) fn after_any_name(path: &str) -> Option<&str> {
    after_name(path, "*")
}

/// Whether the path starts with this name, in any spelling.
pub(crate) fn starts_at(path: &str, name: &str) -> bool {
    find(path, [name].into_iter()) != Found::Nowhere
}

/// Whether a text looks like pairs, an object or a list, in any notation.
pub(crate) fn may_hold_members(text: &str) -> bool {
    text.contains('=') || text.trim_start().starts_with(['{', '['])
}

/// Drops the dot between a step that was taken and the next name.
pub(crate) fn next_name(rest: &str) -> &str {
    rest.strip_prefix('.').unwrap_or(rest)
}

/// Drops padding, and the byte-order mark that joining two files leaves in a name.
pub(crate) fn trim_name(name: &str) -> &str {
    name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// Compares names whatever their case and padding. `@id` is the usual way to name XML's attribute `id`.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|name| trim_name(name).trim_start_matches('@'));
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    composed(a).to_lowercase() == composed(b).to_lowercase()
}
