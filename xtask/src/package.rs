//! The deb and the rpm, both made from one staged tree.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{host, test, tools::Tool};

const CARGO_DEB: Tool = Tool { name: "cargo-deb", version: "3.8.0" };
const NEEDS: &[(&str, &str)] =
    &[("dpkg-shlibdeps", "dpkg-dev"), ("rpm", "rpm"), ("strip", "binutils")];
const DOCS: &str = "usr/share/doc/agent-sensor";
const COMPLETIONS: [(&str, &str); 3] = [
    ("agent-sensor.bash", "usr/share/bash-completion/completions/agent-sensor"),
    ("agent-sensor.fish", "usr/share/fish/vendor_completions.d/agent-sensor.fish"),
    ("_agent-sensor", "usr/share/zsh/vendor-completions/_agent-sensor"),
];

pub struct Packages {
    pub deb: PathBuf,
    pub rpm: PathBuf,
}

pub fn build() -> Result<Packages> {
    host::install(&[NEEDS, test::HEADERS].concat())?;
    let build = ["build", "--locked", "--release", "--features", "systemd"];
    let binary = host::built(host::cargo().args(build), "agent-sensor")?;
    let (staging, folder) = (stage(&binary)?, host::fresh_folder("packages")?);
    let packages = Packages { deb: deb(1, &folder)?, rpm: rpm(&staging, &folder)? };
    eprintln!("xtask: wrote {} and {}", packages.deb.display(), packages.rpm.display());
    Ok(packages)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = host::output(Command::new("find").arg(folder).args(["-type", "f"]))?;
    let mut files: Vec<PathBuf> = listed.lines().map(PathBuf::from).collect();
    files.sort();
    Ok(files)
}

/// Lays out the installed files, but for the units, whose folder differs between the two families.
fn stage(binary: &Path) -> Result<PathBuf> {
    let (root, staging, made) =
        (host::root(), host::fresh_folder("staging")?, tempfile::tempdir()?);
    let put = |source: &Path, place: &str| {
        let target = staging.join(place);
        fs::create_dir_all(target.parent().unwrap_or(&staging))?;
        fs::copy(source, &target)
            .with_context(|| format!("cannot copy {}", source.display()))
            .map(|_| target)
    };
    let put_into = |source: &Path, folder: &str| {
        put(source, &format!("{folder}/{}", source.file_name().unwrap_or_default().display()))
    };
    let gzip = |file: PathBuf| host::run(Command::new("gzip").arg("-9n").arg(file));

    host::run(Command::new("strip").arg(put_into(binary, "usr/bin")?))?;
    put_into(&root.join("packaging/config.toml"), "etc/agent-sensor")?;
    host::run(Command::new(binary).arg("internal-manuals").arg(made.path()))?;
    for page in files_in(&made.path().join("man"))? {
        gzip(put_into(&page, "usr/share/man/man1")?)?;
    }
    for (name, place) in COMPLETIONS {
        put(&made.path().join("completions").join(name), place)?;
    }
    for doc in files_in(&root.join("docs"))? {
        put(&doc, &format!("{DOCS}/{}", doc.strip_prefix(root.join("docs"))?.display()))?;
    }
    for doc in ["LICENSE-MIT", "packaging/copyright"] {
        put_into(&root.join(doc), DOCS)?;
    }
    fs::write(made.path().join("changelog.Debian"), changelog()?)?;
    gzip(put_into(&made.path().join("changelog.Debian"), DOCS)?)?;
    Ok(staging)
}

fn maintainer() -> Result<String> {
    let manifest = fs::read_to_string(host::root().join("sensor/Cargo.toml"))?;
    let maintainer = manifest
        .lines()
        .find_map(|line| line.strip_prefix("maintainer = "))
        .context("the manifest names no maintainer")?;
    Ok(maintainer.trim_matches('"').into())
}

/// Debian's policy asks for one. The history itself is in git.
fn changelog() -> Result<String> {
    let (version, date) =
        (env!("CARGO_PKG_VERSION"), host::output(Command::new("date").arg("-R"))?);
    Ok(format!(
        "agent-sensor ({version}-1) unstable; urgency=medium\n\n  * Release {version}.\n\n -- {}  {date}\n",
        maintainer()?
    ))
}

/// Packs what is staged.
pub fn deb(revision: u32, folder: &Path) -> Result<PathBuf> {
    let file =
        folder.join(format!("agent-sensor_{}-{revision}_amd64.deb", env!("CARGO_PKG_VERSION")));
    let mut deb = CARGO_DEB.command()?;
    deb.current_dir(host::root().join("sensor"));
    deb.args([
        "--quiet",
        "--package",
        "agent-sensor",
        "--no-build",
        "--no-strip",
        "--no-dbgsym",
        "--compress-system",
    ]);
    host::output(deb.arg("--deb-revision").arg(revision.to_string()).arg("--output").arg(&file))?;
    Ok(file)
}

fn rpm(staging: &Path, folder: &Path) -> Result<PathBuf> {
    let file = folder.join(format!("agent-sensor-{}-1.x86_64.rpm", env!("CARGO_PKG_VERSION")));
    let mut write = host::task("write-rpm");
    write.arg(host::root().join("packaging")).args([staging, &file]).arg(maintainer()?);
    host::run(&mut write)?;
    host::run(Command::new("rpm").args(["--checksig", "--quiet"]).arg(&file)).map(|()| file)
}
