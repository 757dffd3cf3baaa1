use std::process::ExitCode;
use std::sync::Arc;

use meterpost_http::HttpTransport;
use meterpost_gotransverse::Gotransverse;

fn main() -> ExitCode {
    meterpost_aws::run(&Gotransverse, Arc::new(HttpTransport::new()))
}
