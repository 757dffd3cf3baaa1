//! CSV for spreadsheets. An apostrophe shields each cell that one would run or rewrite.

use std::io::{self, Write};

/// Excel shows a longer number as 1.23457E+11, and saves what it shows.
const NUMBER_CHARS_MAX: usize = 11;
/// Excel turns a number's further digits into zeros.
const DIGITS_KEPT: usize = 15;
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// Where a cell would start if a spreadsheet took another delimiter than ours.
const BREAKS: [char; 5] = [',', ';', '\t', '\n', '\r'];
/// A spreadsheet reads them, and their abbreviations, in its user's language.
const MONTHS: &str = "\
    january february march april may june july august september october november december \
    märz mrz mai juni juli oktober dezember januari februari maart mrt mei augustus maj \
    janvier février mars avril juin juillet août septembre octobre novembre décembre \
    enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre \
    gennaio febbraio aprile maggio giugno luglio settembre ottobre dicembre \
    janeiro fevereiro março maio junho julho setembro outubro novembro dezembro";

pub struct Sheet<W: Write> {
    writer: csv::Writer<W>,
    delimiter: u8,
}

impl<W: Write> Sheet<W> {
    pub fn new(mut out: W, delimiter: u8) -> io::Result<Self> {
        // Without the byte-order mark Excel does not read UTF-8.
        out.write_all("\u{feff}".as_bytes())?;
        let writer = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .terminator(csv::Terminator::CRLF)
            .from_writer(out);
        Ok(Self { writer, delimiter })
    }

    pub fn text(&mut self, text: &str) -> io::Result<()> {
        let cell = shield(text, self.delimiter.into());
        Ok(self.writer.write_field(cell)?)
    }

    /// A number to calculate with. Where `;` parts the cells, the decimal mark is a comma.
    pub fn number(&mut self, number: impl ToString) -> io::Result<()> {
        let mark = if self.delimiter == b';' { "," } else { "." };
        Ok(self
            .writer
            .write_field(number.to_string().replace('.', mark))?)
    }

    /// In UTC, with a `T` and a `Z`, which spreadsheets leave alone.
    pub fn time(&mut self, time: jiff::Timestamp) -> io::Result<()> {
        Ok(self.writer.write_field(time.to_string())?)
    }

    pub fn header(&mut self, names: &[&str]) -> io::Result<()> {
        names.iter().try_for_each(|name| self.text(name))?;
        self.end_row()
    }

