//! Large values that many pods have in common. Each is in memory once, and has a number by which the router's sets know it.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, Mutex, Weak},
};

use serde::{Serialize, Serializer};

use crate::router::next_id;

/// A value from a [`Pool`].
#[derive(Debug)]
pub struct Shared<T> {
    /// No other living value of its pool has it.
    pub number: u16,
    value: Arc<T>,
}

/// The values that are in use, and the last number given.
pub struct Pool<T>(Mutex<(BTreeMap<u16, Weak<T>>, u16)>);

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self(Mutex::new((BTreeMap::new(), 0)))
    }

    /// The value that `is` what `key` describes. If none is in use, `make` makes it.
    pub fn share<K>(&self, key: K, is: impl Fn(&T, &K) -> bool, make: impl FnOnce(K) -> T) -> Shared<T> {
        let (living, last) = &mut *self.0.lock().expect("a panic ends the process");
        living.retain(|_, value| value.strong_count() > 0);
        let mut known =
            living.iter().filter_map(|(number, value)| Some(Shared { number: *number, value: value.upgrade()? }));
        known.find(|known| is(known, &key)).unwrap_or_else(|| {
            let number = next_id(last, |number| living.contains_key(&number)).expect("a node has far fewer pods");
            let value = Arc::new(make(key));
            living.insert(number, Arc::downgrade(&value));
            Shared { number, value }
        })
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self { number: self.number, value: self.value.clone() }
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}
