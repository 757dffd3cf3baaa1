//! Numbers as files spell them.

use super::{Fault, decimal::Decimal, quoted};

/// `input.decimal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// The mark, and the sign that groups thousands beside it.
    fn signs(self) -> (char, char) {
        match self {
            DecimalMark::Point => ('.', ','),
            DecimalMark::Comma => (',', '.'),
        }
    }
}

/// Reads a number in plain or exponent notation.
#[inline]
pub fn read_plain(text: &str) -> Result<Decimal, Fault> {
    text.parse()
        .map_err(|error| Fault::Record(format!("{} {error}", quoted(text))))
}

/// Reads trimmed text. A number that only the other mark explains is a fault of the whole source,
/// as `2.125` beside it would be read a thousand times off.
#[inline]
pub fn read_number(text: &str, mark: Option<DecimalMark>) -> Result<Decimal, Fault> {
    if (mark != Some(DecimalMark::Comma) || !text.contains('.'))
        && let Ok(number) = text.parse()
    {
        return Ok(number);
    }
    read_marked(text, mark)
}

fn read_marked(text: &str, mark: Option<DecimalMark>) -> Result<Decimal, Fault> {
    let (own, other) = match mark {
        Some(DecimalMark::Comma) => (DecimalMark::Comma, DecimalMark::Point),
        _ => (DecimalMark::Point, DecimalMark::Comma),
    };
    let (as_own, as_other) = (ungroup(text, own), || ungroup(text, other));
    if mark.is_none() && text.contains(',') && (as_own.is_some() || as_other().is_some()) {
        return Err(Fault::Source(format!(
            "{} has a comma, which may mark decimals or thousands; set `input.decimal` to \",\" or \".\"",
            quoted(text)
        )));
    }
    match as_own {
        Some(number) => Ok(number),
        None if mark.is_none() && as_other().is_some() => Err(Fault::Source(format!(
            "{} has points between thousands; set `input.decimal` to \",\"",
            quoted(text)
        ))),
        None if as_other().is_some() => Err(Fault::Source(format!(
            "{} contradicts `input.decimal: \"{}\"`",
            quoted(text),
            own.signs().0
        ))),
        None => read_plain(text),
    }
}

/// Reads a number whose thousands, if they are grouped at all, are grouped in threes.
fn ungroup(text: &str, mark: DecimalMark) -> Option<Decimal> {
    let (point, grouping) = mark.signs();
    let (sign, unsigned) = split_sign(text);
    let (whole, fraction) = unsigned.split_once(point).unwrap_or((unsigned, ""));
    let mut groups = whole.split([grouping, ' ', '\u{a0}', '\u{202f}', '\'', '’']);
    let first = groups.next()?;
    let grouped = first.len() < whole.len();
    if grouped && (first.is_empty() || first.len() > 3 || first.starts_with('0')) {
        return None;
    }
    let mut plain = [0; 96];
    let mut length = 0;
    let mut append = |part: &str| {
        plain
            .get_mut(length..length + part.len())?
            .copy_from_slice(part.as_bytes());
        length += part.len();
        Some(())
    };
    append(sign)?;
    append(first)?;
    for group in groups {
        if group.len() != 3 || !group.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        append(group)?;
    }
    append(".")?;
    append(fraction)?;
    str::from_utf8(&plain[..length]).ok()?.parse().ok()
}

/// SAP puts the minus last, and Nordic locales write a longer one.
fn split_sign(text: &str) -> (&str, &str) {
    let unsigned = text.trim_start_matches(['-', '+']);
    match text.strip_suffix('-').or_else(|| text.strip_prefix('−')) {
        Some(digits) if digits.starts_with(|first: char| first.is_ascii_digit()) => ("-", digits),
        _ => text.split_at(text.len() - unsigned.len()),
    }
}

/// Whether the text is like `2.000`, which each mark reads as another number.
#[inline]
pub fn may_group_thousands(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [.., b'.', _, _, _] | [.., b'.', _, _, _, b'-']
    ) && ungroup(text, DecimalMark::Comma).is_some()
}

/// Whether the text is like `3,5`, which only a decimal comma explains.
pub fn has_decimal_comma(text: &str) -> bool {
    text.split_once(',').is_some_and(|(whole, fraction)| {
        whole.ends_with(|char: char| char.is_ascii_digit()) && !fraction.is_empty()
    }) && ungroup(text, DecimalMark::Comma).is_some()
        && ungroup(text, DecimalMark::Point).is_none()
}

/// Whether an id looks like `1.23457E+15`: a long number whose last digits a spreadsheet dropped.
#[inline(always)]
pub fn is_rounded_id(text: &str) -> bool {
    let [b'1'..=b'9', rest @ ..] = text.as_bytes() else {
        return false;
    };
    let [fraction @ .., b'E' | b'e', b'+', b'0'..=b'9', b'0'..=b'9'] = rest else {
        return false;
    };
    match fraction {
        [] => true,
        [b'.' | b',', digits @ ..] => digits.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

/// `17` for `17.0`, as pandas writes each whole number of a column that has a gap. Other text stays.
#[inline]
pub fn without_float_ending(text: &str) -> &str {
    let whole = text.strip_suffix(".0");
    whole.filter(|whole| is_whole_number(whole)).unwrap_or(text)
}

/// Whether the text is a number's own digits, and not an id with leading zeros.
#[inline]
pub fn is_whole_number(text: &str) -> bool {
    match text.as_bytes() {
        [b'0'] => true,
        [b'1'..=b'9', rest @ ..] => rest.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}
