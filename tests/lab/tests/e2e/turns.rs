//! Decides which tests run when. The runner would go by name, and so let each exclusive test break up the shared ones.

use std::{
    env,
    sync::{Condvar, Mutex},
};

/// Shared tests mostly wait for Azure's operations, which the controller batches.
const SIDE_BY_SIDE: usize = 12;

/// Has the runner start every test at once, so that all of them queue here. `--test-threads` still overrides it.
#[used]
#[unsafe(link_section = ".init_array")]
static START_ALL: extern "C" fn() = {
    extern "C" fn start_all() {
        // SAFETY: this runs before `main`, when there is one thread.
        unsafe { env::set_var("RUST_TEST_THREADS", "256") };
    }
    start_all
};

struct Queue {
    /// Shared tests that wait or run.
    shared: usize,
    running: usize,
    exclusive: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { shared: 0, running: 0, exclusive: false });
static CHANGED: Condvar = Condvar::new();

/// The right to use the shared lab.
pub enum Turn {
    Shared,
    Exclusive,
}

impl Turn {
    /// Waits for room beside other shared tests.
    pub fn shared() -> Self {
        let mut queue = QUEUE.lock().unwrap();
        queue.shared += 1;
        CHANGED.wait_while(queue, |queue| queue.exclusive || queue.running == SIDE_BY_SIDE).unwrap().running += 1;
        Self::Shared
    }

    /// Waits until no shared test is left and the lab is free.
    pub fn exclusive() -> Self {
        let queue = QUEUE.lock().unwrap();
        CHANGED.wait_while(queue, |queue| queue.exclusive || queue.shared > 0).unwrap().exclusive = true;
        Self::Exclusive
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut queue = QUEUE.lock().unwrap();
        match self {
            Self::Shared => (queue.shared, queue.running) = (queue.shared - 1, queue.running - 1),
            Self::Exclusive => queue.exclusive = false,
        }
        CHANGED.notify_all();
    }
}
