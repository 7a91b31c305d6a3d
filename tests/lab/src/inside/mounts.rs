//! Mounts, always in a mount namespace of the lab's own.

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    path::Path,
};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};

const NONE: Option<&str> = None;

/// Mounts a new file system of `kind`.
pub(crate) fn fresh(kind: &str, target: impl AsRef<Path>, options: &str) -> Result<()> {
    let target = target.as_ref();
    fs::create_dir_all(target)?;
    mount(Some(kind), target, Some(kind), MsFlags::empty(), Some(options))
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

/// Shows the file or tree `source` at `target`, which must exist.
pub(crate) fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
        .with_context(|| format!("cannot bind {} on {}", source.display(), target.display()))
}

/// Mounts an empty `/run`, and shows each source at its target in there. A source may be in the old `/run`.
pub(crate) fn new_run(kept: &[(&Path, &str)]) -> Result<()> {
    let sources = kept.iter().map(|(source, _)| File::open(source)).collect::<Result<Vec<_>, _>>()?;
    fresh("tmpfs", "/run", "mode=755")?;
    for (source, (_, target)) in sources.iter().zip(kept) {
        if source.metadata()?.is_dir() {
            fs::create_dir_all(target)?;
        } else {
            crate::process::write(target, "")?;
        }
        bind(format!("/proc/self/fd/{}", source.as_raw_fd()), target)?;
    }
    Ok(())
}

/// Lets mounts propagate between a node and its containers. The tree was private until now, so none can leave the node.
pub(crate) fn share_all() -> Result<()> {
    Ok(mount(NONE, "/", NONE, MsFlags::MS_SHARED | MsFlags::MS_REC, NONE)?)
}
