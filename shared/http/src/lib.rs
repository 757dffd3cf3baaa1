//! The engine's transport on reqwest.
