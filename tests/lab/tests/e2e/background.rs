//! Traffic that goes on while a test does something else.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Result;
use mooring_lab::Pod;

/// A loop on a thread in a pod's network namespace. Dropping it ends the loop too.
pub struct Background<T> {
    running: mpsc::Sender<()>,
    thread: JoinHandle<Result<T>>,
}

impl<T: Send + 'static> Background<T> {
    /// Starts `work`. Its argument waits for `pause`, and then says whether to go round again.
    pub fn start(
        pod: &Pod,
        pause: Duration,
        work: impl FnOnce(&dyn Fn() -> bool) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let (netns, (running, stopped)) = (pod.netns.try_clone()?, mpsc::channel());
        let again = move || stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
        Ok(Self { running, thread: thread::spawn(move || netns.enter(|| work(&again))?) })
    }

    /// Ends the loop, and returns what the work came to.
    pub fn finish(self) -> Result<T> {
        drop(self.running);
        self.thread.join().expect("it does not panic")
    }
}
