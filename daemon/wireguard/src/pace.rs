//! How often a handshake may be started over.

use std::time::{Duration, Instant};

/// Far above a round trip in a virtual network.
const FIRST_WAIT: Duration = Duration::from_millis(150);
/// Short enough that a peer that comes back is found within a second.
const LONGEST_WAIT: Duration = Duration::from_millis(600);
/// A caller that has not asked for this long had its answer.
const NEW_SILENCE: Duration = Duration::from_secs(2);

/// Each new handshake voids the answer to an earlier one, so each gets longer than the last to finish.
#[derive(Default)]
pub struct Pace(Option<(Instant, Duration)>);

impl Pace {
    /// Whether to start a handshake at `now`.
    pub fn admit(&mut self, now: Instant) -> bool {
        let wait = match self.0 {
            Some((started, wait)) if now < started + wait => return false,
            Some((started, wait)) if now < started + NEW_SILENCE => (wait * 2).min(LONGEST_WAIT),
            _ => FIRST_WAIT,
        };
        self.0 = Some((now, wait));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_to_a_limit_and_start_over_after_a_pause() {
        let (start, mut pace) = (Instant::now(), Pace::default());
        let calls = (0..2000).chain(5000..5200).step_by(10);
        let admitted: Vec<_> = calls.filter(|&ms| pace.admit(start + Duration::from_millis(ms))).collect();
        assert_eq!(admitted, [0, 150, 450, 1050, 1650, 5000, 5150]);
    }
}
