//! The control-plane host: builds the lab, then follows the simulator and answers requests.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    net::{SocketAddrV4, TcpListener},
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    process::Command,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use mooring_azure_sim::{Azure, Tls};
use mooring_netns::Netns;
use nix::{
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::{getppid, sethostname},
};
use serde_json::{Value, json};

use super::{
    PROGRAM, STATE, TOOLS, fabric::Fabric, internet, machines::Machines, mounts, network::Network, recorder::Recorder,
};
use crate::{
    AzureAnswer, Lab,
    addresses::{API_PORT, AZURE_PORT, CONTROL_PLANE},
    api_server::Servers,
    control::{Request, SOCKET},
    lifecycle::Plan,
};

/// How many times faster than Azure the simulator runs its operations and refills its budgets.
const SPEED: f64 = 20.0;

/// Work for the main thread. It alone starts processes, because they die with the thread that started them.
type Job = Box<dyn FnOnce(&mut Machines) + Send>;

struct Server {
    azure: Azure,
    authority: String,
    witness: Arc<Recorder>,
    dropped: Arc<Recorder>,
    jobs: mpsc::Sender<Job>,
}

/// Runs the lab. The supervisor has made its namespaces.
pub fn serve(lab: &Lab) -> Result<()> {
    let plan = Plan::read(&lab.dir)?;
    ensure!(getppid().as_raw() == 1, "only `up` may start this, in namespaces of its own");
    sethostname("control-plane")?;
    mounts::new_run(&[(&lab.dir, STATE), (&plan.tools, TOOLS), (&env::current_exe()?, PROGRAM)])?;
    let (_, files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, files, files)?;

    let runtime = tokio::runtime::Runtime::new()?;
    let _context = runtime.enter();
    let outside = Network::create("internet")?;
    let fabric = Fabric::create(&Network::adopt(Netns::current()?)?, &outside)?;
    let witness = internet::start(&outside)?;

    let azure = Azure::lab(plan.workers, plan.gateways);
    azure.configure(|behaviour| behaviour.speed = SPEED);
    let tls = Tls::new(&[&CONTROL_PLANE.to_string()])?;
    let (jobs, queue) = mpsc::channel::<Job>();
    let dropped = fabric.dropped.clone();
    let server = Arc::new(Server { azure: azure.clone(), authority: tls.ca_pem.clone(), witness, dropped, jobs });
    let (simulator, listener) = (azure.clone(), TcpListener::bind((CONTROL_PLANE, AZURE_PORT))?);
    tokio::spawn(async move { eprintln!("the simulator has stopped: {:?}", simulator.serve(listener, &tls).await) });
    let (mut changes, wake) = (azure.wiring(), server.jobs.clone());
    tokio::spawn(async move { while changes.changed().await.is_ok() && wake.send(Box::new(|_| ())).is_ok() {} });

    let mut machines = Machines::new(start_kubernetes()?, fabric, plan.cgroups);
    let socket = UnixListener::bind(SOCKET)?;
    let handle = runtime.handle().clone();
    thread::spawn(move || {
        for stream in socket.incoming().flatten() {
            let server = server.clone();
            // On the runtime, where the simulator sets its timers.
            handle.spawn_blocking(move || server.converse(&stream));
        }
    });

    let mut wiring = azure.wiring();
    wiring.mark_changed();
    let mut job: Option<Job> = None;
    loop {
        if wiring.has_changed()? {
            let current = wiring.borrow_and_update().clone();
            machines.follow(&current)?;
        }
        if let Err(error) = machines.register() {
            eprintln!("cannot register the nodes yet: {error:#}");
        }
        if let Some(job) = job {
            job(&mut machines);
        }
        job = queue.recv_timeout(Duration::from_secs(1)).ok();
    }
}

fn start_kubernetes() -> Result<Servers> {
    let (bin, state) = (Path::new(TOOLS).join("bin"), Path::new(STATE));
    let address = SocketAddrV4::new(CONTROL_PLANE, API_PORT);
    let mut servers = Servers::start(&bin, state, Path::new("/run/etcd"), address, [2379, 2380])?;
    servers.pki.issue("proxy", "system:kube-proxy", None, &[])?;
    let manager = vec![
        "--use-service-account-credentials".into(),
        "--flex-volume-plugin-dir=/run/flex".into(),
        // The pinned etcd cannot stream lists, and every attempt would be logged as an error.
        "--feature-gates=WatchListClient=false".into(),
        servers.pki.flag("service-account-private-key-file", "tokens.key"),
        servers.pki.flag("root-ca-file", "ca.crt"),
    ];
    for (name, arguments) in [("kube-controller-manager", manager), ("kube-scheduler", vec![])] {
        servers.pki.issue(name, &format!("system:{name}"), None, &[])?;
        let mut command = Command::new(bin.join(name));
        command.arg(servers.pki.flag("kubeconfig", &format!("{name}.conf"))).args(arguments);
        command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400"]);
        servers.add(name, command)?;
    }
    Ok(servers)
}

impl Server {
    fn converse(&self, mut stream: &UnixStream) -> Result<()> {
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line)?;
        let answer = serde_json::from_str(&line).map_err(Into::into).and_then(|request| self.answer(request));
        Ok(stream.write_all(&serde_json::to_vec(&answer.map_err(|error| format!("{error:#}")))?)?)
    }

    fn answer(&self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Nodes => self.on_main_thread(|machines| Ok(json!(machines.nodes())))?,
            Request::Cable { node, plugged } => json!(self.on_main_thread(move |all| all.plug(&node, plugged))?),
            Request::Power { node, on } => json!(self.on_main_thread(move |all| all.power(&node, on))?),
            Request::ApiServer { running: true } => json!(self.on_main_thread(|all| all.servers.resume())?),
            Request::ApiServer { running: false } => json!(self.on_main_thread(|all| all.servers.stop())?),
            Request::Freeze => json!(self.on_main_thread(Machines::freeze)?),
            Request::Witness { since } => json!(self.witness.since(since)?),
            Request::Dropped { since } => json!(self.dropped.since(since)?),
            Request::Azure { method, path, body } => {
                let answer = self.azure.request(&method, &path, body);
                json!(AzureAnswer { status: answer.status, body: answer.body })
            }
            Request::AzureAuthority => json!(self.authority),
        })
    }

    fn on_main_thread<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Machines) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, result) = mpsc::channel();
        // A queue that has closed drops the job, which the receiver reports.
        drop(self.jobs.send(Box::new(move |machines| drop(done.send(job(machines))))));
        result.recv()?
    }
}
