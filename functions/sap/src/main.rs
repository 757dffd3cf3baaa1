use std::process::ExitCode;
use std::sync::Arc;

use meterpost_http::HttpTransport;
use meterpost_sap::Sap;

const _: () = meterpost_engine::safeguard::assert_no_switches();

fn main() -> ExitCode {
    meterpost_aws::run(&Sap, Arc::new(HttpTransport::new()))
}
