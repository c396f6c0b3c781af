//! Running `tests/conformance` on Debian's kernels, in guests that hold only what it needs.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};

use crate::{
    debian::{self, ARM64, Architecture, DEBIAN_11, DEBIAN_12, DEBIAN_12_ARM64, System},
    host, portable,
    qemu::{self, Machine},
    test,
};

struct Guest {
    name: &'static str,
    system: System,
    /// The package that depends on its kernel.
    kernel: &'static str,
    set: &'static str,
    /// Further options for the kernel, which hands those that it does not know to the tests.
    options: &'static str,
    /// The test program's arguments.
    tests: &'static str,
}

const OLDER: Guest = Guest {
    name: "6.1-hooks",
    system: DEBIAN_12,
    kernel: "linux-image-cloud-amd64",
    set: "hooks",
    options: "CONFORMANCE_HOOKS=fire",
    tests: "conformance::",
};
const NEWER: Guest = Guest { name: "6.12-hooks", kernel: "linux-image-6.12-cloud-amd64", ..OLDER };
/// Without BPF among the security modules, LSM programs attach and never run.
const NO_LSM: &str = "lsm=capability CONFORMANCE_HOOKS=stay-silent";
const GUESTS: [Guest; 8] = [
    OLDER,
    Guest { name: "6.1-tracepoints", set: "tracepoints", ..OLDER },
    NEWER,
    Guest { name: "6.12-tracepoints", set: "tracepoints", ..NEWER },
    Guest { name: "6.1-no-lsm", options: NO_LSM, tests: "conformance::sets", ..OLDER },
    // Under emulation, 6.12 often crashes as it wakes, even with no sensor.
    Guest { name: "6.1-suspend", tests: "--ignored conformance::suspend", ..OLDER },
    Guest {
        name: "5.10",
        system: DEBIAN_11,
        set: "tracepoints",
        options: "CONFORMANCE_URING=old",
        ..OLDER
    },
    Guest {
        name: "6.1-arm64",
        system: DEBIAN_12_ARM64,
        kernel: "linux-image-cloud-arm64",
        set: "tracepoints",
        options: "",
        ..OLDER
    },
];
/// These have their own system's programs and libraries, and run the packages' sensor. An unoptimised
/// one would be too slow for the guard's deadline there.
pub const RELEASE_GUESTS: [&str; 2] = ["5.10", "6.1-arm64"];

/// Copied from this machine, with their libraries.
const PROGRAMS: &str =
    "bash cat chmod cp findmnt grep ip kill mkdir mount mv rm setpriv sh sleep touch uname";
/// Those programs, in a release guest.
const PACKAGES: &str = "bash,coreutils,dash,grep,iproute2,libsystemd0,mount,procps,util-linux";
/// The 32-bit programs that arm64 runs.
const ARM32: System =
    System { architecture: Architecture { name: "arm", debian: "armhf" }, ..DEBIAN_12 };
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
    for guest in guests {
        eprintln!("xtask: conformance on {}", guest.name);
        let root = &furnish(guest)?;
        debian::write(root, "init", &init(guest, filters), "755")?;
        let (architecture, kernel) =
            (guest.system.architecture, &guest.system.kernel(guest.kernel)?);
        let options = &format!("init=/init {}", guest.options);
        qemu::boot(&Machine { architecture, kernel, root, options })
            .with_context(|| format!("on {}", guest.name))?;
    }
    Ok(())
}

fn init(guest: &Guest, filters: &[&str]) -> String {
    let filters = if filters.is_empty() { guest.tests.into() } else { filters.join(" ") };
    format!(
        "#!/bin/sh
        export PATH=/usr/bin CONFORMANCE_DEEDS=/deeds CONFORMANCE_SET={}
        mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t cgroup2 cgroup /sys/fs/cgroup
        mount -t devtmpfs dev /dev; chmod 1777 /tmp; uname -rm
        /tests --list {filters} | grep -c ': test$' && /tests --color never {filters} && echo \"{}\"
        echo o > /proc/sysrq-trigger; sleep 60\n",
        guest.set,
        qemu::PASSED
    )
}

