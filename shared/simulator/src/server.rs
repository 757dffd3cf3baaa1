//! The simulator on a loopback socket.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::serve::ListenerExt;
use bytes::Bytes;
use tokio::sync::oneshot;

use crate::time::Clock;
use crate::{Simulator, gateway, wire};

/// Serves until it is dropped.
pub struct Server {
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Server {
    /// Such as `http://127.0.0.1:8080`, with no slash at the end.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Simulator {
    /// All three vendors and `/_simulator/`. A dropped exchange is a body that fails at once.
    pub fn router(&self) -> Router {
        Router::new().fallback(handle).with_state(self.clone())
    }

    /// Listens on 127.0.0.1. Port 0 picks a free one.
    pub async fn serve(&self, port: u16) -> io::Result<Server> {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let address = listener.local_addr()?;
        if self.world().options.epoch.is_none() {
            self.world().clock = Clock::starting_at(jiff::Timestamp::now());
        }
        // This fails only on a connection that is already closed.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let (stop, stopped) = oneshot::channel();
        let serving = axum::serve(listener, self.router())
            .with_graceful_shutdown(async { stopped.await.unwrap_or(()) });
        tokio::spawn(serving.into_future());
        Ok(Server {
            address,
            _stop: stop,
        })
    }
}

async fn handle(State(simulator): State<Simulator>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, gateway::LARGEST_BODY).await else {
        return wire::empty(413).map(Body::from);
    };
    match simulator.exchange(Request::from_parts(head, body)).await {
        Ok(reply) => reply.map(Body::from),
        // On a body that fails at once, hyper closes the connection without sending the head.
        Err(dropped) => Response::new(Body::from_stream(futures::stream::iter([Err::<Bytes, _>(
            dropped,
        )]))),
    }
}
