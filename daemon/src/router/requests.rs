//! The gateways that this worker asks for. The list changes as seldom as it can, since each change is an API write.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use mooring_crds::{
    GatewayRef,
    node::{MAX_GATEWAYS, Request},
};

use crate::cluster::objects::{OptedIn, Own};

/// A request outlasts its last pod by this, so that the next job of a series starts with its grant in place.
const LINGER: Duration = Duration::from_secs(300);

/// Each request, and when a pod last needed it.
#[derive(Default)]
pub struct Requests(Option<BTreeMap<GatewayRef, (Request, Instant)>>);

impl Requests {
    /// Whether it has been updated yet.
    pub fn is_begun(&self) -> bool {
        self.0.is_some()
    }

    /// The requests for `uses`: each pod with each gateway that it names. `admits` says whether a namespace may use one.
    pub fn update<'a>(
        &mut self,
        own: &Own,
        uses: impl Iterator<Item = (&'a GatewayRef, &'a OptedIn)>,
        admits: impl Fn(&GatewayRef, &str) -> bool,
        now: Instant,
    ) -> Vec<Request> {
        let inherited = own.status.worker.iter().flat_map(|worker| &worker.requests);
        let known =
            self.0.get_or_insert_with(|| inherited.map(|old| (old.gateway.clone(), (old.clone(), now))).collect());
        let granted: BTreeSet<_> = own.spec.grants.iter().map(|grant| &grant.gateway).collect();
        let mut seen = BTreeSet::new();
        for (gateway, pod) in uses {
            if !admits(gateway, &pod.namespace) || !seen.insert(gateway) {
                continue;
            }
            let request =
                Request { gateway: gateway.clone(), pod_namespace: pod.namespace.clone(), pod_name: pod.name.clone() };
            match known.get_mut(gateway) {
                // Once the controller has checked the evidence, it need not stay current.
                Some((_, needed)) if granted.contains(gateway) => *needed = now,
                _ => drop(known.insert(gateway.clone(), (request, now))),
            }
        }
        known.retain(|gateway, (request, needed)| {
            seen.contains(gateway) || (admits(gateway, &request.pod_namespace) && now < *needed + LINGER)
        });
        if known.len() > MAX_GATEWAYS {
            let mut ranked: Vec<_> = std::mem::take(known).into_iter().collect();
            ranked.sort_by_key(|(gateway, (_, needed))| Reverse((*needed, granted.contains(gateway))));
            known.extend(ranked.into_iter().take(MAX_GATEWAYS));
        }
        known.values().map(|(request, _)| request.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use mooring_crds::node::{GRANT_ADDRESSES, Grant};

    use super::*;

    fn pod(name: &str, gateway: &str) -> OptedIn {
        let gateways = Ok(vec![GatewayRef::new("shop", gateway)]);
        OptedIn { namespace: "shop".into(), name: name.into(), labels: Default::default(), gateways, defaulted: false }
    }

    fn uses(pods: &[OptedIn]) -> impl Iterator<Item = (&GatewayRef, &OptedIn)> {
        pods.iter().map(|pod| (&pod.gateways.as_ref().unwrap()[0], pod))
    }

    fn own(granted: &[&str]) -> Own {
        let grant = |name: &&str| Grant {
            gateway: GatewayRef::new("shop", *name),
            address: GRANT_ADDRESSES.start,
            namespace: None,
        };
        let mut own = Own::default();
        own.spec.grants = granted.iter().map(grant).collect();
        own
    }

    #[test]
    fn evidence_follows_the_pods_until_the_grant_and_the_request_then_lingers() {
        let (mut requests, start) = (Requests::default(), Instant::now());
        let mut evidence = |granted: &[&str], pods: &[OptedIn], now| -> Vec<String> {
            let asked = requests.update(&own(granted), uses(pods), |gateway, _| gateway.name == "partner", now);
            asked.into_iter().map(|request| request.pod_name).collect()
        };
        assert_eq!(evidence(&[], &[pod("a", "partner"), pod("x", "mistyped")], start), ["a"]);
        assert_eq!(evidence(&[], &[pod("b", "partner")], start), ["b"]);
        assert_eq!(evidence(&["partner"], &[pod("c", "partner")], start), ["b"]);
        assert_eq!(evidence(&["partner"], &[], start + LINGER / 2), ["b"]);
        assert!(evidence(&["partner"], &[], start + LINGER).is_empty());
    }

    #[test]
    fn past_the_limit_a_grant_in_use_stays() {
        let pods: Vec<_> = (0..300).map(|index| pod("a", &format!("{index:03}"))).collect();
        let asked = Requests::default().update(&own(&["299"]), uses(&pods), |_, _| true, Instant::now());
        assert_eq!((asked.len(), asked.last().unwrap().gateway.name.as_str()), (MAX_GATEWAYS, "299"));
    }
}
