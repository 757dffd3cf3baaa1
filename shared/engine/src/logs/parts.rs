//! JSON Lines, written in parts of a bounded size.

use crate::Result;
use crate::stored::WORK_FILE_VERSION;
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
            buffer: vec![WORK_FILE_VERSION],
            are_work_files: true,
            ..Self::new(folder, stem)
        }
    }

    /// Writes a part if the buffer holds this many bytes.
    pub async fn write(&mut self, at_least: usize) -> Result<()> {
        let head_bytes = usize::from(self.are_work_files);
        if self.buffer.len() < head_bytes + at_least {
            return Ok(());
        }
        let name = match self.written {
            0 => format!("{}.jsonl", self.stem),
            more => format!("{}_{more:05}.jsonl", self.stem),
        };
        self.written += 1;
        let next = self.buffer[..head_bytes].to_vec();
        let file = std::mem::replace(&mut self.buffer, next);
        match self.are_work_files {
            true => self.folder.put_checked(&name, file).await,
            false => self.folder.put(&name, file.into()).await,
        }
    }
}
