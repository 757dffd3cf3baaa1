//! Finds where the records seem to be, in an object that was taken for one.

use std::cmp::Reverse;

use crate::json_text::{Reached, for_each_member, items, reach, text_of};
use crate::path::Wanted;

/// A value for `input.records`: the list whose first item has the most of the wanted fields.
/// `has_maps` says that members' names may be data, as they are not in XML.
pub(crate) fn records_within(object: &str, wanted: &[Wanted], has_maps: bool) -> Option<String> {
    let mut search = Search {
        wanted,
        has_maps,
        candidates: Vec::new(),
    };
    search.within(object, "");
    let best = search
        .candidates
        .into_iter()
        .min_by_key(|(_, fields)| Reverse(*fields));
    best.map(|(path, _)| path)
}

struct Search<'a> {
    wanted: &'a [Wanted],
    has_maps: bool,
    /// Each path, with the number of wanted fields there.
    candidates: Vec<(String, usize)>,
}

impl Search<'_> {
    fn within(&mut self, object: &str, path: &str) {
        let mut members = Vec::new();
        for_each_member(object, |name, value| members.push((text_of(name), value)));
        // Naming one member of a map would leave the others out.
        let is_map = self.has_maps
            && !path.is_empty()
            && members.iter().all(|(_, value)| value.starts_with('{'));
        for (name, value) in &members {
            let first_item = items(value).next();
            let inner = first_item.unwrap_or(value);
            let has =
                |field: &&Wanted| matches!(reach(inner, field.path.as_str()), Ok(Reached::Json(_)));
            let fields = self.wanted.iter().filter(has).count();
            let path = format!("{path}{}", if is_map { "*" } else { name });
            if first_item.is_some_and(|item| item.starts_with(['{', '['])) || is_map && fields > 0 {
                self.candidates.push((path.clone(), fields));
            }
            self.within(inner, &format!("{path}."));
        }
    }
}
