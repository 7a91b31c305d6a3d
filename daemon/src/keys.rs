//! A role's WireGuard key, and its rotation.
//!
//! A new key is announced first, and used only once the API server shows it. So no key changes while that is down.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use mooring_wireguard::PrivateKey;
use serde::{Deserialize, Serialize};

use crate::store::Store;

#[derive(Serialize, Deserialize)]
struct Key {
    secret: [u8; 32],
    made: SystemTime,
    /// The part of the lifetime that this key gets, so that nodes which started together do not rotate together.
    share: f64,
    /// The request for rotation that was standing when the key was made.
    request: Option<String>,
}

impl Key {
    fn generate(request: Option<String>) -> Self {
        let share = rand::random_range(0.75..1.0);
        Self { secret: PrivateKey::generate().to_bytes(), made: SystemTime::now(), share, request }
    }

    fn public(&self) -> String {
        PrivateKey::from_bytes(self.secret).public_key().to_string()
    }
}

/// The key in use, and the one that is about to replace it. Neither leaves the node.
pub struct Keys {
    store: Store,
    file: &'static str,
    current: Key,
    next: Option<Key>,
    announced: String,
}

impl Keys {
    /// Reads the key from `file`, or makes the first.
    pub fn open(store: &Store, file: &'static str) -> Result<Self> {
        let current = store.load(file)?.unwrap_or_else(|| Key::generate(None));
        store.save(file, &current)?;
        Ok(Self { store: store.clone(), file, announced: current.public(), current, next: None })
    }

    /// The key that devices use.
    pub fn private(&self) -> PrivateKey {
        PrivateKey::from_bytes(self.current.secret)
    }

    /// The public key for the node's status.
    pub fn announced(&self) -> &str {
        &self.announced
    }

    /// Whether the key is too old, or somebody has asked for a new one since it was made.
    pub fn is_due(&self, lifetime: Option<Duration>, request: Option<&String>) -> bool {
        let age = self.current.made.elapsed().unwrap_or_default();
        lifetime.is_some_and(|lifetime| age > lifetime.mul_f64(self.current.share))
            || request.is_some_and(|request| Some(request) != self.current.request.as_ref())
    }

    /// Makes the next key and announces it, unless one is waiting already.
    pub fn propose(&mut self, request: Option<&String>) {
        self.announced = self.next.get_or_insert_with(|| Key::generate(request.cloned())).public();
    }

    /// Switches to the next key if that is the one `published`. Returns whether it did.
    pub fn confirm(&mut self, published: Option<&String>) -> Result<bool> {
        let Some(next) = self.next.take_if(|_| published == Some(&self.announced)) else { return Ok(false) };
        self.current = next;
        tracing::info!(file = self.file, "replaced the key");
        self.store.save(self.file, &self.current).map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_key_is_used_only_once_it_is_published() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path().into()).unwrap();
        let mut keys = Keys::open(&store, "key").unwrap();
        let (first, first_public, request) = (keys.private(), keys.announced().to_owned(), "1".to_owned());
        assert!(!keys.is_due(Some(Duration::from_secs(60)), None) && !keys.is_due(None, None));
        assert!(keys.is_due(Some(Duration::ZERO), None) && keys.is_due(None, Some(&request)));

        keys.propose(Some(&request));
        assert!(!keys.confirm(Some(&first_public)).unwrap());
        assert!(keys.private() == first && Keys::open(&store, "key").unwrap().private() == first);

        assert!(keys.confirm(Some(&keys.announced().to_owned())).unwrap());
        let reopened = Keys::open(&store, "key").unwrap();
        assert!(reopened.private() != first && reopened.private() == keys.private());
        assert!(!reopened.is_due(None, Some(&request)));
    }
}
