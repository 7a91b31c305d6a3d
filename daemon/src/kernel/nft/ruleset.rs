//! What a table should hold: its rules as text, and its sets' elements as the kernel stores them.

use std::{
    collections::BTreeMap,
    fmt::Display,
    hash::{DefaultHasher, Hash, Hasher},
    net::{IpAddr, Ipv4Addr},
};

use crate::addresses::Span;

/// `IFNAMSIZ`.
const LINK_NAME: usize = 16;
/// Each part of a joined key begins in a register of its own.
const REGISTER: usize = 4;

/// A value in a set or map. None can hold a user's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atom {
    Address(Ipv4Addr),
    /// A mark, a link's index or a traffic class.
    Number(u32),
    /// A mark in the key of a set with intervals, where nft's versions disagree on its byte order. This one reads the
    /// same from both ends.
    Class(u16),
    Zone(u16),
    Protocol(u8),
    Port(u16),
    /// The name of one of our links: a stem and a number.
    Link(&'static str, u16),
}

impl Atom {
    fn write(self, bytes: &mut Vec<u8>) {
        match self {
            Self::Address(address) => bytes.extend(address.octets()),
            Self::Number(number) => bytes.extend(number.to_ne_bytes()),
            Self::Class(class) => bytes.extend([class.to_be_bytes(), class.to_le_bytes()].as_flattened()),
            Self::Zone(zone) => bytes.extend(zone.to_ne_bytes()),
            Self::Protocol(protocol) => bytes.push(protocol),
            Self::Port(port) => bytes.extend(port.to_be_bytes()),
            Self::Link(stem, number) => bytes.extend(format!("{:\0<LINK_NAME$}", format!("{stem}{number}")).bytes()),
        }
    }

    fn join(atoms: &[Self]) -> Box<[u8]> {
        let mut bytes = Vec::new();
        for atom in atoms {
            atom.write(&mut bytes);
            bytes.resize(bytes.len().next_multiple_of(if atoms.len() > 1 { REGISTER } else { 1 }), 0);
        }
        bytes.into()
    }
}

/// One key of one set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub set: &'static str,
    pub first: Box<[u8]>,
    /// It is empty unless the key is a range.
    pub last: Box<[u8]>,
}

/// Each key's value, which is empty unless its set is a map.
pub(super) type Entries = BTreeMap<Key, Box<[u8]>>;

/// All that `nft` has to see.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Source {
    pub definitions: String,
    pub rules: &'static str,
    pub links: Option<[String; 2]>,
}

/// What a table should hold.
#[derive(Debug, PartialEq)]
pub struct Ruleset {
    pub(super) source: Source,
    pub(super) fixed: Vec<(&'static str, Vec<Span>)>,
    pub(super) entries: Entries,
}

impl Ruleset {
    /// `rules` is the inside of the table.
    pub fn new(rules: &'static str) -> Self {
        Self { source: Source { rules, ..Source::default() }, fixed: Vec::new(), entries: Entries::new() }
    }

    /// Gives `$name` a value. The rules are compiled anew for each value, so it should seldom change.
    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        self.source.definitions += &format!("define {name} = {value}\n");
        self
    }

    /// Names the two links that chains hook into, which have to exist where the rules are compiled.
    pub fn hooking(mut self, links: [&str; 2]) -> Self {
        self.source.links = Some(links.map(Into::into));
        self
    }

    /// Fills a set of addresses that rarely changes with spans that are in order and do not touch. A change reloads the
    /// table, which is the safe way to edit such a set.
    pub fn fill(mut self, set: &'static str, spans: impl IntoIterator<Item = Span>) -> Self {
        self.fixed.push((set, spans.into_iter().collect()));
        self
    }

    /// Adds a key to a set.
    pub fn insert(&mut self, set: &'static str, key: &[Atom]) {
        self.range(set, key, &[], None);
    }

    /// Adds a key and its value to a map.
    pub fn map(&mut self, map: &'static str, key: &[Atom], value: Atom) {
        self.range(map, key, &[], Some(value));
    }

    /// Adds a range to a set or map whose keys have several parts. It must overlap no other.
    pub fn range(&mut self, set: &'static str, first: &[Atom], last: &[Atom], value: Option<Atom>) {
        self.entries
            .insert(Key { set, first: Atom::join(first), last: Atom::join(last) }, Atom::join(value.as_slice()));
    }

    pub(super) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.source, &self.fixed).hash(&mut hasher);
        hasher.finish()
    }
}

/// An address as a key.
pub(super) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(v4) => v4.octets().into(),
        IpAddr::V6(v6) => v6.octets().into(),
    }
}
