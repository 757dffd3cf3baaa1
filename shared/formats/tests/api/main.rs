//! The crate through its public interface. One binary, so that it links once.

mod avro;
mod content_hash;
mod csv;
mod damage;
mod file_hash;
mod json;
mod limits;
mod nested;
mod parquet;
mod properties;
mod support;
mod wrappers;
mod writers;
mod xlsx;
mod xml;