    pub fn end_row(&mut self) -> io::Result<()> {
        Ok(self.writer.write_record(None::<&[u8]>)?)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

fn shield(text: &str, delimiter: char) -> String {
    let mut cell = String::with_capacity(text.len() + 1);
    if needs_shield(text) {
        cell.push('\'');
    }
    for (at, char) in text.char_indices() {
        cell.push(char);
        let rest = &text[at + char.len_utf8()..];
        // Quotes guard our own delimiter, but `unshield` takes an apostrophe off after any.
        let is_guarded = char == delimiter && !rest.starts_with('\'');
        if BREAKS.contains(&char) && !is_guarded && starts_formula(rest) {
            cell.push('\'');
        }
    }
    cell
}

pub fn unshield(cell: &str) -> String {
    let cell = cell.strip_prefix('\'').unwrap_or(cell);
    let is_shield = |at: usize| cell[..at].ends_with(BREAKS) && starts_formula(&cell[at + 1..]);
    cell.char_indices()
        .filter(|&(at, char)| char != '\'' || !is_shield(at))
        .map(|(_, char)| char)
        .collect()
}

fn needs_shield(text: &str) -> bool {
    !is_short_number(text)
        && (text.starts_with(['\'', '\t', '\r', '\n'])
            || starts_formula(text)
            || reads_as_number_or_date(text.trim()))
}

fn starts_formula(text: &str) -> bool {
    text.trim_start_matches([' ', '\u{a0}', '"', '\''])
        .starts_with(FORMULA_STARTS)
}

/// A spreadsheet saves it unchanged. No fraction is safe: in much of Europe 1.500 is read as 1500,
/// and 2.5 as a day in May.
fn is_short_number(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    text.len() <= NUMBER_CHARS_MAX && is_digits(digits) && (text == "0" || !digits.starts_with('0'))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Such as `004217`, `1E5`, `3-4`, `MAR1`, `10:00 PM` and `50%`.
fn reads_as_number_or_date(text: &str) -> bool {
    let is_part = |word: &str| {
        let is_month = word.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(word));
        let is_suffix = ["e", "t", "a", "p", "am", "pm"].contains(&word);
        is_month || is_suffix && !text.starts_with(char::is_alphabetic)
    };
    text.contains(|char: char| char.is_ascii_digit())
        && (text.to_lowercase())
            .split(|char: char| char.is_ascii_digit() || " .,:/+-%()$€£¥".contains(char))
            .all(|word| word.is_empty() || is_part(word))
}

/// Whether `saved` is `original` as a spreadsheet saves it when nobody has touched it.
pub fn is_resaved(original: &str, saved: &str) -> bool {
    let is_truth = ["true", "false"].contains(&&*original.to_lowercase());
    // A code page has a `?` for each character that it lacks.
    let in_code_page = || {
        let lacking = |char: char| std::iter::repeat_n('?', char.len_utf16());
        saved
            .chars()
            .eq(original.chars().flat_map(|char| match char {
                '\0'..='\x7f' => std::iter::repeat_n(char, 1),
                _ => lacking(char),
            }))
    };
    let unified = |text: &str| text.replace("\r\n", "\n").replace('\r', "\n");
    saved == original
        || is_truth && saved == original.to_uppercase()
        || unified(saved) == unified(original)
        || in_code_page()
}

/// Whether a cell without a shield shows that a spreadsheet has taken digits from it.
pub fn has_lost_digits(original: &str, saved: &str) -> bool {
    let has_exponent = saved.split_once("E+").is_some_and(|(digits, exponent)| {
        is_digits(exponent) && is_digits(&digits.replace(['.', ',', '-'], ""))
    });
    let is_zeroed = saved.len() > DIGITS_KEPT && saved.trim_end_matches('0').len() <= DIGITS_KEPT;
    // What replaces a padded id was most likely typed with its zeros too.
    let is_unpadded =
        is_digits(original) && original.starts_with('0') && saved.len() < original.len();
    has_exponent || is_digits(saved) && (is_zeroed || is_unpadded && !saved.starts_with('0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shields_what_a_spreadsheet_would_run_or_rewrite() {
        let shielded = [
            "=1+1",
            " @SUM(A1)",
            "+49",
            "-1+2",
            "＝1",
            "\tx",
            "'a",
            "004217",
            "123456789012",
            "1.500",
            "-2.5",
            "1E5",
            "3-4",
            "MAR1",
            "OKT-12",
            "1 Sept",
            "10:00 PM",
            "50%",
            "1,5",
            "2026-03-04",
            "2026-03-04 10:00:01",
        ];
        for text in shielded {
            assert_eq!(shield(text, ','), format!("'{text}"));
        }
        let plain = [
            "",
            "42",
            "-15",
            "0",
            "A-00000017",
            "e1",
            "GB",
            "may",
            "2026-03-04T10:00:00Z",
        ];
        for text in plain {
            assert_eq!(shield(text, ','), text);
        }
        assert_eq!(shield("a;=1\n@b,-c", ','), "a;'=1\n'@b,-c");
    }

    #[test]
    fn any_text_comes_back_from_its_shield() {
        let (mut random, chars) = (fastrand::Rng::with_seed(1), "'\"=-;,\n 01.aE＠");
        let chars: Vec<char> = chars.chars().collect();
        for _ in 0..20_000 {
            let length = random.usize(..7);
            let text: String = (0..length)
                .map(|_| chars[random.usize(..chars.len())])
                .collect();
            for delimiter in [',', ';'] {
                assert_eq!(unshield(&shield(&text, delimiter)), text);
            }
        }
    }

    #[test]
    fn tells_resaving_and_lost_digits_from_a_fix() {
        for (original, saved) in [("a\r\nb", "a\nb"), ("true", "TRUE"), ("東京", "??")] {
            assert!(is_resaved(original, saved), "{original}");
        }
        for (original, saved) in [
            ("004217", "4217"),
            ("004217", "4218"),
            ("1234567890123456", "1234567890123450"),
            ("none", "9934567890123450"),
            ("7", "1.23457E+11"),
        ] {
            assert!(has_lost_digits(original, saved), "{original}");
        }
        for (original, saved) in [
            ("100", "1"),
            ("004217", "004218"),
            ("2.50", "2.6"),
            ("0", ""),
        ] {
            assert!(!is_resaved(original, saved) && !has_lost_digits(original, saved));
        }
    }
}
