//! Tunnels between processes: of the embedded engine, or of wireguard-go.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    process::{Child, Command},
};

use anyhow::{Context, Result};
use mooring_netns::Netns;
use nix::net::if_::if_nametoindex;
use tempfile::NamedTempFile;
use wireguard_control::{Key, KeyPair};

use super::{figures::Pair, load::Load, sh, usage::Process, wireguard_go::WireguardGo};
use crate::{Run, images::cargo_in, process::tail, wait_for};

pub const PORT: u16 = 51820;
/// The two ends inside a tunnel.
pub const CLIENT: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);
pub const SERVER: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 2);

/// What one end must know. The end that has no endpoint to call listens on [`PORT`].
pub struct Settings {
    private: Key,
    peer: Key,
    endpoint: Option<SocketAddrV4>,
}

impl Settings {
    /// For an end that calls `endpoint`, and for the end that listens there.
    pub fn pair(endpoint: SocketAddrV4) -> [Self; 2] {
        let (near, far) = (KeyPair::generate(), KeyPair::generate());
        [
            Self { private: near.private, peer: far.public, endpoint: Some(endpoint) },
            Self { private: far.private, peer: near.public, endpoint: None },
        ]
    }

    pub fn for_wireguard_go(&self) -> String {
        let [private, peer] = [&self.private, &self.peer].map(|key| WireguardGo::hex(key.as_bytes()));
        let endpoint = self.endpoint.map(|endpoint| format!("endpoint={endpoint}\n")).unwrap_or_default();
        format!("private_key={private}\nlisten_port={PORT}\npublic_key={peer}\nallowed_ip=0.0.0.0/0\n{endpoint}")
    }

    fn for_engine(&self) -> [String; 4] {
        let place = self.endpoint.map_or(PORT.to_string(), |endpoint| endpoint.to_string());
        [self.private.to_base64(), place, self.peer.to_base64(), "0.0.0.0/0".into()]
    }
}

/// A process that has made the link `wg0`. It ends when this is dropped.
pub struct End {
    /// Where it runs.
    pub netns: Netns,
    process: Child,
}

impl End {
    /// Runs `command` in `netns`, and waits for its link.
    pub fn start(netns: Netns, command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let end = Self { process: netns.enter(|| command.start(log.path()))??, netns };
        let made = wait_for("the link wg0", 10, || Ok(end.netns.enter(|| if_nametoindex("wg0"))??));
        made.with_context(|| tail(log.path())).map(|_| end)
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Lays a cable from `router`, at 10.0.INDEX.1, to this end at 10.0.INDEX.2.
    pub(super) fn plug_into(&self, router: &Netns, index: u8) -> Result<()> {
        let (link, pid) = (format!("peer{index}"), self.pid());
        let outside = format!(
            "ip link add {link} up type veth peer name eth0 netns {pid}
             ip address add 10.0.{index}.1/24 dev {link}"
        );
        let inside = format!(
            "ip address add 10.0.{index}.2/24 dev eth0; ip link set eth0 up; ip route add default via 10.0.{index}.1"
        );
        sh(router, &outside).and_then(|()| sh(&self.netns, &inside))
    }

    /// Brings up the link in `netns`, with WireGuard's usual MTU.
    pub(super) fn raise(netns: &Netns, address: Ipv4Addr) -> Result<()> {
        sh(netns, &format!("ip address add {address}/24 dev wg0; ip link set wg0 mtu 1420 up"))
    }

    /// The most memory that it has held, in MB.
    pub fn peak_memory(&self) -> Result<f64> {
        Process::of(self.pid()).peak_memory()
    }
}

impl Drop for End {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

/// Two ends on one cable.
pub struct Tunnel {
    client: End,
    server: End,
}

impl Tunnel {
    /// One of the embedded engine's release build, and one of `wireguard_go`.
    pub fn pair(wireguard_go: Option<&WireguardGo>) -> Result<Pair<Self>> {
        let built = cargo_in("release", "build", &["--workspace", "--bin=engine-peer"])?;
        let engine = built.first().context("cargo built no engine-peer")?;
        let ours = Self::new(|netns, settings| End::start(netns, Command::new(engine).args(settings.for_engine())))?;
        let baseline =
            wireguard_go.map(|go| Self::new(|netns, settings| go.start(netns, &settings.for_wireguard_go())));
        Ok(Pair { ours, baseline: baseline.transpose()? })
    }

    fn new(start: impl Fn(Netns, &Settings) -> Result<End>) -> Result<Self> {
        let [calling, listening] = Settings::pair(SocketAddrV4::new(Ipv4Addr::new(10, 0, 1, 1), PORT));
        let tunnel = Self { server: start(Netns::create()?, &listening)?, client: start(Netns::create()?, &calling)? };
        tunnel.client.plug_into(&tunnel.server.netns, 1)?;
        End::raise(&tunnel.server.netns, SERVER)?;
        End::raise(&tunnel.client.netns, CLIENT)?;
        tunnel.load().wait().map(|()| tunnel)
    }

    pub fn load(&self) -> Load<'_> {
        Load { client: &self.client.netns, server: &self.server.netns, address: SERVER }
    }

    /// The most memory that either end has held, in MB.
    pub fn peak_memory(&self) -> Result<f64> {
        Ok(self.client.peak_memory()?.max(self.server.peak_memory()?))
    }
}
