//! One cluster: the controller's world and pools, with the API server's store and the daemons played by a loop.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    pin::Pin,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use azure_core::http::{AsyncRawResponse, HttpClient, Request, headers::Headers};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mooring_azure_sim::{Machine, http};
use mooring_controller::{
    azure::{self, ConfigSource, Transports},
    pool,
    problem::Problem,
    settings::Settings,
    world::{Discovered, Step, World},
};
use mooring_crds::{EgressNode, GatewayRef, StaticGatewayConfiguration as Gateway, gateway::*, node::EgressAddress};
use tempfile::TempDir;
use tokio::time::{Instant, timeout};

use super::*;

const TICK: Duration = Duration::from_millis(500);

/// Hands every request to the simulator, whatever its host, so nothing reaches a network.
struct InProcess(Azure);

impl std::fmt::Debug for InProcess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the simulator")
    }
}

#[async_trait::async_trait]
impl HttpClient for InProcess {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let mut builder = http::Request::builder().method(request.method().as_str()).uri(request.url().as_str());
        for (name, value) in request.headers().iter() {
            builder = builder.header(name.as_str(), value.as_str());
        }
        let request = builder.body(azure_core::Bytes::from(request.body()).into()).unwrap();
        let (head, body) = self.0.handle(request).await.into_parts();
        let mut headers = Headers::new();
        for (name, value) in &head.headers {
            headers.insert(name.to_string(), value.to_str().unwrap().to_owned());
        }
        Ok(AsyncRawResponse::from_bytes(head.status.as_u16().into(), headers, body))
    }
}

pub struct Rig {
    pub azure: Azure,
    pub world: Rc<World>,
    pub gateways: BTreeMap<GatewayRef, Gateway>,
    pub egress: BTreeMap<String, EgressNode>,
    /// The pools whose machines join this cluster, and whether they are labelled for gateway use.
    pub pools: BTreeMap<String, bool>,
    /// What the daemons report for a draining address.
    pub flows: u32,
    /// The nodes whose daemons report that the echo URL saw the ordinary address.
    pub refusing: BTreeSet<String>,
    /// The nodes whose daemons report nothing new.
    pub stopped: BTreeSet<String>,
    /// The boot ids of the nodes that have rebooted.
    pub boots: BTreeMap<String, &'static str>,
    /// Whether Nodes have a label with their pool's name.
    pub labelled: bool,
    /// Whether to fail at once if a node has an address that does not work. Only a third party may cause that.
    pub strict: bool,
    /// Set it to kill the controller; another starts with nothing in its memory.
    pub kill: Arc<AtomicBool>,
    pub farewells: Vec<Problem>,
    pub environment: BTreeMap<String, String>,
    pub settings: Settings,
    pub dir: TempDir,
    nodes: BTreeMap<String, (Value, Machine)>,
    controller: Pin<Box<dyn Future<Output = ()>>>,
    created: i64,
}

fn reference(name: &str) -> GatewayRef {
    name.parse().unwrap_or_else(|_| GatewayRef::new("default", name))
}

/// Whether Azure really gives `machine` the address, and translates it as the node was told.
fn works(machine: &Machine, address: &EgressAddress) -> bool {
    let wired = machine.secondaries.iter().find(|each| each.private == address.private_ip);
    wired.is_some_and(|wired| address.public_ip.is_none_or(|ip| wired.egress.source() == Some(ip)))
}

impl Rig {
    /// The lab's cluster, with one worker and `size` gateway nodes.
    pub fn lab(size: u32) -> Self {
        Self::on(&Azure::lab(1, size), &[lab::POOL], json!({}))
    }

    /// A cluster of the lab's workers and the gateway pools `pools`.
    pub fn on(azure: &Azure, pools: &[&str], settings: Value) -> Self {
        let rig = Self {
            azure: azure.clone(),
            world: Rc::new(World::new(Settings::default())),
            gateways: BTreeMap::new(),
            egress: BTreeMap::new(),
            pools: pools
                .iter()
                .map(|pool| (pool.to_string(), true))
                .chain([(lab::WORKER_POOL.into(), false)])
                .collect(),
            flows: 0,
            refusing: BTreeSet::new(),
            stopped: BTreeSet::new(),
            boots: BTreeMap::new(),
            labelled: true,
            strict: true,
            kill: Arc::new(true.into()),
            farewells: Vec::new(),
            environment: BTreeMap::new(),
            settings: serde_json::from_value(settings).unwrap(),
            dir: TempDir::new().unwrap(),
            nodes: BTreeMap::new(),
            controller: Box::pin(async {}),
            created: 0,
        };
        rig.configure(json!({}));
        rig
    }

