//! Folds a watch into a map that notifies only when something of interest has changed.

use std::{collections::BTreeMap, fmt::Debug, mem, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Resource,
    runtime::watcher::{Config, Event, watcher},
};
use mooring_crds::WATCH_SECONDS;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::{info, warn};

/// Objects of one kind. It holds `None` until they have all been listed, so that "missing" always means "gone".
pub type Source<K, V> = watch::Receiver<Option<BTreeMap<K, V>>>;

/// Few whole objects are in memory at a time.
const PAGE: u32 = 100;

/// What a watch has to tell. The first is always [`Self::All`].
pub enum Update<K, V> {
    /// Every object of interest.
    All(BTreeMap<K, V>),
    /// An object that was written, or `None` if it is gone or of no interest.
    One(K, Option<V>),
}

/// Follows `api` while the result has a receiver. `read` gives an object's key, and its value if it is of interest.
pub fn follow<O, K, V>(api: Api<O>, config: Config, read: fn(O) -> (K, Option<V>)) -> Source<K, V>
where
    O: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    K: Ord + Send + Sync + 'static,
    V: PartialEq + Send + Sync + 'static,
{
    let (sender, receiver) = watch::channel(None);
    tokio::spawn(async move {
        let fold = |update| match update {
            Update::All(all) => publish(&sender, Some(all)),
            Update::One(key, value) => {
                sender.send_if_modified(|known| known.as_mut().is_some_and(|known| set(known, key, value)));
            }
        };
        tokio::select! {
            () = sender.closed() => {}
            () = updates(api, config, read, fold) => {}
        }
    });
    receiver
}

/// Tells whether that has changed `known`.
fn set<K: Ord, V: PartialEq>(known: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> bool {
    let changed = known.get(&key) != value.as_ref();
    match value {
        Some(value) => known.insert(key, value),
        None => known.remove(&key),
    };
    changed
}

/// Passes each update of `api` to `tell`, without end.
pub async fn updates<O, K: Ord, V>(
    api: Api<O>,
    config: Config,
    read: fn(O) -> (K, Option<V>),
    mut tell: impl FnMut(Update<K, V>),
) where
    O: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut events = watcher(api, config.page_size(PAGE).timeout(WATCH_SECONDS)).boxed();
    let (mut listed, mut failing) = (BTreeMap::new(), false);
    while let Some(event) = events.next().await {
        let update = match event {
            Err(error) => {
                if !mem::replace(&mut failing, true) {
                    warn!(kind = %O::kind(&()), %error, "cannot watch; keeping what is known");
                }
                tokio::time::sleep(Duration::from_millis(rand::random_range(500..2500))).await;
                continue;
            }
            Ok(Event::Init) => {
                listed.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                let (key, value) = read(object);
                listed.extend(value.map(|value| (key, value)));
                continue;
            }
            Ok(Event::InitDone) => Update::All(mem::take(&mut listed)),
            Ok(Event::Apply(object)) => {
                let (key, value) = read(object);
                Update::One(key, value)
            }
            Ok(Event::Delete(object)) => Update::One(read(object).0, None),
        };
        if mem::take(&mut failing) {
            info!(kind = %O::kind(&()), "watching again");
        }
        tell(update);
    }
}

/// Sends `value` unless the channel holds it already.
pub fn publish<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|held| {
        let changed = *held != value;
        *held = value;
        changed
    });
}
