//! The peer that the benchmarks compare with, and that the embedded engine's tests talk to.

use std::{
    io::{self, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use mooring_netns::Netns;

use super::ends::End;
use crate::{Run, setting, wait_for};

/// A wireguard-go binary.
pub struct WireguardGo {
    program: String,
    /// The first line of its `--version`.
    pub version: String,
}

impl WireguardGo {
    /// The one that `WIREGUARD_GO` names. Prints its version, or that there is none.
    pub fn find() -> Result<Option<Self>> {
        // Past the test runner's capture, so that a skipped test says so.
        let mut out = io::stdout();
        let Some(program) = setting("WIREGUARD_GO") else {
            writeln!(out, "Skipped what needs wireguard-go: set WIREGUARD_GO to its binary")?;
            return Ok(None);
        };
        let output = Command::new(&program).arg("--version").run().context("WIREGUARD_GO does not run")?;
        let version = output.lines().next().unwrap_or_default().into();
        writeln!(out, "Beside {version}")?;
        Ok(Some(Self { program, version }))
    }

    /// Starts it in `netns`, with `settings` in WireGuard's configuration protocol.
    pub fn start(&self, netns: Netns, settings: &str) -> Result<End> {
        // Its control socket has a fixed place under /run.
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", r#"mount -t tmpfs tmpfs /run; exec "$0" -f wg0"#, &self.program]);
        let end = End::start(netns, &mut command)?;
        wait_for("wireguard-go to take its settings", 10, || Self::set(&end, settings)).map(|()| end)
    }

    /// Changes the settings of one that was started.
    pub fn set(end: &End, settings: &str) -> Result<()> {
        let mut control = UnixStream::connect(format!("/proc/{}/root/run/wireguard/wg0.sock", end.pid()))?;
        write!(control, "set=1\n{settings}\n")?;
        control.shutdown(Shutdown::Write)?;
        let reply = io::read_to_string(control)?;
        ensure!(reply.trim() == "errno=0", "wireguard-go refuses its settings: {reply}");
        Ok(())
    }

    /// A key as the configuration protocol writes it.
    pub fn hex(key: &[u8]) -> String {
        key.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
