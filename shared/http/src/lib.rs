//! The engine's transport on reqwest, and what the vendors' clients share.
//!
//! A client sends every [`Request`] through a [`Session`], which adds the credentials that the
//! vendor's [`Login`] obtains, and removes them from whatever comes back.

pub mod books;
pub mod json;
mod line;
mod oauth;
mod reply;
mod request;
mod scrub;
mod session;
mod transport;
mod wait;

pub use line::Line;
pub use oauth::Token;
pub use reply::{Reply, unanswered};
pub use request::{Request, api_base, authority, escape, query};
pub use session::{Grant, Login, Session, read_secret};
pub use transport::{HttpTransport, REPLY_BYTES_MAX};
