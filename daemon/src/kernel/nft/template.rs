//! Turns rules into the requests that load them.
//!
//! Starting `nft` takes as long as all the rest of attaching a pod. So it loads each text once, into a namespace that
//! nobody else can reach, and what the kernel then lists is sent wherever the table is needed.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use mooring_netns::Netns;
use netfilter_core::{DefaultNla, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NetlinkBuffer, Nla, NlasIterator};
use netlink_packet_netfilter::{
    NetfilterMessageInner, NetfilterProtoFamily, NetfilterSubsystem,
    nftables::{
        ExpressionAttribute, Expressions, ListAttribute, NfTablesMessage, NfTablesMessageType as Kind, RuleAttribute,
        RuleMessage,
    },
};
use nftables::helper::{DEFAULT_NFT, get_current_ruleset_raw};

use super::{NAME, NfFamily, nft, ruleset::Source, transaction::addressed};
use crate::kernel::{
    Net,
    links::End,
    netlink::{Batch, Netfilter},
};

/// The attributes that define each kind of object, as `nf_tables.h` numbers them. The rest are handles and counts.
/// They stay as the kernel wrote them, since the library's types would lose a set's counter.
const TABLE: &[u16] = &[1, 2];
const CHAIN: &[u16] = &[1, 3, 4, 5, 7, 10];
const SET: &[u16] = &[1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 17, 18];
const ELEMENTS: &[u16] = &[1, 2, 3];
/// `NFTA_SET_ID`, which a new set must have.
const SET_ID: u16 = 10;
/// `NFTA_EXTHDR_FLAGS`. The kernel lists it for a rule that sets a TCP option, and refuses it in a new one.
const EXTHDR_FLAGS: u16 = 5;
/// The size of `struct nfgenmsg`.
const HEADER: usize = 4;

type Attributes = Vec<DefaultNla>;

/// The requests that make a table of `source`.
pub fn compile(family: NfFamily, source: &Source) -> Result<Arc<Batch>> {
    static KNOWN: Mutex<BTreeMap<(String, Source), Arc<Batch>>> = Mutex::new(BTreeMap::new());
    let table = format!("{family:?} {NAME}").to_lowercase();
    let (mut known, key) = (KNOWN.lock().expect("a panic ends the process"), (table.clone(), source.clone()));
    if let Some(template) = known.get(&key) {
        return Ok(template.clone());
    }
    let scratch = Netns::create().context("cannot make a namespace in which to compile rules")?;
    if let Some([near, far]) = &source.links {
        let mac = &[2, 0, 0, 0, 0, 1];
        Net::open(&scratch)?.add_veth(End { name: near, mac }, End { name: far, mac }, &scratch)?;
    }
    let script = format!("{}table {table} {{\n{}}}\n", source.definitions, source.rules);
    // This is the helper that passes its arguments on. The others take only JSON, in which rules are not legible.
    nft(&scratch, || get_current_ruleset_raw(DEFAULT_NFT, [&script]))?;
    let template = copy(family, &mut Netfilter::open(&scratch)?).context("cannot read the compiled rules")?;
    Ok(known.entry(key).or_insert(template.into()).clone())
}

/// The requests that make all that a namespace has, each object after those that it refers to.
fn copy(family: NfFamily, socket: &mut Netfilter) -> io::Result<Batch> {
    let mut template = Batch::default();
    let mut make = |kind, object| _ = template.push(addressed(family, raw(kind, object)), NLM_F_CREATE);
    let mut list = |kind, within, kept: &[u16]| {
        let mut objects = Vec::<Attributes>::new();
        socket.0.exchange(Batch::default().push(addressed(family, raw(kind, within)), NLM_F_DUMP), |answer| {
            let attributes = NlasIterator::new(&NetlinkBuffer::new(answer).payload()[HEADER..]);
            let attributes = attributes.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
            let defining = attributes.iter().filter(|attribute| kept.contains(&attribute.kind()));
            objects
                .push(defining.map(|attribute| DefaultNla::new(attribute.kind(), attribute.value().into())).collect());
            Ok(())
        })?;
        io::Result::Ok(objects)
    };
    list(Kind::GetTable, vec![], TABLE)?.into_iter().for_each(|table| make(Kind::NewTable, table));
    list(Kind::GetChain, vec![], CHAIN)?.into_iter().for_each(|chain| make(Kind::NewChain, chain));
    for (mut set, id) in list(Kind::GetSet, vec![], SET)?.into_iter().zip(1u32..) {
        let (names, elements) = ELEMENTS.split_at(2);
        let name = set.iter().filter(|attribute| names.contains(&attribute.kind())).cloned().collect();
        set.push(DefaultNla::new(SET_ID, id.to_be_bytes().into()));
        make(Kind::NewSet, set);
        // A list that a rule spells out is a set too.
        let filled =
            |part: &Attributes| part.iter().any(|each| elements.contains(&each.kind()) && each.value_len() > 0);
        list(Kind::GetSetElement, name, ELEMENTS)?
            .into_iter()
            .filter(filled)
            .for_each(|part| make(Kind::NewSetElement, part));
    }
    let all = NfTablesMessage::GetRule(RuleMessage { attributes: Vec::new() });
    socket.request(NetfilterProtoFamily::Unspec, all, NLM_F_DUMP, |answer| {
        if let NetfilterMessageInner::NfTables(NfTablesMessage::NewRule(rule)) = answer {
            template.push(addressed(family, NfTablesMessage::NewRule(renewed(rule))), NLM_F_CREATE | NLM_F_APPEND);
        }
    })?;
    Ok(template)
}

/// A listed rule, less what a new one must not have.
fn renewed(mut rule: RuleMessage) -> RuleMessage {
    rule.attributes.retain(|attribute| !matches!(attribute, RuleAttribute::Handle(_) | RuleAttribute::Position(_)));
    for attribute in &mut rule.attributes {
        let RuleAttribute::Expressions(expressions) = attribute else { continue };
        for expression in expressions {
            if let ListAttribute::Element(parts) = expression
                && let [_, ExpressionAttribute::Data(Expressions::Other { expression_type, attributes })] =
                    &mut parts[..]
                && expression_type == "exthdr"
            {
                attributes.retain(|attribute| *attribute != DefaultNla::new(EXTHDR_FLAGS, vec![0; 4]));
            }
        }
    }
    rule
}

fn raw(kind: Kind, attributes: Attributes) -> NetfilterMessageInner {
    NetfilterMessageInner::Other { subsys: NetfilterSubsystem::NfTables, message_type: kind.into(), attributes }
}
