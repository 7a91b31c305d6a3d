//! Debian's kernel for cloud machines, unpacked into the lab's cache. It is never installed.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{process::Run, tools};

/// It depends on the release's current kernel.
const PACKAGE: &str = "linux-image-cloud-amd64";
const PACKAGES: &[(&str, &str)] = &[("depmod", "kmod"), ("qemu-system-x86_64", "qemu-system-x86")];

/// Azure Linux lacks these, so the guest does too, and Mooring cannot come to rely on them.
const NOT_ON_AZURE_LINUX: [&str; 4] = ["nft_fwd_netdev", "nft_socket", "nft_fib_ipv6", "nft_fib_inet"];

pub(super) struct Kernel {
    pub image: PathBuf,
    /// An initramfs archive of `/lib/modules`.
    pub modules: PathBuf,
}

impl Kernel {
    /// Installs QEMU and fetches the kernel, unless they are there.
    pub fn install() -> Result<Self> {
        ensure!(tools::architecture() == "amd64", "the guest runs this machine's programs, and is an amd64 machine");
        let dir = tools::dir()?.with_file_name(PACKAGE);
        fs::create_dir_all(&dir)?;
        let lock = File::create(dir.join("lock"))?;
        lock.lock()?;
        tools::install(PACKAGES)?;
        let kernel = Self { image: dir.join("vmlinuz"), modules: dir.join("modules.cpio") };
        if !kernel.image.exists() {
            eprintln!("Unpacking Debian's kernel in {}", dir.display());
            kernel
                .fetch(TempDir::new_in(&dir)?.path())
                .with_context(|| format!("the guest needs Debian's {PACKAGE}"))?;
        }
        Ok(kernel)
    }

    fn fetch(&self, work: &Path) -> Result<()> {
        let script = format!(
            r#"apt-get update
            apt-get download "$(apt-cache depends {PACKAGE} | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')"
            dpkg-deb --extract ./*.deb package
            version=$(basename package/boot/vmlinuz-* | cut -d- -f2-)
            mkdir -p root/lib/modules
            mv "$(find package -type d -path "*/lib/modules/$version")" root/lib/modules/
            # The archive is unpacked at each boot, which is slow under emulation.
            cd "root/lib/modules/$version/kernel"
            rm -r fs arch/x86/kvm
            rm -rf drivers/gpu drivers/infiniband drivers/md drivers/net/ethernet drivers/scsi drivers/target
            for module in {}; do find . -name "$module.ko*" -delete; done
            cd -
            depmod --basedir root "$version"
            mv package/boot/vmlinuz-* vmlinuz"#,
            NOT_ON_AZURE_LINUX.join(" ")
        );
        Command::new("sh").env("PATH", tools::SYSTEM_PATH).current_dir(work).args(["-ec", &script]).run_patiently()?;
        fs::write(&self.modules, archive(&work.join("root"))?)?;
        // Last, because it marks the cache as complete.
        Ok(fs::rename(work.join("vmlinuz"), &self.image)?)
    }
}

/// The files below `root` as an initramfs archive. The kernel reads any number of them in a row.
pub(super) fn archive(root: &Path) -> Result<Vec<u8>> {
    let output = Command::new("sh").current_dir(root).args(["-ec", "find . | busybox cpio -o -H newc"]).output()?;
    ensure!(output.status.success(), "cannot pack {}: {}", root.display(), String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
