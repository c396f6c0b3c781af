//! Booting a kernel on a root folder, under emulation and with no network.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    debian::{ARM64, Architecture, System, X86_64},
    host,
};

/// What a guest prints on its serial port when all is well.
pub const PASSED: &str = "the guest's tests have passed";
const TIME_LIMIT: &str = "1500";
/// While the kernel patches its own code, as it does to attach a probe, one emulated CPU can still
/// run a breakpoint that the other has removed. Since QEMU 8.1 that is rare, and crashes the guest.
const STALE_BREAKPOINT: &str = "int3: 0000 [#1]";
const BOOT_LIMIT: usize = 3;
const HARDWARE: &str = "-accel tcg -smp 2 -m 2048 -nodefaults -display none -serial stdio";
/// Debian's cloud kernels have NVMe and ext4 built in. A kernel that is stuck for two minutes panics,
/// which prints its stack.
const KERNEL_OPTIONS: &str =
    "root=/dev/nvme0n1 rootwait rw quiet panic=-1 softlockup_panic=1 watchdog_thresh=60";

pub struct Machine<'a> {
    pub architecture: Architecture,
    pub kernel: &'a Path,
    pub root: &'a Path,
    /// The kernel's.
    pub options: &'a str,
}

pub fn boot(machine: &Machine) -> Result<()> {
    for _ in 0..BOOT_LIMIT {
        let printed = boot_once(machine)?;
        if printed.iter().any(|line| line.ends_with(PASSED)) {
            return Ok(());
        }
        let is_emulators = printed.iter().any(|line| line.contains(STALE_BREAKPOINT));
        ensure!(is_emulators, "the guest's tests have failed, or took over {TIME_LIMIT} s");
        eprintln!("xtask: QEMU has crashed the guest, which starts again");
    }
    bail!("QEMU has crashed the guest {BOOT_LIMIT} times")
}

/// Debian 13's QEMU, run with its own libraries and within the time limit. Under Debian 12's, a
/// stale breakpoint often hangs the guest.
fn emulator(package: &str, guest: Architecture) -> Result<Command> {
    let (architecture, loader) = match ARM64.is_native() {
        true => (ARM64, "ld-linux-aarch64.so.1"),
        false => (X86_64, "ld-linux-x86-64.so.2"),
    };
    let usr = System { suite: "trixie", architecture }.unpack(package, package)?.join("usr");
    let libraries = usr.join(format!("lib/{}-linux-gnu", architecture.name));
    let mut qemu = Command::new("timeout");
    qemu.arg(TIME_LIMIT).arg(libraries.join(loader)).arg("--library-path").arg(&libraries);
    qemu.arg(usr.join(format!("bin/qemu-system-{}", guest.name)));
    for firmware in ["share/qemu", "share/seabios"] {
        qemu.arg("-L").arg(usr.join(firmware));
    }
    qemu.env("QEMU_MODULE_DIR", libraries.join("qemu"));
    Ok(qemu)
}

/// Returns what the guest has printed.
fn boot_once(machine: &Machine) -> Result<Vec<String>> {
    let Machine { architecture, kernel, root, options } = *machine;
    // This processor runs 32-bit programs too.
    let (package, board, console) = match architecture {
        ARM64 => ("qemu-system-arm", &["-machine", "virt", "-cpu", "cortex-a72"][..], "ttyAMA0"),
        _ => ("qemu-system-x86", &[][..], "ttyS0"),
    };
    host::install(&[("mke2fs", "e2fsprogs")])?;
    let disk = root.with_extension("disk");
    File::create(&disk)?.set_len(2 << 30)?;
    host::run(host::as_root("mke2fs").args(["-q", "-t", "ext4", "-d"]).args([root, &disk]))?;
    let mut qemu = emulator(package, architecture)?;
    qemu.args(board).args(HARDWARE.split(' '));
    qemu.args(["-no-reboot", "-append", &format!("{KERNEL_OPTIONS} console={console} {options}")]);
    qemu.args(["-device", "nvme,serial=guest,drive=disk", "-drive"]);
    qemu.arg(format!("file={},format=raw,if=none,id=disk,cache=unsafe", disk.display()));
    qemu.arg("-kernel").arg(kernel).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut guest = qemu.spawn().context("cannot start QEMU")?;
    let mut printed = Vec::new();
    for line in BufReader::new(guest.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("guest: {line}");
        printed.push(line);
    }
    guest.wait()?;
    Ok(printed)
}
