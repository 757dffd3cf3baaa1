//! End-to-end tests, fault simulation and benchmarks.

pub mod emulator;
