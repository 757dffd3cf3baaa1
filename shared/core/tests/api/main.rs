//! The crate through its public interface. One binary, so that it links once.

mod configuration;
mod forms;
mod input_values;
mod keys;
mod properties;
mod support;
mod tables;
mod timing;
