//! Booting a kernel on a root folder, under emulation and with no network.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::host;

pub const NEEDS: &[(&str, &str)] =
    &[("mke2fs", "e2fsprogs"), ("qemu-system-x86_64", "qemu-system-x86")];
/// What a guest prints on its serial port when all is well.
pub const PASSED: &str = "the guest's tests have passed";
const TIME_LIMIT: &str = "900";
/// Debian's cloud kernels have NVMe and ext4 built in.
const KERNEL_OPTIONS: &str = "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1";

/// A script that leaves the kernel on which this package depends in the file `kernel`.
pub fn unpack_kernel(package: &str) -> String {
    format!(
        r#"apt-get download -qq -o APT::Sandbox::User=root $(apt-cache depends {package} | sed -n "s/.*Depends: //p")
        dpkg-deb --fsys-tarfile *.deb | tar xO --wildcards "./boot/vmlinuz-*" > kernel; rm *.deb"#
    )
}

pub fn boot(kernel: &Path, root: &Path, options: &str) -> Result<()> {
    let disk = root.with_extension("disk");
    File::create(&disk)?.set_len(2 << 30)?;
    host::run(host::as_root("mke2fs").args(["-q", "-t", "ext4", "-d"]).args([root, &disk]))?;
    let mut qemu = Command::new("timeout");
    qemu.args([TIME_LIMIT, "qemu-system-x86_64"]);
    qemu.args("-accel tcg -smp 2 -m 2048 -nic none -display none -serial stdio".split(' '));
    qemu.args(["-no-reboot", "-append", &format!("{KERNEL_OPTIONS} {options}")]);
    qemu.args(["-device", "nvme,serial=guest,drive=disk", "-drive"]);
    qemu.arg(format!("file={},format=raw,if=none,id=disk,cache=unsafe", disk.display()));
    qemu.arg("-kernel").arg(kernel).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut guest = qemu.spawn().context("cannot start QEMU")?;
    let mut has_passed = false;
    for line in BufReader::new(guest.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        has_passed |= line.ends_with(PASSED);
        println!("guest: {line}");
    }
    guest.wait()?;
    ensure!(has_passed, "the guest's tests have failed, or took over {TIME_LIMIT} s");
    Ok(())
}
