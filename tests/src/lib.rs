//! End-to-end tests, fault simulation and benchmarks.
