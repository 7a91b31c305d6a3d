//! The ways into a running lab's hosts.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use mooring_netns::Netns;

use crate::{
    Api, Lab,
    addresses::{API_PORT, CONTROL_PLANE},
    inside::{STATE, TOOLS},
    process::Run,
    tools::SYSTEM_PATH,
};

/// A node, the control-plane host, `internet` or `fabric`. A node's handle is good until it loses power.
#[derive(Clone, Debug)]
pub struct Host {
    /// The `/proc` directory of the `unshare` that owns the host's namespaces.
    process: PathBuf,
    netns: PathBuf,
}

impl Host {
    fn of(process: PathBuf) -> Self {
        Self { netns: process.join("ns/net"), process }
    }

    /// A command that runs on the host in `/`, with `kubectl` and `helm` set up.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_in(Path::new("/"), program)
    }

    /// The same in `directory`.
    pub fn command_in(&self, directory: &Path, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        for (flag, file) in [("mount", "mnt"), ("uts", "uts"), ("ipc", "ipc"), ("pid", "pid_for_children")] {
            command.arg(format!("--{flag}={}/ns/{file}", self.process.display()));
        }
        command.arg(format!("--net={}", self.netns.display()));
        // nsenter forks and forwards no signal, so killing it would leave the program running.
        command.args(["setpriv", "--pdeathsig=TERM", "env", "-C"]).arg(directory).arg(program);
        // The caller's proxies are out of reach, and its own clusters must stay so.
        for (name, _) in env::vars_os() {
            let lower = name.to_string_lossy().to_lowercase();
            if lower.ends_with("_proxy") || lower.starts_with("helm_") {
                command.env_remove(name);
            }
        }
        command.env(
            "PATH",
            format!("{TOOLS}/bin:{STATE}/bin:{}:{SYSTEM_PATH}", env::var("PATH").unwrap_or(SYSTEM_PATH.into())),
        );
        command.env("KUBECONFIG", format!("{STATE}/pki/admin.conf"));
        for name in ["KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
            command.env(name, format!("{STATE}/home/{}", name.to_lowercase()));
        }
        command
    }

    /// Runs a shell script that stops at its first failure, and returns its standard output.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.command("sh").args(["-ec", script]).run()
    }

    /// The host's network namespace.
    pub fn netns(&self) -> Result<Netns> {
        Netns::open(&self.netns).with_context(|| format!("cannot open {}", self.netns.display()))
    }

    /// Runs `work` in the host's network namespace. Sockets that it makes stay there.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        Ok(self.netns()?.enter(work)?)
    }

    /// Where the caller finds the host's file `path`. It must not lead through an absolute link, as `/var/run` does.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.process.join("root").join(path.strip_prefix("/").unwrap_or(path))
    }
}

impl Lab {
    /// The host of the API server and the simulator.
    pub fn control_plane(&self) -> Result<Host> {
        ensure!(self.is_up(), "the lab is not up; `cargo lab up` starts it");
        let pid = fs::read_to_string(self.dir.join("pid")).context("the lab is still starting")?;
        Ok(Host::of(Path::new("/proc").join(pid)))
    }

    /// A node, `internet`, or `fabric`, which stands for Azure's network.
    pub fn host(&self, name: &str) -> Result<Host> {
        let lab = self.control_plane()?;
        if ["internet", "fabric"].contains(&name) {
            return Ok(Host { netns: lab.path("/run/netns").join(name), ..lab });
        }
        match self.node(name)?.pid {
            Some(pid) => Ok(Host::of(lab.path(format!("/proc/{pid}")))),
            None => bail!("{name} has no power"),
        }
    }

    /// A client for the Kubernetes API.
    pub fn api(&self) -> Result<Api> {
        Api::new(&format!("https://{CONTROL_PLANE}:{API_PORT}"), &self.dir.join("pki"), self.control_plane()?.netns()?)
    }

    /// Runs `kubectl`, and returns its standard output.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.control_plane()?.command("kubectl").args(arguments).run()
    }
}
