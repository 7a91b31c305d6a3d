//! Tracked connections.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use mooring_netns::Netns;
use netfilter_core::{DefaultNla, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};
use netlink_packet_netfilter::{
    NetfilterMessageInner, NetfilterProtoFamily,
    conntrack::{ConntrackAttribute as Attribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP, ProtoTuple},
    conntrack::{Protocol, Status, Tuple},
};
use nix::errno::Errno;

use super::netlink::{Netfilter, unless};

/// `CTA_MARK_MASK`, `TCP_CONNTRACK_ESTABLISHED` and `TCP_CONNTRACK_TIME_WAIT` in the kernel's headers.
const MARK_MASK: u16 = 21;
const ESTABLISHED: u8 = 3;
const TIME_WAIT: u8 = 7;

/// How long an entry that we made lasts if no packet renews it: the kernel's five days for an open connection.
const SEEDED_SECONDS: u32 = 5 * 24 * 3600;

/// One direction of a connection. Protocols without ports have port 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Direction {
    pub tcp: bool,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Direction {
    /// The other direction.
    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }

    fn parse(tuple: &[Tuple]) -> Self {
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        let mut direction = Self { tcp: false, source: nowhere, destination: nowhere };
        for part in tuple {
            match part {
                Tuple::Ip(addresses) => addresses.iter().for_each(|address| match address {
                    IPTuple::SourceAddress(ip) => direction.source.set_ip(*ip),
                    IPTuple::DestinationAddress(ip) => direction.destination.set_ip(*ip),
                    _ => {}
                }),
                Tuple::Proto(fields) => fields.iter().for_each(|field| match field {
                    ProtoTuple::Protocol(protocol) => direction.tcp = *protocol == Protocol::Tcp,
                    ProtoTuple::SourcePort(port) => direction.source.set_port(*port),
                    ProtoTuple::DestinationPort(port) => direction.destination.set_port(*port),
                    _ => {}
                }),
                _ => {}
            }
        }
        direction
    }

    fn tuple(&self) -> Vec<Tuple> {
        let Self { tcp, source, destination } = *self;
        vec![
            Tuple::Ip(vec![IPTuple::SourceAddress(source.ip()), IPTuple::DestinationAddress(destination.ip())]),
            Tuple::Proto(vec![
                ProtoTuple::Protocol(if tcp { Protocol::Tcp } else { Protocol::Udp }),
                ProtoTuple::SourcePort(source.port()),
                ProtoTuple::DestinationPort(destination.port()),
            ]),
        ]
    }
}

/// One tracked connection.
#[derive(Debug)]
pub struct Flow {
    /// As its first packet arrived.
    pub original: Direction,
    /// The source address that its packets leave with.
    pub translated: IpAddr,
    pub mark: u32,
    /// Whether the far end has ever answered.
    pub answered: bool,
    /// Whether it is a TCP connection that has ended.
    pub closed: bool,
    /// The original direction in the kernel's words, which hold the zone and ICMP's identifier too.
    key: Vec<Tuple>,
}

impl Flow {
    /// The protocol's name, or else its number.
    pub fn protocol(&self) -> String {
        let mut fields =
            self.key.iter().flat_map(|part| if let Tuple::Proto(fields) = part { &fields[..] } else { &[] });
        match fields.find_map(|field| if let ProtoTuple::Protocol(protocol) = field { Some(*protocol) } else { None }) {
            Some(named @ (Protocol::Tcp | Protocol::Udp | Protocol::Sctp | Protocol::Icmp)) => {
                format!("{named:?}").to_lowercase()
            }
            other => other.map_or(0, u8::from).to_string(),
        }
    }

    pub(super) fn parse(attributes: Vec<Attribute>) -> Option<Self> {
        let (mut key, mut reply, mut mark, mut answered, mut closed) = (None, None, 0, false, false);
        for attribute in attributes {
            match attribute {
                Attribute::CtaTupleOrig(tuple) => key = Some(tuple),
                Attribute::CtaTupleReply(tuple) => reply = Some(Direction::parse(&tuple)),
                Attribute::CtaMark(value) => mark = value,
                Attribute::CtaStatus(status) => answered = status.contains(Status::SeenReply),
                Attribute::CtaProtoInfo(info) => {
                    let ended = |field: &ProtoInfoTCP| matches!(field, ProtoInfoTCP::State(TIME_WAIT..));
                    closed = info.iter().any(|info| matches!(info, ProtoInfo::TCP(tcp) if tcp.iter().any(ended)));
                }
                _ => {}
            }
        }
        let (key, translated) = (key?, reply?.destination.ip());
        Some(Self { original: Direction::parse(&key), translated, mark, answered, closed, key })
    }
}

/// The connection table of one namespace.
pub struct Conntrack(Netfilter);

impl Conntrack {
    /// Opens a socket in `netns`.
    pub fn open(netns: &Netns) -> io::Result<Self> {
        Netfilter::open(netns).map(Self)
    }

    /// Shows `visit` each flow of either family whose mark has `value` under `mask`.
    pub fn each(&mut self, (value, mask): (u32, u32), mut visit: impl FnMut(Flow)) -> io::Result<()> {
        let mask = Attribute::Other(DefaultNla::new(MARK_MASK, mask.to_be_bytes().into()));
        let request = ConntrackMessage::Get(vec![Attribute::CtaMark(value), mask]);
        self.0.request(NetfilterProtoFamily::Unspec, request, NLM_F_DUMP, |answer| {
            if let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = answer {
                Flow::parse(attributes).into_iter().for_each(&mut visit);
            }
        })
    }

    /// Deletes the flows with that mark of which `stale` says so, and returns them.
    pub fn remove(&mut self, mark: (u32, u32), mut stale: impl FnMut(&Flow) -> bool) -> io::Result<Vec<Flow>> {
        let mut flows = Vec::new();
        self.each(mark, |flow| flows.extend(Some(flow).filter(&mut stale)))?;
        for flow in &flows {
            let request = ConntrackMessage::Delete(vec![Attribute::CtaTupleOrig(flow.key.clone())]);
            unless(Errno::ENOENT, self.0.request(family(&flow.original), request, NLM_F_ACK, drop))?;
        }
        Ok(flows)
    }

    /// Records an open TCP or UDP connection, unless one of its directions is tracked already.
    pub fn seed(&mut self, original: Direction) -> io::Result<()> {
        let mut attributes = vec![
            Attribute::CtaTupleOrig(original.tuple()),
            Attribute::CtaTupleReply(original.reversed().tuple()),
            Attribute::CtaTimeout(SEEDED_SECONDS),
        ];
        if original.tcp {
            attributes.push(Attribute::CtaProtoInfo(vec![ProtoInfo::TCP(vec![ProtoInfoTCP::State(ESTABLISHED)])]));
        }
        let (request, flags) = (ConntrackMessage::New(attributes), NLM_F_CREATE | NLM_F_EXCL | NLM_F_ACK);
        unless(Errno::EEXIST, self.0.request(family(&original), request, flags, drop)).map(drop)
    }
}

/// The mark and mask that select every flow.
pub const ANY_MARK: (u32, u32) = (0, 0);

fn family(direction: &Direction) -> NetfilterProtoFamily {
    if direction.source.is_ipv4() { NetfilterProtoFamily::IPv4 } else { NetfilterProtoFamily::IPv6 }
}

#[cfg(test)]
impl Flow {
    pub fn example(translated: IpAddr, mark: u32, answered: bool) -> Self {
        Self { original: Direction::parse(&[]), translated, mark, answered, closed: false, key: Vec::new() }
    }
}
