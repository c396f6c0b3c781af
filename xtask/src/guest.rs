//! Checking the packages, and running `tests/guest` in a QEMU guest with Debian's kernel and systemd.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    host,
    package::{self, Packages},
    qemu::{self, PASSED},
    test,
};

const NEEDS: &[(&str, &str)] =
    &[("lintian", "lintian"), ("mmdebstrap", "mmdebstrap"), ("rpmlint", "rpmlint")];
const SUITE: &str = "bookworm";
const GUEST_PACKAGES: &str = "systemd,dbus,dbus-user-session,libpam-systemd,python3,curl,iproute2,\
    podman,crun,docker.io,apparmor,busybox-static";
/// The tests start these when they need them.
const LEFT_OFF: &str = r#"chroot "$1" sh -ec 'rm -f /etc/systemd/system/*.wants/docker* /etc/systemd/system/*.wants/containerd* /etc/systemd/system/*.wants/podman* /etc/systemd/system/*.wants/apparmor*'"#;
const KERNEL_OPTIONS: &str = "init=/lib/systemd/systemd systemd.unit=guest.service \
    systemd.show_status=false systemd.mask=getty.target systemd.firstboot=false";

/// `earlier` is the deb of the last release, from which the guest upgrades.
pub fn run(earlier: &Path) -> Result<()> {
    host::install(&[NEEDS, qemu::NEEDS].concat())?;
    ensure!(earlier.is_file(), "{} is no file. Name the last release's deb", earlier.display());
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
    let root = copy(&base, &work.join("root"))?;
    furnish(&packages, earlier, &root, &work)?;
    qemu::boot(&kernel, &root, KERNEL_OPTIONS, qemu::Cpus::InTurns)
}

/// Debian's kernel and a root folder, made once for each list of packages.
fn fetch() -> Result<(PathBuf, PathBuf)> {
    let folder = host::root().join("target/guest/base");
    let (kernel, root) = (folder.join("kernel"), folder.join("root"));
    let list = folder.join("packages");
    if fs::read_to_string(&list).is_ok_and(|installed| installed == GUEST_PACKAGES) {
        return Ok((kernel, root));
    }
    host::fresh_folder("guest/base")?;
    eprintln!("xtask: fetching Debian {SUITE} for the guest");
    // Unpacked only: the guest needs no module and no initramfs.
    let unpack =
        format!(r#"chroot "$1" sh -ec '{}'"#, qemu::unpack_kernel("linux-image-cloud-amd64"));
    let mut bootstrap = host::as_root("mmdebstrap");
    bootstrap.args([
        "--quiet",
        "--variant=apt",
        "--include",
        GUEST_PACKAGES,
        "--customize-hook",
        &unpack,
        "--customize-hook",
        LEFT_OFF,
        SUITE,
    ]);
    host::run(bootstrap.arg(&root))?;
    fs::copy(root.join("kernel"), &kernel)?;
    fs::write(list, GUEST_PACKAGES)?;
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

fn furnish(packages: &Packages, earlier: &Path, root: &Path, work: &Path) -> Result<()> {
    let tests = host::built(test::command()?.args(["--no-run", "--test", "guest"]), "guest")?;
    let unit = format!(
        "[Unit]\nRequires=multi-user.target\nAfter=multi-user.target\nSuccessAction=poweroff-immediate\nFailureAction=poweroff-immediate\n\
        [Service]\nType=oneshot\nStandardOutput=tty\nTTYPath=/dev/ttyS0\n\
        ExecStart=/guest/tests --test-threads 1 --nocapture --color never\nExecStart=echo \"{PASSED}\"\n"
    );
    fs::write(work.join("unit"), unit)?;
    let model = test::fetch_model()?;
    for (source, place) in [
        (&tests, "guest/tests"),
        (&earlier.to_owned(), "guest/earlier.deb"),
        (&packages.deb, "guest/first.deb"),
        (&package::deb(2, work)?, "guest/upgrade.deb"),
        (&model.join("model.safetensors"), "guest/model/model.safetensors"),
        (&model.join("tokenizer.json"), "guest/model/tokenizer.json"),
        (&work.join("unit"), "etc/systemd/system/guest.service"),
    ] {
        let mode = if source == &tests { "755" } else { "644" };
        host::run(
            host::as_root("install").args(["-D", "-m", mode]).arg(source).arg(root.join(place)),
        )?;
    }
    Ok(())
}