    /// Writes the lab's cloud config with `changes`.
    pub fn configure(&self, changes: Value) {
        let mut config = lab::cloud_config("https://arm.test");
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        fs::write(self.dir.path().join("azure.json"), config.to_string()).unwrap();
    }

    pub fn restart(&self) {
        self.kill.store(true, Ordering::Relaxed);
    }

    fn start(&mut self) {
        let world = Rc::new(World::new(self.settings.clone()));
        world.set_discovered(Discovered { services: vec!["10.96.0.0/16".parse().unwrap()], ..Default::default() });
        self.gateways.iter().for_each(|(name, gateway)| world.set_gateway(name, Some(gateway.clone())));
        self.egress.iter().for_each(|(name, node)| world.set_egress_node(name, Some(node.clone())));
        self.nodes.clear();
        let source = ConfigSource { path: self.dir.path().join("azure.json"), environment: self.environment.clone() };
        let transport = Arc::new(InProcess(self.azure.clone()));
        let azure = azure::Azure::new(source, Transports { remote: transport.clone(), local: transport });
        self.world = world.clone();
        self.controller = Box::pin(async move { pool::run(&world, &azure).await });
    }

    /// Creates or edits the gateway `[NAMESPACE/]NAME`, on the lab's pool unless `spec` says otherwise.
    pub fn apply(&mut self, name: &str, spec: Value) {
        let reference = reference(name);
        let mut gateway: Gateway = serde_json::from_value(crate::gateway(&reference.name, spec)).unwrap();
        let spec = gateway.spec.clone();
        self.created += 1;
        self.gateways.entry(reference.clone()).or_insert_with(|| {
            gateway.metadata.namespace = Some(reference.namespace.clone());
            gateway.metadata.uid = Some(format!("{:032x}", rand::random::<u128>()));
            gateway.metadata.creation_timestamp = Some(Time(jiff::Timestamp::from_second(self.created).unwrap()));
            gateway
        });
        self.change(name, |gateway| {
            gateway.spec = spec;
            *gateway.metadata.generation.get_or_insert(0) += 1;
        });
    }

