//! The Usage API: fifty records a call through `/v1/action/create`, read back with ZOQL.

mod encode;
mod find;
mod record;
mod send;
mod zoql;

pub use encode::{Encoder, schema, wsdl_version};
use meterpost_http::{Request, Session};

pub const UNIQUE_KEY: &str = "UniqueKey";
pub const CUSTOM_SUFFIX: &str = "__c";

pub struct UsageApi<'a> {
    pub session: &'a Session,
    pub base: &'a str,
    pub wsdl: u16,
    pub marker_field: &'a str,
}

impl UsageApi<'_> {
    fn action(&self, name: &str, body: impl Into<bytes::Bytes>) -> Request {
        Request::post(
            format!("{}/v1/action/{name}", self.base),
            "application/json",
            body,
        )
        .header("x-zuora-wsdl-version", self.wsdl.to_string())
    }
}
