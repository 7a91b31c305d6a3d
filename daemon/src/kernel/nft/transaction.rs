//! Changes to a table that the kernel makes all at once or not at all.

use anyhow::{Context, Result};
use itertools::{EitherOrBoth, Itertools};
use netfilter_core::{DefaultNla, NLM_F_CREATE};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily, NetfilterSubsystem,
    nftables::{
        DataAttribute::Value, ListAttribute, NfTablesMessage, SetElementAttribute as Attribute, SetElementFlags,
        SetElementList, SetElementMessage, TableAttribute, TableMessage,
    },
    none::ControlMessage,
};

use super::{
    NAME, NfFamily,
    ruleset::{Entries, Key, octets},
};
use crate::{
    addresses::{Span, step},
    kernel::netlink::{Batch, Netfilter},
};

/// So many of our longest elements fit in an attribute's 64 KiB.
const ELEMENTS_PER_MESSAGE: usize = 512;
/// `NFTA_DATA_VALUE`.
const DATA_VALUE: u16 = 1;

pub struct Transaction {
    family: NfFamily,
    batch: Batch,
    empty: bool,
}

/// A message about a table of `family`.
pub fn addressed(family: NfFamily, message: impl Into<NetfilterMessageInner>) -> NetfilterMessage {
    let family = match family {
        NfFamily::IP => NetfilterProtoFamily::IPv4,
        NfFamily::IP6 => NetfilterProtoFamily::IPv6,
        NfFamily::INet => NetfilterProtoFamily::Inet,
        NfFamily::ARP => NetfilterProtoFamily::ARP,
        NfFamily::Bridge => NetfilterProtoFamily::Bridge,
        NfFamily::NetDev => NetfilterProtoFamily::NetDev,
    };
    NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), message)
}

impl Transaction {
    pub fn new(family: NfFamily) -> Self {
        let mut batch = Batch::default();
        batch.push(bracket(ControlMessage::BatchBegin), 0);
        Self { family, batch, empty: true }
    }

    /// Deletes the table, whether or not it exists.
    pub fn delete_table(&mut self) {
        let table = TableMessage { attributes: vec![TableAttribute::Name(NAME.into())] };
        self.push(NfTablesMessage::NewTable(table.clone()));
        self.push(NfTablesMessage::DeleteTable(table));
    }

    /// Makes the table, its sets and its rules.
    pub fn load(&mut self, template: &Batch) {
        self.batch.append(template);
        self.empty = false;
    }

    /// Fills new sets of addresses. The kernel keeps a span as its first address and the one after its last.
    pub fn fill(&mut self, sets: &[(&'static str, Vec<Span>)]) {
        let key = |address| Attribute::Key(Value(octets(address)));
        for (set, spans) in sets {
            let end = |span: &Span| Some(vec![key(step(span.1, 1)?), Attribute::Flags(SetElementFlags::IntervalEnd)]);
            let elements = spans.iter().flat_map(|span| [Some(vec![key(span.0)]), end(span)]).flatten();
            self.elements(NfTablesMessage::NewSetElement, set, elements);
        }
    }

    /// Turns the entries `old` into `new`.
    pub fn change(&mut self, old: &Entries, new: &Entries) {
        let differing = old.iter().merge_join_by(new, |old, new| old.0.cmp(new.0));
        let differing = differing.filter(|pair| !matches!(pair, EitherOrBoth::Both(old, new) if old.1 == new.1));
        let (deleted, added): (Vec<_>, Vec<_>) = differing.map(EitherOrBoth::left_and_right).unzip();
        for (set, keys) in &deleted.into_iter().flatten().chunk_by(|(key, _)| key.set) {
            self.elements(NfTablesMessage::DeleteSetElement, set, keys.map(|(key, _)| element(key, &[])));
        }
        for (set, entries) in &added.into_iter().flatten().chunk_by(|(key, _)| key.set) {
            self.elements(NfTablesMessage::NewSetElement, set, entries.map(|(key, value)| element(key, value)));
        }
    }

    /// Returns false if there was nothing to do.
    pub fn commit(mut self, socket: &mut Netfilter) -> Result<bool> {
        if !self.empty {
            self.batch.push(bracket(ControlMessage::BatchEnd), 0);
            socket.0.exchange(&self.batch, |_| Ok(())).context("the kernel refused a change of the nftables table")?;
        }
        Ok(!self.empty)
    }

    fn elements(
        &mut self,
        verb: fn(SetElementMessage) -> NfTablesMessage,
        set: &str,
        elements: impl Iterator<Item = Vec<Attribute>>,
    ) {
        for chunk in &elements.chunks(ELEMENTS_PER_MESSAGE) {
            let elements = SetElementList::Elements(chunk.map(ListAttribute::Element).collect());
            let attributes = vec![SetElementList::Table(NAME.into()), SetElementList::Set(set.into()), elements];
            self.push(verb(SetElementMessage { attributes }));
        }
    }

    fn push(&mut self, message: NfTablesMessage) {
        // In a deletion, the same bit would mean something else.
        let creates = matches!(message, NfTablesMessage::NewTable(_) | NfTablesMessage::NewSetElement(_));
        self.batch.push(addressed(self.family, message), if creates { NLM_F_CREATE } else { 0 });
        self.empty = false;
    }
}

fn bracket(message: ControlMessage) -> NetfilterMessage {
    let subsystem = u8::from(NetfilterSubsystem::NfTables).into();
    NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, subsystem), message)
}

fn element(key: &Key, value: &[u8]) -> Vec<Attribute> {
    let mut attributes = vec![Attribute::Key(Value(key.first.to_vec()))];
    if !key.last.is_empty() {
        attributes.push(Attribute::KeyEnd(vec![DefaultNla::new(DATA_VALUE, key.last.to_vec())]));
    }
    if !value.is_empty() {
        attributes.push(Attribute::Data(Value(value.into())));
    }
    attributes
}
