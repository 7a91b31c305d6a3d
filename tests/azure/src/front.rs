//! The way of a request: token, faults, throttling, permissions, the provider, and the log.

use std::time::Duration;

use axum::http::{self, Method};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Answer, Azure, Call, Effect, Error, azure::State, json::each_object, message::Request};

/// One of the controller's requests to Resource Manager.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The wall-clock time, in RFC 3339.
    pub time: String,
    /// The method, in capitals.
    pub method: String,
    /// The path as it was spelled, without the query.
    pub path: String,
    /// The answer's status, or 0 if there was no answer.
    pub status: u16,
    /// The request's body, or null.
    pub body: Value,
    /// The query string.
    pub query: String,
    /// The `If-Match` header.
    pub if_match: Option<String>,
    /// The time since the simulator started, on tokio's clock.
    pub elapsed: Duration,
}

impl Azure {
    /// Answers one HTTP request with no socket. URLs in the answer use the host of its URI or its `Host` header.
    pub async fn handle(&self, request: http::Request<Vec<u8>>) -> http::Response<Vec<u8>> {
        let request = Request::parse(request);
        let answer = match (&request.method, request.path.key()) {
            (&Method::GET, "/metadata/endpoints") => self.endpoints(&request),
            (&Method::GET, "/metadata/identity/oauth2/token") => self.with(|state| state.directory.managed(&request)),
            (&Method::POST, path) if path.ends_with("/oauth2/v2.0/token") => {
                self.with(|state| state.directory.entra(&request))
            }
            _ => match self.manage(request) {
                Some(answer) => answer,
                None => std::future::pending().await,
            },
        };
        answer.into_http()
    }

    fn endpoints(&self, request: &Request) -> Answer {
        let root = format!("{}/", request.origin);
        let cloud = json!({
            "name": "AzureCloud",
            "resourceManager": root,
            "authentication": {"loginEndpoint": root, "audiences": [root], "tenant": "common"},
        });
        Answer::new(200, if self.with(|state| state.cloud.behaviour.metadata_is_list) { json!([cloud]) } else { cloud })
    }

    /// Serves and logs a request to Resource Manager. None means that the caller is left waiting.
    fn manage(&self, mut request: Request) -> Option<Answer> {
        let (index, hook) = self.with(|state| {
            state.calls += 1;
            (state.calls - 1, state.hook.clone())
        });
        let (method, path) = (request.method.to_string(), request.path.to_string());
        let call = Call { index, method, path, body: request.body.clone() };
        let effect = hook.and_then(|hook| hook(self, &call));
        self.with(|state| {
            let mut answer = state.serve(&mut request, &call, effect).unwrap_or_else(|error| Some(error.into()));
            if let Some(answer) = &mut answer
                && answer.status >= 400
                && state.cloud.behaviour.capitalised_errors
            {
                capitalise(&mut answer.body);
            }
            state.log.push(Entry {
                time: jiff::Timestamp::now().to_string(),
                method: call.method,
                path: call.path,
                status: answer.as_ref().map_or(0, |answer| answer.status),
                body: call.body,
                if_match: request.header("if-match").map(str::to_owned),
                query: request.query,
                elapsed: self.elapsed(),
            });
            answer
        })
    }
}

impl State {
    fn serve(&mut self, request: &mut Request, call: &Call, effect: Option<Effect>) -> Result<Option<Answer>, Error> {
        let client = self.directory.authenticate(request)?;
        self.throttle.admit(request, &self.cloud.behaviour)?;
        self.access.check(request, &client, self.cloud.behaviour.lists_are_filtered)?;
        let effect = effect.or_else(|| self.faults.iter_mut().find_map(|fault| fault.strike(call)));
        request.doomed = effect == Some(Effect::AcceptedThenFailed);
        let mut apply = || self.cloud.answer(request, &|id| self.access.may_read(id));
        Err(match effect {
            None | Some(Effect::AcceptedThenFailed) => return apply().map(Some),
            Some(Effect::Hang) => return Ok(None),
            Some(Effect::HangAfterApply) => {
                apply().ok();
                return Ok(None);
            }
            Some(Effect::TimeoutAfterApply) => {
                apply().ok();
                Error::new(504, "GatewayTimeout", "The gateway did not receive a response in time.")
            }
            Some(Effect::Conflict) => Error::busy(&request.path),
            Some(Effect::PreconditionFailed) => {
                Error::precondition(&request.path, request.header("if-match").unwrap_or_default(), "(another)")
            }
            Some(Effect::Throttled { retry_after }) => self.throttle.close(request, retry_after),
            Some(Effect::Locked) => Error::new(429, "RetryableError", "A retryable error occurred.")
                .detail("RetryableErrorDueToAnotherOperation", "Another operation is updating the resource."),
            Some(Effect::ServerError) => Error::new(500, "InternalServerError", "An error occurred."),
            Some(Effect::Error { status, code, message }) => Error::new(status, &code, message),
        })
    }
}

fn capitalise(body: &mut Value) {
    each_object(body, &mut |fields| {
        for (mut name, value) in std::mem::take(fields) {
            if let Some(initial) = name.get_mut(..1) {
                initial.make_ascii_uppercase();
            }
            fields.insert(name, value);
        }
    });
}
