//! A set of objects that need looking at, and the loop that works it off.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt::Display,
    sync::Mutex,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::Notify, time::sleep_until};

use crate::backoff::Backoff;

/// Enough to hide the API server's latency, and few enough not to crowd out its other clients.
const AT_ONCE: usize = 16;

/// Keys in the order in which they were first marked, each once.
pub struct Queue<K> {
    waiting: Mutex<(VecDeque<K>, BTreeSet<K>)>,
    marked: Notify,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self { waiting: Mutex::new((VecDeque::new(), BTreeSet::new())), marked: Notify::new() }
    }
}

impl<K: Ord + Clone + Display> Queue<K> {
    /// Marks keys.
    pub fn extend(&self, keys: impl IntoIterator<Item = K>) {
        let (order, members) = &mut *self.waiting.lock().expect("a panic ends the process");
        order.extend(keys.into_iter().filter(|key| members.insert(key.clone())));
        self.marked.notify_one();
    }

    fn take(&self, running: &BTreeSet<K>) -> Option<K> {
        let (order, members) = &mut *self.waiting.lock().expect("a panic ends the process");
        members.take(&order.remove(order.iter().position(|key| !running.contains(key))?)?)
    }

    /// Calls `work` for each marked key, never twice at once for one key, and again after a failure. It never returns.
    pub async fn serve<F: Future<Output = anyhow::Result<()>>>(&self, work: impl Fn(K) -> F) {
        let (mut running, mut jobs) = (BTreeSet::new(), FuturesUnordered::new());
        let (mut failing, mut retries) = (BTreeMap::<K, Backoff>::new(), FuturesUnordered::new());
        loop {
            while let Some(key) = (running.len() < AT_ONCE).then(|| self.take(&running)).flatten() {
                running.insert(key.clone());
                let job = work(key.clone());
                jobs.push(async move { (key, job.await) });
            }
            tokio::select! {
                () = self.marked.notified() => {}
                Some(key) = retries.next() => self.extend([key]),
                Some((key, result)) = jobs.next() => {
                    running.remove(&key);
                    let Err(error) = result else {
                        failing.remove(&key);
                        continue;
                    };
                    let backoff = failing.entry(key.clone()).or_default();
                    if backoff.pending().is_none() {
                        tracing::warn!("{key}: {error:#}");
                        let until = backoff.fail();
                        retries.push(async move { sleep_until(until).await; key });
                    }
                }
            }
            // Work that never has to wait must still let the Lease be renewed.
            tokio::task::coop::consume_budget().await;
        }
    }
}
