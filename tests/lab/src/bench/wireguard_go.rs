//! The peer that the benchmarks compare with, and that the embedded engine's tests talk to.

use std::{
    io::{self, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    path::PathBuf,
    process::Command,
    sync::Mutex,
};

use anyhow::{Context, Result, ensure};
use mooring_netns::Netns;

use super::ends::End;
use crate::{Run, images::system_program, setting, tools, wait_for};

/// A wireguard-go binary.
pub struct WireguardGo {
    program: PathBuf,
    /// The first line of its `--version`.
    pub version: String,
}

impl WireguardGo {
    /// The one that `WIREGUARD_GO` names. Prints its version, or that there is none.
    pub fn find() -> Result<Option<Self>> {
        let found = setting("WIREGUARD_GO").map(Self::at).transpose()?;
        if found.is_none() {
            println!("Skipped the baseline: set WIREGUARD_GO to a wireguard-go binary");
        }
        Ok(found)
    }

    /// The one that `WIREGUARD_GO` names, or else the distribution's, which is good for anything but timing.
    pub fn find_or_install() -> Result<Self> {
        const NAME: &str = "wireguard-go";
        // apt runs once at a time.
        static INSTALLING: Mutex<()> = Mutex::new(());
        let _alone = INSTALLING.lock();
        match setting("WIREGUARD_GO") {
            Some(program) => Self::at(program),
            None => tools::install(&[(NAME, NAME)]).and_then(|()| Self::at(system_program(NAME)?)),
        }
    }

    fn at(program: impl Into<PathBuf>) -> Result<Self> {
        let program = program.into();
        let output = Command::new(&program).arg("--version").run().context("wireguard-go does not run")?;
        let version = output.lines().next().unwrap_or_default().into();
        println!("Beside {version}");
        Ok(Self { program, version })
    }

    /// Starts it in `netns`, with `settings` in WireGuard's configuration protocol.
    pub fn start(&self, netns: Netns, settings: &str) -> Result<End> {
        // Its control socket has a fixed place under /run.
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", r#"mount -t tmpfs tmpfs /run; exec "$0" -f wg0"#]);
        let end = End::start(netns, command.arg(&self.program))?;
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
