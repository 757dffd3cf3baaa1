//! Stages and delivers usage over ports.
