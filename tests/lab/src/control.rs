//! Requests to a running lab: one line of JSON each way over a Unix socket.

use std::{
    io::{BufReader, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::unix::net::UnixStream,
};

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::IpNet;
use jiff::Timestamp;
use mooring_azure_sim::{Command, Machine, lab::SCALE_SET_ID};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::Lab;

/// The socket, on the control-plane host.
pub(crate) const SOCKET: &str = "/run/control.sock";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Nodes,
    Cable { node: String, plugged: bool },
    Power { node: String, on: bool },
    ApiServer { running: bool },
    Freeze,
    Witness { since: Timestamp },
    Dropped { since: Timestamp },
    Azure { method: String, path: String, body: Value },
    AzureAuthority,
}

/// One of the lab's nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// Its name in Kubernetes and for [`Lab::host`].
    pub name: String,
    /// Whether it is labelled and tainted for gateway mode.
    pub gateway: bool,
    /// Its virtual machine's id in Azure.
    pub id: String,
    /// Its primary address.
    pub address: Ipv4Addr,
    /// Its IPv6 address.
    pub address_v6: Ipv6Addr,
    /// Its pods' ranges, IPv4 first.
    pub pods: [IpNet; 2],
    /// Whether its cable is in.
    pub plugged: bool,
    /// While it has power: the process on the control-plane host that owns its namespaces.
    pub pid: Option<u32>,
}

/// The first packet of a flow that reached `internet`, or a packet that the fabric dropped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Flow {
    /// When it was seen.
    pub time: Timestamp,
    /// Its source address.
    pub source: IpAddr,
    /// Its destination address.
    pub destination: IpAddr,
    /// Its IP protocol number.
    pub protocol: u8,
    /// Its source port, if the protocol has ports.
    pub source_port: Option<u16>,
    /// Its destination port, if the protocol has ports.
    pub destination_port: Option<u16>,
}

/// What the simulator answered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AzureAnswer {
    /// The HTTP status.
    pub status: u16,
    /// The body, or null.
    pub body: Value,
}

impl Lab {
    /// The nodes, in step with what the simulator says at the time of the call.
    pub fn nodes(&self) -> Result<Vec<Node>> {
        self.ask(Request::Nodes)
    }

    /// The node called `name`.
    pub fn node(&self, name: &str) -> Result<Node> {
        let nodes = self.nodes()?;
        let names = nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>().join(", ");
        nodes
            .into_iter()
            .find(|node| node.name == name)
            .ok_or_else(|| anyhow!("{name:?} is not among the nodes [{names}]"))
    }

    /// Takes a node's cable out. The node loses its carrier, and the others hear silence.
    pub fn cut(&self, node: &str) -> Result<()> {
        self.ask(Request::Cable { node: node.into(), plugged: false })
    }

    /// Puts a node's cable back.
    pub fn heal(&self, node: &str) -> Result<()> {
        self.ask(Request::Cable { node: node.into(), plugged: true })
    }

    /// Cuts a node's power. Its processes, kernel state and `/run` are lost; `/etc`, `/opt` and `/var/lib` stay.
    pub fn power_off(&self, node: &str) -> Result<()> {
        self.ask(Request::Power { node: node.into(), on: false })
    }

    /// Starts a node that has no power. It returns while the node is still booting.
    pub fn power_on(&self, node: &str) -> Result<()> {
        self.ask(Request::Power { node: node.into(), on: true })
    }

    /// Cuts a node's power and gives it back. It returns while the node is still booting.
    pub fn reboot(&self, node: &str) -> Result<()> {
        self.power_off(node)?;
        self.power_on(node)
    }

    /// Kills the API server, with the controller manager and the scheduler.
    pub fn stop_api_server(&self) -> Result<()> {
        self.ask(Request::ApiServer { running: false })
    }

    /// Starts the API server unless it runs, and waits until it is ready.
    pub fn start_api_server(&self) -> Result<()> {
        self.ask(Request::ApiServer { running: true })
    }

    /// The flows that have reached `internet` from `since` on.
    pub fn witness(&self, since: Timestamp) -> Result<Vec<Flow>> {
        self.ask(Request::Witness { since })
    }

    /// The packets that nodes have sent from `since` on with a source that is not theirs to use.
    pub fn dropped(&self, since: Timestamp) -> Result<Vec<Flow>> {
        self.ask(Request::Dropped { since })
    }

    /// Makes an Azure request as a third party. Paths under `/simulator/` steer the simulator.
    pub fn azure_request(&self, method: &str, path: &str, body: Value) -> Result<AzureAnswer> {
        self.ask(Request::Azure { method: method.into(), path: path.into(), body })
    }

    /// The body of an [`azure_request`](Self::azure_request) that must succeed.
    pub fn azure(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let AzureAnswer { status, body } = self.azure_request(method, path, body)?;
        ensure!(status < 300, "{method} {path}: {status}: {body}");
        Ok(body)
    }

    /// The requests that the controller has made to Azure.
    pub fn azure_log(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.azure("GET", "/simulator/log", Value::Null)?)?)
    }

    /// Steers the simulator.
    pub fn simulate(&self, command: Command) -> Result<Value> {
        self.azure("POST", "/simulator/control", json!(command))
    }

    /// Azure's machines, with the addresses that work.
    pub fn wiring(&self) -> Result<Vec<Machine>> {
        Ok(serde_json::from_value(self.azure("GET", "/simulator/wiring", Value::Null)?)?)
    }

    /// Sets the number of instances in the gateway pool. Nodes come and go as Azure's operation ends.
    pub fn scale_gateways(&self, capacity: u32) -> Result<()> {
        self.simulate(Command::Scale { id: SCALE_SET_ID.into(), capacity }).map(drop)
    }

    /// Ends Kubernetes' controllers and its scheduler, and gives new machines no power. Objects then stay as they are
    /// written, however many nodes they describe.
    pub(crate) fn freeze(&self) -> Result<()> {
        self.ask(Request::Freeze)
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let mut socket = UnixStream::connect(self.control_plane()?.path(SOCKET)).context("the lab does not answer")?;
        socket.write_all(format!("{}\n", json!(request)).as_bytes())?;
        let answer: Result<T, String> = serde_json::from_reader(BufReader::new(socket))?;
        answer.map_err(|message| anyhow!(message))
    }
}
