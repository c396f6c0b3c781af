//! Checking the packages, and running `tests/guest` in a QEMU guest with Debian's kernel and systemd.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{
    host,
    package::{self, Packages},
    test,
};

const NEEDS: &[(&str, &str)] = &[
    ("lintian", "lintian"),
    ("mke2fs", "e2fsprogs"),
    ("mmdebstrap", "mmdebstrap"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("rpmlint", "rpmlint"),
];
const SUITE: &str = "bookworm";
const GUEST_PACKAGES: &str = "systemd,python3,curl,iproute2";
const TIME_LIMIT: &str = "900";
const PASSED: &str = "the guest's tests have passed";

pub fn run() -> Result<()> {
    host::install(NEEDS)?;
    let packages = package::build()?;
    host::run(
        Command::new("lintian").args(["--allow-root", "--fail-on", "error"]).arg(&packages.deb),
    )?;
    host::run(
        Command::new("rpmlint")
            .arg("--config")
            .arg(host::root().join("packaging/rpm/rpmlint.toml"))
            .arg(&packages.rpm),
    )?;

    let (kernel, base) = fetch()?;
    let work = host::fresh_folder("guest/work")?;
    try_rpm(&packages.rpm, &copy(&base, &work.join("scratch"))?)?;
    let disk = make_disk(&packages, &copy(&base, &work.join("root"))?, &work)?;
    boot(&kernel, &disk)
}

/// Debian's kernel and a root folder, made once.
fn fetch() -> Result<(PathBuf, PathBuf)> {
    let folder = host::root().join("target/guest/base");
    let (kernel, root) = (folder.join("kernel"), folder.join("root"));
    if kernel.exists() {
        return Ok((kernel, root));
    }
    host::fresh_folder("guest/base")?;
    eprintln!("xtask: fetching Debian {SUITE} for the guest");
    // Unpacked only: the guest needs no module and no initramfs.
    let unpack = r#"chroot "$1" sh -ec 'cd /tmp; apt-get download -qq $(apt-cache depends linux-image-cloud-amd64 | sed -n "s/.*Depends: //p")
        dpkg-deb --fsys-tarfile *.deb | tar xO --wildcards "./boot/vmlinuz-*" > /kernel; rm *.deb'"#;
    let mut bootstrap = host::as_root("mmdebstrap");
    bootstrap.args([
        "--quiet",
        "--variant=apt",
        "--include",
        GUEST_PACKAGES,
        "--customize-hook",
        unpack,
        SUITE,
    ]);
    host::run(bootstrap.arg(&root))?;
    fs::copy(root.join("kernel"), &kernel)?;
    Ok((kernel, root))
}

fn copy(base: &Path, root: &Path) -> Result<PathBuf> {
    host::run(host::as_root("cp").arg("-a").args([base, root]))?;
    Ok(root.to_owned())
}

/// The root's own programs came from Debian, so rpm does not know that it has them.
fn try_rpm(rpm: &Path, root: &Path) -> Result<()> {
    let rpm_there = || {
        let mut command = host::as_root("rpm");
        command
            .args(["--force-debian", "--nodeps", "--dbpath", "/var/lib/rpm", "--root"])
            .arg(root);
        command
    };
    host::run(rpm_there().arg("--install").arg(rpm))?;
    let version =
        host::output(host::as_root("chroot").arg(root).args(["agent-sensor", "--version"]))?;
    ensure!(version.ends_with(env!("CARGO_PKG_VERSION")), "the rpm's binary says `{version}`");
    let enabled = root.join("etc/systemd/system/multi-user.target.wants/agent-sensor.service");
    ensure!(enabled.is_symlink(), "the rpm has not enabled its unit");
    host::run(rpm_there().args(["--erase", "agent-sensor"]))?;
    ensure!(
        !enabled.is_symlink() && !root.join("usr/bin/agent-sensor").exists(),
        "the rpm has left files behind"
    );
    eprintln!("xtask: the rpm installs, runs and is erased");
    Ok(())
}

fn make_disk(packages: &Packages, root: &Path, work: &Path) -> Result<PathBuf> {
    let tests = host::built(test::command()?.args(["--no-run", "--test", "guest"]), "guest")?;
    let unit = format!(
        "[Unit]\nRequires=multi-user.target\nAfter=multi-user.target\nSuccessAction=poweroff-immediate\nFailureAction=poweroff-immediate\n\
        [Service]\nType=oneshot\nStandardOutput=tty\nTTYPath=/dev/ttyS0\n\
        ExecStart=/guest/tests --test-threads 1 --nocapture --color never\nExecStart=echo \"{PASSED}\"\n"
    );
    fs::write(work.join("unit"), unit)?;
    for (source, place) in [
        (&tests, "guest/tests"),
        (&packages.deb, "guest/first.deb"),
        (&package::deb(2, work)?, "guest/upgrade.deb"),
        (&work.join("unit"), "etc/systemd/system/guest.service"),
    ] {
        let mode = if source == &tests { "755" } else { "644" };
        host::run(
            host::as_root("install").args(["-D", "-m", mode]).arg(source).arg(root.join(place)),
        )?;
    }
    let disk = work.join("disk");
    fs::File::create(&disk)?.set_len(2 << 30)?;
    host::run(host::as_root("mke2fs").args(["-q", "-t", "ext4", "-d"]).args([root, &disk]))?;
    Ok(disk)
}

/// The cloud kernel has NVMe and ext4 built in. The guest has no network.
fn boot(kernel: &Path, disk: &Path) -> Result<()> {
    let options = "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 init=/lib/systemd/systemd \
        systemd.unit=guest.service systemd.show_status=false systemd.mask=getty.target systemd.firstboot=false";
    let mut qemu = Command::new("timeout");
    qemu.args([
        TIME_LIMIT,
        "qemu-system-x86_64",
        "-accel",
        "tcg",
        "-smp",
        "2",
        "-m",
        "2048",
        "-nic",
        "none",
    ]);
    qemu.args([
        "-display",
        "none",
        "-serial",
        "stdio",
        "-no-reboot",
        "-append",
        options,
        "-kernel",
    ])
    .arg(kernel);
    qemu.arg("-drive")
        .arg(format!("file={},format=raw,if=none,id=disk,cache=unsafe", disk.display()));
    qemu.args(["-device", "nvme,serial=guest,drive=disk"])
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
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
