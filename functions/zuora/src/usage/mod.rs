//! The Usage API: fifty records a call through `/v1/action/create`, read back with ZOQL.

mod encode;
mod find;
mod list;
mod send;
mod withdraw;

pub use encode::{Encoder, schema, wsdl_version};

use crate::zoql::Actions;

pub const UNIQUE_KEY: &str = "UniqueKey";
pub const CUSTOM_SUFFIX: &str = "__c";

pub struct UsageApi<'a> {
    pub actions: Actions<'a>,
    pub marker_field: &'a str,
}
