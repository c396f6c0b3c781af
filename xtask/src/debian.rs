//! Debian's files for either architecture: to link against, to boot, and the emulator.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::host;

#[derive(Clone, Copy, PartialEq)]
pub struct Architecture {
    /// As Rust, rpm and QEMU have it.
    pub name: &'static str,
    pub debian: &'static str,
}

pub const X86_64: Architecture = Architecture { name: "x86_64", debian: "amd64" };
pub const ARM64: Architecture = Architecture { name: "aarch64", debian: "arm64" };

impl Architecture {
    pub fn is_native(self) -> bool {
        self.name == std::env::consts::ARCH
    }
}

#[derive(Clone, Copy)]
pub struct System {
    pub suite: &'static str,
    pub architecture: Architecture,
}

pub const DEBIAN_11: System = System { suite: "bullseye", architecture: X86_64 };
pub const DEBIAN_12: System = System { suite: "bookworm", architecture: X86_64 };
pub const DEBIAN_12_ARM64: System = System { architecture: ARM64, ..DEBIAN_12 };

const MERGE_USR: &str =
    r#"for name in bin lib sbin; do mkdir -p "$1/usr/$name"; ln -s "usr/$name" "$1/$name"; done"#;
/// So that dpkg, in a guest, checks what a package depends on.
const MARK_INSTALLED: &str = r#"mkdir -p "$1/var/lib/dpkg/info"; for deb in "$1"/var/cache/apt/archives/*.deb; do
    dpkg-deb --field "$deb"; printf 'Status: install ok installed\n\n'
    touch "$1/var/lib/dpkg/info/$(dpkg-deb --field "$deb" Package).list"; done > "$1/var/lib/dpkg/status""#;
/// An absolute link would lead the linker to this machine's own libraries.
const RELATIVE_LINKS: &str = r#"find "$1"/lib*/ -name '*.so*' -lname '/*' -exec sh -c 'ln -sfr "$0$(readlink "$1")" "$1"' "$1" {} \;"#;

impl System {
    /// A folder with these packages and all that they depend on. It is kept for the next call.
    pub fn unpack(self, purpose: &str, packages: &str) -> Result<PathBuf> {
        let name = format!("debian/{purpose}-{}-{}", self.suite, self.architecture.debian);
        let folder = host::root().join("target").join(&name);
        let (root, list) = (folder.join("root"), folder.join("packages"));
        if fs::read_to_string(&list).is_ok_and(|unpacked| unpacked == packages) {
            return Ok(root);
        }
        host::install(&[("mmdebstrap", "mmdebstrap")])?;
        host::fresh_folder(&name)?;
        eprintln!("xtask: fetching {name}");
        let mut unpack = host::as_root("mmdebstrap");
        unpack.args(["--quiet", "--variant=extract", "--include", packages]);
        unpack.args(["--architectures", self.architecture.debian, "--setup-hook", MERGE_USR]);
        unpack.args(["--extract-hook", MARK_INSTALLED, "--extract-hook", RELATIVE_LINKS]);
        if self.suite == DEBIAN_11.suite {
            // Its support has ended, and its security updates are no longer served.
            unpack.args(["--setup-hook", r#"sed -i /-security/d "$1/etc/apt/sources.list""#]);
        }
        host::run(unpack.arg(self.suite).arg(&root))?;
        fs::write(list, packages)?;
        Ok(root)
    }

    /// The kernel on which this package depends.
    pub fn kernel(self, package: &str) -> Result<PathBuf> {
        let mut files = fs::read_dir(self.unpack(package, package)?.join("boot"))?.flatten();
        let kernel = files.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz"));
        Ok(kernel.with_context(|| format!("{package} has no kernel"))?.path())
    }
}

pub fn copy(root: &Path, target: &Path) -> Result<PathBuf> {
    host::run(host::as_root("cp").arg("-a").args([root, target]))?;
    Ok(target.to_owned())
}

/// Into a root folder, which belongs to root.
pub fn put(source: &Path, root: &Path, place: impl AsRef<Path>, mode: &str) -> Result<()> {
    let target = root.join(place.as_ref().strip_prefix("/").unwrap_or(place.as_ref()));
    host::run(host::as_root("install").args(["-D", "-m", mode]).arg(source).arg(target))
}

pub fn write(root: &Path, place: &str, text: &str, mode: &str) -> Result<()> {
    let draft = tempfile::NamedTempFile::new()?;
    fs::write(&draft, text)?;
    put(draft.path(), root, place, mode)
}
