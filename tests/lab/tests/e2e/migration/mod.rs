//! Taking over from kube-egress-gateway, going back, and finishing, with traffic flowing throughout.

mod command;
mod refusals;
mod users;

use std::{net::IpAddr, path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use mooring_azure_sim::lab;
use mooring_lab::{
    API_VERSION, CHAIN, Options, Pod, PodSpec, Run,
    addresses::{HTTP_PORT, INTERNET, INTERNET_2, ORDINARY_EGRESS, PEER},
    condition, items, wait_for,
};
use serde_json::{Value, json};

use self::{
    command::{Gaps, interrupted, kill_at, migrate},
    users::Users,
};
use crate::{
    checks::*,
    harness::{Test, apart},
    upstream::{self, COPY, FRONTEND, RELEASE},
};

#[test]
fn a_live_installation_is_taken_over_given_back_and_finished_with_the_same_addresses() {
    apart(Options { chart: false, ..Options::default() }, |t| {
        upstream::installed(t, || {
            let users = Users::arrive(t)?;
            let [client, ..] = &users.pods;
            let (chatter, routes) = (Chatter::start(t, client)?, users.routes()?);
            let (server, inbound) =
                (client.enter(|| std::net::TcpListener::bind((client.address(), 8080)))??, t.lab.host("internet")?);
            let inbound = call(&inbound.netns()?, &server)?;

            install_beside(t, &users).context("beside upstream")?;
            assert_eq!(users.routes()?, routes);
            refusals::before(t)?;
            closed_port(t, &users).context("with the port closed")?;
            let late = switch(t, &users).context("taking over")?;
            refusals::between(t)?;
            go_back(t, &users, late).context("going back")?;
            assert_eq!(users.routes()?, routes);

            let measure = |goal| {
                let (gaps, start) = (Gaps::watch(client)?, Instant::now());
                migrate(t, &format!("{goal} --yes"), 0)?;
                println!("`migrate {goal}` took {:?}", start.elapsed());
                users.are_served(t)?;
                gaps.longest().map(|pause| println!("The longest pause under `migrate {goal}`: {pause:?}"))
            };
            measure("")?;
            measure("--undo")?;
            leave_and_return(t, &users).context("without Mooring")?;
            measure("")?;
            finish(t, &users).context("finishing")?;
            carries(&inbound.0, &inbound.1).and(carries(&inbound.1, &inbound.0))?;
            nothing_untranslated(t, client)?;
            chatter.came_only_from(t, &[&users.public])
        })
    });
}

fn prefixes(t: &Test) -> Result<usize> {
    let list = t.lab.azure("GET", &lab::id(lab::GROUP, "Microsoft.Network/publicIPPrefixes"), Value::Null)?;
    Ok(items(&list["value"]).len())
}

/// What another of the plugin's commands prints, whatever its exit code.
fn plugin(t: &Test, line: &str) -> Result<String> {
    Ok(String::from_utf8(t.lab.control_plane()?.command("kubectl-mooring").args(line.split(' ')).outcome("")?.stdout)?)
}

fn has(t: &Test, node: &str, file: &str) -> Result<bool> {
    Ok(t.lab.host(node)?.path(file).exists())
}

/// Waits until the gateway is not ready for this reason.
fn says(t: &Test, gateway: &str, reason: &str) -> Result<()> {
    wait_for(reason, 60, || {
        let gateway = t.api.get(&t.gateway_path(gateway))?;
        ensure!(condition(&gateway, "Ready")["reason"] == reason, "it has {}", gateway["status"]);
        Ok(())
    })
}

/// Starts a pod, checks where its first connection comes from, and deletes it.
fn starts(t: &Test, spec: PodSpec, right: impl Fn(IpAddr) -> bool) -> Result<()> {
    // The switch may break its connection.
    let pod =
        t.pod(spec.script(&format!("until timeout 5 wget -qO- http://{INTERNET} 2>/dev/null; do sleep 0.1; done")))?;
    let seen = t.first_line(&pod.name)?.parse()?;
    ensure!(right(seen), "{} left from {seen}", pod.name);
    t.remove(&t.pod_path(&pod.name))
}

fn install_beside(t: &Test, users: &Users) -> Result<()> {
    let refusal = t.lab.install_without_waiting(&[]).err().context("Helm took upstream's CRD unasked")?;
    ensure!(refusal.to_string().contains("staticgatewayconfigurations"), "{refusal}");
    t.lab.reload(&["--take-ownership".into()])?;
    says(t, "public", "OwnedByUpstream")?;
    starts(t, PodSpec::new("new").gateway("public"), |seen| users.public.owns(seen))?;

    // Upstream still gets new gateways, and still deletes a prefix with its gateway.
    upstream::gateway(t, "doomed", json!({}))?;
    says(t, "doomed", "OwnedByUpstream")?;
    assert_eq!(prefixes(t)?, 2);
    t.remove(&t.gateway_path("doomed"))?;
    assert_eq!(prefixes(t)?, 1);

    ensure!(plugin(t, &format!("explain {}/client", t.name))?.contains("Unknown (Upstream)"));
    let plan = migrate(t, "--dry-run", 0)?;
    let warning = format!("NetworkPolicy (one-host) will now restrict the gateway traffic of {}/limited.", t.name);
    ensure!(plan.contains(&warning) && plan.contains(&users.public.ranges[0].to_string()), "{plan}");
    ensure!(migrate(t, "", 3)?.contains("Nothing was changed"));
    ensure!(t.lab.azure_log()?.iter().all(|request| request["method"] == "GET"));
    ensure!(users.public.owns(users.pods[2].seen_by(INTERNET_2)?));
    users.are_served(t)
}

/// The command does not call it a success when no packet passes, and the way back works from halfway.
fn closed_port(t: &Test, users: &Users) -> Result<()> {
    let on_gateways =
        |script| ["gateway-0", "gateway-1"].iter().try_for_each(|node| t.lab.host(node)?.sh(script).map(drop));
    on_gateways(
        "nft 'table inet closed { chain input { type filter hook input priority 0; udp dport 51871 drop; }; }'",
    )?;
    let is_stuck = |line: &str| line.contains("open to UDP") && !line.contains("CNI file");
    kill_at(t, "", is_stuck)?.context("it succeeded")?;
    migrate(t, "--timeout=2s --yes", 4)?;
    migrate(t, "--undo --yes", 0)?;
    on_gateways("nft delete table inet closed")?;
    ensure!(has(t, "worker-0", COPY)? && has(t, "worker-1", COPY)?);
    users.are_served(t)
}

/// Returns a pod that began under Mooring.
fn switch(t: &Test, users: &Users) -> Result<Pod> {
    let runs = interrupted(t, "", || {
        users.are_served(t)?;
        starts(t, PodSpec::new("plain").on("worker-0"), |seen| seen == ORDINARY_EGRESS)?;
        starts(t, PodSpec::new("new").gateway("public").on("worker-1"), |seen| users.public.owns(seen))
    })?;
    ensure!(runs >= 3, "it was interrupted only {runs} times");
    users.are_served(t)?;
    refused(&users.pods[2], (INTERNET_2, HTTP_PORT))?;
    for pod in &users.pods {
        pod.sh("ip link show egress0")?;
        ensure!(!has(t, &pod.node, COPY)? && t.running_pod(&pod.name)?.netns.id()? == pod.netns.id()?);
    }
    let writes: Vec<_> = t.lab.azure_log()?.into_iter().filter(|request| request["method"] != "GET").collect();
    ensure!(writes.iter().all(|write| write["body"]["tags"]["mooring-gateway"] == "public"), "{writes:?}");
    ensure!(migrate(t, "", 0)?.contains("nothing to do"));
    ensure!(plugin(t, "doctor")?.contains("kubectl mooring migrate --finish"));
    t.pod(PodSpec::new("late").gateway("public"))
}

fn go_back(t: &Test, users: &Users, late: Pod) -> Result<()> {
    let chatter = Chatter::start(t, &late)?;
    // It needs neither Mooring's controller, nor the daemon that converted the pod.
    t.lab.scale_controller(0)?;
    t.lab.signal_daemon("worker-1", "KILL")?;
    t.lab.start_daemon("worker-1")?;
    let plan = migrate(t, "--undo --dry-run", 0)?;
    ensure!(plan.contains(&format!("until you replace them: {}/late\n", t.name)), "{plan}");
    ensure!(interrupted(t, "--undo", || Ok(()))? >= 3);
    users.are_served(t)?;
    t.lab.scale_controller(2)?;
    t.lab.wait_for_mooring()?;
    says(t, "public", "OwnedByUpstream")?;
    for pod in &users.pods {
        wait_for("Mooring to leave the pod", 30, || pod.sh("! ip link show egress0 && ! nft list table inet mooring"))?;
    }
    t.event("late", "start the pod again")?;
    becomes_refused(&late)?;
    chatter.came_only_from(t, &[&users.public])?;
    t.remove(&t.pod_path("late"))?;
    let trial = PodSpec::new("trial").gateway("public").0;
    wait_for("the webhook", 60, || t.api.post(&format!("/api/v1/namespaces/{}/pods?dryRun=All", t.name), &trial))?;
    starts(t, PodSpec::new("late").gateway("public"), |seen| users.public.owns(seen))?;

    // Its controller is at work again, and has found the prefix that it made.
    upstream::gateway(t, "proof", json!({"provisionPublicIps": false}))?;
    t.remove(&t.gateway_path("proof"))?;
    let finalizers = t.api.get(&t.gateway_path("public"))?["metadata"]["finalizers"].take();
    assert_eq!((prefixes(t)?, finalizers), (1, json!(["static-gateway-configuration-controller.microsoft.com"])));
    Ok(())
}

/// The end of the way back: upstream goes on alone.
fn leave_and_return(t: &Test, users: &Users) -> Result<()> {
    t.lab.uninstall()?;
    for node in t.lab.nodes()? {
        wait_for("Mooring to be off the node", 60, || t.lab.host(&node.name)?.sh("! ls /opt/cni/bin | grep mooring"))?;
    }
    users.are_served(t)?;
    starts(t, PodSpec::new("new").gateway("public"), |seen| users.public.owns(seen))?;
    t.lab.install(&[])?;
    refusals::is_willing(t, "")
}

fn finish(t: &Test, users: &Users) -> Result<()> {
    let balancer = lab::id(lab::GROUP, "Microsoft.Network/loadBalancers/kubeegressgateway-ilb");
    let children = format!("/apis/{API_VERSION}/gatewayvmconfigurations");
    t.lab.azure("GET", &balancer, Value::Null)?;
    assert_eq!(items(&t.api.get(&children)?["items"]).len(), 2);

    ensure!(interrupted(t, "--finish", || users.are_served(t))? >= 3);
    ensure!(migrate(t, "--undo --yes", 3)?.contains("no way back"));
    t.lab.control_plane()?.command("helm").args(["uninstall", RELEASE, "--namespace", RELEASE]).run()?;
    ensure!(t.lab.azure_request("GET", &balancer, Value::Null)?.status == 404 && t.api.find(&children)?.is_none());
    ensure!(items(&t.api.get(&format!("/api/v1/namespaces/{RELEASE}/secrets"))?["items"]).is_empty());
    assert_eq!(
        t.ready_gateway("public")?.object["metadata"]["finalizers"],
        json!(["egressgateway.kubernetes.azure.com/mooring"])
    );
    for node in t.lab.nodes()? {
        let gone = format!(
            "! ip link show host-gateway && ! ip address | grep {FRONTEND} && ! ls /opt/cni/bin | grep kube-egress"
        );
        let only = format!("[ $(ls /etc/cni/net.d) = {} ]", Path::new(CHAIN).file_name().unwrap_or_default().display());
        wait_for("upstream to be off the node", 30, || t.lab.host(&node.name)?.sh(&format!("{gone} && {only}")))?;
    }
    users
        .pods
        .iter()
        .try_for_each(|pod| wait_for("the tunnel to go", 30, || pod.sh("! ip link show wg0").map(drop)))?;
    // A range that bypasses now, and did not under upstream, needs the default route that upstream had taken away.
    let node = t.lab.node("gateway-1")?;
    pair(&users.pods[0].netns, &t.lab.host(&node.name)?.netns()?, node.address)?;
    // And upstream's route for an excluded address must not outlive the exclusion.
    let worker = IpAddr::from(t.lab.node("worker-0")?.address);
    ensure!(users.pods[0].seen_by(PEER)? == worker);
    t.api.patch(&t.gateway_path("public"), &json!({"spec": {"excludeCidrs": null}}))?;
    becomes(&users.pods[0], PEER, |seen| seen != worker)?;
    starts(t, PodSpec::new("new").gateway("public"), |seen| users.public.owns(seen))?;
    ensure!(["", "--finish"].iter().all(|goal| migrate(t, goal, 0).is_ok_and(|said| said.contains("nothing to do"))));
    users.are_served(t)
}
