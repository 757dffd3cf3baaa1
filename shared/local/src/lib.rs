//! The engine's ports on a folder and SQLite.
