//! What reasons have in common, so that rejections can be counted by cause.

/// A reason with `…` for each quoted value and for each word that begins with a digit.
pub fn cause_of(reason: &str) -> String {
    let is_value = |word: &str| {
        let bare = word.trim_start_matches(['(', '-']);
        bare.starts_with(|first: char| first.is_ascii_digit())
    };
    let unquoted: Vec<_> = reason.split('`').step_by(2).collect();
    let unquoted = unquoted.join("…");
    let words = unquoted
        .split(' ')
        .map(|word| if is_value(word) { "…" } else { word });
    words.collect::<Vec<_>>().join(" ")
}
