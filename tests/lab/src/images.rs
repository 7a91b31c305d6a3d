//! Builds Mooring and packs container images, with no container engine.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    checkout,
    process::{Run, sha256, write},
    setting,
    tools::{self, SYSTEM_PATH},
};

/// Writes `busybox.tar` and `pause.tar` in `dir`.
pub(crate) fn build_test_images(dir: &Path) -> Result<()> {
    let image = Image::new(dir)?;
    let busybox = system_program("busybox")?;
    image.add(&busybox, "bin/busybox")?;
    for applet in Command::new(busybox).arg("--list").run()?.lines().filter(|applet| *applet != "busybox") {
        symlink("busybox", image.root().join("bin").join(applet))?;
    }
    image.pack("busybox", &["sh"])?;
    image.pack("pause", &["sh", "-c", "trap exit TERM INT; while :; do sleep 86400 & wait; done"])
}

/// Compiles Mooring, and writes `mooring.tar` in `dir` and `kubectl-mooring` in `bin`.
pub(crate) fn build_mooring(dir: &Path, bin: &Path) -> Result<()> {
    const PLUGIN: &str = "kubectl-mooring";
    let image = Image::new(dir)?;
    let add = |programs: Vec<PathBuf>| {
        programs.iter().try_for_each(|program| {
            image.add(program, &format!("usr/local/bin/{}", program.file_name().unwrap_or_default().display()))
        })
    };
    let built = cargo("build", &["--workspace", "--bin=mooring-controller", "--bin=mooring-daemon", "--bin", PLUGIN])?;
    let (plugin, programs): (Vec<_>, _) = built.into_iter().partition(|program| program.ends_with(PLUGIN));
    fs::create_dir_all(bin)?;
    fs::copy(plugin.first().context("cargo built no kubectl plugin")?, bin.join(PLUGIN))?;
    add(programs)?;
    // The plugin runs on the node, whose C library may be older. Only this last link takes the flag.
    add(cargo("rustc", &["--package", "mooring-cni", "--bin", "mooring-cni", "--", "-Ctarget-feature=+crt-static"])?)?;
    image.add(&system_program("nft")?, "usr/sbin/nft")?;
    // nft looks up protocols by name, and the controller trusts the public authorities.
    for file in
        ["/etc/protocols", "/etc/ssl/certs/ca-certificates.crt"].into_iter().filter(|file| Path::new(file).exists())
    {
        image.add(Path::new(file), file)?;
    }
    image.pack("mooring", &[])
}

pub(crate) fn system_program(name: &str) -> Result<PathBuf> {
    tools::find(name, SYSTEM_PATH).with_context(|| format!("{name} is not installed"))
}

/// Runs a cargo command, with its progress on standard error, and returns the programs that it made.
fn cargo(verb: &str, arguments: &[&str]) -> Result<Vec<PathBuf>> {
    let profile = setting("MOORING_LAB_PROFILE").map_or("release".into(), |name| name.to_lowercase());
    cargo_in(&profile, verb, arguments)
}

/// The same in a given profile.
pub(crate) fn cargo_in(profile: &str, verb: &str, arguments: &[&str]) -> Result<Vec<PathBuf>> {
    let mut cargo = Command::new(setting("CARGO").unwrap_or("cargo".into()));
    // `cargo run` and `cargo test` describe this crate in the environment. Build scripts that watch those variables
    // would run again, and everything above them would be compiled again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(checkout()).args([verb, "--profile", profile, "--message-format=json-render-diagnostics"]);
    let output = cargo.args(arguments).stderr(Stdio::inherit()).output().context("cannot start cargo")?;
    ensure!(output.status.success(), "Mooring does not build");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    Ok(messages.filter_map(|message| Some(message.ok()?["executable"].as_str()?.into())).collect())
}

/// An image of one layer, being put together next to where its archive goes.
pub(crate) struct Image(TempDir);

impl Image {
    pub fn new(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let image = Self(TempDir::new_in(dir)?);
        let root = image.root();
        for directory in ["etc", "run", "tmp", "var"] {
            fs::create_dir_all(root.join(directory))?;
        }
        fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777))?;
        symlink("/run", root.join("var/run"))?;
        Ok(image)
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().join("root")
    }

    /// Copies `program` to `path`, and the libraries that it loads to where they are on this machine.
    pub fn add(&self, program: &Path, path: &str) -> Result<()> {
        let copy = |from: &Path, to: &str| {
            let to = self.root().join(to.trim_start_matches('/'));
            to.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
        };
        copy(program, path)?;
        // For a static program or a plain file, ldd fails and lists nothing.
        let listing = Command::new("ldd").arg(program).output().context("cannot start ldd")?.stdout;
        let listing = String::from_utf8_lossy(&listing);
        listing.split_whitespace().filter(|word| word.starts_with('/')).try_for_each(|lib| copy(Path::new(lib), lib))
    }

    /// Writes `NAME.tar`, which holds `localhost/NAME:lab`.
    fn pack(&self, name: &str, command: &[&str]) -> Result<()> {
        let work = self.0.path();
        let tar = |arguments: &[&str]| Command::new("tar").current_dir(work).args(arguments).run();
        // The same files give the same image, whatever the time and the umask.
        tar(&["-cf", "layer.tar", "--sort=name", "--mtime=@0", "--mode=a+rX", "-C", "root", "."])?;
        let config = json!({
            "architecture": tools::architecture(),
            "os": "linux",
            "config": { "Env": [format!("PATH={SYSTEM_PATH}")], "Cmd": command },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", sha256(&work.join("layer.tar"))?)] },
        });
        let tag = format!("localhost/{name}:lab");
        let manifest = json!([{ "Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"] }]);
        write(work.join("config.json"), config.to_string())?;
        write(work.join("manifest.json"), manifest.to_string())?;
        tar(&["-cf", &format!("../{name}.tar"), "manifest.json", "config.json", "layer.tar"]).map(drop)
    }
}
