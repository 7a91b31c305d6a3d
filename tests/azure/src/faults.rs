//! Faults that tests inject into the controller's requests.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One of the controller's requests to Resource Manager, as a hook sees it.
#[derive(Clone, Debug)]
pub struct Call {
    /// How many came before it.
    pub index: usize,
    /// The method, in capitals.
    pub method: String,
    /// The path without the query.
    pub path: String,
    /// The body, or null.
    pub body: Value,
}

/// What goes wrong with a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// 409, in the words of the resource's provider.
    Conflict,
    /// 412.
    PreconditionFailed,
    /// 429. The subscription's other reads, writes or deletes are refused too until the time is up.
    Throttled {
        /// The seconds in `Retry-After`, which the simulator's speed does not shorten.
        retry_after: Option<u64>,
    },
    /// 429 `RetryableError`: the network provider's lock, which is not throttling.
    Locked,
    /// 500.
    ServerError,
    /// The request is applied, and answered with 504.
    TimeoutAfterApply,
    /// The request is applied, and never answered.
    HangAfterApply,
    /// The request is neither applied nor answered.
    Hang,
    /// A write is accepted, and its operation ends as `Failed`. A read is not affected.
    AcceptedThenFailed,
    /// Any other refusal.
    Error {
        /// The HTTP status.
        status: u16,
        /// Azure's error code.
        code: String,
        /// Azure's explanation.
        message: String,
    },
}

/// An effect on the requests that match.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    /// The method, or any.
    pub method: Option<String>,
    /// Part of the path in any case, or any path. A final `$` ties it to the path's end.
    pub path: Option<String>,
    /// How many of the matching requests are affected.
    pub times: usize,
    /// What happens to them.
    pub effect: Effect,
}

impl Fault {
    /// Affects the next request that matches.
    pub fn once(method: &str, path: &str, effect: Effect) -> Self {
        Self { method: Some(method.to_owned()), path: Some(path.to_owned()), times: 1, effect }
    }

    /// Affects every request that matches, until the faults are cleared.
    pub fn always(method: &str, path: &str, effect: Effect) -> Self {
        Self { times: usize::MAX, ..Self::once(method, path, effect) }
    }

    /// Counts a call against this fault, and returns the effect if it strikes.
    pub(crate) fn strike(&mut self, call: &Call) -> Option<Effect> {
        let path = format!("{}$", call.path.to_ascii_lowercase());
        let matches = self.method.iter().all(|method| method.eq_ignore_ascii_case(&call.method))
            && self.path.iter().all(|part| path.contains(&part.to_ascii_lowercase()));
        (matches && self.times > 0).then(|| {
            self.times -= 1;
            self.effect.clone()
        })
    }
}
