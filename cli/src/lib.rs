//! The meterpost command.
