//! Starting and removing a lab.
//!
//! `up` leaves a supervisor behind, which holds the state directory's lock. Its child, `unshare`, owns the namespaces:
//! when that dies, the kernel removes every process, mount and link of the lab.

use std::{
    env,
    fs::{self, File, Permissions},
    os::unix::{
        fs::PermissionsExt,
        process::{CommandExt, parent_id},
    },
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::unistd::{geteuid, setsid};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Lab,
    cgroup::Cgroups,
    images,
    process::{Run, remove_tree, tail, wait_for, write},
    tools::{self, SYSTEM_PATH},
    workload::{condition, items},
};

/// Each node takes one /24 of the pods' /16.
const MAX_NODES: u32 = 250;
const LOCK: &str = "mooring-lab.lock";

/// What kind of lab to start.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many worker nodes.
    pub workers: u32,
    /// How many gateway nodes.
    pub gateways: u32,
    /// Whether to build Mooring and install its chart.
    pub chart: bool,
    /// More arguments for `helm upgrade --install`.
    pub helm: Vec<String>,
    /// Whether the lab ends when the calling process does.
    pub tied: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { workers: 2, gateways: 2, chart: true, helm: vec![], tied: false }
    }
}

/// What `up` tells the processes that it leaves behind.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub workers: u32,
    pub gateways: u32,
    pub tools: PathBuf,
    pub cgroups: Cgroups,
    owner: Option<u32>,
}

impl Plan {
    pub fn read(state: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(state.join("plan.json"))?)?)
    }
}

