//! The namespaces that have a default gateway. The runtime shows the plugin only a pod's own annotations.

/// It lies beside the plugin, so that it lasts exactly as long.
pub const FILE: &str = "mooring-cni.defaults";

/// The file's line for one namespace.
pub fn line(namespace: &str, enforced: bool) -> String {
    format!("{namespace} {}", if enforced { "enforced" } else { "default" })
}

/// Whether a default in `file` covers a pod in `namespace`.
pub fn covers(file: &str, namespace: &str, opted_out: bool) -> bool {
    let (enforced, usual) = (line(namespace, true), line(namespace, false));
    file.lines().any(|line| line == enforced || (line == usual && !opted_out))
}
