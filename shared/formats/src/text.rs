//! A moving window of checked UTF-8 over a stream.

use std::io::{self, Read};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::limits::{MAX_RECORD_BYTES, record_too_large};
use crate::options::Encoding;
use crate::refusal::Refusal;
use crate::source::{CHUNK_BYTES, Stream, read_up_to};
use crate::utf8_guard::Utf8Guard;

pub(crate) struct Text {
    stream: Stream,
    encoding: &'static encoding_rs::Encoding,
    /// Bytes that are not yet in the window: the start of a character that a chunk cut in two.
    pending: Vec<u8>,
    window: String,
    position: usize,
    is_last: bool,
    line: u64,
}

impl Text {
    /// `head` is the start of `stream`. A byte-order mark there overrides `encoding`.
    pub fn new(
        mut stream: Stream,
        head: &[u8],
        encoding: Option<Encoding>,
    ) -> Result<Self, Refusal> {
        let stated = encoding.map_or(UTF_8, |encoding| encoding.0);
        let (encoding, mark_len) = encoding_rs::Encoding::for_bom(head).unwrap_or((stated, 0));
        io::copy(&mut stream.by_ref().take(mark_len as u64), &mut io::sink())?;
        if encoding != UTF_8 {
            stream = Box::new(
                DecodeReaderBytesBuilder::new()
                    .encoding(Some(encoding))
                    .build(Utf8Guard::new(stream, encoding)),
            );
        }
        let mut text = Self {
            stream,
            encoding,
            pending: Vec::new(),
            window: String::new(),
            position: 0,
            is_last: false,
            line: 1,
        };
        text.fill()?;
        // UTF-16 without its mark is valid UTF-8, with a NUL beside every letter.
        if text.window.bytes().take(16).any(|byte| byte == 0) {
            return Err(text.wrong_encoding(0));
        }
        Ok(text)
    }

    /// What is in the window and not yet consumed.
    #[inline]
    pub fn rest(&self) -> &str {
        &self.window[self.position..]
    }

    /// Whether the window reaches the end of the stream.
    #[inline]
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// The line on which [`rest`](Self::rest) starts.
    #[inline]
    pub fn line(&self) -> u64 {
        self.line
    }

    #[inline]
    pub fn advance(&mut self, len: usize) {
        self.advance_lines(len, line_feeds(&self.rest()[..len]));
    }

    /// For a caller that has counted the lines already.
    #[inline]
    pub fn advance_lines(&mut self, len: usize, lines: u64) {
        self.position += len;
        self.line += lines;
    }

    /// Widens the window for a record that does not end in it.
    pub fn fill_for_record(&mut self, hint: &str) -> Result<(), Refusal> {
        // The slack leaves room for the line break after a record of the largest size.
        if self.rest().len() > MAX_RECORD_BYTES + 2 {
            return Err(record_too_large(self.line, hint));
        }
        self.fill()
    }

    /// Drops what is consumed and reads one more chunk.
    pub fn fill(&mut self) -> Result<(), Refusal> {
        self.window.drain(..self.position);
        self.position = 0;
        self.is_last = read_up_to(&mut self.stream, CHUNK_BYTES, &mut self.pending)? < CHUNK_BYTES;
        let (valid, is_broken) = match str::from_utf8(&self.pending) {
            Ok(valid) => (valid, false),
            Err(error) => (
                str::from_utf8(&self.pending[..error.valid_up_to()]).unwrap_or_default(),
                error.error_len().is_some() || self.is_last,
            ),
        };
        let start = self.window.len();
        self.window.push_str(valid);
        self.pending.drain(..self.window.len() - start);
        if is_broken {
            return Err(self.wrong_encoding(self.window.len()));
        }
        // The decoder marks what it cannot read in place of failing.
        if self.encoding != UTF_8
            && let Some(at) = self.window[start..].find(char::REPLACEMENT_CHARACTER)
        {
            return Err(self.wrong_encoding(start + at));
        }
        Ok(())
    }

    fn wrong_encoding(&self, at: usize) -> Refusal {
        Refusal::new(format!(
            "line {} is not {} text; set `input.encoding` to the file's encoding, such as windows-1252 or utf-16le",
            self.line + line_feeds(&self.window[..at]),
            self.encoding.name(),
        ))
    }
}

#[inline]
pub(crate) fn line_feeds(text: &str) -> u64 {
    memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64
}
