//! The real transport, against loopback servers that misbehave.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use flate2::{Compression, write::GzEncoder};
use meterpost_engine::ports::{Transport, TransportError};
use meterpost_http::HttpTransport;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

use crate::rig::{Response, assert_says};

enum Then {
    Close,
    Hang,
    Repeat(Vec<u8>),
}

struct Server {
    address: SocketAddr,
    connections: Arc<AtomicUsize>,
}

/// Answers each connection's first bytes with `reply`.
async fn serve(reply: impl Into<Vec<u8>>, then: Then) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Server {
        address: listener.local_addr().unwrap(),
        connections: Arc::default(),
    };
    let (reply, connections) = (reply.into(), server.connections.clone());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            connections.fetch_add(1, SeqCst);
            assert_ne!(socket.read(&mut [0; 4096]).await.unwrap(), 0);
            socket.write_all(&reply).await.unwrap();
            match &then {
                Then::Close => {}
                Then::Hang => std::future::pending().await,
                Then::Repeat(more) => while socket.write_all(more).await.is_ok() {},
            }
        }
    });
    server
}

async fn post_within(timeout: Duration, url: String) -> Result<Response, TransportError> {
    let request = http::Request::post(url)
        .header("x-api-key", "hunter2")
        .body("{}".into());
    HttpTransport::new()
        .exchange(request.unwrap(), timeout)
        .await
}

async fn post(address: SocketAddr) -> Result<Response, TransportError> {
    post_within(
        Duration::from_secs(120),
        format!("http://{address}/usage?account=hunter2"),
    )
    .await
}

#[tokio::test]
async fn a_reply_comes_with_its_status_and_headers_and_unzipped() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(b"slow down").unwrap();
    let head = b"HTTP/1.1 429 X\r\nRetry-After: 7\r\nContent-Encoding: gzip\r\n\r\n";
    let server = serve([&head[..], &gzip.finish().unwrap()].concat(), Then::Close).await;
    let reply = post(server.address).await.unwrap();
    assert_eq!(
        (reply.status().as_u16(), &reply.body()[..]),
        (429, &b"slow down"[..])
    );
    assert_eq!(reply.headers()["retry-after"], "7");
}

#[tokio::test]
async fn a_refused_connection_or_a_failed_handshake_is_not_sent() {
    // Bound, so that the port is ours, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let refused = post(socket.local_addr().unwrap()).await;
    let plain = serve("HTTP/1.1 400 X\r\n\r\n", Then::Close).await;
    let handshake = post_within(
        Duration::from_secs(120),
        format!("https://{}/", plain.address),
    )
    .await;
    for outcome in [refused, handshake] {
        assert!(
            matches!(&outcome, Err(TransportError::NotSent(why)) if !why.contains("hunter2")),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn a_broken_reply_may_have_been_sent_and_is_not_repeated() {
    for reply in [
        "",
        "no HTTP at all",
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n[]",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[]\r\n",
        "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\nnot gzip at all",
    ] {
        let server = serve(reply, Then::Close).await;
        let outcome = post(server.address).await;
        assert!(
            matches!(&outcome, Err(TransportError::MaybeSent(why)) if !why.contains("hunter2")),
            "{reply}: {outcome:?}"
        );
        assert_eq!(server.connections.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_reply_that_stalls_may_have_been_sent() {
    for reply in ["", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n["] {
        let server = serve(reply, Then::Hang).await;
        let outcome = post_within(
            Duration::from_millis(100),
            format!("http://{}/", server.address),
        )
        .await;
        assert_says(outcome, "MaybeSent(\"no reply from");
    }
}

#[tokio::test]
async fn a_redirect_is_returned_and_not_followed() {
    let other = serve("HTTP/1.1 200 OK\r\n\r\n", Then::Close).await;
    for status in [301, 302, 303, 307, 308] {
        let server = serve(
            format!(
                "HTTP/1.1 {status} X\r\nLocation: http://{}/\r\n\r\n",
                other.address
            ),
            Then::Close,
        )
        .await;
        assert_eq!(post(server.address).await.unwrap().status(), status);
    }
    assert_eq!(other.connections.load(SeqCst), 0);
}

#[tokio::test]
async fn an_endless_reply_is_cut_off() {
    let server = serve("HTTP/1.1 200 OK\r\n\r\n", Then::Repeat(vec![b' '; 1 << 16])).await;
    assert_says(post(server.address).await, "was cut off at 16 MiB");
}

#[tokio::test]
async fn endless_headers_are_cut_off() {
    let server = serve("HTTP/1.1 200 OK\r\nX: ", Then::Repeat(vec![b'x'; 1 << 16])).await;
    assert_says(post(server.address).await, "MaybeSent(\"no whole reply");
}

#[tokio::test]
async fn a_gzip_bomb_is_cut_off_by_its_unzipped_size() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut block = || {
        gzip.write_all(&[0; 1 << 18])
            .and_then(|()| gzip.flush())
            .unwrap();
        std::mem::take(gzip.get_mut())
    };
    let (first, later) = (block(), block().repeat(100));
    assert!(later.len() < 1 << 20);
    let head = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n";
    let server = serve([&head[..], &first, &later].concat(), Then::Close).await;
    assert_says(post(server.address).await, "was cut off at 16 MiB");
}
