//! A virtual machine with a kernel that has WireGuard and ipvlan, as real nodes do and the lab's own may not.
//!
//! It runs under QEMU's software emulation from an initramfs, and sees none of the machine's files. Its two links end
//! in a network namespace of its own: `cable`, for a node's place in the lab, and `control`, which takes scripts.

mod container;
mod kernel;
mod node;

use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpStream},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use mooring_netns::Netns;

use self::kernel::Kernel;
pub use self::node::GuestNode;
use crate::{
    images::{self, Image},
    process::{Run, ip, tail, wait_for, write},
    tools,
};

/// Where `init.sh` listens.
const CONTROL: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 168, 0, 2), 23);
/// The longest that a script may take.
const PATIENCE: Duration = Duration::from_secs(300);

/// A running guest. It ends when dropped, or with the thread that started it.
#[derive(Debug)]
pub struct Guest {
    qemu: Child,
    netns: Netns,
    console: PathBuf,
}

impl Guest {
    /// Builds the workspace's integration test `name` and boots a guest that has it on its `PATH`.
    pub fn with_test(name: &str, log_dir: &Path) -> Result<Self> {
        let built = images::cargo_in("dev", "test", &["--workspace", "--no-run", "--test", name])?;
        let is_test =
            |program: &&PathBuf| program.file_name().is_some_and(|file| file.to_string_lossy().starts_with(name));
        let test = built.iter().find(is_test).with_context(|| format!("cargo built no test called {name}"))?;
        Self::boot(&log_dir.join(format!("{name}-guest.log")), |image| {
            image.add(test, &format!("usr/local/bin/{name}"))
        })
    }

    /// Boots a guest with busybox, iproute2's `/usr/sbin/ip` and whatever `furnish` adds.
    fn boot(console: &Path, furnish: impl FnOnce(&Image) -> Result<()>) -> Result<Self> {
        tools::install_packages()?;
        let kernel = Kernel::install()?;
        write(console, "")?;
        let image = Image::new(console.parent().context("a log is in a directory")?)?;
        furnish(&image)?;
        image.add(&images::system_program("busybox")?, "bin/busybox")?;
        image.add(&images::system_program("ip")?, "usr/sbin/ip")?;
        write(image.root().join("init"), include_str!("init.sh"))?;
        fs::set_permissions(image.root().join("init"), Permissions::from_mode(0o755))?;
        let initramfs = image.root().with_file_name("initramfs");
        write(&initramfs, [fs::read(&kernel.modules)?, kernel::archive(&image.root())?].concat())?;

        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(["-accel", "tcg", "-cpu", "max", "-m", "1024", "-nodefaults", "-no-reboot", "-display", "none"]);
        qemu.args(["-serial", "stdio", "-append", "console=ttyS0 quiet panic=-1 mitigations=off"]);
        qemu.arg("-kernel").arg(&kernel.image).arg("-initrd").arg(&initramfs);
        let netns = Netns::create()?;
        for link in ["cable", "control"] {
            ip(&netns, &format!("tuntap add {link} mode tap vnet_hdr\nlink set {link} up"))?;
            qemu.args(["-netdev", &format!("tap,id={link},ifname={link},script=no,downscript=no")]);
            qemu.args(["-device", &format!("virtio-net-pci,netdev={link},romfile=")]);
        }
        ip(&netns, "address add 192.168.0.1/30 dev control")?;
        let guest = Self { qemu: netns.enter(|| qemu.start(console))??, netns, console: console.into() };
        wait_for("the guest to boot", 120, || guest.sh("true"))?;
        Ok(guest)
    }

    /// Runs a busybox shell script that stops at its first failure, and returns all that it printed.
    pub fn sh(&self, script: &str) -> Result<String> {
        let (status, output) = self.exchange(script).with_context(|| tail(&self.console))?;
        ensure!(status == "0", "`{script}` failed ({status}) in the guest: {output}");
        Ok(output.trim().into())
    }

    fn exchange(&self, script: &str) -> Result<(String, String)> {
        let mut stream =
            self.netns.enter(|| TcpStream::connect_timeout(&CONTROL.into(), Duration::from_secs(10)))??;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(script.as_bytes())?;
        stream.shutdown(Shutdown::Write)?;
        let (mut answer, mut line) = (BufReader::new(stream), String::new());
        answer.read_line(&mut line)?;
        let (status, length) = line.trim().split_once(' ').context("the guest gave no answer")?;
        let mut output = vec![0; length.parse()?];
        answer.read_exact(&mut output)?;
        Ok((status.into(), String::from_utf8_lossy(&output).into()))
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        drop(self.qemu.kill().and_then(|()| self.qemu.wait()));
    }
}
