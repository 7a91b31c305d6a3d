//! The file from which the plugin knows the namespaces that have a default, with no daemon and after a reboot.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::Result;
use mooring_cni::defaults;
use mooring_crds::choice::NamespaceDefault;

use super::update;
use crate::{cluster::objects::Namespace, store::if_present};

/// The file's content, and the digest by which the controller recognises it.
pub struct Defaults {
    text: String,
    pub digest: String,
}

impl Defaults {
    pub fn of(namespaces: &BTreeMap<String, Namespace>) -> Self {
        let all = || namespaces.iter().filter_map(|(name, namespace)| Some((name, namespace.default.as_ref()?)));
        let text = all().map(|(name, default)| defaults::line(name, default.enforced) + "\n").collect();
        Self { text, digest: NamespaceDefault::digest(all()) }
    }

    /// Puts the file beside the plugin.
    pub fn write(&self, bin_dir: &Path) -> Result<()> {
        let path = bin_dir.join(defaults::FILE);
        update(&path, if_present(fs::read(&path))?.as_deref(), self.text.as_bytes(), 0o644)
    }
}
