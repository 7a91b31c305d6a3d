//! One nftables table per namespace, changed in single transactions.
//!
//! The rules are fixed text. What varies often is in sets and maps, which are updated by their difference.

use std::{
    collections::BTreeMap,
    fmt::{self, Display, Write as _},
    hash::{DefaultHasher, Hash, Hasher},
    io::Write as _,
    net::Ipv4Addr,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use mooring_netns::Netns;
use netlink_packet_netfilter::{
    NetfilterMessageInner, NetfilterProtoFamily,
    nftables::{GenAttribute, GenMessage, NfTablesMessage},
};
use nftables::{
    batch::Batch,
    expr::{Expression, NamedExpression},
    helper::{NftablesError, apply_ruleset},
    schema::{Element, NfListObject},
    types::NfFamily,
};

use super::netlink::Netfilter;

const NAME: &str = "mooring";

/// A value in a set or map. None can hold a user's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atom {
    Address(Ipv4Addr),
    Number(u32),
    /// The name of one of our links: a stem and a number.
    Link(&'static str, u16),
}

impl Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Link(stem, number) => write!(f, "{stem}{number}"),
        }
    }
}

impl Atom {
    fn expression(&self) -> Expression<'static> {
        match self {
            Self::Number(number) => Expression::Number(*number),
            other => Expression::String(other.to_string().into()),
        }
    }
}

/// For each set and key, the value if the set is a map.
type Entries = BTreeMap<(&'static str, Vec<Atom>), Option<Atom>>;

/// What a table should hold.
#[derive(Debug, PartialEq)]
pub struct Ruleset {
    rules: &'static str,
    definitions: String,
    fixed: Vec<(&'static str, String)>,
    entries: Entries,
}

impl Ruleset {
    /// `rules` is the inside of the table.
    pub fn new(rules: &'static str) -> Self {
        Self { rules, definitions: String::new(), fixed: Vec::new(), entries: Entries::new() }
    }

    /// Gives `$name` a value.
    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        self.definitions += &format!("define {name} = {value}\n");
        self
    }

    /// Fills a set that rarely changes. A change reloads the table, which is the safe way to edit intervals.
    pub fn fill(mut self, set: &'static str, elements: impl IntoIterator<Item: Display>) -> Self {
        let elements = elements.into_iter().join(",\n");
        if !elements.is_empty() {
            self.fixed.push((set, elements));
        }
        self
    }

    /// Adds a key to a set.
    pub fn insert(&mut self, set: &'static str, key: &[Atom]) {
        self.entries.insert((set, key.into()), None);
    }

    /// Adds a key and its value to a map.
    pub fn map(&mut self, map: &'static str, key: &[Atom], value: Atom) {
        self.entries.insert((map, key.into()), Some(value));
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.rules, &self.definitions, &self.fixed).hash(&mut hasher);
        hasher.finish()
    }
}

