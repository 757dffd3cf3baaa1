//! The crate through its public interface. One binary, so that it links once.

mod charges;
mod configuration;
mod expressions;
mod forms;
mod input_values;
mod keys;
mod properties;
mod shortcuts;
mod split;
mod support;
mod tables;
mod timing;
