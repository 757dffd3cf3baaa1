use std::process::ExitCode;
use std::sync::Arc;

use meterpost_gotransverse::Gotransverse;
use meterpost_http::HttpTransport;

const _: () = meterpost_engine::safeguard::assert_no_switches();

fn main() -> ExitCode {
    meterpost_aws::run(&Gotransverse, Arc::new(HttpTransport::new()))
}
