//! Publishes the `EgressCluster`. While nothing changes it writes nothing.

use std::{collections::BTreeSet, time::Duration};

use kube::{Api, Client, api::PostParams};
use mooring_crds::cluster::{EgressCluster, EgressClusterSpec, EgressClusterStatus, NAME, Trouble};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::{
    azure::{Azure, ResourceId},
    backoff::Backoff,
    metrics::METRICS,
    pool::{PoolId, Survey},
    world::World,
};

/// Between readings of Azure, unless a pool comes or goes or a gateway gives up its prefix.
const SURVEY: Duration = Duration::from_secs(300);
/// How soon a count of workers is current, since they wake nothing.
const RECOUNT: Duration = Duration::from_secs(10);
/// How soon the object is back after someone has deleted or edited it.
const REPAIR: Duration = Duration::from_secs(60);
/// Lets a burst of changes cause one reading and one write.
const PACE: Duration = Duration::from_secs(1);

struct Overview<'a> {
    api: Api<EgressCluster>,
    world: &'a World,
    azure: &'a Azure,
    /// The object, and when it was read.
    published: Option<(EgressCluster, Instant)>,
    survey: Option<Survey>,
    due: Instant,
    backoff: Backoff,
    /// The prefixes that gateways have recorded since the last reading, and the pools that it was made for.
    claimed: BTreeSet<ResourceId>,
    pools: BTreeSet<PoolId>,
}

/// `released` says that a prefix may have gone.
pub async fn run(client: &Client, world: &World, azure: &Azure, released: &Notify) {
    let mut overview = Overview {
        api: Api::all(client.clone()),
        world,
        azure,
        published: None,
        survey: None,
        due: Instant::now(),
        backoff: Backoff::default(),
        claimed: BTreeSet::new(),
        pools: BTreeSet::new(),
    };
    let mut changes = world.subscribe();
    loop {
        changes.mark_unchanged();
        if let Err(error) = overview.publish().await {
            tracing::warn!("cannot publish the EgressCluster: {error}");
        }
        sleep(PACE).await;
        tokio::select! {
            _ = changes.changed() => {}
            () = released.notified() => overview.due = Instant::now(),
            () = sleep(RECOUNT) => {}
        }
    }
}

impl Overview<'_> {
    async fn publish(&mut self) -> kube::Result<()> {
        let (mut object, read) = match self.published.take().filter(|(_, read)| read.elapsed() < REPAIR) {
            Some(known) => known,
            None => (self.fetch().await?, Instant::now()),
        };
        let mut survey =
            self.survey.take().unwrap_or_else(|| Survey::resume(&object.status.clone().unwrap_or_default()));
        let status = Some(self.status(&mut survey).await);
        self.survey = Some(survey);
        if object.status != status {
            object.status = status;
            object = self.api.replace_status(NAME, &PostParams::default(), &object).await?;
        }
        self.published = Some((object, read));
        Ok(())
    }

    async fn fetch(&self) -> kube::Result<EgressCluster> {
        match self.api.get_opt(NAME).await? {
            Some(object) => Ok(object),
            None => self.api.create(&PostParams::default(), &EgressCluster::new(NAME, EgressClusterSpec {})).await,
        }
    }

    async fn status(&mut self, survey: &mut Survey) -> EgressClusterStatus {
        let (summary, gateways) = (self.world.summary(), self.world.all_gateways());
        let recorded = gateways.iter().filter_map(|gateway| gateway.status.as_ref()?.prefix.as_ref());
        let recorded: Vec<_> = recorded.filter_map(|prefix| Some((prefix.id.parse().ok()?, prefix.managed))).collect();
        let claimed: BTreeSet<ResourceId> = recorded.iter().map(|(id, _)| ResourceId::clone(id)).collect();
        let pools: BTreeSet<_> = summary.pools.keys().cloned().collect();

        let changed = !self.claimed.is_subset(&claimed) || self.pools != pools;
        if summary.halted.is_none() && (Instant::now() >= self.due || changed && self.backoff.pending().is_none()) {
            let groups = pools.iter().map(PoolId::group).collect();
            survey.read(self.azure, self.world.settings(), &groups, &gateways).await;
            self.due = match survey.problems.is_empty() {
                true => {
                    self.backoff = Backoff::default();
                    Instant::now() + SURVEY
                }
                false => self.backoff.fail(),
            };
            self.claimed.clear();
            self.pools = pools;
        }
        self.claimed.extend(claimed.iter().cloned());
        recorded.iter().filter(|(_, managed)| *managed).for_each(|(id, _)| survey.include(id));

        let problems = summary.halted.iter().chain(&summary.problems).chain(&survey.problems);
        let problems: BTreeSet<_> =
            problems.map(|each| Trouble { reason: each.reason.name().into(), message: each.message.clone() }).collect();
        let retained_prefixes = survey.retained(&claimed);
        METRICS.retained_prefixes.set(retained_prefixes.len() as i64);
        EgressClusterStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            identity: self.azure.config().map(|config| config.identity.to_string()).unwrap_or_default(),
            problems: problems.into_iter().collect(),
            pools: survey.pools(summary.pools),
            retained_prefixes,
            prefix_groups: survey.groups(),
        }
    }
}
