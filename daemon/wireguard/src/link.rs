//! A device's network link, whichever back end drives it.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
};

use mooring_netns::Netns;
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REQUEST};
use netlink_packet_route::{
    RouteNetlinkMessage,
    link::{InfoKind, LinkAttribute, LinkInfo, LinkMessage},
};
use netlink_request::netlink_request_rtnl;
use nix::{errno::Errno, net::if_::if_nametoindex};
use wireguard_control::InterfaceName;

/// A name in a namespace, where a link may or may not be.
pub struct Link {
    pub netns: Netns,
    pub name: InterfaceName,
}

impl Link {
    pub fn new(netns: &Netns, name: &str) -> io::Result<Self> {
        let name = name.parse().map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, format!("{error}")))?;
        Ok(Self { netns: netns.try_clone()?, name })
    }

    /// The link's index, which a later link of the same name does not inherit.
    pub fn index(&self) -> io::Result<Option<u32>> {
        match self.netns.enter(|| if_nametoindex(&*self.name.as_str_lossy()))? {
            Err(Errno::ENODEV) => Ok(None),
            index => Ok(Some(index?)),
        }
    }

    /// Creates the link from the calling thread's namespace, where kernel WireGuard then keeps its socket.
    pub fn create_wireguard(&self) -> io::Result<()> {
        let message = self.message([
            LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Wireguard)]),
            LinkAttribute::NetNsFd(self.netns.as_fd().as_raw_fd()),
        ]);
        request(RouteNetlinkMessage::NewLink(message), NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn set(&self, attribute: LinkAttribute) -> io::Result<()> {
        self.netns.enter(|| request(RouteNetlinkMessage::SetLink(self.message([attribute])), 0))?
    }

    pub fn delete(&self) -> io::Result<()> {
        self.netns.enter(|| request(RouteNetlinkMessage::DelLink(self.message([])), 0))?
    }

    /// Runs `script` in the link's namespace.
    #[cfg(test)]
    pub fn shell(&self, script: &str) {
        let status = self.netns.enter(|| std::process::Command::new("sh").args(["-ec", script]).status());
        assert!(status.unwrap().unwrap().success(), "{script}");
    }

    fn message(&self, attributes: impl IntoIterator<Item = LinkAttribute>) -> LinkMessage {
        let mut message = LinkMessage::default();
        message.attributes.push(LinkAttribute::IfName(self.name.to_string()));
        message.attributes.extend(attributes);
        message
    }
}

fn request(message: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
    netlink_request_rtnl(message, Some(NLM_F_REQUEST | NLM_F_ACK | flags)).map(drop)
}
