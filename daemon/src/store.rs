//! The state directory: what the next daemon needs in order to carry on where this one stopped.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use mooring_netns::Netns;
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::statfs::{NSFS_MAGIC, statfs},
};
use serde::{Serialize, de::DeserializeOwned};
use tracing::warn;

/// The names under which the two namespaces are pinned.
pub const ROUTER_NETNS: &str = "netns/router";
pub const NAT_NETNS: &str = "netns/nat";

/// A directory of JSON files, which only root can read.
#[derive(Clone, Debug)]
pub struct Store(PathBuf);

impl Store {
    /// Makes the directory if it is missing.
    pub fn open(path: PathBuf) -> Result<Self> {
        make_private(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self(path))
    }

    /// Where `name` is kept.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Reads a file. One that is damaged counts as missing, since everything here can be learned again.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let bytes = if_present(fs::read(self.path(name))).with_context(|| format!("cannot read the state {name}"))?;
        let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes).inspect_err(|_| warn!(name, "damaged state")).ok();
        Ok(bytes.and_then(parse))
    }

    /// Replaces a file in one step.
    pub fn save(&self, name: &str, value: &impl Serialize) -> Result<()> {
        make_private(&self.0)?;
        replace(&self.path(name), &serde_json::to_vec(value)?, 0o600, || true)
    }

    /// Deletes a file, if it exists.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        if_present(fs::remove_file(self.path(name))).map(drop)
    }

    /// Makes the two namespaces and pins them, so that they outlive every daemon. It needs a privileged container.
    pub fn pin_namespaces(&self) -> Result<()> {
        make_private(&self.path("netns"))?;
        for path in [ROUTER_NETNS, NAT_NETNS].map(|name| self.path(name)).iter().filter(|path| !is_pinned(path)) {
            File::create(path)?;
            Netns::create()?
                .enter(|| mount(Some("/proc/thread-self/ns/net"), path, None::<&str>, MsFlags::MS_BIND, None::<&str>))?
                .with_context(|| format!("cannot pin a namespace at {}", path.display()))?;
        }
        Ok(())
    }

    /// Opens a pinned namespace. If somebody has removed the pin, a new namespace serves until this process ends.
    pub fn namespace(&self, name: &str) -> Result<Netns> {
        if is_pinned(&self.path(name)) {
            return Ok(Netns::open(self.path(name))?);
        }
        warn!(
            name,
            "the namespace is not pinned, so a restart will break connections; delete this pod to pin it again"
        );
        Ok(Netns::create()?)
    }

    /// Lets both namespaces go and deletes every file.
    pub fn clear(&self) -> Result<()> {
        for path in [ROUTER_NETNS, NAT_NETNS].map(|name| self.path(name)).iter().filter(|path| is_pinned(path)) {
            // This unmounts only in our own container. Deleting the file then detaches the node's mount.
            umount2(path, MntFlags::MNT_DETACH)?;
        }
        for entry in fs::read_dir(&self.0)? {
            let path = entry?.path();
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
        }
        Ok(())
    }
}

/// Whether a namespace is mounted at `path`.
pub fn is_pinned(path: &Path) -> bool {
    statfs(path).is_ok_and(|mounted| mounted.filesystem_type() == NSFS_MAGIC)
}

/// Writes a file so that a reader sees all of it or none. `still_wanted` is asked at the last moment.
pub fn replace(path: &Path, content: &[u8], mode: u32, still_wanted: impl Fn() -> bool) -> Result<()> {
    // Neither a sandbox's id nor a network configuration's extension looks like this.
    let draft = path.with_file_name(format!(".{}.mooring-draft", path.file_name().unwrap_or_default().display()));
    let write = || {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        if still_wanted() { fs::rename(&draft, path) } else { fs::remove_file(&draft) }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Turns "no such file" into `None`, and keeps every other error.
pub fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
