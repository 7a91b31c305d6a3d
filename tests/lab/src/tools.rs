//! Installs the programs that the lab is made of.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::{
    process::{Run, remove_tree, sha256},
    setting,
};

// 1.35 starts to drop cgroup v1 and containerd 1.x.
const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "3.4.16";
const HELM: &str = "4.2.0";
const HELM_3: &str = "3.19.0";
const ACTIONLINT: &str = "1.7.12";
const CNI_PLUGINS: &str = "1.3.0";

/// Where the lab looks for the distribution's programs.
pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Each program that comes from the distribution, with its Debian package.
const PACKAGES: &[(&str, &str)] = &[
    ("busybox", "busybox-static"),
    ("conntrack", "conntrack"),
    ("containerd", "containerd"),
    ("ctr", "containerd"),
    ("curl", "curl"),
    ("ip", "iproute2"),
    ("iptables", "iptables"),
    ("nft", "nftables"),
    ("nsenter", "util-linux"),
    ("runc", "runc"),
    ("unshare", "util-linux"),
];

/// The directory that holds the pinned programs, in `bin` and `lib/cni`. All checkouts share it.
pub fn dir() -> Result<PathBuf> {
    let cache = setting("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let versions = format!("kubernetes-{KUBERNETES}-etcd-{ETCD}-helm-{HELM}-cni-{CNI_PLUGINS}");
    Ok(cache.context("set HOME or XDG_CACHE_HOME")?.join("mooring-lab").join(versions))
}

/// Installs Kubernetes, etcd, Helm and the CNI plugins unless they are there, and returns [`dir`].
pub fn install_pinned() -> Result<PathBuf> {
    let kubernetes = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES}"));
    let others = [format!("etcd={ETCD}"), format!("kubernetes-helm={HELM}"), format!("cni-plugins={CNI_PLUGINS}")];
    fill_once(dir()?, &format!("Kubernetes {KUBERNETES}, etcd and Helm"), |dir| {
        from_conda_forge_or(&[kubernetes, others].concat(), dir, from_projects)
    })
}

/// A pinned program for building and checking, which needs neither root nor the rest of the lab.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Tool {
    /// The lab's own Helm, which is Helm 4
    Helm,
    /// The Helm before it, with which the chart must work too
    Helm3,
    /// The linter for GitHub's workflows
    Actionlint,
}

impl Tool {
    /// Installs the program unless it is there, and returns its path.
    pub fn install(self) -> Result<PathBuf> {
        let (program, package, version) = match self {
            Self::Helm => ("helm", "kubernetes-helm", HELM),
            Self::Helm3 => ("helm", "kubernetes-helm", HELM_3),
            Self::Actionlint => ("actionlint", "actionlint", ACTIONLINT),
        };
        let dir = fill_once(dir()?.with_file_name(format!("{program}-{version}")), program, |dir| {
            from_conda_forge_or(&[format!("{package}={version}")], dir, |dir| match self {
                Self::Helm | Self::Helm3 => download_helm(version, dir),
                Self::Actionlint => download_actionlint(dir),
            })
        })?;
        Ok(dir.join("bin").join(program))
    }
}

/// Unpacks the distribution's `prometheus` and `promtool`, and returns their directory. Installing would start a server.
pub fn install_prometheus() -> Result<PathBuf> {
    let script = r#"unpack() { apt-get download "$1" && dpkg-deb --extract "$1"_*.deb . && rm "$1"_*.deb; }
        unpack prometheus || { apt-get update; unpack prometheus; }
        test -e usr/bin/promtool || unpack promtool"#;
    let dir = fill_once(dir()?.with_file_name("prometheus"), "Prometheus", |dir| {
        fs::create_dir_all(dir)?;
        let mut shell = Command::new("sh");
        shell.env("PATH", SYSTEM_PATH).current_dir(dir).args(["-ec", script]);
        shell.run_patiently().map(drop).context("the tests of monitoring need Debian's or Ubuntu's Prometheus")
    })?;
    Ok(dir.join("usr/bin"))
}

/// Lets `fill` make `dir` in the cache, unless that has been done.
fn fill_once(dir: PathBuf, what: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = dir.parent().expect("it was joined");
    fs::create_dir_all(cache)?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    let complete = dir.join("complete");
    if !complete.exists() {
        eprintln!("Installing {what} in {}", dir.display());
        remove_tree(&dir)?;
        fill(&dir)?;
        File::create(complete)?;
    }
    Ok(dir)
}

/// Installs the distribution's packages that the lab needs and the machine lacks.
pub fn install_packages() -> Result<()> {
    install(PACKAGES)
}

