//! etcd and kube-apiserver: the start of the lab's control plane, and a fixture by themselves.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::mpsc,
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use mooring_netns::Netns;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::{
    Api,
    addresses::{KUBERNETES_SERVICE, SERVICES, SERVICES_V6},
    pki::Pki,
    process::{Run, tail, wait_for},
    tools,
};

/// A real API server on loopback, with no nodes and no controllers. It needs no root, and ends when dropped.
#[derive(Debug)]
pub struct ApiServer {
    api: Api,
    keeper: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    dir: TempDir,
}

impl ApiServer {
    /// Installs the programs if need be, and returns when the server is ready.
    pub fn start() -> Result<Self> {
        let (bin, dir) = (tools::install_pinned()?.join("bin"), TempDir::new()?);
        let (path, (report, started), (stop, stopped)) = (dir.path().to_owned(), mpsc::channel(), mpsc::channel());
        let reserved = [reserve_port()?, reserve_port()?, reserve_port()?];
        let [api, client, peer] = reserved.each_ref().map(|(_, port)| *port);
        let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, api);
        // The processes die with the thread that started them, and the caller's may end before this value does.
        let keeper =
            thread::spawn(move || match Servers::start(&bin, &path, &path.join("etcd"), address, [client, peer]) {
                Ok(servers) => drop((report.send(Ok(servers.api.clone())), stopped.recv())),
                Err(error) => drop(report.send(Err(error))),
            });
        Ok(Self { api: started.recv()??, keeper: Some((stop, keeper)), dir })
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("pki/admin.conf")
    }

    /// The administrator's client.
    pub fn api(&self) -> &Api {
        &self.api
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        if let Some((stop, keeper)) = self.keeper.take() {
            drop(stop);
            drop(keeper.join());
        }
    }
}

/// A free port on loopback. While the socket lives, a server can listen there and the kernel gives it to nobody else.
fn reserve_port() -> Result<(Socket, u16)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0).into())?;
    let port = socket.local_addr()?.as_socket().context("the socket has no port")?.port();
    Ok((socket, port))
}

/// The control plane's processes, with the cluster's certificate authority.
pub(crate) struct Servers {
    pub pki: Pki,
    pub api: Api,
    etcd: Child,
    logs: PathBuf,
    /// The API server and then its controllers, each with its log.
    programs: Vec<(Command, PathBuf)>,
    running: Vec<Child>,
}

impl Servers {
    /// Starts etcd and the API server, with `pki` and `log` under `state` and etcd's files in `data`, and waits until they are ready.
    pub fn start(bin: &Path, state: &Path, data: &Path, address: SocketAddrV4, etcd_ports: [u16; 2]) -> Result<Self> {
        let server = format!("https://{address}");
        let pki = Pki::create(&state.join("pki"), &server)?;
        let hosts = [address.ip().to_string(), KUBERNETES_SERVICE.to_string(), "kubernetes.default.svc".into()];
        pki.issue("apiserver", "apiserver", None, &hosts)?;
        pki.issue("admin", "admin", Some("system:masters"), &[])?;
        let api = Api::new(&server, &pki.dir, Netns::current()?)?;

        let [client, peer] = etcd_ports.map(|port| format!("http://127.0.0.1:{port}"));
        std::fs::create_dir_all(state.join("log"))?;
        let etcd = Command::new(bin.join("etcd"))
            .args(["--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=100", "--logger=zap"])
            .args(["--log-level=warn", "--listen-client-urls", &client, "--advertise-client-urls", &client])
            .args(["--listen-peer-urls", &peer, "--data-dir"])
            .arg(data)
            .start(&state.join("log/etcd.log"))?;

        let mut command = Command::new(bin.join("kube-apiserver"));
        command
            .args([format!("--etcd-servers={client}"), format!("--service-cluster-ip-range={SERVICES},{SERVICES_V6}")])
            .args([format!("--bind-address={}", address.ip()), format!("--advertise-address={}", address.ip())])
            .arg(format!("--secure-port={}", address.port()))
            .args(["--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction"])
            .args(["--allow-privileged", "--kubelet-preferred-address-types=InternalIP"])
            // No kube-proxy runs beside it, so it calls a webhook's pods directly.
            .args(["--enable-aggregator-routing", "--service-account-issuer=https://kubernetes.default.svc"])
            .args(address.ip().is_loopback().then_some("--endpoint-reconciler-type=none"))
            .args(["client-ca-file", "kubelet-certificate-authority"].map(|flag| pki.flag(flag, "ca.crt")))
            .args(["tls-cert-file", "tls-private-key-file"].map(|flag| pki.flag(flag, "apiserver.pem")))
            .args(["kubelet-client-certificate", "kubelet-client-key"].map(|flag| pki.flag(flag, "admin.pem")))
            .arg(pki.flag("service-account-key-file", "tokens.pub"))
            .arg(pki.flag("service-account-signing-key-file", "tokens.key"));
        let mut servers = Self { pki, api, etcd, logs: state.join("log"), programs: vec![], running: vec![] };
        servers.add("kube-apiserver", command)?;
        Ok(servers)
    }

    /// Starts one more program, which from now on stops and starts with the API server. A controller that sat through
    /// an outage would wait up to a minute before it noticed the end.
    pub fn add(&mut self, name: &str, command: Command) -> Result<()> {
        self.programs.push((command, self.logs.join(format!("{name}.log"))));
        self.resume()
    }

    /// Starts the programs that do not run, and waits until the API server is ready.
    pub fn resume(&mut self) -> Result<()> {
        for (command, log) in &mut self.programs[self.running.len()..] {
            self.running.push(command.start(log)?);
            wait_for("the API server", 120, || self.api.text("/readyz")).with_context(|| tail(log))?;
        }
        Ok(())
    }

    /// Kills all but etcd.
    pub fn stop(&mut self) -> Result<()> {
        self.kill_from(0)
    }

    /// Kills all but etcd and the API server, for good.
    pub fn end_controllers(&mut self) -> Result<()> {
        self.programs.truncate(1);
        self.kill_from(self.running.len().min(1))
    }

    fn kill_from(&mut self, first: usize) -> Result<()> {
        for mut process in self.running.drain(first..) {
            process.kill()?;
            process.wait()?;
        }
        Ok(())
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        drop((self.stop(), self.etcd.kill(), self.etcd.wait()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_fixture_outlives_the_thread_that_started_it_and_ends_when_dropped() {
        let server = thread::spawn(ApiServer::start).join().unwrap().unwrap();
        let api = server.api().clone();
        api.apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "shop" } })).unwrap();
        let mut kubectl = Command::new(tools::dir().unwrap().join("bin/kubectl"));
        kubectl.env_clear().env("HOME", server.dir.path()).env("KUBECONFIG", server.kubeconfig());
        assert_eq!(kubectl.args(["get", "namespace/shop", "-o=name"]).run().unwrap(), "namespace/shop\n");
        drop(server);
        assert!(api.text("/readyz").is_err());
    }
}
