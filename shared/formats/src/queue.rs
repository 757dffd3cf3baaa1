//! Texts that wait their turn, in a temporary file once they outgrow a little memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

const MEMORY_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub(crate) struct Queue {
    /// The oldest texts, then those in the file, then the newest. Each follows its length.
    head: Vec<u8>,
    head_taken: usize,
    file: Option<File>,
    /// The start and the length of each run of texts in the file.
    stored: VecDeque<(u64, usize)>,
    tail: Vec<u8>,
}

impl Queue {
    pub fn push(&mut self, text: &[u8]) -> io::Result<()> {
        self.tail.extend_from_slice(&text.len().to_le_bytes());
        self.tail.extend_from_slice(text);
        if self.tail.len() > MEMORY_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            let start = (self.stored.back()).map_or(0, |(start, len)| start + *len as u64);
            file.seek(SeekFrom::Start(start))?;
            file.write_all(&self.tail)?;
            self.stored.push_back((start, self.tail.len()));
            self.tail.clear();
        }
        Ok(())
    }

    pub fn pop(&mut self) -> io::Result<Option<&[u8]>> {
        if self.head_taken == self.head.len() {
            self.head.clear();
            self.head_taken = 0;
            match (&mut self.file, self.stored.pop_front()) {
                (Some(file), Some((start, len))) => {
                    self.head.resize(len, 0);
                    file.seek(SeekFrom::Start(start))?;
                    file.read_exact(&mut self.head)?;
                }
                _ => std::mem::swap(&mut self.head, &mut self.tail),
            }
        }
        let Some((len, rest)) = self.head[self.head_taken..].split_first_chunk() else {
            return Ok(None);
        };
        let text = &rest[..usize::from_le_bytes(*len)];
        self.head_taken += len.len() + text.len();
        Ok(Some(text))
    }
}
