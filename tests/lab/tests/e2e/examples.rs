//! Applies the manual's examples with `kubectl`, in a test's own namespaces.

use std::fs;

use anyhow::Result;
use mooring_lab::{Namespace, Run, checkout};

use crate::harness::Test;

/// Applies `docs/examples/NAME.yaml`. The namespace `shop` is the test's, and `platform` its [`sibling`] of that name.
/// The first pod runs `first_act` as it starts.
pub fn apply(t: &Test, name: &str, first_act: Option<&str>) -> Result<()> {
    let text = fs::read_to_string(checkout().join(format!("docs/examples/{name}.yaml")))?
        .replace("platform", &sibling_name(t, "platform"))
        .replace(": shop", &format!(": {}", t.name))
        .replace("image: busybox", "image: localhost/busybox:lab")
        .replace("  containers:", "  terminationGracePeriodSeconds: 0\n  containers:")
        .replacen(
            r#"[sleep, "86400"]"#,
            &format!(r#"[sh, -c, "{}; exec sleep 86400"]"#, first_act.unwrap_or("true")),
            1,
        );
    t.lab.control_plane()?.command("kubectl").args(["apply", "--filename=-"]).feed(&text).map(drop)
}

/// A further namespace for the test, which should [discard](Namespace::discard) it.
pub fn sibling(t: &Test, role: &str) -> Result<Namespace> {
    t.lab.namespace(&sibling_name(t, role))
}

fn sibling_name(t: &Test, role: &str) -> String {
    format!("{}-{role}", t.name)
}
