//! Checking the packages, and running `tests/guest` in a QEMU guest with Debian's kernel and systemd.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    debian::{self, DEBIAN_12},
    host,
    package::{self, Packages},
    qemu::{self, Machine, PASSED},
    test,
};

const NEEDS: &[(&str, &str)] =
    &[("lintian", "lintian"), ("mmdebstrap", "mmdebstrap"), ("rpmlint", "rpmlint")];
const GUEST_PACKAGES: &str = "systemd,dbus,dbus-user-session,libpam-systemd,python3,curl,iproute2,\
    podman,crun,docker.io,apparmor,busybox-static";
/// The tests start these when they need them.
const LEFT_OFF: &str = r#"chroot "$1" sh -ec 'rm -f /etc/systemd/system/*.wants/docker* /etc/systemd/system/*.wants/containerd* /etc/systemd/system/*.wants/podman* /etc/systemd/system/*.wants/apparmor*'"#;
pub const KERNEL_OPTIONS: &str = "init=/lib/systemd/systemd systemd.unit=guest.service \
    systemd.show_status=false systemd.mask=getty.target systemd.firstboot=false";

/// `earlier` is the deb of the last release, from which the guest upgrades.
pub fn run(earlier: &Path) -> Result<()> {
    host::install(NEEDS)?;
    ensure!(earlier.is_file(), "{} is no file. Name the last release's deb", earlier.display());
    let packages = package::build_native()?;
    host::run(
        Command::new("lintian").args(["--allow-root", "--fail-on", "error"]).arg(&packages.deb),
    )?;
    host::run(
        Command::new("rpmlint")
            .arg("--config")
            .arg(host::root().join("packaging/rpm/rpmlint.toml"))
            .arg(&packages.rpm),
    )?;

    let (kernel, base) = (&DEBIAN_12.kernel("linux-image-cloud-amd64")?, fetch()?);
    let work = host::fresh_folder("guest/work")?;
    try_rpm(&packages.rpm, &debian::copy(&base, &work.join("scratch"))?)?;
    let root = &debian::copy(&base, &work.join("root"))?;
    furnish(&packages, earlier, root, &work)?;
    let (architecture, options) = (DEBIAN_12.architecture, KERNEL_OPTIONS);
    qemu::boot(&Machine { architecture, kernel, root, options })
}

/// A root folder whose packages are set up, made once for each list of them.
fn fetch() -> Result<PathBuf> {
    let folder = host::root().join("target/guest/base");
    let (root, list) = (folder.join("root"), folder.join("packages"));
    if fs::read_to_string(&list).is_ok_and(|installed| installed == GUEST_PACKAGES) {
        return Ok(root);
    }
    host::fresh_folder("guest/base")?;
    eprintln!("xtask: fetching Debian 12 for the guest");
    let mut bootstrap = host::as_root("mmdebstrap");
    bootstrap.args(["--quiet", "--variant=apt", "--include", GUEST_PACKAGES]);
    host::run(bootstrap.args(["--customize-hook", LEFT_OFF, DEBIAN_12.suite]).arg(&root))?;
    fs::write(list, GUEST_PACKAGES)?;
    Ok(root)
}

/// Has the guest's systemd run this command once it is up, and then power off.
pub fn add_unit(root: &Path, command: &str) -> Result<()> {
    let unit = format!(
        "[Unit]\nRequires=multi-user.target\nAfter=multi-user.target\nSuccessAction=poweroff-immediate\nFailureAction=poweroff-immediate\n\
        [Service]\nType=oneshot\nStandardOutput=tty\nTTYPath=/dev/console\n\
        ExecStart={command}\nExecStart=echo \"{PASSED}\"\n"
    );
    debian::write(root, "etc/systemd/system/guest.service", &unit, "644")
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
    add_unit(root, "/guest/tests --test-threads 1 --nocapture --color never")?;
    debian::put(&tests, root, "guest/tests", "755")?;
    let model = test::fetch_model()?;
    for (source, place) in [
        (&earlier.to_owned(), "guest/earlier.deb"),
        (&packages.deb, "guest/first.deb"),
        (
            &package::deb(packages.architecture, 2, package::Compression::Fast, work)?,
            "guest/upgrade.deb",
        ),
        (&model.join("model.safetensors"), "guest/model/model.safetensors"),
        (&model.join("tokenizer.json"), "guest/model/tokenizer.json"),
    ] {
        debian::put(source, root, place, "644")?;
    }
    Ok(())
}
