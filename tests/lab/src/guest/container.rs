//! Scripts that stand in for kubelet and the runtime, which would be too slow under emulation.
//!
//! A container gets the image, command, environment, host paths and capabilities that its pod asks for.

use std::fmt::Write;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::{
    addresses::{API_PORT, CONTROL_PLANE},
    items,
    tools::SYSTEM_PATH,
};

/// Where the guest has Mooring's image, and the pod's service account.
pub(super) const IMAGE: &str = "image";
pub(super) const SERVICE_ACCOUNT: &str = "serviceaccount";

/// A script that makes the container's root directory.
pub(super) fn create(pod: &Value, container: &Value) -> Result<String> {
    let root = root(container)?;
    let mut script = format!(
        "mkdir -p {root}; mount --bind /{IMAGE} {root}; mount --make-private {root}
        for dir in proc sys dev; do mkdir -p {root}/$dir; done
        mount -t proc proc {root}/proc; mount -t sysfs sysfs {root}/sys; mount -t devtmpfs dev {root}/dev\n"
    );
    if container["securityContext"]["privileged"] != true {
        writeln!(script, "mount -o remount,bind,ro {root}/proc; mount -o remount,bind,ro {root}/sys")?;
    }
    for mount in items(&container["volumeMounts"]) {
        let volume = items(&pod["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
        let source = match volume {
            Some(volume) if volume["hostPath"].is_object() => text(&volume["hostPath"]["path"])?.to_owned(),
            Some(volume) if volume["projected"].is_object() => format!("/{SERVICE_ACCOUNT}"),
            _ => bail!("the guest cannot mount {mount}"),
        };
        // The image's `/var/run` is an absolute link, which would lead out of the root.
        let target = format!("{root}{}", text(&mount["mountPath"])?.replace("/var/run/", "/run/"));
        writeln!(
            script,
            "[ -e {source} ] || mkdir -p {source}
            [ -e {target} ] || mkdir -p {target}
            mount --rbind {source} {target}"
        )?;
    }
    Ok(script)
}

/// A command that becomes the container's process.
pub(super) fn command(pod: &Value, container: &Value) -> Result<String> {
    let mut words = vec!["/bin/env".to_owned(), "-i".into(), format!("PATH={SYSTEM_PATH}")];
    // There is no kube-proxy.
    words.extend([format!("KUBERNETES_SERVICE_HOST={CONTROL_PLANE}"), format!("KUBERNETES_SERVICE_PORT={API_PORT}")]);
    for variable in items(&container["env"]) {
        let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some(path) => path.split('.').fold(pod, |object, field| &object[field]),
            None => &variable["value"],
        };
        // A list is one of addresses, as `status.hostIPs` is.
        let addresses: Vec<_> = items(value).iter().filter_map(|entry| entry["ip"].as_str()).collect();
        words.push(format!("{}={}", text(&variable["name"])?, value.as_str().unwrap_or(&addresses.join(","))));
    }
    let security = &container["securityContext"];
    if security["privileged"] != true {
        let added = items(&security["capabilities"]["add"]).iter().filter_map(Value::as_str);
        let added: String = added.map(|name| format!(",+{}", name.to_lowercase())).collect();
        // Changing the root takes one more.
        words.extend(["/usr/sbin/setpriv".into(), format!("--bounding-set=-all,+sys_chroot{added}")]);
    }
    words.extend(["/bin/chroot".into(), root(container)?]);
    for word in items(&container["command"]).iter().chain(items(&container["args"])) {
        words.push(text(word)?.into());
    }
    Ok(words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "))
}

pub(super) fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

pub(super) fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is not text"))
}

fn root(container: &Value) -> Result<String> {
    Ok(format!("/containers/{}", text(&container["name"])?))
}
