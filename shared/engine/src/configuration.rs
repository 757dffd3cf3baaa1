//! A configuration's hash, which each run's receipt names.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use crate::Key;

/// Of these files' bytes, in this order.
pub fn hash_files(files: &[PathBuf]) -> io::Result<Key> {
    let mut hashes = Vec::new();
    for path in files {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(File::open(path)?)?;
        hashes.push(hasher.finalize());
    }
    Ok(joined(&hashes))
}

pub fn joined(hashes: &[blake3::Hash]) -> Key {
    let parts: Vec<&[u8]> = hashes.iter().map(|hash| &hash.as_bytes()[..]).collect();
    Key::of("configuration", &parts)
}
