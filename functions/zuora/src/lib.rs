//! Posts usage to Zuora.
