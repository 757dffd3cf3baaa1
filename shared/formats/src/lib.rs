//! Streams records out of usage files.
