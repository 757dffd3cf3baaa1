//! A work file is a version byte and a body. Stored as an object, it ends in a checksum of those
//! and of its own name, so that it cannot pass for another either.
//!
//! A body names no fields, so any change to one of these types needs a reader for the old one:
//! copy the type to `version_1.rs`, convert it with `From`, and name it as `Version1` below.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::journal::{Batch, Journal};
use super::manifest::{Manifest, Reasons, Verdicts};
use super::{Numbers, WRONG_CHECKSUM, check_version, damaged_file, damaged_work_file, version_1};
use crate::Result;

pub const WORK_FILE_VERSION: u8 = 2;

pub trait WorkData: Serialize + DeserializeOwned {
    type Version1: DeserializeOwned + Into<Self>;
}

impl WorkData for Manifest {
    type Version1 = version_1::Manifest;
}

impl WorkData for Verdicts {
    type Version1 = version_1::Verdicts;
}

impl WorkData for Reasons {
    type Version1 = Self;
}

impl WorkData for Journal {
    type Version1 = Self;
}

impl WorkData for Vec<Batch> {
    type Version1 = Self;
}

impl WorkData for super::aggregate::Chunks {
    type Version1 = Self;
}

impl WorkData for Numbers {
    type Version1 = Self;
}

/// A work file that has no checksum yet. Its [`Folder`](super::work::Folder) adds one.
pub fn to_work_file(data: &impl WorkData) -> Vec<u8> {
    let mut bytes = vec![WORK_FILE_VERSION];
    append(data, &mut bytes);
    bytes
}

pub(super) fn from_work_file<T: WorkData>(file: &[u8], key: &str) -> Result<T> {
    fn whole<T: DeserializeOwned>(body: &[u8], key: &str) -> Result<T> {
        match postcard::take_from_bytes(body) {
            Ok((data, [])) => Ok(data),
            Ok(_) => Err(damaged_file(key, "it is too long")),
            Err(cause) => Err(damaged_file(key, cause)),
        }
    }

    match work_file_body(file)? {
        (1, body) => whole::<T::Version1>(body, key).map(Into::into),
        (_, body) => whole(body, key),
    }
}

/// With its version.
pub fn work_file_body(file: &[u8]) -> Result<(u8, &[u8])> {
    let (&version, body) = file
        .split_first()
        .ok_or_else(|| damaged_work_file("it is empty"))?;
    check_version(version, WORK_FILE_VERSION, || "a work file".into())?;
    Ok((version, body))
}

fn checksum(file: &[u8], key: &str) -> [u8; 8] {
    xxh3_64_with_seed(file, xxh3_64(key.as_bytes())).to_le_bytes()
}

pub(super) fn with_checksum(mut file: Vec<u8>, key: &str) -> Bytes {
    let checksum = checksum(&file, key);
    file.reserve_exact(checksum.len());
    file.extend_from_slice(&checksum);
    file.into()
}

pub(super) fn without_checksum(stored: Bytes, key: &str) -> Result<Bytes> {
    match stored.split_last_chunk() {
        _ if stored.first() == Some(&1) => Ok(stored),
        Some((file, found)) if *found == checksum(file, key) => Ok(stored.slice(..file.len())),
        _ => Err(damaged_file(key, WRONG_CHECKSUM)),
    }
}

pub fn append(data: &impl Serialize, out: &mut Vec<u8>) {
    /// Postcard's own flavour for a borrowed buffer copies slices a byte at a time.
    struct Append<'a>(&'a mut Vec<u8>);

    impl postcard::ser_flavors::Flavor for Append<'_> {
        type Output = ();

        #[inline]
        fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
            self.0.push(byte);
            Ok(())
        }

        #[inline]
        fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
            self.0.extend_from_slice(bytes);
            Ok(())
        }

        fn finalize(self) -> postcard::Result<()> {
            Ok(())
        }
    }

    postcard::serialize_with_flavor(data, Append(out)).expect("work files hold only sized data");
}
