//! Catches UTF-8 under a single-byte encoding, which would garble it without any error.

use std::io::{self, Read};

use crate::refusal::Refusal;

/// Fails at the end of a stream that is valid UTF-8 and more than ASCII.
pub(crate) struct Utf8Guard<R> {
    stream: R,
    stated: &'static encoding_rs::Encoding,
    /// The start of a character that a read cut in two, or `None` once a byte is not UTF-8.
    unchecked: Option<Vec<u8>>,
    is_ascii: bool,
}

impl<R> Utf8Guard<R> {
    pub fn new(stream: R, stated: &'static encoding_rs::Encoding) -> Self {
        Self {
            stream,
            stated,
            unchecked: stated.is_single_byte().then(Vec::new),
            is_ascii: true,
        }
    }
}

impl<R: Read> Read for Utf8Guard<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        let Some(unchecked) = &mut self.unchecked else {
            return Ok(count);
        };
        if count == 0 && !buffer.is_empty() && unchecked.is_empty() && !self.is_ascii {
            return Err(io::Error::other(Refusal::new(format!(
                "the file is UTF-8 text, which {} would garble; set `input.encoding` to utf-8, or save the file with a byte-order mark",
                self.stated.name()
            ))));
        }
        self.is_ascii &= buffer[..count].is_ascii();
        unchecked.extend_from_slice(&buffer[..count]);
        match str::from_utf8(unchecked) {
            Ok(_) => unchecked.clear(),
            Err(cut) if cut.error_len().is_none() => drop(unchecked.drain(..cut.valid_up_to())),
            Err(_) => self.unchecked = None,
        }
        Ok(count)
    }
}
