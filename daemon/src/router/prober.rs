//! Sends the probes that [`Health`] asks for, and publishes what it concludes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    net::Ipv4Addr,
    os::unix::fs::FileExt,
    sync::Weak,
    time::Duration,
};

use anyhow::Result;
use mooring_netns::Netns;
use mooring_wireguard::{Device, Peer};
use socket2::SockRef;
use tokio::{
    net::UdpSocket,
    sync::watch,
    task::block_in_place,
    time::{Instant, sleep_until},
};
use tracing::debug;

use super::{
    TunnelId,
    health::{Health, State},
    packet,
};
use crate::cluster::publish;

/// A worker counts as busy this long after its pods' last packet, or after a change of its pods or tunnels.
const BUSY_FOR: Duration = Duration::from_secs(60);
/// How often to look whether pods have sent anything.
const TRAFFIC_CHECK: Duration = Duration::from_millis(250);

/// The state of each grant through each tunnel.
pub type States = BTreeMap<(TunnelId, Ipv4Addr), State>;

/// One tunnel to probe.
pub struct Target {
    /// It is missing while the tunnel cannot be set up.
    pub device: Option<(Weak<Device>, Peer)>,
    pub grants: BTreeSet<Ipv4Addr>,
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        let identity = |target: &Self| target.device.as_ref().map(|(device, peer)| (device.as_ptr(), peer.clone()));
        identity(self) == identity(other) && self.grants == other.grants
    }
}

/// Probes for as long as it runs.
pub struct Prober {
    socket: UdpSocket,
    counters: File,
    tunnels: BTreeMap<TunnelId, Health>,
}

impl Prober {
    /// `inherited` are the paths that the previous daemon had. They stay in use until they are shown to be silent.
    pub fn open(router: &Netns, inherited: impl Iterator<Item = (TunnelId, BTreeSet<Ipv4Addr>)>) -> Result<Self> {
        let mut tunnels = BTreeMap::<_, Health>::new();
        inherited.for_each(|(id, grants)| tunnels.entry(id).or_default().follow(&grants, State::Presumed));
        let counters = router.enter(|| File::open("/proc/thread-self/net/snmp"))??;
        // Tokio's wrapper only needs a socket that carries datagrams.
        Ok(Self { socket: UdpSocket::from_std(packet::socket(router)?.into())?, counters, tunnels })
    }

    /// What is known at present.
    pub fn states(&self) -> States {
        let each =
            self.tunnels.iter().flat_map(|(id, health)| health.states().map(|(grant, state)| ((*id, grant), state)));
        each.collect()
    }

    /// Probes `targets`, from their first change on.
    pub async fn run(
        mut self,
        mut targets: watch::Receiver<BTreeMap<TunnelId, Target>>,
        states: watch::Sender<States>,
        round_trips: watch::Sender<BTreeMap<TunnelId, Duration>>,
    ) {
        let start = Instant::now();
        let (mut forwarded, mut checked, mut active) = (None, Duration::ZERO, Duration::ZERO);
        let (mut wake, mut packet) = (None, [0; 64]);
        loop {
            tokio::select! {
                // Answers that waited while this process was stalled must count before the next round does.
                biased;
                Ok(length) = self.socket.recv(&mut packet) => {
                    if let Some((id, grant, crowded)) = packet::answer(&packet[..length])
                        && let Some(health) = self.tunnels.get_mut(&id)
                    {
                        let now = start.elapsed();
                        round_trips.send_modify(|all| all.extend(health.under_way(now, grant).map(|time| (id, time))));
                        health.answer(now, grant, crowded);
                    }
                }
                Ok(()) = targets.changed() => {
                    active = start.elapsed();
                    self.follow(&targets.borrow_and_update());
                    round_trips.send_modify(|all| all.retain(|id, _| self.tunnels.contains_key(id)));
                }
                () = sleep_until(start + wake.unwrap_or_default()), if wake.is_some() => {
                    let now = start.elapsed();
                    if now >= checked + TRAFFIC_CHECK {
                        let count = self.forwarded();
                        if count != forwarded {
                            active = now;
                        }
                        (forwarded, checked) = (count, now);
                    }
                    self.probe(&targets.borrow(), now, now < active + BUSY_FOR);
                }
            }
            if self.tunnels.values_mut().map(Health::take_changed).filter(|changed| *changed).count() > 0 {
                publish(&states, self.states());
            }
            let busy = start.elapsed() < active + BUSY_FOR;
            wake =
                self.tunnels.values().map(|health| health.due(busy)).min().map(|due| due.min(checked + TRAFFIC_CHECK));
        }
    }

    fn follow(&mut self, targets: &BTreeMap<TunnelId, Target>) {
        self.tunnels.retain(|id, _| targets.contains_key(id));
        for (id, target) in targets {
            self.tunnels.entry(*id).or_default().follow(&target.grants, State::Suspect);
        }
    }

    fn probe(&mut self, targets: &BTreeMap<TunnelId, Target>, now: Duration, busy: bool) {
        for (id, health) in self.tunnels.iter_mut().filter(|(_, health)| health.due(busy) <= now) {
            // A failure is silence like any other, and the router repairs what caused it.
            if let Some((device, peer)) = targets.get(id).and_then(|target| target.device.as_ref())
                && health.is_silent()
                && let Some(device) = device.upgrade()
                && let Err(error) = block_in_place(|| device.restart_handshake(peer))
            {
                debug!(tunnel = id.0, %error, "cannot restart the handshake");
            }
            for grant in health.round(now) {
                if let Err(error) = packet::probe(&SockRef::from(&self.socket), *id, grant) {
                    debug!(tunnel = id.0, %error, "cannot send a probe");
                }
            }
        }
    }

    /// How many packets the router has forwarded. Probes are not among them.
    fn forwarded(&self) -> Option<String> {
        let mut bytes = [0; 1024];
        let length = self.counters.read_at(&mut bytes, 0).ok()?;
        let mut lines = str::from_utf8(&bytes[..length]).ok()?.lines().map(str::split_whitespace);
        let (_, count) = lines.next()?.zip(lines.next()?).find(|(name, _)| *name == "ForwDatagrams")?;
        Some(count.into())
    }
}
