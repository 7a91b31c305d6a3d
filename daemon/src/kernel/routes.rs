//! IPv4 routes and routing rules. Mooring's carry its protocol number, so that it never touches anybody else's.

use std::{cmp::Reverse, collections::BTreeSet, io, net::Ipv4Addr};

use ipnet::Ipv4Net;
use nix::errno::Errno;
use rtnetlink::{
    RouteMessageBuilder,
    packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE},
    packet_route::{
        AddressFamily,
        RouteNetlinkMessage::{DelRoute, DelRule, GetRoute, GetRule, NewRoute, NewRule},
        route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol, RouteScope, RouteType},
        rule::{RuleAction, RuleAttribute, RuleMessage},
    },
};

use super::{
    Net,
    netlink::{Batch, unless},
};

/// The table that `ip route` shows.
pub const MAIN: u32 = 254;

/// The letter `m`; no routing software has registered the number.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(109);

/// A metric that nobody else uses, so that replacing one of our routes cannot hit one of theirs.
const METRIC: u32 = 1090;

/// One route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub table: u32,
    pub destination: Ipv4Net,
    /// Where packets go. Without a hop, the look-up leaves this table for the next rule.
    pub hop: Option<Hop>,
}

/// The link that a route leads to, and the neighbour on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hop {
    pub link: u32,
    pub via: Option<Ipv4Addr>,
}

/// A namespace's routes.
#[derive(Default)]
pub struct Routes {
    pub ours: BTreeSet<Route>,
    /// Other people's in the main table. Of those with one destination, the one that counts comes first.
    pub foreign: Vec<Route>,
}

impl Route {
    /// A route straight onto a link.
    pub fn onto(table: u32, destination: impl Into<Ipv4Net>, link: u32) -> Self {
        Self { table, destination: destination.into(), hop: Some(Hop { link, via: None }) }
    }

    fn parse(message: &RouteMessage) -> Option<Self> {
        let (mut table, mut address, mut link, mut via) =
            (message.header.table.into(), Ipv4Addr::UNSPECIFIED, None, None);
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Table(id) => table = *id,
                RouteAttribute::Destination(RouteAddress::Inet(destination)) => address = *destination,
                RouteAttribute::Oif(index) => link = Some(*index),
                RouteAttribute::Gateway(RouteAddress::Inet(neighbour)) => via = Some(*neighbour),
                _ => {}
            }
        }
        let destination = Ipv4Net::new(address, message.header.destination_prefix_length).ok()?;
        Some(Self { table, destination, hop: link.map(|link| Hop { link, via }) })
    }

    fn message(&self) -> RouteMessage {
        let route = RouteMessageBuilder::<Ipv4Addr>::new_static()
            .destination_prefix(self.destination.addr(), self.destination.prefix_len())
            .table_id(self.table)
            .protocol(PROTOCOL)
            .priority(METRIC);
        match self.hop {
            None => route.kind(RouteType::Throw),
            Some(Hop { link, via: None }) => route.output_interface(link).scope(RouteScope::Link),
            Some(Hop { link, via: Some(via) }) => route.output_interface(link).gateway(via).onlink(),
        }
        .build()
    }
}

/// A rule that sends some packets to a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub priority: u32,
    pub selector: Selector,
    pub table: u32,
}

/// The packets that a rule applies to.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    /// Those whose mark has `value` under `mask`.
    Mark { value: u32, mask: u32 },
    /// Those from a socket that is bound to this link.
    BoundTo(&'static str),
}

impl Rule {
    fn attributes(&self) -> Vec<RuleAttribute> {
        let mut attributes = match self.selector {
            Selector::Mark { value, mask } => vec![RuleAttribute::FwMark(value), RuleAttribute::FwMask(mask)],
            Selector::BoundTo(link) => vec![RuleAttribute::OifName(link.into())],
        };
        attributes.extend([RuleAttribute::Priority(self.priority), RuleAttribute::Table(self.table)]);
        attributes.push(RuleAttribute::Protocol(PROTOCOL));
        attributes
    }

