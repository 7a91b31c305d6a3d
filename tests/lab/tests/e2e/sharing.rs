//! One gateway for many namespaces, and a namespace's default.

use anyhow::{Context, Result, ensure};
use mooring_lab::{
    EGRESS_NODES, GATEWAY_ANNOTATION, Namespace, PodSpec,
    addresses::{ECHO_PORT, INTERNET, ORDINARY_EGRESS},
    items, net, wait_for,
};
use serde_json::{Value, json};

use crate::{
    checks::*,
    examples,
    harness::{exclusive, shared},
    user::User,
};

const ENFORCE: &str = "egressgateway.kubernetes.azure.com/enforce-default";
const STATUS: &str = "egressgateway.kubernetes.azure.com/default-status";

fn edit(namespace: &Namespace, metadata: Value) -> Result<Value> {
    namespace.api.patch(&namespace.path(), &json!({ "metadata": metadata }))
}

fn status_becomes(namespace: &Namespace, expected: Option<&str>) -> Result<()> {
    wait_for("the default's status", 30, || {
        let object = namespace.api.get(&namespace.path())?;
        let status = &object["metadata"]["annotations"][STATUS];
        ensure!(status.as_str() == expected, "it is {status}");
        Ok(())
    })
}

#[test]
fn a_gateway_serves_the_namespaces_that_it_allows_and_only_while_it_does() {
    shared(|t| {
        let (platform, other) = (examples::sibling(t, "platform")?, examples::sibling(t, "other")?);
        examples::apply(t, "shared-gateway", None)?;
        let (gateway, first) = (platform.ready_gateway("partner")?, t.running_pod("client")?);
        let name = format!("{}/partner", platform.name);
        assert!(gateway.owns(first.seen_by(INTERNET)?));

        // Its node has the grant, which is not for every pod there.
        other.apply(PodSpec::new("new").gateway(&name).on(&first.node).0)?;
        let second = other.pod(PodSpec::new("running").on(&first.node))?;
        second.set_gateway(Some(&name))?;
        becomes_refused(&second)?;
        ["running", "new"].iter().try_for_each(|pod| other.event(pod, "does not allow the namespace").map(drop))?;
        other.api.delete(&other.pod_path("new"))?;
        edit(&other, json!({ "labels": { "egress": "partner" } }))?;
        comes_to_use(&second, &gateway)?;

        // The first pod earned the grant. The second keeps it, and its connection.
        let connect = || net::connect((INTERNET, ECHO_PORT));
        let (ending, steady, chatter) = (first.enter(connect)??, second.enter(connect)??, Chatter::start(t, &first)?);
        let earner = || {
            let node = t.api.get(&format!("{EGRESS_NODES}/{}", first.node))?;
            let grant = items(&node["spec"]["grants"]).iter().find(|grant| grant["gateway"] == name);
            anyhow::Ok(grant.map(|grant| grant["namespace"].clone()))
        };
        assert_eq!(earner()?, Some(json!(t.name)));
        edit(t, json!({ "labels": { "egress": null } }))?;
        is_reset(&ending, 10)?;
        becomes_refused(&first)?;
        User::new(t, "developers")?.is_dropped(&first, (INTERNET, ECHO_PORT), "NotAllowed")?;
        wait_for("the grant to pass on", 30, || {
            (earner()? == Some(json!(other.name))).then_some(()).context("it has not")
        })?;
        net::echo(&steady)?;

        let allow = |from| {
            t.api
                .patch(&platform.gateway_path("partner"), &json!({ "spec": { "allowedNamespaces": { "from": from } } }))
        };
        allow("Same")?;
        is_reset(&steady, 10)?;
        wait_for("the grant to end", 30, || earner()?.is_none().then_some(()).context("it has not"))?;
        allow("All")?;
        comes_to_use(&first, &gateway)?;
        chatter.came_only_from(t, &[&gateway])?;
        [platform, other].iter().try_for_each(Namespace::discard)
    });
}

