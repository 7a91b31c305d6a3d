//! When to probe one tunnel, and what silence means. It has no clock and no sockets.
//!
//! A path is one grant through one tunnel. Silence is counted in probes and not in time, so a stall of this process
//! accuses nobody.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    net::Ipv4Addr,
    time::Duration,
};

/// Between probes of a busy worker: 300 of them stay under the 5,000 a second that a gateway node accepts.
const FAST: Duration = Duration::from_millis(62);
/// Between probes of an idle worker.
const IDLE: Duration = Duration::from_secs(1);
/// Between probes of a path that is known to be silent.
const SILENT: Duration = Duration::from_millis(240);
/// Each grant is probed at least this often, since a node can lose one and keep the others.
const EACH_GRANT: Duration = Duration::from_secs(5);

/// With [`FAST`], this notices a fault after 186 to 248 ms.
const SUSPECT_MISSES: u32 = 3;
const DEAD_AFTER: Duration = Duration::from_secs(10);
const DEAD_MISSES: u32 = 20;

/// A path is held out while it has fallen silent this often within the window.
const FLAPS: usize = 3;
const FLAP_WINDOW: Duration = Duration::from_secs(30);

/// An answer that says "too many probes" stretches the intervals, and any other shrinks them a little. They settle where
/// a few answers in a hundred say so. Long intervals shrink faster, which keeps workers' shares alike.
const STRETCH: f64 = 1.25;
const SHRINK: f64 = 0.0005;
const MAX_STRETCH: f64 = 64.0;

/// What is known of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Healthy,
    /// The previous daemon used it, and this one has not heard yet.
    Presumed,
    /// It answers now, but has often not.
    Flapping,
    /// It has missed some probes, or has never answered.
    Suspect,
    Dead,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Healthy, Self::Presumed, Self::Flapping, Self::Suspect, Self::Dead];

    /// As users see it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether the last probes were answered.
    pub fn answers(self) -> bool {
        matches!(self, Self::Healthy | Self::Flapping)
    }
}

struct Path {
    state: State,
    sent: Option<Duration>,
    /// Probes since the last answer, and when the first of them went.
    missed: u32,
    since: Duration,
    lapses: VecDeque<Duration>,
}

/// The paths through one tunnel. Times count from any fixed moment.
pub struct Health {
    paths: BTreeMap<Ipv4Addr, Path>,
    round: Option<Duration>,
    /// Rounds since any path answered.
    missed: u32,
    stretch: f64,
    changed: bool,
}

impl Default for Health {
    fn default() -> Self {
        Self { paths: BTreeMap::new(), round: None, missed: 0, stretch: 1.0, changed: false }
    }
}

impl Health {
    /// Follows exactly these grants. New ones begin in `state`, and are probed at once.
    pub fn follow(&mut self, grants: &BTreeSet<Ipv4Addr>, state: State) {
        self.paths.retain(|grant, _| grants.contains(grant));
        for grant in grants {
            self.paths.entry(*grant).or_insert_with(|| {
                self.round = None;
                Path { state, sent: None, missed: 0, since: Duration::ZERO, lapses: VecDeque::new() }
            });
        }
        self.changed = true;
    }

    /// When [`Self::round`] should be called next.
    pub fn due(&self, busy: bool) -> Duration {
        let settled = if busy { FAST } else { IDLE }.mul_f64(self.stretch);
        let unanswered = self.paths.values().filter(|path| path.missed > 0);
        let retries = unanswered.map(|path| if path.state == State::Dead { SILENT } else { FAST });
        self.round.map_or(Duration::ZERO, |last| last + retries.fold(settled, Duration::min))
    }

    /// Judges the probes so far, and returns the grants to probe now.
    pub fn round(&mut self, now: Duration) -> Vec<Ipv4Addr> {
        let tunnel_silent = self.is_silent();
        let lead = self.paths.iter().min_by_key(|(_, path)| (path.missed, path.sent)).map(|(grant, _)| *grant);
        let mut probes = Vec::new();
        for (grant, path) in &mut self.paths {
            let before = path.state;
            path.judge(now, tunnel_silent);
            self.changed |= path.state != before;
            let interval = match (path.state, path.missed) {
                // The lead alone finds out when a dead node is back.
                (State::Dead, _) if tunnel_silent => EACH_GRANT,
                (State::Suspect | State::Dead, SUSPECT_MISSES..) => SILENT,
                (State::Healthy | State::Flapping, 0) => EACH_GRANT.mul_f64(self.stretch),
                _ => Duration::ZERO,
            };
            if Some(*grant) == lead || path.sent.is_none_or(|sent| now >= sent + interval) {
                if path.missed == 0 {
                    path.since = now;
                }
                path.missed = path.missed.saturating_add(1);
                path.sent = Some(now);
                probes.push(*grant);
            }
        }
        self.round = Some(now);
        self.missed = self.missed.saturating_add(1);
        probes
    }

    /// Takes in an answer. `crowded` says that the node gets too many probes.
    pub fn answer(&mut self, now: Duration, grant: Ipv4Addr, crowded: bool) {
        let Some(path) = self.paths.get_mut(&grant) else { return };
        (self.missed, path.missed) = (0, 0);
        self.stretch =
            (self.stretch * if crowded { STRETCH } else { 1.0 - SHRINK * self.stretch }).clamp(1.0, MAX_STRETCH);
        let state = path.answering(now);
        self.changed |= mem::replace(&mut path.state, state) != state;
    }

    /// How long the probe of `grant` has been under way, if only one is. An answer does not say which it is for.
    pub fn under_way(&self, now: Duration, grant: Ipv4Addr) -> Option<Duration> {
        now.checked_sub(self.paths.get(&grant).filter(|path| path.missed == 1)?.sent?)
    }

    /// Whether nothing comes back through the tunnel, as when the far end has lost its session.
    pub fn is_silent(&self) -> bool {
        self.missed >= SUSPECT_MISSES
    }

    /// Whether a state has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        mem::take(&mut self.changed)
    }

    /// Each grant's state.
    pub fn states(&self) -> impl Iterator<Item = (Ipv4Addr, State)> {
        self.paths.iter().map(|(grant, path)| (*grant, path.state))
    }
}

impl Path {
    fn judge(&mut self, now: Duration, tunnel_silent: bool) {
        if self.missed >= DEAD_MISSES && now >= self.since + DEAD_AFTER {
            self.state = State::Dead;
        } else if tunnel_silent || self.missed >= SUSPECT_MISSES {
            if self.state.answers() {
                self.lapses.push_front(now);
                self.lapses.truncate(FLAPS);
            }
            self.state = State::Suspect;
        }
    }

    fn answering(&self, now: Duration) -> State {
        let flapping = self.lapses.get(FLAPS - 1).is_some_and(|oldest| now < *oldest + FLAP_WINDOW);
        if flapping { State::Flapping } else { State::Healthy }
    }
}

#[cfg(test)]
mod tests;
