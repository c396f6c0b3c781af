//! Running `tests/conformance` on Debian's kernels, in guests that hold only what it needs.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

use crate::{host, qemu, test};

struct Guest {
    name: &'static str,
    /// The package that depends on its kernel.
    kernel: &'static str,
    set: &'static str,
    /// Without it, LSM programs attach and never run.
    has_bpf_lsm: bool,
    /// The test program's arguments.
    tests: &'static str,
}

const OLDER: Guest = Guest {
    name: "6.1-hooks",
    kernel: "linux-image-cloud-amd64",
    set: "hooks",
    has_bpf_lsm: true,
    tests: "conformance::",
};
const NEWER: Guest = Guest { name: "6.12-hooks", kernel: "linux-image-6.12-cloud-amd64", ..OLDER };
const GUESTS: [Guest; 6] = [
    OLDER,
    Guest { name: "6.1-tracepoints", set: "tracepoints", ..OLDER },
    NEWER,
    Guest { name: "6.12-tracepoints", set: "tracepoints", ..NEWER },
    Guest { name: "6.1-no-lsm", has_bpf_lsm: false, tests: "conformance::sets", ..OLDER },
    // Under emulation, 6.12 often crashes as it wakes, even with no sensor.
    Guest { name: "6.1-suspend", tests: "--ignored conformance::suspend", ..OLDER },
];

/// Copied from this machine, with their libraries.
const PROGRAMS: &str =
    "bash cat chmod cp findmnt grep ip kill mkdir mount mv rm setpriv sh sleep touch uname";
const FILES: [(&str, &str); 6] = [
    ("group", "root:x:0:\n"),
    ("hosts", ""),
    ("nsswitch.conf", "hosts: files dns\n"),
    ("passwd", "root:x:0:0::/root:/bin/bash\n"),
    ("resolv.conf", ""),
    ("shadow", ""),
];

/// The arguments are a guest's name, and then filters for the tests' names. Both may be left out.
pub fn run(arguments: &[&str]) -> Result<()> {
    let (wanted, filters) =
        arguments.split_first().map_or((None, &[][..]), |split| (Some(split.0), split.1));
    let guests: Vec<_> =
        GUESTS.iter().filter(|guest| wanted.is_none_or(|name| *name == guest.name)).collect();
    if guests.is_empty() {
        bail!("there is no such guest. Name one of: {}", GUESTS.map(|guest| guest.name).join(", "));
    }
    host::install(qemu::NEEDS)?;
    let root = furnish()?;
    for guest in guests {
        eprintln!("xtask: conformance on {}", guest.name);
        fs::write(root.join("init"), init(guest, filters))?;
        fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
        let modules = if guest.has_bpf_lsm { "" } else { "lsm=capability" };
        qemu::boot(
            &fetch_kernel(guest.kernel)?,
            &root,
            &format!("init=/init {modules}"),
            qemu::Cpus::Parallel,
        )
        .with_context(|| format!("on {}", guest.name))?;
    }
    Ok(())
}

fn init(guest: &Guest, filters: &[&str]) -> String {
    let hooks = if guest.has_bpf_lsm { "fire" } else { "stay-silent" };
    let filters = if filters.is_empty() { guest.tests.into() } else { filters.join(" ") };
    format!(
        "#!/bin/sh
        export PATH=/usr/bin CONFORMANCE_DEEDS=/deeds CONFORMANCE_SET={} CONFORMANCE_HOOKS={hooks}
        mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t cgroup2 cgroup /sys/fs/cgroup
        mount -t devtmpfs dev /dev; chmod 1777 /tmp; uname -r
        /tests --list {filters} | grep -q ': test$' && /tests --color never {filters} && echo \"{}\"
        echo o > /proc/sysrq-trigger; sleep 60\n",
        guest.set,
        qemu::PASSED
    )
}

fn furnish() -> Result<PathBuf> {
    let root = host::fresh_folder("conformance/work")?.join("root");
    for folder in ["dev", "etc", "proc", "root", "run", "sys", "tmp", "usr/bin"] {
        fs::create_dir_all(root.join(folder))?;
    }
    symlink("usr/bin", root.join("bin"))?;
    for (name, text) in FILES {
        fs::write(root.join("etc").join(name), text)?;
    }
    for name in PROGRAMS.split(' ') {
        let program =
            host::find(name).with_context(|| format!("`{name}` is missing. Install it"))?;
        install(&program, &root, &Path::new("/usr/bin").join(name))?;
    }
    let build =
        |target| host::built(test::command()?.args(["--no-run", "--test", "black_box"]), target);
    // The tests look for the sensor where it was built.
    let sensor = build("agent-sensor")?;
    install(&sensor, &root, &sensor)?;
    install(&build("black_box")?, &root, Path::new("/tests"))?;
    let source = host::root().join("tests/helpers/deeds.c");
    host::run(
        Command::new("cc").args(["-no-pie", "-pthread", "-o"]).args([root.join("deeds"), source]),
    )?;
    Ok(root)
}

fn install(program: &Path, root: &Path, place: &Path) -> Result<()> {
    let listing = host::output(Command::new("ldd").arg(program))?;
    let libraries = listing.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
    for (source, place) in libraries.map(|library| (library, library)).chain([(program, place)]) {
        let target = root.join(place.strip_prefix("/")?);
        fs::create_dir_all(target.parent().unwrap_or(root))?;
        fs::copy(source, target).with_context(|| format!("cannot copy {}", source.display()))?;
    }
    Ok(())
}

/// Unpacked only, and once.
fn fetch_kernel(package: &str) -> Result<PathBuf> {
    let kernel = host::root().join("target/conformance").join(package);
    if kernel.exists() {
        return Ok(kernel);
    }
    eprintln!("xtask: fetching {package}");
    host::run(host::as_root("apt-get").args(["update", "-qq"]))?;
    let folder = host::fresh_folder("conformance/download")?;
    let status = Command::new("sh")
        .args(["-ec", &qemu::unpack_kernel(package)])
        .current_dir(&folder)
        .status()?;
    ensure!(status.success(), "cannot fetch {package}. It takes Debian 12's package sources");
    fs::rename(folder.join("kernel"), &kernel)?;
    Ok(kernel)
}
