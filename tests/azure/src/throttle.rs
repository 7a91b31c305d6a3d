//! Resource Manager's and the compute provider's token buckets, as Microsoft documents them.

use std::{collections::BTreeMap, time::Duration};

use axum::http::Method;
use tokio::time::Instant;

use crate::{Behaviour, Error, cloud::is_operation, id::Kind, message::Request};

struct Limit {
    name: String,
    size: f64,
    per_second: f64,
    /// Whether the subscription owns the bucket, and not one resource.
    shared: bool,
}

struct Bucket {
    tokens: f64,
    filled: Instant,
}

#[derive(Default)]
pub(crate) struct Throttle {
    buckets: BTreeMap<String, Bucket>,
    /// When each bucket that refused a request told it to come back.
    closed: BTreeMap<String, Instant>,
}

impl Throttle {
    /// Takes a token from each of the request's buckets, or from none.
    pub fn admit(&mut self, request: &Request, behaviour: &Behaviour) -> Result<(), Error> {
        let now = Instant::now();
        let limits: Vec<_> = [subscription_limit(request)].into_iter().chain(resource_limit(request)).collect();
        for limit in &limits {
            let rate = limit.per_second * behaviour.speed;
            let bucket = self.buckets.entry(limit.name.clone()).or_insert(Bucket { tokens: limit.size, filled: now });
            bucket.tokens = limit.size.min(bucket.tokens + (now - bucket.filled).as_secs_f64() * rate);
            bucket.filled = now;
            let closed = self.closed.entry(limit.name.clone()).or_insert(now);
            // The margin keeps rounding from refusing a caller that waited exactly as long as it was told.
            if bucket.tokens < 1.0 - 1e-9 && *closed <= now {
                *closed = now + Duration::from_secs(((1.0 - bucket.tokens) / rate - 1e-9).ceil() as u64);
            }
            if *closed > now {
                let seconds = (*closed - now).as_secs_f64().ceil() as u64;
                return Err(refusal(limit, behaviour.retry_after.then_some(seconds)));
            }
        }
        for limit in limits {
            self.buckets.entry(limit.name).and_modify(|bucket| bucket.tokens = (bucket.tokens - 1.0).max(0.0));
        }
        Ok(())
    }

    /// Refuses this request, and the subscription's others of its class until `seconds` have passed.
    pub fn close(&mut self, request: &Request, seconds: Option<u64>) -> Error {
        let limit = subscription_limit(request);
        self.closed.insert(limit.name.clone(), Instant::now() + Duration::from_secs(seconds.unwrap_or(0)));
        refusal(&limit, seconds)
    }
}

fn subscription_limit(request: &Request) -> Limit {
    let (name, size, per_second) = match request.method {
        Method::GET => ("reads", 250.0, 25.0),
        Method::DELETE => ("deletes", 200.0, 10.0),
        _ => ("writes", 200.0, 10.0),
    };
    Limit { name: name.to_owned(), size, per_second, shared: true }
}

fn resource_limit(request: &Request) -> Option<Limit> {
    let path = &request.path;
    let compute = matches!(path.kind(), Kind::ScaleSet | Kind::Instance) && !path.is_collection();
    let (class, size, per_minute) = match request.method {
        Method::GET if is_operation(path) => ("polls", 45.0, 15.0),
        Method::GET if compute => ("reads", 36.0, 12.0),
        _ if compute => ("writes", 12.0, 4.0),
        _ => return None,
    };
    Some(Limit { name: format!("{class} of {}", path.key()), size, per_second: per_minute / 60.0, shared: false })
}

fn refusal(limit: &Limit, seconds: Option<u64>) -> Error {
    let cause = format!("The number of {} exceeded the limit.", limit.name);
    let error = if limit.shared {
        Error::new(429, "SubscriptionRequestsThrottled", cause)
    } else {
        let message = "The server rejected the request because too many requests have been received.";
        Error::new(429, "OperationNotAllowed", message).detail("TooManyRequests", &cause)
    };
    error.retry_after(seconds)
}
