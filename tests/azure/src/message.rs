//! Requests and answers, between HTTP and the simulator's parts.

use std::collections::BTreeMap;

use axum::http::{self, HeaderMap, Method};
use serde_json::Value;

use crate::id::Id;

/// A parsed request.
#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    /// Scheme and host, from which the URLs in the answer are made.
    pub origin: String,
    pub path: Id,
    pub query: String,
    pub headers: HeaderMap,
    /// The body as JSON; text that is not JSON is kept as a string.
    pub body: Value,
    /// A third party sees no paging or odd spellings, and needs no API version.
    pub third_party: bool,
    /// The operation that this request starts will end as `Failed`.
    pub doomed: bool,
}

impl Request {
    pub fn parse(request: http::Request<Vec<u8>>) -> Self {
        let (head, body) = request.into_parts();
        let host = head.uri.authority().map(|host| host.as_str());
        let host = host.or_else(|| head.headers.get("host")?.to_str().ok()).unwrap_or("azure.invalid");
        let body = serde_json::from_slice(&body)
            .unwrap_or_else(|_| if body.is_empty() { Value::Null } else { String::from_utf8_lossy(&body).into() });
        Self {
            origin: format!("https://{host}"),
            path: Id::new(head.uri.path()),
            query: head.uri.query().unwrap_or_default().to_owned(),
            method: head.method,
            headers: head.headers,
            body,
            third_party: false,
            doomed: false,
        }
    }

    /// A third party's request for a path or a whole URL.
    pub fn third_party(method: Method, target: &str, body: Value) -> Self {
        let target = target.strip_prefix("https://").and_then(|url| Some(&url[url.find('/')?..])).unwrap_or(target);
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Self {
            method,
            origin: "https://azure.invalid".to_owned(),
            path: Id::new(path),
            query: query.to_owned(),
            headers: HeaderMap::new(),
            body,
            third_party: true,
            doomed: false,
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        form(&self.query).remove(name)
    }
}

/// The fields of a query string or a form.
pub(crate) fn form(encoded: &str) -> BTreeMap<String, String> {
    form_urlencoded::parse(encoded.as_bytes()).into_owned().collect()
}

/// What Azure answered.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// The headers, by lower-case name.
    pub headers: BTreeMap<&'static str, String>,
    /// The body, or null where there is none.
    pub body: Value,
}

impl Answer {
    pub(crate) fn new(status: u16, body: Value) -> Self {
        Self { status, headers: BTreeMap::new(), body }
    }

    pub(crate) fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string());
        self
    }

    pub(crate) fn into_http(self) -> http::Response<Vec<u8>> {
        let mut response = http::Response::builder().status(self.status);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        let response = match self.body {
            Value::Null => response.body(Vec::new()),
            body => response.header("content-type", "application/json; charset=utf-8").body(body.to_string().into()),
        };
        // Only an injected fault can carry a status that HTTP does not have.
        response.unwrap_or_else(|error| Self::new(500, error.to_string().into()).into_http())
    }
}
