//! What a release must pass besides CI: its packages in guests, and `cargo install` from git.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    panic::resume_unwind,
    path::Path,
    process::Command,
    thread,
};

use anyhow::{Result, ensure};

use crate::{
    conformance,
    debian::{self, ARM64, DEBIAN_11, DEBIAN_12_ARM64},
    guest, host,
    package::{self, Packages},
    qemu::{self, Machine},
};

const GUEST_PACKAGES: &str = "base-files,base-passwd,bash,coreutils,dash,diffutils,dpkg,findutils,grep,\
    init-system-helpers,iproute2,libc-bin,mount,passwd,perl-base,sed,systemd,tar,util-linux";

/// `key` names the GnuPG key that signs the rpms.
pub fn run(key: Option<&str>) -> Result<()> {
    for packages in package::build_all(key)? {
        try_signing(&packages.rpm)?;
        catch_a_theft(&packages)?;
    }
    // Each takes one core.
    thread::scope(|scope| {
        let guests = conformance::RELEASE_GUESTS
            .map(|guest| scope.spawn(move || conformance::run(&[guest])));
        guests
            .into_iter()
            .try_for_each(|guest| guest.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })?;
    install_from_git()?;
    eprintln!("xtask: the packages in target/packages have passed");
    Ok(())
}

/// A copy, with a key that is thrown away.
fn try_signing(rpm: &Path) -> Result<()> {
    let keyring = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let (folder, key) = (keyring.path(), "trial@example.org");
    let copy = folder.join("copy.rpm");
    fs::copy(rpm, &copy)?;
    let make = ["--quiet", "--batch", "--passphrase=", "--quick-generate-key", key, "rsa2048"];
    host::run(Command::new("gpg").env("GNUPGHOME", folder).args(make))?;
    let signed = package::sign(&copy, key, Some(folder));
    host::run(Command::new("gpgconf").env("GNUPGHOME", folder).args(["--kill", "gpg-agent"]))?;
    signed
}

fn catch_a_theft(Packages { architecture, deb, .. }: &Packages) -> Result<()> {
    let system = if *architecture == ARM64 { DEBIAN_12_ARM64 } else { DEBIAN_11 };
    eprintln!("xtask: installing {} in a guest with Debian {}", deb.display(), system.suite);
    let kernel = &system.kernel(&format!("linux-image-cloud-{}", architecture.debian))?;
    let base = system.unpack("service", GUEST_PACKAGES)?;
    let root = &debian::copy(&base, &host::fresh_folder("guest/work")?.join("root"))?;
    // The packages' own scripts have not run.
    for name in ["group", "passwd"] {
        let master = base.join(format!("usr/share/base-passwd/{name}.master"));
        debian::put(&master, root, format!("etc/{name}"), "644")?;
    }
    debian::write(root, "etc/machine-id", "", "644")?;
    debian::put(deb, root, "guest/first.deb", "644")?;
    debian::put(&host::root().join("tests/guest/theft.sh"), root, "guest/theft.sh", "755")?;
    guest::add_unit(root, "/guest/theft.sh")?;
    let (architecture, options) = (*architecture, guest::KERNEL_OPTIONS);
    qemu::boot(&Machine { architecture, kernel, root, options })
}

/// From the last commit, as a user would from the project's URL.
fn install_from_git() -> Result<()> {
    let folder = host::fresh_folder("installed")?;
    let url = format!("file://{}", host::root().display());
    let mut install = host::cargo();
    install.args([
        "install",
        "--locked",
        "--profile=quick",
        "--target-dir",
        "target/git",
        "--git",
        &url,
    ]);
    host::run(install.arg("agent-sensor").arg("--root").arg(&folder))?;
    let mut run = host::as_root(folder.join("bin/agent-sensor"));
    run.args(["run", "--actions", "/dev/stdout", "--state-dir"]).arg(folder.join("state"));
    let actions = host::output(run.args(["--", "/bin/true"]).current_dir(&folder))?;
    ensure!(actions.contains("/bin/true"), "the installed sensor has seen nothing: {actions}");
    Ok(())
}
