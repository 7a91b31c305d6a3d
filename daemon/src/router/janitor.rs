//! Removes the flows that the plan no longer allows. Reading a large table is slow, so steering does not wait for it.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use mooring_netns::Netns;
use tokio::{
    sync::{mpsc, watch},
    task::block_in_place,
};

use super::{packet, plan::Plan, unmark};
use crate::{
    kernel::conntrack::{ANY_MARK, Conntrack},
    node::Node,
};

/// Each pass walks the whole table in the kernel, so past this many, one unfiltered pass is cheaper.
const MAX_PASSES: usize = 4;

/// Looks at the flows under each mark and mask that `marks` brings.
pub async fn run(
    node: Arc<Node>,
    router: Arc<Netns>,
    plan: watch::Receiver<Plan>,
    mut marks: mpsc::UnboundedReceiver<(u32, u32)>,
) {
    let mut waiting = Vec::new();
    while !waiting.is_empty() || marks.recv_many(&mut waiting, usize::MAX).await > 0 {
        let mut passes: BTreeSet<_> = waiting.drain(..).collect();
        if passes.len() > MAX_PASSES {
            passes = [ANY_MARK].into();
        }
        let outcome = block_in_place(|| passes.into_iter().try_for_each(|mark| sweep(&router, &plan, mark)));
        if node.report.outcome("flows", outcome).is_none() {
            waiting.push(ANY_MARK);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

fn sweep(router: &Netns, plan: &watch::Receiver<Plan>, mark: (u32, u32)) -> Result<()> {
    // The plan is read anew for each flow, since a flow may be younger than this pass.
    let removed = Conntrack::open(router)?.remove(mark, |flow| !plan.borrow().keeps(flow))?;
    let socket = packet::socket(router)?;
    for flow in removed.iter().filter(|flow| flow.original.tcp && flow.answered && !flow.closed) {
        if let (SocketAddr::V4(pod), SocketAddr::V4(remote)) = (flow.original.source, flow.original.destination)
            && plan.borrow().links.contains_key(&unmark(flow.mark).0)
        {
            // If this is lost, the connection is reset when the pod next speaks on it.
            let _ = packet::nudge(&socket, pod, remote);
        }
    }
    Ok(())
}
