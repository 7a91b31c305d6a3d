//! One nftables table per namespace, changed in single transactions.
//!
//! The rules are fixed text. What varies often is in sets and maps, which are updated by their difference. `nft`
//! compiles the text and does what is rare; what a starting pod waits for goes over netlink.

mod counters;
mod ruleset;
mod template;
mod transaction;

use anyhow::{Context, Result, anyhow};
use mooring_netns::Netns;
use netlink_packet_netfilter::{
    NetfilterMessageInner, NetfilterProtoFamily,
    nftables::{GenAttribute, GenMessage, NfTablesMessage},
};

use nftables::types::NfFamily;
use nftables::{
    batch::Batch,
    helper::{NftablesError, apply_ruleset},
    schema::{self, NfListObject},
};

pub use self::counters::counts;
pub use self::ruleset::{Atom, Ruleset};
use self::{ruleset::Entries, transaction::Transaction};
use super::netlink::Netfilter;

const NAME: &str = "mooring";

/// The generation of a namespace that has never had a table.
const PRISTINE: u32 = 1;

/// Mooring's table in one namespace, which it keeps alive from its first use.
pub struct Table {
    family: NfFamily,
    socket: Option<Netfilter>,
    applied: Option<Applied>,
}

struct Applied {
    fingerprint: u64,
    entries: Entries,
    /// The kernel counts each namespace's transactions, so any other number means that somebody else made one.
    generation: u32,
}

impl Table {
    /// A table whose content is unknown, if it exists.
    pub fn new(family: NfFamily) -> Self {
        Self { family, socket: None, applied: None }
    }

    /// Does the slow part of the first [`Self::sync`] with these rules, in any namespace, ahead of time.
    pub fn prepare(&self, ruleset: &Ruleset) -> Result<()> {
        template::compile(self.family, &ruleset.source).map(drop)
    }

    /// Makes the table hold `ruleset`, whatever has happened to it. Costs one netlink request if it already does.
    pub fn sync(&mut self, netns: &Netns, ruleset: Ruleset) -> Result<()> {
        let (fingerprint, before) = (ruleset.fingerprint(), self.generation(netns)?);
        let known = self.applied.take().filter(|known| (known.fingerprint, known.generation) == (fingerprint, before));
        let mut transaction = Transaction::new(self.family);
        match known {
            Some(known) => transaction.change(&known.entries, &ruleset.entries),
            None => {
                if before != PRISTINE {
                    transaction.delete_table();
                }
                transaction.load(&*template::compile(self.family, &ruleset.source)?);
                transaction.fill(&ruleset.fixed);
                transaction.change(&Entries::new(), &ruleset.entries);
            }
        }
        let generation = before.wrapping_add(transaction.commit(self.socket(netns)?)?.into());
        self.applied = Some(Applied { fingerprint, entries: ruleset.entries, generation });
        Ok(())
    }

    /// Applies the difference between two parts of the table's entries, in time proportional to those parts.
    ///
    /// Returns false, and changes nothing, if the table needs a [`Self::sync`] because it is not as we left it or has
    /// other rules.
    pub fn amend(&mut self, netns: &Netns, before: &Ruleset, after: &Ruleset) -> Result<bool> {
        let (known, expected) = (self.applied.take(), (after.fingerprint(), self.generation(netns)?));
        let Some(mut known) = known.filter(|known| (known.fingerprint, known.generation) == expected) else {
            return Ok(false);
        };
        let touched = before.entries.keys().chain(after.entries.keys());
        let present = touched.filter_map(|key| known.entries.remove_entry(key)).collect();
        let mut transaction = Transaction::new(self.family);
        transaction.change(&present, &after.entries);
        known.generation = known.generation.wrapping_add(transaction.commit(self.socket(netns)?)?.into());
        known.entries.extend(after.entries.clone());
        self.applied = Some(known);
        Ok(true)
    }

    /// Whether the table is as the last change left it.
    pub fn is_intact(&mut self, netns: &Netns) -> Result<bool> {
        Ok(Some(self.generation(netns)?) == self.applied.as_ref().map(|known| known.generation))
    }

    /// Adds the chains of `ruleset` to whatever the table holds, until the next [`Self::sync`].
    pub fn extend(&mut self, netns: &Netns, ruleset: &Ruleset) -> Result<()> {
        self.applied = None;
        let mut transaction = Transaction::new(self.family);
        transaction.load(&*template::compile(self.family, &ruleset.source)?);
        transaction.commit(self.socket(netns)?).map(drop)
    }

    /// Deletes the table, if it exists.
    pub fn remove(&mut self, netns: &Netns) -> Result<()> {
        self.applied = None;
        let table = NfListObject::Table(schema::Table { family: self.family, name: NAME.into(), handle: None });
        let mut batch = Batch::new();
        batch.add(table.clone());
        batch.delete(table);
        nft(netns, || apply_ruleset(&batch.to_nftables()))
    }

    fn socket(&mut self, netns: &Netns) -> Result<&mut Netfilter> {
        Ok(match &mut self.socket {
            Some(socket) => socket,
            none => none.insert(Netfilter::open(netns)?),
        })
    }

    fn generation(&mut self, netns: &Netns) -> Result<u32> {
        let mut generation = None;
        let request = NfTablesMessage::GetGen(GenMessage { attributes: Vec::new() });
        self.socket(netns)?.request(NetfilterProtoFamily::Unspec, request, 0, |answer| {
            if let NetfilterMessageInner::NfTables(NfTablesMessage::NewGen(message)) = answer {
                generation = message.attributes.iter().find_map(|attribute| match attribute {
                    GenAttribute::Id(id) => Some(*id),
                    _ => None,
                });
            }
        })?;
        generation.context("the kernel did not tell its nftables generation")
    }
}

/// Makes a call of the `nftables` crate, which runs `nft`, in `netns`.
pub fn nft<T>(netns: &Netns, call: impl FnOnce() -> Result<T, NftablesError>) -> Result<T> {
    netns.enter(call)?.map_err(|error| match error {
        NftablesError::NftFailed { stderr, .. } => anyhow!("nft failed: {}", stderr.trim()),
        other => other.into(),
    })
}