    pub fn delete(&mut self, name: &str) {
        self.change(name, |gateway| {
            gateway.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH));
            *gateway.metadata.generation.get_or_insert(0) += 1;
        });
    }

    /// Edits the stored gateway. A deleted one goes with its last finalizer.
    pub fn change(&mut self, name: &str, change: impl FnOnce(&mut Gateway)) {
        let reference = &reference(name);
        let gateway = self.gateways.get_mut(reference).unwrap();
        change(gateway);
        if gateway.metadata.deletion_timestamp.is_some() && gateway.metadata.finalizers.is_none() {
            self.gateways.remove(reference);
        }
        self.world.set_gateway(reference, self.gateways.get(reference).cloned());
    }

    /// Runs the cluster for half a second.
    pub async fn tick(&mut self) {
        if self.kill.swap(false, Ordering::Relaxed) {
            self.start();
        }
        self.register_nodes();
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            self.run_node(&name);
        }
        for reference in self.gateways.keys().cloned().collect::<Vec<_>>() {
            match self.world.step(&reference).map(|(_, step)| step) {
                None => {}
                Some(step @ (Step::Hold | Step::Release(_))) => {
                    let finalizers = Some(step.finalizers(&self.gateways[&reference])).filter(|all| !all.is_empty());
                    if let Step::Release(farewell) = step {
                        self.farewells.extend(farewell);
                    }
                    self.change(&reference.to_string(), |gateway| gateway.metadata.finalizers = finalizers);
                }
                Some(Step::Status(status)) => self.change(&reference.to_string(), |gateway| {
                    let before = gateway.status.replace(*status.clone()).unwrap_or_default().egress_ip_prefix;
                    assert!(!before.contains('/') || before == status.egress_ip_prefix, "{reference} lost {before}");
                }),
            }
        }
        assert!(timeout(TICK, &mut self.controller).await.is_err());
    }

    fn register_nodes(&mut self) {
        let joined = self.azure.machines().into_iter().zip(0..).filter_map(|(mut machine, number)| {
            if machine.pool.is_empty() {
                // An untagged pool shows only in its machines' names.
                machine.pool = machine.name.rsplit_once('-')?.0.into();
            }
            let mut node = crate::node(&machine, number, *self.pools.get(&machine.pool)?);
            node["metadata"]["labels"].as_object_mut()?.retain(|name, _| self.labelled || !name.ends_with("agentpool"));
            node["status"]["nodeInfo"] = json!({"bootID": self.boots.get(&machine.name).unwrap_or(&"first")});
            Some((machine.name.clone(), (node, machine)))
        });
        let before = std::mem::replace(&mut self.nodes, joined.collect());
        for (name, (node, _)) in
            self.nodes.iter().filter(|(name, new)| before.get(*name).is_none_or(|old| old.0 != new.0))
        {
            let node: k8s_openapi::api::core::v1::Node = serde_json::from_value(node.clone()).unwrap();
            self.world.set_node(name, Some(node.into()));
        }
        for (name, _) in self.egress.extract_if(.., |name, _| !self.nodes.contains_key(name)) {
            self.world.set_node(&name, None);
            self.world.set_egress_node(&name, None);
        }
    }

    /// The daemon reports the spec of the last tick, and then the controller writes the next.
    fn run_node(&mut self, name: &String) {
        let Some(desired) = self.world.desired(name) else { return };
        let given = self.egress.get(name).map_or(&[][..], |node| &node.spec.addresses);
        let machine = &self.nodes[name].1;
        for address in given.iter().filter(|_| self.strict) {
            assert!(works(machine, address), "{name} has {address:?}, and Azure has {:?}", machine.secondaries);
        }
        let applied = given.iter().map(|each| {
            json!({
                "gateway": each.gateway,
                "privateIp": each.private_ip,
                "flows": each.draining.then_some(self.flows),
                "seenAs": lab::ORDINARY_EGRESS,
            })
        });
        let mut report = json!({"publicKey": "", "address": "10.0.0.1", "port": 1});
        report[if self.refusing.contains(name) { "refused" } else { "serving" }] = applied.collect();
        let status = match self.stopped.contains(name) {
            true => self.egress[name].status.clone(),
            false => serde_json::from_value(json!({"gateway": report})).unwrap(),
        };
        let node = EgressNode { status, ..EgressNode::new(name, desired.spec) };
        if self.egress.get(name).is_none_or(|old| (&old.spec, &old.status) != (&node.spec, &node.status)) {
            self.world.set_egress_node(name, Some(node.clone()));
            self.egress.insert(name.clone(), node);
        }
    }

    pub async fn run_for(&mut self, seconds: u64) {
        for _ in 0..2 * seconds {
            self.tick().await;
        }
    }

    /// Runs until `done`, and fails if that takes more than `seconds` of Azure's time.
    pub async fn until(&mut self, seconds: u64, done: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        self.tick().await;
        while !done(self) {
            if start.elapsed().as_secs() >= seconds {
                let states: Vec<_> =
                    self.gateways.keys().map(|name| (name.to_string(), self.trouble(&name.to_string()))).collect();
                panic!("not done after {seconds} s: {states:#?}\n{:#?}", writes(&self.azure));
            }
            self.tick().await;
        }
    }

    /// Runs until every gateway is served as its spec says, and every deleted one has gone.
    pub async fn converge(&mut self) {
        self.until(1800, |rig| rig.gateways.keys().all(|name| rig.is_done(&name.to_string())) && !rig.azure.busy())
            .await;
    }

    /// Runs until a condition of the gateway is true for `reason`, and returns its message.
    pub async fn until_reason(&mut self, name: &str, reason: &str) -> String {
        self.until(600, |rig| rig.trouble(name).is_some_and(|(found, _)| found == reason)).await;
        self.trouble(name).unwrap().1
    }

    pub fn gateway(&self, name: &str) -> &Gateway {
        &self.gateways[&reference(name)]
    }

    pub fn status(&self, name: &str) -> GatewayStatus {
        self.gateway(name).status.clone().unwrap_or_default()
    }

    pub fn is(&self, name: &str, kind: &str) -> bool {
        let status = self.gateway(name).status.as_ref();
        status.and_then(|status| status.condition(kind)).is_some_and(|condition| condition.status == "True")
    }

    /// The reason and message of what the gateway waits for or suffers from.
    pub fn trouble(&self, name: &str) -> Option<(String, String)> {
        let conditions = &self.gateway(name).status.as_ref()?.conditions;
        let condition = conditions.iter().find(|condition| condition.type_ != READY && condition.status == "True")?;
        Some((condition.reason.clone(), condition.message.clone()))
    }

    pub fn is_done(&self, name: &str) -> bool {
        let gateway = self.gateway(name);
        let current =
            gateway.status.as_ref().is_some_and(|status| status.observed_generation == gateway.metadata.generation);
        current && self.is(name, READY) && self.trouble(name).is_none()
    }

    /// The nodes that have an address for the gateway which [`works`].
    pub fn senders(&self, name: &str) -> Vec<&str> {
        let gateway = reference(name);
        let sends = |node: &str, each: &EgressAddress| each.gateway == gateway && works(&self.nodes[node].1, each);
        let senders =
            self.egress.iter().filter(|(node, egress)| egress.spec.addresses.iter().any(|it| sends(node, it)));
        senders.map(|(node, _)| node.as_str()).collect()
    }

    pub fn prefix(&self, name: &str) -> String {
        self.status(name).prefix.unwrap().id
    }
}
