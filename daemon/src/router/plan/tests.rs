use std::net::SocketAddrV4;

use mooring_crds::node::{EgressNodeSpec, GRANT_ADDRESSES, Grant};
use proptest::prelude::*;

use super::*;
use crate::{
    cluster::objects::GatewayNode,
    pod::Claim,
    router::{PodLink, Terms},
    testing::seeded,
};

const GRANT: Ipv4Addr = GRANT_ADDRESSES.start;

/// A gateway node's state, whether it drains, and whether it is in the worker's zone.
type Node = (State, bool, bool);

const GOOD: Node = (State::Healthy, false, true);

/// The plan for 60 pods. Node `n` has the tunnel `n + 1`.
fn plan(nodes: &[Node]) -> Plan {
    let gateway = GatewayRef::new("shop", "partner");
    let own = EgressNodeSpec {
        grants: vec![Grant { gateway: gateway.clone(), address: GRANT, namespace: None }],
        ..Default::default()
    };
    let described = nodes.iter().enumerate().map(|(index, (_, draining, near))| {
        let (endpoint, zone) = (SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1), (!near).then(|| "2".to_owned()));
        let draining = [(gateway.clone(), *draining)].into();
        (
            format!("gateway-{index}"),
            GatewayNode { public_key: String::new(), endpoint, epoch: 0, sources: Default::default(), zone, draining },
        )
    });
    let topology = Topology::default().next(&own, &described.collect());
    let states = nodes.iter().zip(1..).map(|((state, ..), id)| ((TunnelId(id), GRANT), *state)).collect();
    let routing = Routing::of(vec![Claim { gateway: Some(gateway), ..Claim::blocked(None) }]);
    let terms = vec![Terms { consented: true, enforces_policy: true }];
    let link = |id| PodLink {
        namespace: String::new(),
        name: String::new(),
        pod_uid: format!("pod-{id}"),
        address: GRANT,
        routing: routing.clone(),
        terms: terms.clone(),
        allowed: None,
    };
    Plan::default().next(&topology, &states, &BTreeSet::new(), &(1..=60).map(|id| (LinkId(id), link(id))).collect())
}

fn choices(nodes: &[Node]) -> Vec<Option<usize>> {
    plan(nodes)
        .links
        .values()
        .map(|steering| steering.legs[0].path.map(|(tunnel, _)| usize::from(tunnel.0) - 1))
        .collect()
}

fn used(nodes: &[Node]) -> Vec<usize> {
    choices(nodes).into_iter().flatten().collect::<BTreeSet<_>>().into_iter().collect()
}

fn flow(node: usize, answered: bool) -> Flow {
    Flow::example(GRANT.into(), mark(LinkId(1), TunnelId(node as u16 + 1)), answered)
}

fn node() -> impl Strategy<Value = Node> {
    let states = [State::Healthy, State::Presumed, State::Flapping, State::Suspect, State::Dead];
    (prop::sample::select(states.to_vec()), any::<bool>(), any::<bool>())
}

#[test]
fn new_flows_take_the_best_nodes_that_there_are() {
    let best_first = [
        GOOD,
        (State::Healthy, false, false),
        (State::Healthy, true, true),
        (State::Flapping, false, true),
        (State::Suspect, false, true),
        (State::Dead, false, true),
    ];
    for start in 0..5 {
        assert_eq!(used(&best_first[start..]), [0]);
    }
    assert_eq!(used(&best_first[5..]), [0; 0]);
    assert_eq!(used(&[GOOD; 3]), [0, 1, 2]);
}

#[test]
fn flows_on_a_dead_node_go_only_if_there_is_another() {
    let (dead, suspect) = ((State::Dead, false, true), (State::Suspect, false, true));
    assert!(plan(&[dead, dead]).keeps(&flow(0, true)));
    assert!(!plan(&[dead, GOOD]).keeps(&flow(0, true)));
    assert!(plan(&[suspect, GOOD]).keeps(&flow(0, true)));
    assert!(!plan(&[suspect, GOOD]).keeps(&flow(0, false)));
    let other_grant = Flow::example(Ipv4Addr::new(240, 9, 9, 9).into(), flow(0, true).mark, true);
    assert!(!plan(&[GOOD]).keeps(&other_grant));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn a_pod_moves_only_to_a_node_that_has_come(nodes in prop::collection::vec(node(), 1..6)) {
        let last = nodes.len() - 1;
        for (before, after) in choices(&nodes[..last]).into_iter().zip(choices(&nodes)) {
            prop_assert!(after == before || after == Some(last));
        }
    }

    #[test]
    fn every_flow_that_a_change_outdates_is_looked_at(
        before in prop::collection::vec(node(), 0..4), after in prop::collection::vec(node(), 0..4),
    ) {
        let (before, after) = (plan(&before), plan(&after));
        prop_assert!(after.outdates(&after).is_empty());
        for flow in itertools::iproduct!(0..4, [true, false]).map(|(node, answered)| flow(node, answered)) {
            let covered = after.outdates(&before).iter().any(|(value, mask)| flow.mark & mask == *value);
            prop_assert!(covered || !before.keeps(&flow) || after.keeps(&flow));
        }
    }
}