/// Mooring's table in one namespace.
pub struct Table {
    family: NfFamily,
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
        Self { family, applied: None }
    }

    /// Makes the table hold `ruleset`, whatever has happened to it. Costs one netlink request if it already does.
    pub fn sync(&mut self, netns: &Netns, ruleset: Ruleset) -> Result<()> {
        let (fingerprint, before) = (ruleset.fingerprint(), generation(netns)?);
        let known = self.applied.take().filter(|known| (known.fingerprint, known.generation) == (fingerprint, before));
        let mut generation = before.wrapping_add(1);
        match known {
            Some(known) if known.entries == ruleset.entries => generation = before,
            Some(known) => self.update(netns, &known.entries, &ruleset.entries)?,
            None => run(netns, &self.script(&ruleset)?)?,
        }
        self.applied = Some(Applied { fingerprint, entries: ruleset.entries, generation });
        Ok(())
    }

    /// Applies the difference between two rulesets that have the table's rules but only some of its entries. Returns
    /// false, and changes nothing, if the table needs [`Self::sync`].
    pub fn amend(&mut self, netns: &Netns, before: &Ruleset, after: &Ruleset) -> Result<bool> {
        let present = (after.fingerprint(), generation(netns)?);
        let Some(mut known) = self.applied.take_if(|known| (known.fingerprint, known.generation) == present) else {
            return Ok(false);
        };
        if before.entries != after.entries {
            self.update(netns, &before.entries, &after.entries)?;
            known.generation = known.generation.wrapping_add(1);
            before.entries.keys().for_each(|key| _ = known.entries.remove(key));
            known.entries.extend(after.entries.clone());
        }
        self.applied = Some(known);
        Ok(true)
    }

    /// Adds `rules` to whatever the table holds, until the next [`Self::sync`].
    pub fn extend(&mut self, netns: &Netns, rules: &str) -> Result<()> {
        self.applied = None;
        run(netns, &format!("table {} {{\n{rules}}}\n", self.id()))
    }

    /// Deletes the table, if it exists.
    pub fn remove(&mut self, netns: &Netns) -> Result<()> {
        self.applied = None;
        run(netns, &self.removal())
    }

    fn id(&self) -> String {
        format!("{:?} {NAME}", self.family).to_lowercase()
    }

    fn removal(&self) -> String {
        format!("add table {0}\ndelete table {0}\n", self.id())
    }

    fn script(&self, ruleset: &Ruleset) -> Result<String> {
        let id = self.id();
        let mut script = format!("{}{}table {id} {{\n{}}}\n", ruleset.definitions, self.removal(), ruleset.rules);
        for (set, elements) in &ruleset.fixed {
            writeln!(script, "add element {id} {set} {{ {elements} }}")?;
        }
        for (set, entries) in &ruleset.entries.iter().chunk_by(|((set, _), _)| set) {
            let elements = entries.format_with(",\n", |((_, key), value), write| {
                write(&key.iter().format(" . "))?;
                value.map_or(Ok(()), |value| write(&format_args!(" : {value}")))
            });
            writeln!(script, "add element {id} {set} {{ {elements} }}")?;
        }
        Ok(script)
    }

    fn update(&self, netns: &Netns, old: &Entries, new: &Entries) -> Result<()> {
        let element = |(set, key): &(&'static str, Vec<Atom>), value: Option<Atom>| {
            let key = match key.as_slice() {
                [single] => single.expression(),
                parts => Expression::Named(NamedExpression::Concat(parts.iter().map(Atom::expression).collect())),
            };
            let element = match value {
                Some(value) => Expression::List(vec![key, value.expression()]),
                None => key,
            };
            let (family, table, name) = (self.family, NAME.into(), (*set).into());
            NfListObject::Element(Element { family, table, name, elem: vec![element].into() })
        };
        let mut batch = Batch::new();
        for (key, _) in old.iter().filter(|(key, value)| new.get(key) != Some(value)) {
            batch.delete(element(key, None));
        }
        for (key, value) in new.iter().filter(|(key, value)| old.get(key) != Some(value)) {
            batch.add(element(key, *value));
        }
        netns.enter(|| apply_ruleset(&batch.to_nftables()))?.map_err(|error| match error {
            NftablesError::NftFailed { stderr, .. } => anyhow!("nft refused an update: {}", stderr.trim()),
            other => other.into(),
        })
    }
}

fn generation(netns: &Netns) -> Result<u32> {
    let mut generation = None;
    let request = NfTablesMessage::GetGen(GenMessage { attributes: Vec::new() });
    Netfilter::open(netns)?.request(NetfilterProtoFamily::Unspec, request, 0, |answer| {
        if let NetfilterMessageInner::NfTables(NfTablesMessage::NewGen(message)) = answer {
            generation = message.attributes.iter().find_map(|attribute| match attribute {
                GenAttribute::Id(id) => Some(*id),
                _ => None,
            });
        }
    })?;
    generation.context("the kernel did not tell its nftables generation")
}

fn run(netns: &Netns, script: &str) -> Result<()> {
    let mut command = Command::new("nft");
    command.args(["-f", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut nft = netns.enter(|| command.spawn())?.context("cannot start nft")?;
    let written = nft.stdin.take().context("nft has no input")?.write_all(script.as_bytes());
    let output = nft.wait_with_output()?;
    ensure!(output.status.success(), "nft refused the rules: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(written?)
}
