//! Limits on the rate at which a link sends, by `htb`. A packet's priority names its class; any other passes freely.

use std::{collections::BTreeSet, io};

use nix::errno::Errno;
use rtnetlink::{
    packet_core::{DefaultNla, Emitable, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE},
    packet_route::{
        RouteNetlinkMessage::{DelClass, DelQdisc, GetClass, NewClass, NewQdisc},
        tc::{TcAttribute, TcHandle, TcMessage},
    },
};

use super::{Net, links::Link, netlink::unless};

/// The handle of our root queue.
const ROOT: u16 = 1;

/// `TCA_OPTIONS`, and the `TCA_HTB_` attributes in `pkt_sched.h`.
const OPTIONS: u16 = 2;
const PARAMETERS: u16 = 1;
const INIT: u16 = 2;
const DIRECT_QUEUE: u16 = 5;
const RATE: u16 = 6;
const CEILING: u16 = 7;

/// How far a class may run ahead, in the scheduler's ticks of 64 ns: 20 ms makes up for a late timer on a busy machine.
const BURST: u32 = 20_000_000 / 64;
/// A class queues a twentieth of a second's worth, and at least a few of the 64 KiB packets that offloading makes.
const QUEUE_DIVISOR: u64 = 20;
const MIN_QUEUE: u64 = 256 << 10;

/// The priority that puts a packet under the limit with that index.
pub fn class(index: usize) -> u32 {
    handle(index).into()
}

fn handle(index: usize) -> TcHandle {
    TcHandle::new(ROOT, index as u16 + 1)
}

impl Net {
    /// Gives the link a class for each of `limits`, in bits a second. With none, it has no queue of ours at all.
    ///
    /// `changed` says that classes which exist may have other limits.
    pub fn shape(&mut self, link: &Link, limits: &[u64], changed: bool) -> io::Result<()> {
        let message = |parent, handle, attributes| {
            let mut message = TcMessage::with_index(link.index as i32);
            (message.header.parent, message.header.handle, message.attributes) = (parent, handle, attributes);
            message
        };
        let (root, mut present) = (TcHandle::new(ROOT, 0), BTreeSet::new());
        self.request(GetClass(TcMessage::with_index(link.index as i32)), NLM_F_DUMP, |answer| {
            if let NewClass(class) = answer
                && class.header.handle.major == ROOT
            {
                present.insert(usize::from(class.header.handle.minor) - 1);
            }
        })?;
        if limits.is_empty() {
            let remove = |_| self.request(DelQdisc(message(TcHandle::ROOT, root, vec![])), 0, drop);
            return present.first().map_or(Ok(()), remove);
        }
        if present.is_empty() {
            // `struct tc_htb_glob`: version 3, and no default class.
            let options =
                [DefaultNla::new(INIT, words(&[3, 10, 0, 0, 0])), DefaultNla::new(DIRECT_QUEUE, words(&[1000]))];
            let queue = message(TcHandle::ROOT, root, discipline("htb", nested(&options)?));
            unless(Errno::EEXIST, self.request(NewQdisc(queue), NLM_F_CREATE | NLM_F_EXCL, drop))?;
        }
        for (index, bits) in limits.iter().enumerate().filter(|(index, _)| changed || !present.contains(index)) {
            let bytes = bits / 8;
            self.request(NewClass(message(root, handle(index), discipline("htb", rate(bytes)?))), NLM_F_CREATE, drop)?;
            let length = u32::try_from((bytes / QUEUE_DIVISOR).max(MIN_QUEUE)).unwrap_or(u32::MAX);
            let queue = message(handle(index), TcHandle::UNSPEC, discipline("bfifo", words(&[length])));
            self.request(NewQdisc(queue), NLM_F_CREATE | NLM_F_REPLACE, drop)?;
        }
        let mut spare = present.into_iter().filter(|index| *index >= limits.len());
        spare.try_for_each(|index| self.request(DelClass(message(root, handle(index), vec![])), 0, drop))
    }
}

/// The options of a class that sends `bytes` a second.
fn rate(bytes: u64) -> io::Result<Vec<u8>> {
    // `struct tc_ratespec` for Ethernet. The 64-bit attributes replace its rate where they are higher.
    let rate = [&[0, 1, 0, 0, 0, 0, 0, 0][..], &words(&[bytes.try_into().unwrap_or(u32::MAX)])].concat();
    // `struct tc_htb_opt`: the rate, the ceiling, a burst for each, and the bytes per turn.
    let parameters = [&rate[..], &rate, &words(&[BURST, BURST, 64 << 10, 0, 0])].concat();
    let wide = |kind| DefaultNla::new(kind, bytes.to_ne_bytes().into());
    nested(&[DefaultNla::new(PARAMETERS, parameters), wide(RATE), wide(CEILING)])
}

fn discipline(kind: &str, options: Vec<u8>) -> Vec<TcAttribute> {
    vec![TcAttribute::Kind(kind.into()), TcAttribute::Other(DefaultNla::new(OPTIONS, options))]
}

fn nested(attributes: &[DefaultNla]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    attributes.emit(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}
