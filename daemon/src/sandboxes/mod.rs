//! The attached sandboxes. State belongs to a sandbox, never to a pod's name or address, since those are used again.

mod admit;
mod cache;
mod keeper;
mod record;
pub mod server;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    net::Ipv4Addr,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result};
use mooring_cni::{SANDBOXES, Sandbox, SandboxId};
use tokio::{
    sync::{Semaphore, watch},
    task::block_in_place,
};

use self::{
    cache::Cache,
    keeper::{Keeper, Progress},
    record::Record,
};
use crate::{
    cluster::objects::OptedIn,
    node::Node,
    pod,
    router::{LinkId, Router, next_id},
    store::Store,
};

/// How many sandboxes are worked on at once. Each takes a thread, and often an `nft` process.
const TURNS: u32 = 4;

/// How often to look for annotated pods that the plugin missed.
const SEARCH: Duration = Duration::from_millis(250);

/// Every attached sandbox of the node.
pub struct Sandboxes {
    node: Arc<Node>,
    router: Arc<Router>,
    records: Store,
    turns: Semaphore,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    attached: BTreeMap<SandboxId, Handle>,
    /// Sandboxes that have ended, for as long as the runtime's cache may still list them.
    ended: BTreeSet<SandboxId>,
    last_link: u16,
}

#[derive(Clone)]
struct Handle {
    link: LinkId,
    netns_id: u64,
    address: Ipv4Addr,
    progress: Progress,
    leave: watch::Sender<bool>,
}

impl Handle {
    async fn remove(mut self) {
        self.leave.send_replace(true);
        while self.progress.changed().await.is_ok() {}
    }
}

impl Sandboxes {
    /// Takes over the previous daemon's sandboxes, and tells `router` of them. They are not looked at until [`Self::resume`].
    pub fn open(node: Arc<Node>, router: Arc<Router>) -> Result<(Arc<Self>, Vec<Record>)> {
        let records = Store::open(node.store.path(SANDBOXES))?;
        let mut inherited = Vec::new();
        for entry in fs::read_dir(records.path(""))? {
            if let Ok(id) = SandboxId::try_from(entry?.file_name().to_string_lossy().into_owned()) {
                inherited.extend(records.load::<Record>(id.as_str())?);
            }
        }
        router.links.send_replace(inherited.iter().map(|record| (record.link, record.pod_link())).collect());
        let index = Index {
            last_link: inherited.iter().map(|record| record.link.0).max().unwrap_or_default(),
            ..Index::default()
        };
        Ok((
            Arc::new(Self { node, router, records, turns: Semaphore::new(TURNS as usize), index: index.into() }),
            inherited,
        ))
    }

    /// Starts to keep the inherited sandboxes.
    pub fn resume(self: &Arc<Self>, inherited: Vec<Record>) {
        inherited.into_iter().for_each(|record| drop(self.keep(&mut self.index(), record, false)));
    }

    /// Waits for work in progress, and allows no more.
    pub async fn stop(&self) {
        let _all = self.turns.acquire_many(TURNS).await;
        self.turns.close();
    }

    /// Attaches running pods that have the annotation and were missed. `cache` is libcni's directory of results.
    pub async fn search(self: Arc<Self>, cache: PathBuf) {
        let (mut cache, mut pods) = (Cache::new(cache), self.node.cluster.pods.clone());
        loop {
            let opted_in: BTreeMap<_, _> = pods
                .borrow_and_update()
                .iter()
                .flatten()
                .filter_map(|(uid, pod)| Some((uid.clone(), pod.opted_in()?.clone())))
                .collect();
            if !opted_in.is_empty() || !self.index().ended.is_empty() {
                let outcome = self.adopt(&mut cache, &opted_in).await;
                self.node.report.outcome("running pods", outcome);
            }
            let _ = tokio::time::timeout(SEARCH, pods.changed()).await;
        }
    }

