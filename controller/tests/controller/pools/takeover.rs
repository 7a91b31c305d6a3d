//! Gateways that were kube-egress-gateway's. The tests write the status as `kubectl mooring migrate` does.

use mooring_azure_sim::Upstream;
use mooring_controller::world::Rival;
use mooring_crds::{
    StaticGatewayConfiguration as Gateway,
    gateway::GatewayStatus,
    names::FINALIZER,
    upstream::{self, Custody, Stage, Takeover},
};

use super::*;

/// Makes a gateway as upstream leaves it, with its cloud config in `group`.
fn inherit(rig: &mut Rig, name: &str, group: &str, spec: Value) -> Upstream {
    rig.apply(name, spec);
    let Gateway { metadata, spec, .. } = rig.gateway(name).clone();
    let gateway = Upstream {
        uid: metadata.uid.unwrap(),
        group: group.into(),
        pool: spec.gateway_nodepool_name,
        public: spec.provision_public_ips,
        prefix: Some(spec.public_ip_prefix_id).filter(|id| !id.is_empty()),
    };
    let egress_ip_prefix = rig.azure.provide_upstream(&gateway).unwrap();
    rig.change(name, |stored| {
        stored.metadata.finalizers = Some(vec![upstream::FINALIZER.into()]);
        stored.status = Some(GatewayStatus { egress_ip_prefix, ..Default::default() });
    });
    gateway
}

fn set_stage(rig: &mut Rig, name: &str, gateway: &Upstream, stage: Stage) {
    let takeover = Takeover { name: gateway.name(), stage, leftover: None };
    rig.change(name, |stored| stored.status.as_mut().unwrap().takeover = Some(takeover));
}

/// The lab's cluster with the gateway `gw`, taken over and served.
async fn taken_over(settings: Value) -> (Rig, Upstream) {
    let mut rig = Rig::on(&Azure::lab(1, 2), &[lab::POOL], settings);
    let gateway = inherit(&mut rig, "gw", lab::GROUP, json!({}));
    set_stage(&mut rig, "gw", &gateway, Stage::Reversible);
    rig.converge().await;
    (rig, gateway)
}

