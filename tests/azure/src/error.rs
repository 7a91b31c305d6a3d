//! Refusals, in Resource Manager's words.

use serde_json::{Value, json};

use crate::{id::Id, message::Answer};

/// A refused request or a failed operation.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{status} {code}: {message}")]
pub struct Error {
    /// The HTTP status.
    pub status: u16,
    /// Azure's error code.
    pub code: String,
    /// Azure's explanation.
    pub message: String,
    /// Further fields of the error object, and the `Retry-After` header's seconds. Boxed to keep results small.
    extra: Box<(Value, Option<u64>)>,
}

impl Error {
    pub(crate) fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.to_owned(), message: message.into(), extra: Box::new((json!({}), None)) }
    }

    pub(crate) fn bad(code: &str, message: impl Into<String>) -> Self {
        Self::new(400, code, message)
    }

    pub(crate) fn with(mut self, field: &str, value: Value) -> Self {
        self.extra.0[field] = value;
        self
    }

    pub(crate) fn detail(self, code: &str, message: &str) -> Self {
        self.with("details", json!([{"code": code, "message": message}]))
    }

    pub(crate) fn retry_after(mut self, seconds: Option<u64>) -> Self {
        self.extra.1 = seconds;
        self
    }

    pub(crate) fn parameter(target: &str, message: impl Into<String>) -> Self {
        Self::bad("InvalidParameter", message).with("target", json!(target))
    }

    pub(crate) fn missing_parameter(name: &str) -> Self {
        Self::parameter(name, format!("Required parameter '{name}' is missing (null)."))
    }

    /// Another operation holds the resource.
    pub(crate) fn busy(id: &Id) -> Self {
        if id.kind().is_compute() {
            Self::new(409, "Conflict", "The request failed due to conflict with a concurrent request.")
        } else {
            Self::new(409, "AnotherOperationInProgress", format!("Another operation on {id} is in progress."))
        }
    }

    pub(crate) fn precondition(id: &Id, sent: &str, current: &str) -> Self {
        let mismatch = format!("Etag provided in if-match header {sent} does not match etag {current} of resource");
        if id.kind().is_compute() {
            Self::new(412, "PreconditionFailed", format!("{mismatch}."))
        } else {
            Self::new(412, "PreconditionFailed", "Precondition failed.")
                .detail("PreconditionFailedEtagMismatch", &format!("{mismatch} {id} in NRP data store."))
        }
    }

    /// The object under `error` in an answer or an operation's status.
    pub(crate) fn object(&self) -> Value {
        let mut object = self.extra.0.clone();
        object["code"] = json!(self.code);
        object["message"] = json!(self.message);
        object
    }
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        let answer = Answer::new(error.status, json!({"error": error.object()}));
        match error.extra.1 {
            Some(seconds) => answer.header("retry-after", seconds),
            None => answer,
        }
    }
}
