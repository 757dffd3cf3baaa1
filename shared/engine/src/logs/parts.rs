//! JSON Lines, written in parts of a bounded size.

use crate::Result;
use crate::stored::work::Folder;

pub const PART_BYTES: usize = 6 << 20;

pub struct Parts {
    /// Append whole lines here.
    pub buffer: Vec<u8>,
    folder: Folder,
    stem: String,
    are_work_files: bool,
    written: u32,
}

impl Parts {
    /// For people and their tools. Each part's name starts with `stem`.
    pub fn new(folder: Folder, stem: String) -> Self {
        Self {
            buffer: Vec::new(),
            folder,
            stem,
            are_work_files: false,
            written: 0,
        }
    }

    /// Only the engine reads these, so they have checksums.
    pub fn of_work(folder: Folder, stem: String) -> Self {
        Self {
            are_work_files: true,
            ..Self::new(folder, stem)
        }
    }

    /// Writes a part if the buffer holds this many bytes.
    pub async fn write(&mut self, at_least: usize) -> Result<()> {
        if self.buffer.len() < at_least {
            return Ok(());
        }
        let name = match self.written {
            0 => format!("{}.jsonl", self.stem),
            more => format!("{}_{more:05}.jsonl", self.stem),
        };
        self.written += 1;
        let lines = std::mem::take(&mut self.buffer);
        if self.are_work_files {
            return self.folder.put_lines(&name, &lines).await;
        }
        self.folder.put(&name, lines.into()).await
    }
}
