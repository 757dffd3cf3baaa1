//! A request without its credentials' headers, and the parts of its URL.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use url::{Position, Url, form_urlencoded};

/// It has no `Debug`, since the body of a login holds a secret.
pub struct Request {
    method: Method,
    url: String,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
}

impl Request {
    pub fn get(url: String) -> Self {
        Self {
            method: Method::GET,
            url,
            headers: Vec::new(),
            body: Bytes::new(),
        }
    }

    pub fn delete(url: String) -> Self {
        Self {
            method: Method::DELETE,
            ..Self::get(url)
        }
    }

    pub fn post(url: String, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self {
            method: Method::POST,
            body: body.into(),
            ..Self::get(url)
        }
        .header("content-type", content_type)
    }

    /// `name` is in lower case.
    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub(crate) fn build(
        &self,
        credentials: &HeaderMap,
    ) -> Result<http::Request<Bytes>, http::Error> {
        let mut builder = http::Request::builder()
            .method(&self.method)
            .uri(&self.url)
            .header(header::ACCEPT, HeaderValue::from_static("application/json"));
        for (name, value) in &self.headers {
            builder = builder.header(HeaderName::from_static(name), value);
        }
        for (name, value) in credentials {
            builder = builder.header(name, value);
        }
        builder.body(self.body.clone())
    }
}

/// Text as one segment of a path, or as one name or value of a query.
pub fn escape(text: &str) -> String {
    // Only forms read `+` as a space.
    form_urlencoded::byte_serialize(text.as_bytes())
        .map(|part| if part == "+" { "%20" } else { part })
        .collect()
}

/// `a=1&b=2`, for a URL or a form.
pub fn query<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let pairs: Vec<_> = pairs
        .into_iter()
        .map(|(name, value)| format!("{}={}", escape(name), escape(value)))
        .collect();
    pairs.join("&")
}

/// The host, with its port unless that is the scheme's own.
pub fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// An API's base, whether or not the user's address already ends in `root`, such as `/api`.
pub fn api_base(url: &Url, root: &str) -> String {
    let path = url.path().trim_end_matches('/');
    format!(
        "{}{}{root}",
        &url[..Position::BeforePath],
        path.strip_suffix(root).unwrap_or(path)
    )
}
