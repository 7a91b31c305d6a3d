//! Lists scale sets, for gateways whose pool no node reveals.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{document, names::POOL_TAG, observe::is_windows};
use crate::{
    azure::{Azure, ResourceId},
    problem::{Problem, Reason},
    world::World,
};

const INTERVAL: Duration = Duration::from_secs(30);

/// A scale set that exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    /// Its id.
    pub id: ResourceId,
    /// The node pool that its tag names.
    pub nodepool: Option<String>,
    /// Whether it runs Windows.
    pub windows: bool,
}

/// Keeps the world's directory current for as long as some gateway needs it.
pub async fn run(world: &World, azure: &Azure) {
    let mut changes = world.subscribe();
    let (mut listed, mut due) = (None, Instant::now());
    loop {
        let search = world.search();
        if search != listed || Instant::now() >= due {
            let directory = match &search {
                Some((groups, names)) => Some(list(azure, groups, names).await),
                None => None,
            };
            world.set_directory(directory);
            (listed, due) = (search, Instant::now() + INTERVAL);
        }
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep_until(due) => {}
        }
    }
}

/// Lists `groups`, which hold nodes, and those that are only known by `names`.
async fn list(azure: &Azure, groups: &[ResourceId], names: &[String]) -> Result<Vec<Listed>, Problem> {
    let configured = azure.config()?.group.clone();
    let named = names.iter().filter_map(|name| ResourceId::of_group(configured.subscription(), name).ok());
    let mut groups: Vec<_> = groups.iter().cloned().chain(named).chain([configured.clone()]).collect();
    groups.sort();
    groups.dedup();
    let mut found = Vec::new();
    for group in groups {
        found.extend(scale_sets(azure, &group).await?);
    }
    Ok(found)
}

/// The scale sets in one resource group.
pub async fn scale_sets(azure: &Azure, group: &ResourceId) -> Result<Vec<Listed>, Problem> {
    let sets = match azure.list(&group.child("providers/Microsoft.Compute/virtualMachineScaleSets")).await {
        // Mooring could not use a pool in a group that it may not read.
        Err(problem) if problem.reason == Reason::PermissionMissing => None,
        other => other?,
    };
    let listed = sets.into_iter().flatten().map(|set| {
        let windows = is_windows(&set["properties"]["virtualMachineProfile"]);
        Ok(Listed { id: document::id(&set)?, nodepool: document::tags(&set).remove(POOL_TAG), windows })
    });
    listed.collect()
}