#[test]
fn a_default_covers_a_namespaces_pods_from_their_first_packet_and_follows_its_edits() {
    shared(|t| {
        let port = t.port();
        t.apply_gateway("other", json!({}))?;
        examples::apply(t, "namespace-default", Some(&format!("nc -w 1 {INTERNET} {port}")))?;
        let (partner, other) = (t.ready_gateway("partner")?, t.ready_gateway("other")?);
        let (client, crawler, own) =
            (t.running_pod("client")?, t.running_pod("crawler")?, t.pod(PodSpec::new("own").gateway("other"))?);
        came_only_from(t, port, &[&partner])?;
        assert!(other.owns(own.seen_by(INTERNET)?));
        assert_eq!(crawler.seen_by(INTERNET)?, ORDINARY_EGRESS);
        let selector = |pod| anyhow::Ok(t.api.get(&t.pod_path(pod))?["spec"]["nodeSelector"].take());
        assert_eq!(selector("client")?, json!({ "egressgateway.kubernetes.azure.com/cni-ready": "true" }));
        assert_eq!(selector("crawler")?, Value::Null);
        status_becomes(t, Some("applied: partner"))?;

        let mut on_host = PodSpec::new("host");
        on_host.0["spec"]["hostNetwork"] = json!(true);
        let try_out = |pod: PodSpec| t.api.post(&format!("{}/pods?dryRun=All", t.path()), &pod.0);
        is_refused(try_out(on_host.clone()), "hostNetwork")?;
        try_out(on_host.gateway(" None"))?;
        is_refused(edit(t, json!({ "annotations": { GATEWAY_ANNOTATION: "partner," } })), "1 to 8 gateways")?;
        let system = json!({ "metadata": { "annotations": { GATEWAY_ANNOTATION: "partner" } } });
        is_refused(t.api.patch("/api/v1/namespaces/kube-system?dryRun=All", &system), "cannot have a default")?;

        edit(t, json!({ "annotations": { ENFORCE: "true" } }))?;
        [&crawler, &own].into_iter().try_for_each(|pod| comes_to_use(pod, &partner))?;
        status_becomes(t, Some("enforced: partner"))?;
        is_refused(try_out(PodSpec::new("new").gateway("none")), "enforces its default")?;

        let chatter = Chatter::start(t, &client)?;
        edit(t, json!({ "annotations": { GATEWAY_ANNOTATION: " Other\n", ENFORCE: null } }))?;
        comes_to_use(&client, &other)?;
        chatter.came_only_from(t, &[&partner, &other])?;

        // It is admitted under the default, and starts after that has gone.
        t.apply(gated("slow").0)?;
        edit(t, json!({ "annotations": { GATEWAY_ANNOTATION: null } }))?;
        becomes(&client, INTERNET, |seen| seen == ORDINARY_EGRESS)?;
        status_becomes(t, None)?;
        release(t, "slow")?;
        assert_eq!(t.running_pod("slow")?.seen_by(INTERNET)?, ORDINARY_EGRESS);
        Ok(())
    });
}

fn gated(name: &str) -> PodSpec {
    let mut pod = PodSpec::new(name).on("worker-1");
    pod.0["spec"]["schedulingGates"] = json!([{ "name": "example.com/wait" }]);
    pod
}

fn release(namespace: &Namespace, pod: &str) -> Result<Value> {
    namespace.api.patch(&namespace.pod_path(pod), &json!({ "spec": { "schedulingGates": null } }))
}

#[test]
fn with_the_daemon_down_defaulted_pods_wait_and_others_start() {
    exclusive(|t| {
        let (unheard, plain) = (examples::sibling(t, "unheard")?, examples::sibling(t, "plain")?);
        // It is older than the default, so only the file on its node can hold it.
        t.apply(gated("old").0)?;
        let default = json!({ "annotations": { GATEWAY_ANNOTATION: "partner" } });
        edit(t, default.clone())?;
        status_becomes(t, Some("applied: partner"))?;
        t.lab.stop_daemon("worker-1")?;
        release(t, "old")?;
        edit(&unheard, default)?;
        status_becomes(&unheard, Some("waiting for worker-1"))?;
        status_becomes(t, Some("applied: partner"))?;

        unheard.apply(PodSpec::new("new").on("worker-1").0)?;
        t.apply(PodSpec::new("out").gateway("none").on("worker-1").0)?;
        for pod in [plain.pod(PodSpec::new("bystander").on("worker-1"))?, t.running_pod("out")?] {
            assert_eq!(pod.seen_by(INTERNET)?, ORDINARY_EGRESS);
        }
        t.event("old", "mooring-daemon does not answer")?;
        unheard.event("new", "mooring-daemon does not answer")?;
        t.lab.start_daemon("worker-1")?;
        status_becomes(&unheard, Some("applied: partner"))?;
        [unheard, plain].iter().try_for_each(Namespace::discard)
    });
}