fn furnish(guest: &Guest) -> Result<PathBuf> {
    let Guest { name, system, .. } = *guest;
    let work = host::fresh_folder(&format!("conformance/{name}"))?;
    let root = work.join("root");
    if RELEASE_GUESTS.contains(&name) {
        furnish_from_debian(system, &root, &work)?;
    } else {
        furnish_from_this_machine(&root, &work)?;
    }
    let folders = ["dev", "proc", "root", "run", "sys", "tmp"].map(|name| root.join(name));
    host::run(host::as_root("mkdir").arg("-p").args(folders))?;
    for (name, text) in FILES {
        debian::write(&root, &format!("etc/{name}"), text, "644")?;
    }
    Ok(root)
}

fn furnish_from_this_machine(root: &Path, work: &Path) -> Result<()> {
    for name in PROGRAMS.split(' ') {
        let program =
            host::find(name).with_context(|| format!("`{name}` is missing. Install it"))?;
        install(&program, root, &Path::new("/usr/bin").join(name))?;
    }
    host::run(host::as_root("ln").args(["-s", "usr/bin"]).arg(root.join("bin")))?;
    let build =
        |target| host::built(test::command()?.args(["--no-run", "--test", "black_box"]), target);
    // The tests look for the sensor where it was built.
    let sensor = build("agent-sensor")?;
    install(&sensor, root, &sensor)?;
    install(&build("black_box")?, root, Path::new("/tests"))?;
    debian::put(&build_deeds(&mut Command::new("cc"), work)?, root, "deeds", "755")
}

fn furnish_from_debian(system: System, root: &Path, work: &Path) -> Result<()> {
    let architecture = system.architecture;
    debian::copy(&system.unpack("conformance", PACKAGES)?, root)?;
    let tests = portable::tests(architecture)?;
    let profile = tests.ancestors().nth(2).context("the tests lie in no target folder")?;
    debian::put(&portable::sensor(architecture)?, root, profile.join("agent-sensor"), "755")?;
    debian::put(&tests, root, "tests", "755")?;
    let put_deeds = |name, sysroot: PathBuf, options: &[&str]| {
        let mut clang = Command::new("clang");
        clang.args(options).args(["-fuse-ld=lld", "--sysroot"]).arg(sysroot);
        debian::put(&build_deeds(&mut clang, work)?, root, name, "755")
    };
    let target = format!("--target={}-linux-gnu", architecture.name);
    // Debian 11's kernel headers lack some of the io_uring requests that it makes.
    let headers = DEBIAN_12.unpack("headers", "linux-libc-dev")?;
    let headers = format!("-I{}/usr/include", headers.display());
    put_deeds("deeds", portable::sysroot(architecture)?, &[&target, &headers, "-lrt"])?;
    if architecture == ARM64 {
        let sysroot = ARM32.unpack("libraries", "libc6-dev,libgcc-12-dev")?;
        put_deeds("deeds32", sysroot, &["--target=arm-linux-gnueabihf", "-static", "-w"])?;
    }
    Ok(())
}

fn build_deeds(compiler: &mut Command, work: &Path) -> Result<PathBuf> {
    let (source, program) = (host::root().join("tests/helpers/deeds.c"), work.join("deeds"));
    host::run(compiler.args(["-no-pie", "-pthread", "-o"]).arg(&program).arg(source))?;
    Ok(program)
}

fn install(program: &Path, root: &Path, place: &Path) -> Result<()> {
    let listing = host::output(Command::new("ldd").arg(program))?;
    let libraries = listing.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
    let mut files = libraries.map(|library| (library, library)).chain([(program, place)]);
    files.try_for_each(|(source, place)| debian::put(source, root, place, "755"))
}