    fn is(&self, message: &RuleMessage) -> bool {
        self.attributes().iter().all(|attribute| message.attributes.contains(attribute))
    }
}

impl Net {
    /// Reads the routes.
    pub fn routes(&mut self) -> io::Result<Routes> {
        let mut routes = Routes::default();
        self.request(GetRoute(RouteMessageBuilder::<Ipv4Addr>::new().build()), NLM_F_DUMP, |answer| {
            let NewRoute(message) = answer else { return };
            match Route::parse(&message) {
                Some(route) if message.header.protocol == PROTOCOL => drop(routes.ours.insert(route)),
                Some(route) if route.table == MAIN => routes.foreign.push(route),
                _ => {}
            }
        })?;
        Ok(routes)
    }

    /// The index of the link by which a new socket would reach `address`, if by any. No packet is sent.
    pub fn link_towards(&mut self, address: Ipv4Addr) -> io::Result<Option<u32>> {
        let (question, mut link) =
            (RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(address, 32).build(), None);
        let asked = self.request(GetRoute(question), 0, |answer| {
            if let NewRoute(message) = answer {
                link = Route::parse(&message).and_then(|route| Some(route.hop?.link));
            }
        });
        // No route, and the routes `unreachable`, `blackhole` and `prohibit`.
        let refusals = [Errno::ENETUNREACH, Errno::EHOSTUNREACH, Errno::EINVAL, Errno::EACCES];
        refusals.into_iter().fold(asked, |asked, errno| unless(errno, asked).map(drop)).map(|()| link)
    }

    /// Adds the routes in order, each in place of ours for the same destination.
    pub fn put_routes<'a>(&mut self, routes: impl IntoIterator<Item = &'a Route>) -> io::Result<()> {
        let mut batch = Batch::default();
        for route in routes {
            batch.push_route(NewRoute(route.message()), NLM_F_CREATE | NLM_F_REPLACE)?;
        }
        self.0.exchange(&batch, |_| Ok(()))
    }

    /// Turns `present` into `wanted`, in an order that never diverts a destination on which the two agree.
    pub fn sync_routes(&mut self, present: &BTreeSet<Route>, wanted: &BTreeSet<Route>) -> io::Result<()> {
        let mut added: Vec<_> = wanted.difference(present).collect();
        added.sort_by_key(|route| Reverse(route.destination.prefix_len()));
        self.put_routes(added)?;
        let mut removed: Vec<_> = present.difference(wanted).collect();
        removed.sort_by_key(|route| route.destination.prefix_len());
        for route in removed {
            unless(Errno::ESRCH, self.request(DelRoute(route.message()), 0, drop))?;
        }
        Ok(())
    }

    /// Makes `wanted` our only rules.
    pub fn sync_rules(&mut self, wanted: &[Rule]) -> io::Result<()> {
        let (mut blank, mut present) = (RuleMessage::default(), Vec::new());
        blank.header.family = AddressFamily::Inet;
        self.request(GetRule(blank.clone()), NLM_F_DUMP, |answer| {
            if let NewRule(message) = answer
                && message.attributes.contains(&RuleAttribute::Protocol(PROTOCOL))
            {
                present.push(message);
            }
        })?;
        for rule in wanted.iter().filter(|rule| !present.iter().any(|message| rule.is(message))) {
            let mut message = blank.clone();
            (message.header.action, message.attributes) = (RuleAction::ToTable, rule.attributes());
            self.request(NewRule(message), NLM_F_CREATE | NLM_F_EXCL, drop)?;
        }
        for message in present.into_iter().filter(|message| !wanted.iter().any(|rule| rule.is(message))) {
            self.request(DelRule(message), 0, drop)?;
        }
        Ok(())
    }
}
