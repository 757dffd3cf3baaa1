//! Large files bypass the page cache, where the system allows it. They are read once or never, and
//! filling the cache with them took as much CPU as all the rest of a run.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Write};

use bytes::Bytes;

/// What addresses, offsets and lengths must be multiples of.
const BLOCK_BYTES: usize = 4096;
const WORTHWHILE_BYTES: usize = 256 << 10;
const WRITE_BYTES: usize = 512 << 10;

thread_local! {
    static WRITE_BUFFER: RefCell<(Vec<u8>, usize)> = RefCell::new(aligned(WRITE_BYTES));
}

#[cfg(target_os = "linux")]
fn bypasses_cache(file: &File, length: usize) -> bool {
    length >= WORTHWHILE_BYTES && rustix::fs::fcntl_setfl(file, rustix::fs::OFlags::DIRECT).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn bypasses_cache(_: &File, _: usize) -> bool {
    false
}

/// A buffer, and where so many bytes of it start on a block.
fn aligned(length: usize) -> (Vec<u8>, usize) {
    let buffer = vec![0; length + BLOCK_BYTES];
    let start = buffer.as_ptr().align_offset(BLOCK_BYTES);
    (buffer, start)
}

pub fn write(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    if !bypasses_cache(file, bytes.len()) {
        return file.write_all(bytes);
    }
    WRITE_BUFFER.with_borrow_mut(|(buffer, start)| {
        bytes.chunks(WRITE_BYTES).try_for_each(|part| {
            let blocks = &mut buffer[*start..][..part.len().next_multiple_of(BLOCK_BYTES)];
            blocks[..part.len()].copy_from_slice(part);
            file.write_all(blocks)
        })
    })?;
    file.set_len(bytes.len() as u64)
}

/// `length` is the file's. The memory is taken at once, and the reading can go to another thread:
/// each thread would keep some of what it had taken.
pub fn reader(mut file: File, length: usize) -> impl FnOnce() -> io::Result<Bytes> {
    let padded = length.next_multiple_of(BLOCK_BYTES);
    let (mut buffer, start) = aligned(padded);
    move || {
        bypasses_cache(&file, length);
        let blocks = &mut buffer[start..][..padded];
        let mut filled = 0;
        while filled < length {
            match file.read(&mut blocks[filled..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
        }
        Ok(Bytes::from(buffer).slice(start..start + length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_comes_back_whole() {
        for edge in [
            1,
            WORTHWHILE_BYTES,
            WRITE_BYTES,
            3 * WRITE_BYTES + BLOCK_BYTES,
        ] {
            for length in edge - 1..=edge + 1 {
                let bytes: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
                let file = tempfile::NamedTempFile::new().unwrap();
                write(file.as_file(), &bytes).unwrap();
                assert!(std::fs::read(file.path()).unwrap() == bytes, "{length}");
                assert!(
                    reader(file.reopen().unwrap(), length)().unwrap() == bytes,
                    "{length}"
                );
            }
        }
    }
}
