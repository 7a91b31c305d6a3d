//! Links and their IPv4 addresses.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, Ipv4Addr},
    os::fd::{AsFd, AsRawFd},
};

use mooring_netns::Netns;
use nix::errno::Errno;
use rtnetlink::{
    AddressMessageBuilder, LinkIpVlan, LinkUnspec, LinkVeth,
    packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL},
    packet_route::{
        RouteNetlinkMessage::{DelAddress, DelLink, GetAddress, GetLink, NewAddress, NewLink, SetLink},
        address::{AddressAttribute, AddressMessage},
        link::{InfoData, InfoVeth, IpVlanMode, LinkAttribute, LinkFlags, LinkMessage},
    },
};

use super::{Net, netlink::unless};

const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;

/// A network interface.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
    pub mac: Vec<u8>,
    pub up: bool,
    pub arp: bool,
    /// The index of a veth's other end or an ipvlan's parent, in that link's namespace.
    pub peer: Option<u32>,
}

impl From<LinkMessage> for Link {
    fn from(message: LinkMessage) -> Self {
        let mut link = Self {
            index: message.header.index,
            up: message.header.flags.contains(LinkFlags::Up),
            arp: !message.header.flags.contains(LinkFlags::NoArp),
            ..Self::default()
        };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Address(mac) => link.mac = mac,
                LinkAttribute::Link(peer) => link.peer = Some(peer),
                _ => {}
            }
        }
        link
    }
}

/// One end of a veth pair that is to be made.
pub struct End<'a> {
    pub name: &'a str,
    pub mac: &'a [u8],
}

impl Net {
    /// Every link.
    pub fn links(&mut self) -> io::Result<Vec<Link>> {
        self.query_links(LinkMessage::default(), NLM_F_DUMP)
    }

    /// The link of that name, if there is one.
    pub fn link(&mut self, name: &str) -> io::Result<Option<Link>> {
        let found = unless(Errno::ENODEV, self.query_links(LinkUnspec::new_with_name(name).build(), 0))?;
        Ok(found.and_then(|mut links| links.pop()))
    }

    /// The link of that name, which must exist.
    pub fn existing_link(&mut self, name: &str) -> io::Result<Link> {
        self.link(name)?.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("there is no link {name:?}")))
    }

    /// The link with that index.
    pub fn link_at(&mut self, index: u32) -> io::Result<Link> {
        self.query_links(LinkUnspec::new_with_ifindex(index).build(), 0)?.pop().ok_or_else(|| Errno::ENODEV.into())
    }

    fn query_links(&mut self, query: LinkMessage, flags: u16) -> io::Result<Vec<Link>> {
        let mut links = Vec::new();
        self.request(GetLink(query), flags, |answer| {
            if let NewLink(link) = answer {
                links.push(link.into());
            }
        })?;
        Ok(links)
    }

    /// Makes a veth pair with one end here and the other in `far_netns`.
    pub fn add_veth(&mut self, near: End, far: End, far_netns: &Netns) -> io::Result<()> {
        let peer = LinkUnspec::new_with_name(far.name).address(far.mac.into());
        let peer = InfoData::Veth(vec![InfoVeth::Peer(peer.setns_by_fd(far_netns.as_fd().as_raw_fd()).build())]);
        let pair = LinkVeth::new(near.name, far.name).address(near.mac.into()).set_info_data(peer).build();
        self.request(NewLink(pair), NEW, drop)
    }

    /// Makes a layer 2 ipvlan child of `parent` in `netns`. Returns false if the kernel has no ipvlan.
    pub fn add_ipvlan(&mut self, name: &str, parent: &Link, netns: &Netns) -> io::Result<bool> {
        let child = LinkIpVlan::new(name, parent.index, IpVlanMode::L2).setns_by_fd(netns.as_fd().as_raw_fd()).build();
        Ok(unless(Errno::EOPNOTSUPP, self.request(NewLink(child), NEW, drop))?.is_some())
    }

    /// Brings the link up with these settings, unless it is so already.
    pub fn raise(&mut self, link: &Link, mtu: u32, arp: bool) -> io::Result<()> {
        if link.up && link.mtu == mtu && link.arp == arp {
            return Ok(());
        }
        let settings = LinkUnspec::new_with_ifindex(link.index).mtu(mtu).arp(arp).up().build();
        self.request(SetLink(settings), 0, drop)
    }

    /// The loopback link, brought up. A namespace with no address at all refuses routes through a neighbour.
    pub fn loopback(&mut self) -> io::Result<Link> {
        let link = self.existing_link("lo")?;
        self.raise(&link, link.mtu, true).map(|()| link)
    }

    /// Deletes the link of that name, if there is one.
    pub fn remove_link(&mut self, name: &str) -> io::Result<()> {
        let link = LinkUnspec::new_with_name(name).build();
        unless(Errno::ENODEV, self.request(DelLink(link), 0, drop)).map(drop)
    }

    /// Every IPv4 address, after the index of its link.
    pub fn addresses(&mut self) -> io::Result<Vec<(u32, Ipv4Addr)>> {
        let mut addresses = Vec::new();
        self.request(GetAddress(AddressMessageBuilder::<Ipv4Addr>::new().build()), NLM_F_DUMP, |answer| {
            let NewAddress(message) = answer else { return };
            addresses.extend(message.attributes.iter().find_map(|attribute| match attribute {
                AddressAttribute::Local(IpAddr::V4(address)) => Some((message.header.index, *address)),
                _ => None,
            }));
        })?;
        Ok(addresses)
    }

    /// Gives the link an address, as a /32.
    pub fn add_address(&mut self, link: &Link, address: Ipv4Addr) -> io::Result<()> {
        self.request(NewAddress(host_address(link, address)), NEW, drop)
    }

    /// Makes `wanted` the link's only addresses, each as a /32.
    pub fn sync_addresses(&mut self, link: &Link, wanted: &BTreeSet<Ipv4Addr>) -> io::Result<()> {
        let present: BTreeSet<_> =
            self.addresses()?.into_iter().filter(|(index, _)| *index == link.index).map(|(_, ip)| ip).collect();
        for address in wanted.difference(&present) {
            self.add_address(link, *address)?;
        }
        for address in present.difference(wanted) {
            self.request(DelAddress(host_address(link, *address)), 0, drop)?;
        }
        Ok(())
    }
}

fn host_address(link: &Link, address: Ipv4Addr) -> AddressMessage {
    AddressMessageBuilder::<Ipv4Addr>::new().ifindex(link.index).address(address, 32).build()
}
