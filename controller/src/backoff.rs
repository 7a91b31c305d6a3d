//! Waits that grow with each failure.

use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_secs(2);
/// Short enough that a fixed permission is noticed while someone still watches.
const LONGEST: Duration = Duration::from_secs(120);

/// When something that has failed may be tried again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    /// Records a failure and returns when to try again. The jitter keeps pools and replicas from falling into step.
    pub fn fail(&mut self) -> Instant {
        let wait = FIRST.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        *self.until.insert(Instant::now() + wait.mul_f64(rand::random_range(0.5..1.0)))
    }

    /// The end of the present wait, if there is one.
    pub fn pending(&self) -> Option<Instant> {
        self.until.filter(|until| *until > Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn waits_double_up_to_a_limit_and_differ() {
        let mut backoff = Backoff::default();
        let waits: Vec<_> = (0..50).map(|_| backoff.fail() - Instant::now()).collect();
        assert!(waits[0] <= FIRST && waits[3] >= FIRST * 4);
        assert!(waits[6..].iter().all(|wait| (LONGEST / 2..=LONGEST).contains(wait)));
        assert!(waits[6..].iter().collect::<BTreeSet<_>>().len() > 40);
    }
}
