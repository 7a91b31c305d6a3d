//! Keeps the plan current. A worker's change costs the same however many workers there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use super::plan::{Addresses, Change, Plan};
use crate::cluster::{Update, objects::Worker};

pub struct Planner {
    plan: Plan,
    /// The public key and the name of each worker in the plan.
    keys: BTreeSet<(String, String)>,
    /// What has been heard of workers since the plan last advanced.
    heard: BTreeMap<String, Option<Arc<Worker>>>,
    listed: bool,
}

impl Planner {
    /// Goes on from the plan of the previous daemon.
    pub fn new(plan: Plan) -> Self {
        let keys = plan.workers.iter().map(|(name, worker)| (worker.public_key.clone(), name.clone())).collect();
        Self { plan, keys, heard: BTreeMap::new(), listed: false }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Whether it has heard of every worker.
    pub fn is_listed(&self) -> bool {
        self.listed
    }

    /// Notes an update for the next [`Self::advance`].
    pub fn hear(&mut self, update: Update<String, Arc<Worker>>) {
        match update {
            Update::One(name, worker) => _ = self.heard.insert(name, worker),
            Update::All(workers) => {
                self.heard = self.plan.workers.keys().map(|name| (name.clone(), None)).collect();
                self.heard.extend(workers.into_iter().map(|(name, worker)| (name, Some(worker))));
                self.listed = true;
            }
        }
    }

    /// Takes in what it has heard, and `addresses` once the workers are listed. Returns what that has changed.
    pub fn advance(&mut self, addresses: Option<Arc<Addresses>>) -> Option<Change> {
        let (Plan { addresses: old, workers }, mut heard) = (&self.plan, mem::take(&mut self.heard));
        let addresses = addresses.filter(|new| self.listed && new != old);
        heard.retain(|name, worker| workers.get(name) != worker.as_ref());
        if heard.is_empty() && addresses.is_none() {
            return None;
        }
        let edited = heard.iter().flat_map(|(name, worker)| workers.get(name).into_iter().chain(worker));
        let moved = addresses.iter().flat_map(|new| workers.values().filter(|worker| old.differ_for(new, worker)));
        // Workers that report one key are one peer, so they change together.
        let keys = edited.chain(moved).map(|worker| worker.public_key.clone()).collect();
        let before = self.part(&keys);
        heard.into_iter().for_each(|(name, worker)| self.set(name, worker));
        if let Some(addresses) = addresses {
            self.plan.addresses = addresses;
        }
        Some(Change { before, after: self.part(&keys) })
    }

    fn set(&mut self, name: String, worker: Option<Arc<Worker>>) {
        if let Some(old) = self.plan.workers.remove(&name) {
            self.keys.remove(&(old.public_key.clone(), name.clone()));
        }
        if let Some(worker) = worker {
            self.keys.insert((worker.public_key.clone(), name.clone()));
            self.plan.workers.insert(name, worker);
        }
    }

    /// The plan for the workers that have one of `keys`.
    fn part(&self, keys: &BTreeSet<String>) -> Plan {
        let holders = keys
            .iter()
            .flat_map(|key| self.keys.range((key.clone(), String::new())..).take_while(move |(each, _)| each == key));
        let workers = holders.map(|(_, name)| (name.clone(), self.plan.workers[name].clone()));
        Plan { addresses: self.plan.addresses.clone(), workers: workers.collect() }
    }
}
