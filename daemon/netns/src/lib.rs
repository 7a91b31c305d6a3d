//! Network namespaces as owned descriptors.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
};

use nix::sched::{CloneFlags, setns, unshare};

const OWN: &str = "/proc/thread-self/ns/net";

/// A network namespace, which lives at least as long as this value.
#[derive(Debug)]
pub struct Netns(File);

impl Netns {
    /// The calling thread's namespace.
    pub fn current() -> io::Result<Self> {
        Self::open(OWN)
    }

    /// The namespace that is pinned at `path`.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    /// A new namespace, with no link but a loopback that is down.
    pub fn create() -> io::Result<Self> {
        let _home = Home(Self::current()?);
        unshare(CloneFlags::CLONE_NEWNET)?;
        Self::current()
    }

    /// Runs `work` inside the namespace. Sockets, threads and processes that it makes stay there.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let _home = Home(Self::current()?);
        setns(&self.0, CloneFlags::CLONE_NEWNET)?;
        Ok(work())
    }

    /// A number that no other living namespace has.
    pub fn id(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.ino())
    }

    /// A second handle to the same namespace.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }
}

impl AsFd for Netns {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Takes the thread back to where it was, also when it unwinds.
struct Home(Netns);

impl Drop for Home {
    fn drop(&mut self) {
        // A thread that stayed behind would configure somebody else's network from then on.
        if let Err(error) = setns(&self.0, CloneFlags::CLONE_NEWNET) {
            eprintln!("cannot return to the thread's own network namespace: {error}");
            std::process::abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn here() -> u64 {
        Netns::current().unwrap().id().unwrap()
    }

    #[test]
    fn a_thread_is_inside_only_for_the_closure_even_if_that_panics() {
        let home = here();
        let other = Netns::create().unwrap();
        assert_ne!(other.id().unwrap(), home);
        assert_eq!(other.enter(here).unwrap(), other.id().unwrap());
        assert!(std::panic::catch_unwind(|| other.enter(|| panic!("inside"))).is_err());
        assert_eq!(here(), home);
    }
}