impl Lab {
    /// Whether the lab's processes run.
    pub fn is_up(&self) -> bool {
        File::open(self.dir.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Starts the lab in the background and returns when it is ready. `program` is the `lab` binary.
    pub fn up(&self, program: &Path, options: &Options) -> Result<()> {
        ensure!(geteuid().is_root(), "the lab needs root: it makes namespaces, mounts and cgroups");
        let nodes = options.workers.saturating_add(options.gateways);
        ensure!(nodes <= MAX_NODES, "the lab holds at most {MAX_NODES} nodes");
        ensure!(options.workers > 0 || !options.chart, "the controller needs a worker; add one, or pass --no-chart");
        let lock = self.claim()?;
        tools::install_packages()?;
        let tools = tools::install_pinned()?;
        let mut probe = Command::new("unshare");
        probe.args(["--net", "--mount", "true"]).run().context("the lab cannot make namespaces here")?;

        self.sweep()?;
        remove_tree(&self.log_dir())?;
        fs::create_dir_all(self.log_dir())?;
        images::build_test_images(&self.dir.join("images"))?;
        if options.chart {
            eprintln!("Building Mooring's image");
            images::build_mooring(&self.dir.join("images"), &self.dir.join("bin"))?;
        }

        eprintln!("Starting Kubernetes with {} workers and {} gateway nodes", options.workers, options.gateways);
        let cgroups =
            Cgroups::plan(&format!("mooring-lab-{}-{}", process::id(), jiff::Timestamp::now().as_millisecond()))?;
        let owner = options.tied.then(process::id);
        let plan = Plan { workers: options.workers, gateways: options.gateways, tools, cgroups, owner };
        write(self.dir.join("plan.json"), json!(plan).to_string())?;
        self.detach(program, lock)?;
        self.finish(options).inspect_err(|_| drop(self.down()))
    }

    /// Removes the lab, but for its logs. It does nothing if there is none.
    pub fn down(&self) -> Result<()> {
        let Ok(lock) = File::open(self.dir.join(LOCK)) else { return Ok(()) };
        write(self.dir.join("stop"), "")?;
        wait_for("the lab to stop (is `up` still building?)", 90, || Ok(lock.try_lock()?))?;
        self.sweep()
    }

    /// Waits until every node that has power is Ready and takes pods.
    pub fn wait_for_nodes(&self) -> Result<()> {
        let api = self.api()?;
        wait_for("the nodes to be Ready", 180, || {
            for name in self.nodes()?.iter().filter(|node| node.pid.is_some()).map(|node| &node.name) {
                let node = api.get(&format!("/api/v1/nodes/{name}"))?;
                let ready = condition(&node, "Ready");
                ensure!(ready["status"] == "True", "{name}: {}", ready["message"]);
                let held = items(&node["spec"]["taints"]).iter().find(|taint| {
                    taint["key"] == "node.kubernetes.io/not-ready" || taint["key"] == "node.kubernetes.io/unreachable"
                });
                ensure!(held.is_none(), "{name} has the taint {}", json!(held));
            }
            api.get("/api/v1/namespaces/default/serviceaccounts/default").map(drop)
        })
        .with_context(|| format!("the logs are in {}", self.log_dir().display()))
    }

    /// The supervisor: runs the lab until it ends, is asked to stop or loses its owner, and then cleans up.
    pub fn supervise(&self) -> Result<()> {
        let plan = Plan::read(&self.dir)?;
        plan.cgroups.create()?;
        let mut lab = Command::new("unshare")
            .args(["--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--uts", "--ipc"])
            // The shell is process 1, and reaps what `cargo lab run` leaves behind.
            .args(["sh", "-c", r#""$0" serve; exit"#])
            .arg(env::current_exe()?)
            .start(&self.log_dir().join("lab.log"))?;
        write(self.dir.join("pid"), lab.id().to_string())?;
        while lab.try_wait()?.is_none() {
            if self.dir.join("stop").exists() || plan.owner.is_some_and(|owner| owner != parent_id()) {
                lab.kill()?;
            }
            thread::sleep(Duration::from_millis(100));
        }
        self.sweep()
    }

    fn claim(&self) -> Result<File> {
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot make {}", self.dir.display()))?;
        let ours = self.dir.join(LOCK).exists() || fs::read_dir(&self.dir)?.next().is_none();
        ensure!(ours, "{} holds files that are not a lab's; choose an empty directory", self.dir.display());
        // It holds the cluster's keys, and the nodes' files.
        fs::set_permissions(&self.dir, Permissions::from_mode(0o700))?;
        let lock = File::create(self.dir.join(LOCK))?;
        ensure!(lock.try_lock().is_ok(), "the lab is already up; `cargo lab down` removes it");
        Ok(lock)
    }

    fn detach(&self, program: &Path, lock: File) -> Result<()> {
        let mut supervisor = Command::new(program);
        supervisor.arg("supervise").current_dir("/").env_clear();
        supervisor.env("PATH", SYSTEM_PATH).env("MOORING_LAB_DIR", &self.dir);
        // The lock passes to the supervisor as its standard input, so there is no moment when nobody holds it.
        let log = File::options().create(true).append(true).open(self.log_dir().join("lab.log"))?;
        supervisor.stdin(lock).stdout(Stdio::null()).stderr(log);
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { supervisor.pre_exec(|| Ok(setsid().map(drop)?)) };
        let mut supervisor = supervisor.spawn().with_context(|| format!("cannot start {}", program.display()))?;
        thread::spawn(move || supervisor.wait());
        Ok(())
    }

    fn finish(&self, options: &Options) -> Result<()> {
        let settled = wait_for("the lab", 180, || if self.is_up() { self.nodes().map(Some) } else { Ok(None) });
        ensure!(matches!(settled, Ok(Some(_))), "the lab did not start. {}", tail(&self.log_dir().join("lab.log")));
        self.wait_for_nodes()?;
        if options.chart {
            eprintln!("Installing the chart");
            self.install(&options.helm)?;
        }
        Ok(())
    }

    /// Removes what a lab that has ended left behind. The caller holds the lock.
    fn sweep(&self) -> Result<()> {
        if let Ok(plan) = Plan::read(&self.dir) {
            plan.cgroups.remove()?;
        }
        for directory in ["bin", "home", "images", "nodes", "pki"] {
            remove_tree(&self.dir.join(directory))?;
        }
        let files = ["pid", "plan.json", "stop", "values.json"].map(|file| self.dir.join(file));
        Ok(files.iter().filter(|file| file.exists()).try_for_each(fs::remove_file)?)
    }
}
