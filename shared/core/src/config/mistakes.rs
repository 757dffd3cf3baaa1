//! What is wrong with a configuration, gathered so that it is reported all at once.

use std::{collections::BTreeSet, fmt, path::Path, sync::Arc};

use serde::Serialize;

/// A line of a file. Line 0 is the file as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<Path>,
    pub line: usize,
    /// From 1, where a mistake lies within a value.
    pub column: Option<usize>,
}

impl Place {
    pub fn new(file: &Path, line: usize) -> Place {
        Place {
            file: file.into(),
            line,
            column: None,
        }
    }
}

impl AsRef<Place> for Place {
    fn as_ref(&self) -> &Place {
        self
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.file.display(), self.line)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Mistake {
    pub file: String,
    pub line: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<usize>,
    pub message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Mistake { file, message, .. } = self;
        match (self.line, self.column) {
            (0, _) => write!(formatter, "{file}: {message}"),
            (line, None) => write!(formatter, "{file}:{line}: {message}"),
            (line, Some(column)) => write!(formatter, "{file}:{line}:{column}: {message}"),
        }
    }
}

/// Sorted by file and line, without repeats.
#[derive(Clone, Debug, Default)]
pub struct Mistakes {
    found: BTreeSet<Mistake>,
    additions: usize,
}

impl Mistakes {
    /// `at` is a `&Node`, an `&Entry` or a `&Place`.
    pub fn add(&mut self, at: &impl AsRef<Place>, message: impl Into<String>) {
        let place = at.as_ref();
        self.additions += 1;
        self.found.insert(Mistake {
            file: place.file.display().to_string(),
            line: place.line,
            column: place.column,
            message: message.into(),
        });
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn len(&self) -> usize {
        self.found.len()
    }

    /// Counts repeats too, so it tells whether a step found something: two streams that share an
    /// anchor share its mistakes.
    pub fn additions(&self) -> usize {
        self.additions
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mistake> {
        self.found.iter()
    }

    /// The value of `result`, whose error becomes a mistake.
    pub fn check<T>(
        &mut self,
        at: &impl AsRef<Place>,
        result: Result<T, impl Into<String>>,
    ) -> Option<T> {
        result.map_err(|message| self.add(at, message)).ok()
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let lines: Vec<_> = self.iter().map(Mistake::to_string).collect();
        formatter.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Mistakes {}

/// The name among `known` that `typed` is most likely a slip for.
pub(crate) fn nearest<'a>(
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let fold = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let typed = fold(typed);
    let scored = known.into_iter().map(|name| {
        let folded = fold(name);
        let begins_alike = typed.len().min(folded.len()) >= 3
            && (folded.starts_with(&typed) || typed.starts_with(&folded));
        let distance = strsim::damerau_levenshtein(&typed, &folded);
        (
            distance,
            distance <= (typed.len() / 3).max(1) || begins_alike,
            name,
        )
    });
    scored
        .filter(|&(_, close, _)| close)
        .min_by_key(|&(distance, ..)| distance)
        .map(|(.., name)| name)
}

/// The end of a message about an unknown name: the likely one, or else all of them.
pub fn suggestion(typed: &str, known: &[&str]) -> String {
    match nearest(typed, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there is none to choose from".into(),
        None => format!("choose from `{}`", known.join("`, `")),
    }
}