/// Returns why the load balancer stays, if it does.
async fn finish(rig: &mut Rig, gateways: &[(&str, Upstream)]) -> Option<String> {
    gateways.iter().for_each(|(name, gateway)| set_stage(rig, name, gateway, Stage::Finishing));
    rig.until(900, |rig| rig.gateways.values().all(|gateway| gateway.is_at(Stage::Finished))).await;
    rig.status(gateways[0].0).takeover.unwrap().leftover
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_gateway_keeps_every_address_on_every_kind_of_pool() {
    let set = Pool { backend_pool: Some(lab::OUTBOUND_POOL_ID.into()), ..Pool::scale_set("p", 2) };
    let machines = Pool { spare_nics: 2, ..Pool::virtual_machines("p", 2) };
    for (pool, behaviour) in [set, machines]
        .into_iter()
        .flat_map(|pool| [(pool.clone(), Behaviour::default()), (pool, Behaviour::contrary())])
    {
        let azure = Azure::lab(1, 0);
        azure.configure(|present| *present = behaviour);
        azure.add_pool(&pool).unwrap();
        let brought = azure.add_prefix(lab::GROUP, "brought", 30).unwrap();
        // An administrator's list takes no address that is in use.
        let mut rig = Rig::on(&azure, &["p"], json!({"allowedPublicIpPrefixes": []}));
        rig.configure(json!({"resourceGroup": lab::NODE_GROUP}));
        let specs = [
            ("own", json!({})),
            ("brought", json!({"publicIpPrefixId": brought})),
            ("private", json!({"provisionPublicIps": false})),
        ];
        let gateways = specs.map(|(name, mut spec)| {
            spec["gatewayNodepoolName"] = "p".into();
            (name, inherit(&mut rig, name, lab::NODE_GROUP, spec))
        });
        let before = rig.azure.machines();
        rig.until_reason("own", "OwnedByUpstream").await;
        rig.run_for(60).await;
        assert_eq!(writes(&azure), [""; 0]);

        gateways.iter().for_each(|(name, gateway)| set_stage(&mut rig, name, gateway, Stage::Reversible));
        rig.converge().await;
        assert!(gateways.iter().all(|(name, _)| rig.senders(name).len() == 2));
        let tagged = format!("PUT {}", gateways[0].1.own_prefix()).to_lowercase();
        assert!(
            matches!(&writes(&azure)[..], [only] if only.to_lowercase().starts_with(&tagged)),
            "{:?}",
            writes(&azure)
        );
        assert!(rig.status("own").prefix.unwrap().managed && !rig.status("brought").prefix.unwrap().managed);

        assert_eq!(finish(&mut rig, &gateways).await, None);
        assert!(azure.get(&gateways[0].1.balancer()).is_none());
        assert_eq!(rig.azure.machines(), before);

        rig.apply("own", json!({"gatewayNodepoolName": "p", "reclaimPolicy": "Delete"}));
        gateways.iter().for_each(|(name, _)| rig.delete(name));
        rig.converge().await;
        assert!(rig.azure.machines().iter().all(|machine| machine.secondaries.is_empty()));
        assert!(public_addresses(&azure).is_empty());
        assert!(matches!(&prefixes(&azure)[..], [only] if only["name"] == "brought"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_upstream_gets_every_new_gateway_and_aks_keeps_all_of_its_own() {
    let mut rig = Rig::lab(2);
    rig.tick().await;
    let workload = "somewhere".to_owned();
    rig.world.set_rival(&workload, Some(Rival::Installed));
    rig.apply("new", json!({}));
    assert_says(&rig.until_reason("new", "OwnedByUpstream").await, &["kubectl mooring migrate"]);
    rig.world.set_rival(&workload, Some(Rival::AddOn));
    let gateway = inherit(&mut rig, "gw", lab::GROUP, json!({}));
    set_stage(&mut rig, "gw", &gateway, Stage::Reversible);
    assert_says(&rig.until_reason("gw", "OwnedByAks").await, &["cannot stop"]);
    rig.run_for(60).await;
    assert!(writes(&rig.azure).is_empty() && rig.senders("gw").is_empty());
    assert!(rig.gateways.values().all(|each| !each.metadata.finalizers.iter().flatten().any(|name| name == FINALIZER)));
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_mooring_cannot_serve_keeps_upstreams_entries_and_pods() {
    for (group, nat, reason) in [(lab::NODE_GROUP, false, "InvalidCloudConfig"), (lab::GROUP, true, "EgressOverridden")]
    {
        let mut rig = Rig::lab(2);
        if nat {
            rig.azure.add_nat_gateway(lab::SUBNET_ID).unwrap();
        }
        let gateway = inherit(&mut rig, "gw", group, json!({}));
        let before = rig.azure.machines();
        set_stage(&mut rig, "gw", &gateway, Stage::Reversible);
        rig.until_reason("gw", reason).await;
        rig.run_for(120).await;
        assert_eq!(
            (rig.azure.machines(), rig.gateway("gw").custody(), prefixes(&rig.azure).len()),
            (before, Custody::Changing, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_loses_its_entry_gets_one_that_upstream_would_know() {
    let (mut rig, gateway) = taken_over(json!({})).await;
    rig.strict = false;
    rig.azure.strip(&instance(1)).unwrap();
    rig.until(120, |rig| entry_names(&rig.azure, &instance(1)).len() == 2 && rig.senders("gw").len() == 2).await;
    assert_eq!(entry_names(&rig.azure, &instance(1))[1], gateway.name());
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_is_restored_or_made_again_gets_the_prefix_back() {
    for settings in [json!({}), json!({"publicIpPrefixResourceGroup": lab::NETWORK_GROUP})] {
        let (mut rig, gateway) = taken_over(settings).await;
        let (range, before) = (rig.status("gw").egress_ip_prefix, rig.azure.machines());
        assert_eq!(finish(&mut rig, &[("gw", gateway)]).await, None);
        rig.change("gw", |stored| (stored.status, stored.metadata.finalizers) = (None, None));
        rig.restart();
        rig.converge().await;
        assert_eq!((&rig.status("gw").egress_ip_prefix, rig.azure.machines()), (&range, before));

        rig.delete("gw");
        rig.converge().await;
        rig.apply("gw", json!({}));
        rig.converge().await;
        assert_eq!((rig.status("gw").egress_ip_prefix, prefixes(&rig.azure).len()), (range, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn the_load_balancer_goes_only_if_it_is_upstreams_alone_and_the_role_allows_it() {
    for (roles, shared, leftover) in [
        (&["scale-sets", "takeover"][..], false, None),
        (&["scale-sets"], false, Some("loadBalancers/read")),
        (&["scale-sets", "takeover"], true, Some("did not make")),
    ] {
        let (mut rig, gateway) = taken_over(json!({})).await;
        for name in roles {
            assign(&rig.azure, &shipped_role(name), &GROUPS);
        }
        let balancer = gateway.balancer();
        if shared {
            rig.azure.put(&format!("{balancer}/backendAddressPools/web"), json!({})).unwrap();
        }
        let said = finish(&mut rig, &[("gw", gateway)]).await;
        assert_eq!((said.is_some(), rig.azure.get(&balancer).is_some()), (leftover.is_some(), leftover.is_some()));
        assert_says(&said.unwrap_or_default(), leftover.as_slice());
    }
}

#[tokio::test(start_paused = true)]
async fn a_scale_set_stays_in_its_only_load_balancer() {
    let azure = Azure::lab(1, 0);
    azure.configure(|behaviour| behaviour.prefix_needs_load_balancer = true);
    azure.add_pool(&Pool::scale_set("p", 2)).unwrap();
    let mut rig = Rig::on(&azure, &["p"], json!({}));
    let gateway = inherit(&mut rig, "gw", lab::GROUP, json!({"gatewayNodepoolName": "p"}));
    set_stage(&mut rig, "gw", &gateway, Stage::Reversible);
    rig.converge().await;
    azure.clear_log();
    assert_says(&finish(&mut rig, &[("gw", gateway)]).await.unwrap(), &["only load balancer"]);
    assert_eq!((writes(&azure), rig.senders("gw").len()), (vec![], 2));
}
