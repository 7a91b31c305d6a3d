//! Which private and public address each ipConfiguration holds.

use std::{collections::BTreeSet, net::Ipv4Addr};

use ipnet::{Ipv4AddrRange, Ipv4Net};
use serde_json::Value;
use tokio::time::Instant;

use super::{Cloud, interfaces::is_primary, public::prefix_of};
use crate::{
    Error,
    id::Id,
    json::{items, reference, text},
};

/// An ipConfiguration with the addresses that it was given.
#[derive(Clone)]
pub(super) struct Attachment {
    pub id: Id,
    /// The ipConfiguration's properties as they were written.
    pub written: Value,
    pub subnet: Id,
    pub private: Ipv4Addr,
    pub public: Option<Public>,
    pub primary: bool,
    pub on_primary_nic: bool,
}

#[derive(Clone)]
pub(super) struct Public {
    pub id: Id,
    pub prefix: Option<Id>,
    pub address: Ipv4Addr,
}

impl Cloud {
    /// Every attachment that holds addresses, working or not.
    pub(super) fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.live.values().chain(self.pending.values().flatten()).flatten()
    }

    /// What a read shows for an instance or a NIC: during an operation, addresses that do not work yet.
    pub(super) fn shown(&self, owner: &Id) -> &[Attachment] {
        let pending = self.pending.get(owner).and_then(|pending| pending.as_ref().ok());
        pending.or(self.live.get(owner)).map_or(&[], Vec::as_slice)
    }

    /// Every private and public address that is taken.
    pub(super) fn taken(&self) -> BTreeSet<Ipv4Addr> {
        let attached = self.attachments().flat_map(|it| [Some(it.private), it.public.as_ref().map(|it| it.address)]);
        let standalone =
            self.resources.values().map(|it| it.range.filter(|it| it.prefix_len() == 32).map(|it| it.addr()));
        attached.chain(standalone).flatten().collect()
    }

    /// Finds addresses for an owner's NICs, each given as its id, its body and whether it is primary: all or none.
    ///
    /// Only IPv4 is modelled, so an IPv6 ipConfiguration is kept in the body and gets no address.
    pub(super) fn allocate(
        &mut self,
        owner: &Id,
        nics: &[(Id, &Value, bool)],
        reimaged: bool,
    ) -> Result<Vec<Attachment>, Error> {
        let mut taken = self.taken();
        let before = self.live.get(owner).cloned().unwrap_or_default();
        let mut attachments: Vec<Attachment> = Vec::new();
        for (nic, body, on_primary_nic) in nics {
            let all = items(&body["properties"]["ipConfigurations"]);
            for configuration in all.iter().filter(|it| it["properties"]["privateIPAddressVersion"] != "IPv6") {
                let id = nic.child("ipConfigurations", text(&configuration["name"]));
                let written = configuration["properties"].clone();
                let subnet = Id::new(text(&written["subnet"]["id"]));
                let primary = is_primary(configuration, all);
                let old = before.iter().find(|old| old.id == id && old.subnet == subnet);
                let disturbed = reimaged || old.is_some_and(|old| old.written != written);
                let moves = disturbed && !primary && owner != nic && !self.behaviour.keeps_addresses;

                let private = match written["privateIPAddress"].as_str() {
                    Some(wanted) => {
                        let held = |address| before.iter().any(|it| it.private == address && it.id == id);
                        self.static_private(&subnet, wanted, |address| taken.contains(&address) && !held(address))?
                    }
                    None => {
                        choose(old.map(|old| old.private), moves, self.hosts(&subnet), &taken).ok_or_else(|| {
                            self.refusal("SubnetIsFull", format!("Subnet {subnet} does not have enough capacity."))
                        })?
                    }
                };
                let public = match reference(&written["publicIPAddress"]) {
                    Some(public) => self.standalone_public(&id, public, &attachments)?,
                    None => {
                        self.instance_public(&id, &written, old.and_then(|old| old.public.as_ref()), moves, &taken)?
                    }
                };
                taken.insert(private);
                taken.extend(public.as_ref().map(|public| public.address));
                let on_primary_nic = *on_primary_nic;
                attachments.push(Attachment { id, written, subnet, private, public, primary, on_primary_nic });
            }
        }
        Ok(attachments)
    }

    /// Makes an owner's addresses work, in place of those that it had.
    pub(super) fn connect(&mut self, owner: &Id, attachments: Vec<Attachment>) {
        let kept: BTreeSet<_> = attachments.iter().filter_map(|new| Some(new.public.as_ref()?.address)).collect();
        let old = self.live.insert(owner.clone(), attachments).into_iter().flatten().filter_map(|old| old.public);
        let prefixes = old.filter(|public| !kept.contains(&public.address)).filter_map(|public| public.prefix);
        self.freed.extend(prefixes.map(|prefix| (prefix, Instant::now())));
    }

    fn subnet_range(&self, subnet: &Id) -> Option<Ipv4Net> {
        let properties = &self.body(subnet)["properties"];
        let mut ranges = items(&properties["addressPrefixes"]).iter().chain([&properties["addressPrefix"]]);
        ranges.find_map(|range| text(range).parse().ok())
    }

    /// The usable addresses of a subnet: Azure keeps the first four and the last.
    fn hosts(&self, subnet: &Id) -> impl Iterator<Item = Ipv4Addr> + use<> {
        self.subnet_range(subnet).into_iter().flat_map(|range| range.hosts().skip(3))
    }

    fn static_private(&self, subnet: &Id, wanted: &str, taken: impl Fn(Ipv4Addr) -> bool) -> Result<Ipv4Addr, Error> {
        let inside = |address: &Ipv4Addr| self.subnet_range(subnet).is_some_and(|range| range.contains(address));
        let Some(address) = wanted.parse().ok().filter(inside) else {
            let message = format!("Private static IP address {wanted} does not belong to the range of {subnet}.");
            return Err(Error::bad("PrivateIPAddressNotInSubnet", message));
        };
        if !self.hosts(subnet).any(|host| host == address) {
            let message = format!("Private static IP address {wanted} falls within the reserved range of {subnet}.");
            return Err(Error::bad("PrivateIPAddressInReservedRange", message));
        }
        if taken(address) {
            return Err(
                self.refusal("PrivateIPAddressInUse", format!("Private IP address {wanted} is already in use."))
            );
        }
        Ok(address)
    }

    fn standalone_public(&self, user: &Id, id: Id, siblings: &[Attachment]) -> Result<Option<Public>, Error> {
        let holds = |other: &&Attachment| other.id != *user && other.public.as_ref().is_some_and(|it| it.id == id);
        if let Some(other) = self.attachments().chain(siblings).find(holds) {
            return Err(self.refusal("PublicIPAddressInUse", format!("{id} is already in use by {}.", other.id)));
        }
        let resource = self.resource(&id)?;
        Ok(resource.range.map(|range| Public { prefix: prefix_of(&resource.body), address: range.addr(), id }))
    }

    /// The public address that a scale set's ipConfiguration asks for, if any.
    fn instance_public(
        &mut self,
        user: &Id,
        written: &Value,
        old: Option<&Public>,
        moves: bool,
        taken: &BTreeSet<Ipv4Addr>,
    ) -> Result<Option<Public>, Error> {
        let Some(wanted) = written.get("publicIPAddressConfiguration") else { return Ok(None) };
        let prefix = prefix_of(wanted);
        let old = old.filter(|old| old.prefix == prefix).map(|old| old.address);
        let address = match (&prefix, old) {
            (Some(prefix), _) => choose(old, moves, self.members(prefix), taken).ok_or_else(|| {
                let message = format!("Public IP prefix {prefix} does not have enough addresses for {}.", user.root());
                self.refusal("PublicIpPrefixOutOfIpAddressesForVMScaleSet", message)
            })?,
            (None, Some(old)) => old,
            (None, None) => self.carve(32)?.addr(),
        };
        Ok(Some(Public { id: user.child("publicIPAddresses", text(&wanted["name"])), prefix, address }))
    }

    /// Every address of a prefix. Unlike a subnet, it keeps none back.
    pub(super) fn members(&self, prefix: &Id) -> impl Iterator<Item = Ipv4Addr> + use<> {
        let range = self.resources.get(prefix).and_then(|prefix| prefix.range);
        range.into_iter().flat_map(|range| Ipv4AddrRange::new(range.network(), range.broadcast()))
    }
}

/// The old address, or the first free one. One that `moves` stays only where nothing else is free.
fn choose(
    old: Option<Ipv4Addr>,
    moves: bool,
    mut candidates: impl Iterator<Item = Ipv4Addr>,
    taken: &BTreeSet<Ipv4Addr>,
) -> Option<Ipv4Addr> {
    old.filter(|_| !moves).or_else(|| candidates.find(|candidate| !taken.contains(candidate))).or(old)
}
