//! Posts usage to Gotransverse.
