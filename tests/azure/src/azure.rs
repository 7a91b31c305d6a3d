//! The simulator's handle: its state, its clock, and what a test can set and see.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
};

use serde_json::Value;
use tokio::{sync::watch, time::Instant};

use crate::{
    Behaviour, Call, Credential, Effect, Entry, Error, Fault, Machine, Policy, access::Access, cloud::Cloud, id::Id,
    identity::Directory, lab, throttle::Throttle,
};

type Hook = Arc<dyn Fn(&Azure, &Call) -> Option<Effect> + Send + Sync>;

#[derive(Default)]
pub(crate) struct State {
    pub cloud: Cloud,
    pub directory: Directory,
    pub access: Access,
    pub throttle: Throttle,
    pub faults: Vec<Fault>,
    pub hook: Option<Hook>,
    pub calls: usize,
    pub log: Vec<Entry>,
    /// When a task will wake to end the next operation.
    alarm: Option<Instant>,
}

struct Shared {
    state: Mutex<State>,
    wiring: watch::Sender<Vec<Machine>>,
    started: Instant,
}

/// A simulated subscription. Clones share it.
///
/// It runs on tokio's clock, so a test that pauses time waits for nothing.
#[derive(Clone)]
pub struct Azure(Arc<Shared>);

impl Default for Azure {
    fn default() -> Self {
        Self::new()
    }
}

impl Azure {
    /// An empty subscription, in which the lab's client secret may do anything.
    pub fn new() -> Self {
        let shared = Shared { state: Mutex::default(), wiring: watch::Sender::default(), started: Instant::now() };
        let azure = Self(Arc::new(shared));
        azure.set_credential(lab::CLIENT_ID, Credential::Secret(lab::CLIENT_SECRET.to_owned()));
        azure
    }

    /// Works on the state as it is now, then publishes the wiring.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.cloud.advance();
        let result = work(&mut state);
        let wiring = state.cloud.wiring();
        self.0.wiring.send_if_modified(|old| std::mem::replace(old, wiring) != *old);

        // The wiring must change when an operation ends, whether or not anyone is polling it.
        let due = state.cloud.next_due();
        if let Some(due) = due.filter(|due| state.alarm != Some(*due))
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            state.alarm = Some(due);
            let shared = Arc::downgrade(&self.0);
            runtime.spawn(async move {
                tokio::time::sleep_until(due).await;
                shared.upgrade().map(|shared| Self(shared).busy())
            });
        }
        result
    }

    pub(crate) fn elapsed(&self) -> std::time::Duration {
        self.0.started.elapsed()
    }

    /// Changes how the simulator behaves from now on.
    pub fn configure(&self, change: impl FnOnce(&mut Behaviour)) {
        self.with(|state| change(&mut state.cloud.behaviour));
    }

    /// The machines and the addresses that work on them, updated at each change.
    pub fn wiring(&self) -> watch::Receiver<Vec<Machine>> {
        self.with(|_| self.0.wiring.subscribe())
    }

    /// The wiring as it is now.
    pub fn machines(&self) -> Vec<Machine> {
        self.wiring().borrow().clone()
    }

    /// Whether an operation is running.
    pub fn busy(&self) -> bool {
        self.with(|state| state.cloud.next_due().is_some())
    }

    /// Ends every running operation now.
    pub fn settle(&self) {
        self.with(|state| state.cloud.hurry(&Id::new("/")).ok());
    }

    /// The controller's requests to Resource Manager, oldest first.
    pub fn log(&self) -> Vec<Entry> {
        self.with(|state| state.log.clone())
    }

    /// Forgets the requests so far.
    pub fn clear_log(&self) {
        self.with(|state| state.log.clear());
    }

    /// Adds a fault. Where several match a request, the oldest strikes.
    pub fn inject(&self, fault: Fault) {
        self.with(|state| state.faults.push(fault));
    }

    /// Removes the faults that have not struck yet, and the hook.
    pub fn clear_faults(&self) {
        self.with(|state| (state.faults, state.hook) = (Vec::new(), None));
    }

    /// Calls `hook` before each of the controller's requests to Resource Manager. It may use the simulator.
    pub fn on_request(&self, hook: impl Fn(&Azure, &Call) -> Option<Effect> + Send + Sync + 'static) {
        self.with(|state| state.hook = Some(Arc::new(hook)));
    }

    /// Gives a client its credential in place of any earlier one. Tokens that it already has stay valid.
    pub fn set_credential(&self, client_id: &str, credential: Credential) {
        self.with(|state| state.directory.register(client_id, credential));
    }

    /// A valid bearer token for the lab's client.
    pub fn token(&self) -> String {
        self.with(|state| state.directory.issue(lab::CLIENT_ID, None))
    }

    /// Makes every token so far count as expired.
    pub fn revoke_tokens(&self) {
        self.with(|state| state.directory.expire_tokens());
    }

    /// Every secret, assertion and token so far, for tests that look for leaks.
    pub fn secrets(&self) -> Vec<String> {
        self.with(|state| state.directory.secrets.iter().cloned().collect())
    }

    /// Assigns a custom role at some scopes. From the first call on, only what a role grants is allowed.
    pub fn assign_role(&self, role: &Value, scopes: &[&str]) -> Result<(), Error> {
        self.with(|state| state.access.assign(role, scopes))
    }

    /// The actions that permitted requests have needed, linked ones included.
    pub fn actions_used(&self) -> BTreeSet<String> {
        self.with(|state| state.access.used.clone())
    }

    /// Adds a deny assignment, which blocks all but reads at and below a scope.
    pub fn deny(&self, scope: &str) {
        self.with(|state| state.access.denied.push(Id::new(scope)));
    }

    /// Assigns a policy to the subscription.
    pub fn forbid(&self, policy: Policy) {
        self.with(|state| state.access.policies.push(policy));
    }

    /// Removes roles, deny assignments and policies, so that everything is allowed, and forgets the actions used.
    pub fn clear_access(&self) {
        self.with(|state| state.access = Access::default());
    }
}
