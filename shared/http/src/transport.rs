//! One HTTP exchange over a real socket.

use std::{error::Error, net::IpAddr, sync::OnceLock, time::Duration};

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use meterpost_engine::ports::{Transport, TransportError};
use reqwest::{Client, redirect, retry};

/// The most of a reply that is read, after decompression.
pub const REPLY_BYTES_MAX: usize = 16 << 20;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Below the minute after which load balancers close an idle connection. A write that meets a
/// closing connection has an unknown outcome, which costs a read-back.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

type LazyClient = OnceLock<Result<Client, String>>;

/// Its clients are built on first use, as loading the system's certificates would slow every start.
#[derive(Default)]
pub struct HttpTransport {
    remote: LazyClient,
    loopback: LazyClient,
    plain_loopback: LazyClient,
}

impl HttpTransport {
    pub fn new() -> Self {
        Self::default()
    }

    fn client(&self, uri: &http::Uri) -> Result<&Client, String> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host == "localhost"
            || host
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback());
        let built = match (is_loopback, uri.scheme_str()) {
            (true, Some("http")) => self
                .plain_loopback
                .get_or_init(|| build(Client::builder().no_proxy().tls_certs_only([]))),
            (true, _) => self
                .loopback
                .get_or_init(|| build(Client::builder().no_proxy())),
            (false, _) => self
                .remote
                .get_or_init(|| build(Client::builder().https_only(true))),
        };
        built.as_ref().map_err(String::clone)
    }
}

fn build(builder: reqwest::ClientBuilder) -> Result<Client, String> {
    builder
        .user_agent(concat!("meterpost/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build()
        .map_err(|error| format!("cannot set up HTTP: {}", root_cause(error)))
}

#[async_trait]
impl Transport for HttpTransport {
    async fn exchange(
        &self,
        request: http::Request<Bytes>,
        timeout: Duration,
    ) -> Result<http::Response<Bytes>, TransportError> {
        let uri = request.uri().clone();
        let host = uri.authority().map_or("", http::uri::Authority::as_str);
        let client = self.client(&uri).map_err(TransportError::NotSent)?;
        let failure = |error: reqwest::Error| {
            if error.is_connect() || error.is_builder() {
                TransportError::NotSent(format!("cannot connect to {host}: {}", root_cause(error)))
            } else {
                TransportError::MaybeSent(format!(
                    "no whole reply from {host}: {}",
                    root_cause(error)
                ))
            }
        };
        let exchange = async {
            let mut response = client
                .execute(request.try_into().map_err(failure)?)
                .await
                .map_err(failure)?;
            let announced = response.content_length().unwrap_or(0);
            let mut body = BytesMut::with_capacity(announced.min(REPLY_BYTES_MAX as u64) as usize);
            while let Some(chunk) = response.chunk().await.map_err(failure)? {
                if body.len() + chunk.len() > REPLY_BYTES_MAX {
                    return Err(TransportError::MaybeSent(format!(
                        "the reply from {host} was cut off at {} MiB",
                        REPLY_BYTES_MAX >> 20
                    )));
                }
                body.extend_from_slice(&chunk);
            }
            let mut reply = http::Response::new(body.freeze());
            *reply.status_mut() = response.status();
            *reply.headers_mut() = std::mem::take(response.headers_mut());
            Ok(reply)
        };
        let late =
            |_| TransportError::MaybeSent(format!("no reply from {host} within {timeout:?}"));
        tokio::time::timeout(timeout, exchange)
            .await
            .map_err(late)?
    }
}

/// The outer errors say only that a request failed, and quote its URL.
fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
