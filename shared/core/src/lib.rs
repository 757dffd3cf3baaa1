//! Configuration, values, mapping and retry policy.
