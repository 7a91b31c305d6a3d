//! The switches for what is not known about Azure, and the subscription's limits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What happens to a write while another operation runs on the same scale set or one of its instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    /// Both run, unless they are on the very same resource: then the later one gets 409.
    Allow,
    /// The later one gets 409 `Conflict`.
    Conflict,
    /// The earlier one ends as `Canceled` with `OperationPreempted`, and leaves its resource `Failed`.
    Preempt,
}

/// How the simulator behaves. A controller must be right under [`Behaviour::default`] and [`Behaviour::contrary`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Behaviour {
    /// Divides the time that operations take and that throttling buckets need to refill.
    pub speed: f64,
    /// Whether a 429 from a bucket says when to come back.
    pub retry_after: bool,
    /// The items in one page of a list.
    pub page_size: usize,
    /// Whether each list starts with an empty page that has a next one.
    pub empty_pages: bool,
    /// Whether resource groups in ids come back in other cases.
    pub vary_case: bool,
    /// Whether absent fields come back as `null`.
    pub null_fields: bool,
    /// Whether error bodies have capitalised keys.
    pub capitalised_errors: bool,
    /// Whether `/metadata/endpoints` answers with a list of clouds or with one.
    pub metadata_is_list: bool,
    /// Whether a list above the caller's scopes shows what the caller may read, or is refused.
    pub lists_are_filtered: bool,
    /// Whether a `sku` without `capacity` is refused.
    pub sku_needs_capacity: bool,
    /// Whether a third party's change of capacity moves the scale set's ETag.
    pub scaling_moves_etag: bool,
    /// Whether a prefix is refused on a scale set that is in no load balancer.
    pub prefix_needs_load_balancer: bool,
    /// Whether an instance keeps its addresses over a reimage or a rewritten ipConfiguration.
    pub keeps_addresses: bool,
    /// Whether a standalone NIC honours `If-Match`.
    pub nic_honours_if_match: bool,
    /// Whether a write to a standalone NIC finishes at once, or starts an operation.
    pub nic_writes_finish_at_once: bool,
    /// Whether an instance that has gone gives 404, or 400 with a message that it is not active.
    pub gone_instance_is_not_found: bool,
    /// The status of a refusal because something is in use, full or over quota.
    pub refusal_status: u16,
    /// What overlapping writes to a scale set do.
    pub overlap: Overlap,
    /// How long a prefix still counts as in use after an address in it was freed.
    pub prefix_linger_seconds: u64,
    /// The subscription's quota of public addresses. A prefix counts in full.
    pub public_address_quota: u32,
    /// Whether BGP has taught every subnet a default route, which no route table shows.
    pub bgp_default_route: bool,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            speed: 1.0,
            retry_after: true,
            page_size: 100,
            empty_pages: false,
            vary_case: true,
            null_fields: false,
            capitalised_errors: false,
            metadata_is_list: true,
            lists_are_filtered: true,
            sku_needs_capacity: true,
            scaling_moves_etag: true,
            prefix_needs_load_balancer: false,
            keeps_addresses: true,
            nic_honours_if_match: true,
            nic_writes_finish_at_once: true,
            gone_instance_is_not_found: true,
            refusal_status: 400,
            overlap: Overlap::Allow,
            prefix_linger_seconds: 20,
            public_address_quota: 1000,
            bgp_default_route: false,
        }
    }
}

impl Behaviour {
    /// The other setting of each switch. `vary_case` stays on, which is the harder case. `prefix_needs_load_balancer`
    /// and `bgp_default_route` stay off, because a gateway cannot work at all under them.
    pub fn contrary() -> Self {
        Self {
            retry_after: false,
            page_size: 2,
            empty_pages: true,
            null_fields: true,
            capitalised_errors: true,
            metadata_is_list: false,
            lists_are_filtered: false,
            sku_needs_capacity: false,
            scaling_moves_etag: false,
            keeps_addresses: false,
            nic_honours_if_match: false,
            nic_writes_finish_at_once: false,
            gone_instance_is_not_found: false,
            refusal_status: 409,
            overlap: Overlap::Conflict,
            ..Self::default()
        }
    }

    /// Azure's seconds at the simulator's speed.
    pub(crate) fn scaled(&self, seconds: u64) -> Duration {
        Duration::from_secs(seconds).div_f64(self.speed)
    }
}
