//! Writes JSON straight into a buffer.

use serde::Serialize;

use crate::cell::Cell;

/// Appends a plain value.
pub(crate) fn write<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("plain values are JSON");
}

/// Appends `text` as a JSON string, quotes included.
#[inline]
pub fn write_text(text: &str, out: &mut Vec<u8>) {
    write_text_inline(text, out);
}

/// For a text that is known when this is compiled, only the copying is left.
#[inline(always)]
fn write_text_inline(text: &str, out: &mut Vec<u8>) {
    if needs_escapes(text.as_bytes()) {
        write(text, out);
    } else {
        out.reserve(text.len() + 2);
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

/// Looks at eight bytes at a time, as most texts are too short for the compiler's own vectors.
#[inline(always)]
fn needs_escapes(text: &[u8]) -> bool {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    let Some(last) = text.last_chunk() else {
        return text
            .iter()
            .any(|byte| matches!(byte, ..0x20 | b'"' | b'\\'));
    };
    let below = |word: u64, limit: u64| word.wrapping_sub(EACH * limit) & !word;
    let marks = |bytes: &[u8; 8]| {
        let word = u64::from_le_bytes(*bytes);
        let equal = |byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
        below(word, 0x20) | equal(b'"') | equal(b'\\')
    };
    let words = text.as_chunks().0.iter();
    words.fold(marks(last), |found, word| found | marks(word)) & (EACH * 0x80) != 0
}

pub(crate) fn write_cell(cell: Cell<'_>, out: &mut Vec<u8>) {
    match cell {
        Cell::Missing | Cell::Null => out.extend_from_slice(b"null"),
        Cell::Text(text) | Cell::NotJson(text) => write_text(text, out),
        Cell::Number(json) | Cell::Nested(json) => out.extend_from_slice(json.as_bytes()),
        Cell::Bool(value) => write(&value, out),
        Cell::Instant(_) | Cell::Civil(_) => write(&cell.to_text(), out),
    }
}

/// Writes an object's members in turn.
pub struct ObjectWriter<'a> {
    /// For what the methods cannot write.
    pub out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> ObjectWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self::after(&[], out)
    }

    /// Begins with members that are JSON on one line already.
    #[inline]
    pub fn after(members: &[u8], out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        out.extend_from_slice(members);
        Self {
            out,
            is_empty: members.is_empty(),
        }
    }

    /// Writes a member's name, and returns the buffer for its value.
    #[inline(always)]
    pub fn member(&mut self, name: &str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        write_text_inline(name, self.out);
        self.out.push(b':');
        self.out
    }

    #[inline(always)]
    pub fn text(&mut self, name: &str, text: &str) {
        write_text(text, self.member(name));
    }

    #[inline(always)]
    pub fn text_if_any(&mut self, name: &str, text: &str) {
        if !text.is_empty() {
            self.text(name, text);
        }
    }

    #[inline(always)]
    pub fn number(&mut self, name: &str, number: impl itoa::Integer) {
        let mut digits = itoa::Buffer::new();
        self.member(name)
            .extend_from_slice(digits.format(number).as_bytes());
    }

    pub fn value(&mut self, name: &str, value: &impl Serialize) {
        write(value, self.member(name));
    }

    /// An array with an object for each item.
    pub fn list<T>(
        &mut self,
        name: &str,
        items: impl Iterator<Item = T>,
        mut write: impl FnMut(T, &mut ObjectWriter<'_>),
    ) {
        self.member(name).push(b'[');
        for (index, item) in items.enumerate() {
            self.out.extend((index > 0).then_some(b','));
            let mut object = ObjectWriter::new(self.out);
            write(item, &mut object);
            object.finish();
        }
        self.out.push(b']');
    }

    /// Adds members that are JSON text already, on one line.
    pub fn extend(&mut self, members: &str) {
        if !members.is_empty() && !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        // Valid JSON has line breaks only between its tokens.
        self.out.extend(
            members
                .bytes()
                .filter(|byte| !matches!(byte, b'\n' | b'\r')),
        );
    }

    #[inline]
    pub fn finish(self) {
        self.out.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_character_at_each_place_is_written_as_serde_writes_it() {
        for (length, odd) in
            (0..20).flat_map(|length| ('\0'..='\u{ff}').map(move |odd| (length, odd)))
        {
            for place in 0..=length {
                let (mut text, mut written) = ("a".repeat(length), Vec::new());
                text.insert(place, odd);
                super::write_text(&text, &mut written);
                assert_eq!(written, serde_json::to_vec(&text).unwrap());
            }
        }
    }
}
