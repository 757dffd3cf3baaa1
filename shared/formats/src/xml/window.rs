//! The text under the XML parser.

use std::io::{self, BufRead, Read};

use crate::limits::{MAX_RECORD_BYTES, record_too_large};
use crate::text::{Text, line_feeds};

/// Feeds the parser, and stops it once a record passes the limit, as it would buffer any amount.
pub(super) struct Window {
    text: Text,
    /// How much of the text's window the parser has consumed.
    consumed: usize,
    /// How much it has consumed since the record began.
    taken: usize,
    pub record_line: u64,
}

impl Window {
    pub fn new(text: Text) -> Self {
        Self {
            text,
            consumed: 0,
            taken: 0,
            record_line: 1,
        }
    }

    /// What is at hand after the parser's last event.
    #[inline]
    pub fn unread(&self) -> &str {
        self.text.rest().get(self.consumed..).unwrap_or_default()
    }

    pub fn start_record(&mut self) {
        self.catch_up();
        self.taken = 0;
        self.record_line = self.text.line();
    }

    fn catch_up(&mut self) {
        let len = self.text.rest().floor_char_boundary(self.consumed);
        self.text.advance(len);
        self.consumed -= len;
    }

    pub fn line(&self) -> u64 {
        let rest = self.text.rest();
        self.text.line() + line_feeds(&rest[..rest.floor_char_boundary(self.consumed)])
    }
}

impl BufRead for Window {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.taken > MAX_RECORD_BYTES {
            let hint = "; `input.records` must name the element that is one record";
            return Err(io::Error::other(record_too_large(self.record_line, hint)));
        }
        if self.consumed == self.text.rest().len() && !self.text.is_last() {
            self.catch_up();
            self.text.fill().map_err(io::Error::other)?;
        }
        Ok(&self.text.rest().as_bytes()[self.consumed..])
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.consumed += len;
        self.taken += len;
    }
}

impl Read for Window {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(buffer)?;
        self.consume(len);
        Ok(len)
    }
}