    async fn adopt(self: &Arc<Self>, cache: &mut Cache, opted_in: &BTreeMap<String, Arc<OptedIn>>) -> Result<()> {
        let mut missed = block_in_place(|| cache.sandboxes())?;
        {
            let (listed, mut index): (BTreeSet<_>, _) =
                (missed.iter().map(|sandbox| sandbox.id.clone()).collect(), self.index());
            index.ended.retain(|id| listed.contains(id));
            missed.retain(|sandbox| !index.attached.contains_key(&sandbox.id) && !index.ended.contains(&sandbox.id));
        }
        let mut outcome = Ok(());
        for (pod, sandbox) in missed.into_iter().filter_map(|sandbox| Some((opted_in.get(&sandbox.pod_uid)?, sandbox)))
        {
            let attached = self.attach(sandbox, pod.clone(), true).await;
            outcome = outcome
                .and(attached.map(drop).with_context(|| format!("cannot attach {}/{}", pod.namespace, pod.name)));
        }
        outcome
    }

    /// Starts to keep a sandbox, unless that is being done. Returns `None` if it has gone, or if the cluster is unknown.
    async fn attach(self: &Arc<Self>, sandbox: Sandbox, pod: Arc<OptedIn>, late: bool) -> Result<Option<Handle>> {
        let Some(netns) = record::open_netns(&self.node, &sandbox)? else { return Ok(None) };
        let Some(address) = block_in_place(|| pod::address(&netns, &sandbox.interface))? else { return Ok(None) };
        let (netns_id, cluster) = (netns.id()?, &self.node.cluster);
        let routing = cluster.gateways.borrow().as_ref().map(record::blocked);
        let Some(routing) = routing.filter(|_| cluster.policies.borrow().is_some()) else { return Ok(None) };
        loop {
            // Whatever has this id, namespace or address and is not this very sandbox has missed its DEL.
            let stale = {
                let mut index = self.index();
                let same = |old: &&Handle| (old.netns_id, old.address) == (netns_id, address) && !*old.leave.borrow();
                if let Some(known) = index.attached.get(&sandbox.id).filter(same) {
                    return Ok(Some(known.clone()));
                }
                let clashes = |(id, old): &(&SandboxId, &Handle)| {
                    **id == sandbox.id || old.netns_id == netns_id || old.address == address
                };
                let Some((id, stale)) = index.attached.iter().find(clashes).map(|(id, old)| (id.clone(), old.clone()))
                else {
                    let taken: BTreeSet<_> = index.attached.values().map(|handle| handle.link.0).collect();
                    let link =
                        LinkId(next_id(&mut index.last_link, |id| taken.contains(&id)).context("no link id is free")?);
                    index.ended.remove(&sandbox.id);
                    let clients = (!late).then(BTreeSet::new);
                    let mut record = Record { sandbox, netns_id, link, address, pod, routing, allowed: None, clients };
                    record.update(cluster, true);
                    return Ok(Some(self.keep(&mut index, record, late)));
                };
                index.ended.insert(id);
                stale
            };
            stale.remove().await;
        }
    }

    fn keep(self: &Arc<Self>, index: &mut Index, record: Record, late: bool) -> Handle {
        let ((progress_sender, progress), (leave, leave_receiver)) = (watch::channel(None), watch::channel(false));
        let handle = Handle { link: record.link, netns_id: record.netns_id, address: record.address, progress, leave };
        index.attached.insert(record.sandbox.id.clone(), handle.clone());
        tokio::spawn(
            Keeper { all: self.clone(), record, late, progress: progress_sender, leave: leave_receiver }.run(),
        );
        handle
    }

    /// Removes the sandboxes of which `ended` says so.
    async fn remove(&self, ended: impl Fn(&SandboxId) -> bool) {
        let handles: Vec<_> = {
            let index = &mut *self.index();
            let chosen = || index.attached.iter().filter(|(id, _)| ended(id));
            index.ended.extend(chosen().map(|(id, _)| id.clone()));
            chosen().map(|(_, handle)| handle.clone()).collect()
        };
        futures::future::join_all(handles.into_iter().map(Handle::remove)).await;
    }

    fn forget(&self, id: &SandboxId) {
        self.index().attached.remove(id);
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().expect("a panic ends the process")
    }
}
