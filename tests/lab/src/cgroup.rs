//! Control groups for the nodes: the one thing that the kernel does not remove with the lab's namespaces.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::{
    mount::{MntFlags, umount2},
    sched::{CloneFlags, unshare},
    unistd::sync,
};
use serde::{Deserialize, Serialize};

use crate::{inside::mounts, process::wait_for};

const MOUNT: &str = "/sys/fs/cgroup";
/// What kubelet insists on under cgroup v2.
const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

/// The lab's own group in every hierarchy.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Cgroups {
    /// The machine has cgroup v2 alone.
    unified: bool,
    /// Each hierarchy's controllers as `/proc/self/cgroup` lists them, and the lab's directory in it.
    groups: Vec<(String, PathBuf)>,
    /// The controllers that the lab switches on in the v2 root, and off again.
    borrowed: Vec<String>,
}

impl Cgroups {
    /// Chooses directories called `name`, as close below the caller's own groups as can be so that its limits hold.
    pub fn plan(name: &str) -> Result<Self> {
        let mut plan =
            Self { unified: Path::new(MOUNT).join("cgroup.controllers").exists(), groups: vec![], borrowed: vec![] };
        for line in fs::read_to_string("/proc/self/cgroup")?.lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            if plan.unified && !controllers.is_empty() {
                continue;
            }
            let root = plan.mount_point(controllers);
            let own = root.join(path.trim_start_matches('/'));
            // A v2 group that holds processes cannot hand controllers down. In a container, the path may not be there.
            let usable = |dir: &&Path| dir.is_dir() && (!plan.unified || withheld(dir).is_empty());
            let parent = own.ancestors().take_while(|dir| dir.starts_with(&root)).find(usable);
            if let Some(parent) = parent.or(plan.unified.then_some(&root)) {
                plan.borrowed = if plan.unified { withheld(parent) } else { vec![] };
                plan.groups.push((controllers.into(), parent.join(name)));
            }
        }
        Ok(plan)
    }

    /// Makes the lab's groups.
    pub fn create(&self) -> Result<()> {
        switch(Path::new(MOUNT), '+', &self.borrowed)?;
        self.groups.iter().try_for_each(|(_, dir)| {
            self.make(dir)?;
            self.delegate(dir)
        })
    }

    /// Makes the calling process the first of `node`, which sees its own group as the root and its own links in `/sys`.
    pub fn enter(&self, node: &str) -> Result<()> {
        let join = |path: &str| {
            self.groups.iter().try_for_each(|(_, dir)| {
                self.make(&dir.join(path))?;
                set(&dir.join(path).join("cgroup.procs"), "0")
            })
        };
        join(node)?;
        unshare(CloneFlags::CLONE_NEWCGROUP)?;
        join(&format!("{node}/system"))?;
        self.groups.iter().try_for_each(|(_, dir)| self.delegate(&dir.join(node)))?;

        umount2("/sys", MntFlags::MNT_DETACH)?;
        mounts::fresh("sysfs", "/sys", "")?;
        if !self.unified {
            mounts::fresh("tmpfs", MOUNT, "mode=755")?;
        }
        for (controllers, _) in &self.groups {
            let target = self.mount_point(controllers);
            mounts::fresh(if controllers.is_empty() { "cgroup2" } else { "cgroup" }, &target, controllers)?;
            for shared in controllers.split(',').filter(|one| one != controllers) {
                symlink(&target, Path::new(MOUNT).join(shared))?;
            }
        }
        Ok(())
    }

    /// Removes one node's groups. It returns once the node's last process has gone.
    pub fn remove_node(&self, node: &str) -> Result<()> {
        // A container's last process ends only when the disk below its overlay is written out, however long that takes.
        sync();
        wait_for("the node's processes to end", 60, || {
            let mut groups = vec![];
            self.groups.iter().try_for_each(|(_, dir)| list_groups(&dir.join(node), &mut groups))?;
            // runc freezes a group to signal it, and may have been killed before the thaw. Under v1, frozen tasks cannot die.
            let freezers = groups.iter().map(|dir| dir.join("freezer.state"));
            freezers.filter(|file| file.exists()).try_for_each(|file| set(&file, "THAWED"))?;
            groups
                .iter()
                .try_for_each(|dir| fs::remove_dir(dir).with_context(|| format!("cannot remove {}", dir.display())))
        })
    }

    /// Removes all of the lab's groups.
    pub fn remove(&self) -> Result<()> {
        self.remove_node("")?;
        // The kernel refuses while another group, such as a second lab's, has come to use them.
        if let Err(error) = switch(Path::new(MOUNT), '-', &self.borrowed) {
            eprintln!("Some cgroup controllers stay on: {error:#}");
        }
        Ok(())
    }

    fn mount_point(&self, controllers: &str) -> PathBuf {
        Path::new(MOUNT).join(match controllers {
            "" if self.unified => "",
            "" => "unified",
            named => named.trim_start_matches("name="),
        })
    }

    fn make(&self, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir).with_context(|| format!("cannot make the cgroup {}", dir.display()))?;
        // A new v1 cpuset has no processors and takes no process.
        for file in ["cpuset.cpus", "cpuset.mems"].iter().filter(|file| !self.unified && dir.join(file).exists()) {
            set(&dir.join(file), &fs::read_to_string(dir.join("..").join(file))?)?;
        }
        Ok(())
    }

    fn delegate(&self, dir: &Path) -> Result<()> {
        if self.unified { switch(dir, '+', &withheld(dir)) } else { Ok(()) }
    }
}

/// The controllers that kubelet needs and that the v2 group `dir` does not hand down.
fn withheld(dir: &Path) -> Vec<String> {
    let enabled = fs::read_to_string(dir.join("cgroup.subtree_control")).unwrap_or_default();
    CONTROLLERS.into_iter().filter(|name| !enabled.split_whitespace().any(|on| on == *name)).map(Into::into).collect()
}

fn switch(dir: &Path, sign: char, controllers: &[String]) -> Result<()> {
    controllers.iter().try_for_each(|name| set(&dir.join("cgroup.subtree_control"), &format!("{sign}{name}")))
}

fn set(file: &Path, value: &str) -> Result<()> {
    fs::write(file, value).with_context(|| format!("cannot write {value:?} to {}", file.display()))
}

/// Adds the groups below `dir`, and then `dir` itself.
fn list_groups(dir: &Path, groups: &mut Vec<PathBuf>) -> Result<()> {
    if !dir.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            list_groups(&entry.path(), groups)?;
        }
    }
    groups.push(dir.into());
    Ok(())
}
