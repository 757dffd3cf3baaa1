//! Whether a sample's records lie deeper than it was read.

use super::guess::Guess;
use super::sample::{Field, Sample};

/// The path from a sampled record to the records inside it, of which a mapping would bill only one.
pub fn inner_records(sample: &Sample) -> Option<String> {
    let guess = Guess::new(sample);
    map_of_records(&guess, sample).or_else(|| list_of_records(&guess, sample))
}

fn list_of_records(guess: &Guess<'_>, sample: &Sample) -> Option<String> {
    let listed = guess
        .listed_quantity
        .filter(|field| !field.is_from_around())?;
    // A lone record is a page with a count, and XML writes a list of one as a single child.
    let is_rival = |plain: &&Field| {
        sample.records > 1
            && !plain.is_from_around()
            && plain.path != listed.path.replace("[0]", "")
            && Guess::quantity_score(plain) >= Guess::quantity_score(listed)
    };
    let (list, _) = listed.path.rsplit_once("[0]")?;
    (!guess.quantity.iter().any(is_rival)).then(|| list.replace("[0]", ""))
}

/// Members with names of their own, such as `team-a` and `team-b`, that each have a quantity and a time.
fn map_of_records(guess: &Guess<'_>, sample: &Sample) -> Option<String> {
    let quantity = guess.listed_quantity.or(guess.quantity.first().copied());
    let steps: Vec<_> = quantity
        .filter(|field| !field.is_from_around())?
        .path
        .split('.')
        .collect();
    (1..steps.len()).find_map(|taken| {
        let (member, within) = steps.split_at(taken);
        let outer = &member[..taken - 1];
        let has_twin = sample.fields.iter().any(|field| {
            let other: Vec<_> = field.path.split('.').collect();
            other != steps && other.starts_with(outer) && other.get(taken..) == Some(within)
        });
        let prefix = member.join(".") + ".";
        let has_time = guess
            .start
            .iter()
            .any(|field| field.path.starts_with(&prefix));
        (has_twin && has_time).then(|| [outer, &["*"]].concat().join(".").replace("[0]", ""))
    })
}

/// The list whose items are lists of values, which have no names yet.
pub fn list_of_rows(sample: &Sample) -> Option<String> {
    let mut lists = sample
        .fields
        .iter()
        .filter_map(|field| field.path.strip_suffix("[0][0]"));
    let list = lists
        .next()
        .filter(|_| Guess::new(sample).quantity.is_empty())?;
    Some(list.replace("[0]", ""))
}