/// Installs the package of each of these programs that the machine lacks.
pub fn install(programs: &[(&str, &str)]) -> Result<()> {
    let missing = programs.iter().filter(|(program, _)| find(program, SYSTEM_PATH).is_none());
    let (programs, packages): (Vec<_>, Vec<_>) = missing.copied().unzip();
    if programs.is_empty() {
        return Ok(());
    }
    let lacking = format!("the lab needs these programs: {}", programs.join(", "));
    let apt =
        find("apt-get", SYSTEM_PATH).with_context(|| format!("{lacking}; there is no apt-get to install them"))?;
    ensure!(nix::unistd::geteuid().is_root(), "{lacking}; only root can install them");
    eprintln!("Installing {}", packages.join(", "));
    Command::new(&apt).arg("update").run_patiently().context(lacking.clone())?;
    let mut install = Command::new(&apt);
    install.env("DEBIAN_FRONTEND", "noninteractive").args(["install", "--yes", "--no-install-recommends"]);
    install.args(packages).run_patiently().context(lacking).map(drop)
}

/// The first file called `program` in the directories of `path`.
pub(crate) fn find(program: &str, path: &str) -> Option<PathBuf> {
    env::split_paths(path).map(|dir| dir.join(program)).find(|file| file.is_file())
}

/// This machine's architecture as Go and OCI name it.
pub(crate) fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Installs `packages` in `dir` if there is a micromamba, and otherwise lets `download` fill its `bin`.
fn from_conda_forge_or(packages: &[String], dir: &Path, download: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let Some(micromamba) = find("micromamba", &env::var("PATH").unwrap_or_default()) else {
        fs::create_dir_all(dir.join("bin"))?;
        return download(dir);
    };
    let mut create = Command::new(micromamba);
    create.args(["create", "--yes", "--quiet", "-c", "conda-forge", "--prefix"]).arg(dir).args(packages);
    create.run_patiently().map(drop)
}

fn from_projects(dir: &Path) -> Result<()> {
    let (arch, bin, cni) = (architecture(), dir.join("bin"), dir.join("lib/cni"));
    fs::create_dir_all(&cni)?;
    for program in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", "kubectl"] {
        let url = format!("https://dl.k8s.io/release/v{KUBERNETES}/bin/linux/{arch}/{program}");
        fs::set_permissions(download(&url, &format!("{url}.sha256"), &bin)?, fs::Permissions::from_mode(0o755))?;
    }
    let release = format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD}");
    let etcd = format!("etcd-v{ETCD}-linux-{arch}");
    let archive = download(&format!("{release}/{etcd}.tar.gz"), &format!("{release}/SHA256SUMS"), dir)?;
    unpack(&archive, &bin, &["--strip-components=1", &format!("{etcd}/etcd")])?;

    download_helm(HELM, dir)?;

    let release = format!("https://github.com/containernetworking/plugins/releases/download/v{CNI_PLUGINS}");
    let url = format!("{release}/cni-plugins-linux-{arch}-v{CNI_PLUGINS}.tgz");
    unpack(&download(&url, &format!("{url}.sha256"), dir)?, &cni, &[])
}

fn download_helm(version: &str, dir: &Path) -> Result<()> {
    let platform = format!("linux-{}", architecture());
    let url = format!("https://get.helm.sh/helm-v{version}-{platform}.tar.gz");
    let archive = download(&url, &format!("{url}.sha256sum"), dir)?;
    unpack(&archive, &dir.join("bin"), &["--strip-components=1", &format!("{platform}/helm")])
}

fn download_actionlint(dir: &Path) -> Result<()> {
    let stem = format!("https://github.com/rhysd/actionlint/releases/download/v{ACTIONLINT}/actionlint_{ACTIONLINT}");
    let archive = download(&format!("{stem}_linux_{}.tar.gz", architecture()), &format!("{stem}_checksums.txt"), dir)?;
    unpack(&archive, &dir.join("bin"), &["actionlint"])
}

/// Saves `url` in `dir`, and checks it against the list of checksums at `sums`.
fn download(url: &str, sums: &str, dir: &Path) -> Result<PathBuf> {
    let curl = |url: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", url]);
        curl
    };
    let name = url.rsplit('/').next().unwrap_or(url);
    let file = dir.join(name);
    curl(url).arg("--output").arg(&file).run_patiently()?;
    let published = curl(sums).run()?;
    // A list has lines of "SUM NAME". Kubernetes publishes a bare sum.
    let expected = published.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|_| words.next().is_none_or(|listed| listed.ends_with(name)))
    });
    ensure!(expected == Some(&sha256(&file)?), "{url} does not match the checksum at {sums}");
    Ok(file)
}

fn unpack(archive: &Path, into: &Path, members: &[&str]) -> Result<()> {
    Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(into).args(members).run()?;
    Ok(fs::remove_file(archive)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_must_match_its_own_line_of_the_checksums() {
        let (site, into) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (file, sums) = (site.path().join("tool.tgz"), site.path().join("sums"));
        fs::write(&file, "a tool").unwrap();
        let (right, wrong) = (sha256(&file).unwrap(), "0".repeat(64));
        for (list, accepted) in [
            (right.clone(), true),
            (format!("{wrong}  other.tgz\n{right}  tool.tgz\n"), true),
            (format!("{right}  other.tgz\n{wrong}  tool.tgz\n"), false),
            (String::new(), false),
        ] {
            fs::write(&sums, &list).unwrap();
            let [url, sums] = [&file, &sums].map(|path| format!("file://{}", path.display()));
            assert_eq!(download(&url, &sums, into.path()).is_ok(), accepted, "{list}");
        }
    }
}
