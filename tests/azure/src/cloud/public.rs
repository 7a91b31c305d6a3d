//! Public IP prefixes and standalone public addresses.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{Cloud, State};
use crate::{
    Error,
    id::Id,
    json::{fill, items, reference, text},
};

/// The range set aside for benchmarks, so no address here is anyone's on the internet.
const PUBLIC: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);

/// The prefix that a public address, or a scale set's configuration of one, is drawn from.
pub(super) fn prefix_of(body: &Value) -> Option<Id> {
    reference(&body["properties"]["publicIPPrefix"])
}

impl Cloud {
    /// Hands out a public range. None is handed out twice, so a prefix that was lost and made again shows.
    pub(super) fn carve(&mut self, length: u8) -> Result<Ipv4Net, Error> {
        let size = |length: u8| 1u32 << (32 - length);
        let own = self.resources.values().filter(|resource| prefix_of(&resource.body).is_none());
        let used: u32 = own.filter_map(|resource| resource.range).map(|range| size(range.prefix_len())).sum();
        let start = (self.public_cursor + 1).next_multiple_of(size(length));
        let range = Ipv4Net::new_assert(Ipv4Addr::from_bits(PUBLIC.addr().to_bits() + start), length);
        let quota = self.behaviour.public_address_quota;
        if used + size(length) > quota || !PUBLIC.contains(&range) {
            let message = format!("Cannot create more than {quota} public IP addresses for this subscription.");
            return Err(self.refusal("PublicIPCountLimitReached", message));
        }
        self.public_cursor = start + size(length) - 1;
        Ok(range)
    }

    pub(super) fn put_prefix(&mut self, id: &Id, mut body: Value) -> Result<(), Error> {
        if !text(&body["sku"]["name"]).eq_ignore_ascii_case("Standard") {
            return Err(Error::bad("PublicIpPrefixSkuMustBeStandard", format!("{id} must have the Standard sku.")));
        }
        let shortest = if body["properties"]["customIPPrefix"].is_null() { 28 } else { 21 };
        let length = body["properties"]["prefixLength"].as_u64().and_then(|length| u8::try_from(length).ok());
        let Some(length) = length.filter(|length| (shortest..=31).contains(length)) else {
            let message = format!("The length of {id} must be from {shortest} to 31.");
            return Err(Error::bad("PublicIpPrefixLengthOutOfRange", message));
        };
        self.check_zones(id, &body)?;
        let range = match self.resources.get(id).and_then(|old| old.range) {
            Some(range) if range.prefix_len() == length => range,
            Some(_) => {
                return Err(Error::bad("PublicIpPrefixLengthCannotBeChanged", format!("{id} cannot be resized.")));
            }
            None => self.carve(length)?,
        };
        let properties = json!({"publicIPAddressVersion": "IPv4", "ipTags": []});
        fill(&mut body, &json!({"sku": {"tier": "Regional"}, "properties": properties}));
        self.store(id, body, State::Updating).range = Some(range);
        Ok(())
    }

    pub(super) fn put_public_address(&mut self, id: &Id, mut body: Value) -> Result<(), Error> {
        let properties = json!({
            "publicIPAddressVersion": "IPv4",
            "publicIPAllocationMethod": "Dynamic",
            "idleTimeoutInMinutes": 4,
            "ipTags": [],
        });
        fill(&mut body, &json!({"sku": {"name": "Basic", "tier": "Regional"}, "properties": properties}));
        let standard = text(&body["sku"]["name"]).eq_ignore_ascii_case("Standard");
        let fixed = text(&body["properties"]["publicIPAllocationMethod"]).eq_ignore_ascii_case("Static");
        let prefix = prefix_of(&body);
        if prefix.is_some() && !standard {
            let message = format!("{id} must have the sku of its prefix, Standard.");
            return Err(Error::bad("PublicIPAddressSkuMustMatchPublicIpPrefixSku", message));
        }
        if standard && !fixed {
            let message = format!("Standard sku public address {id} must have its allocation method set to Static.");
            return Err(Error::bad("StandardAndStaticPublicIPAddressRequired", message));
        }
        self.check_zones(id, &body)?;
        let range = match (self.resources.get(id), &prefix) {
            (Some(old), _) if prefix_of(&old.body) != prefix => {
                return Err(Error::bad("PublicIpPrefixCannotBeChanged", format!("{id} cannot change its prefix.")));
            }
            (Some(old), _) => old.range,
            (None, Some(prefix)) => {
                if let Some(zones) = self.body(prefix).get("zones") {
                    body["zones"] = zones.clone();
                }
                let taken = self.taken();
                let free = self.members(prefix).find(|address| !taken.contains(address)).ok_or_else(|| {
                    self.refusal("PublicIpPrefixOutOfIpAddressesForPublicIp", format!("{prefix} has no free address."))
                })?;
                Some(free.into())
            }
            (None, None) => fixed.then(|| self.carve(32)).transpose()?,
        };
        self.store(id, body, State::Updating).range = range;
        Ok(())
    }

    fn check_zones(&self, id: &Id, body: &Value) -> Result<(), Error> {
        match self.resources.get(id) {
            Some(old) if items(&old.body["zones"]) != items(&body["zones"]) => Err(Error::bad(
                "ResourceAvailabilityZonesCannotBeModified",
                format!("Resource {id} has an existing availability zone constraint that does not match the request."),
            )),
            _ => Ok(()),
        }
    }
}
