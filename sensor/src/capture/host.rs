//! Facts about this host that a session's first event carries.

use std::{
    fs::{self, File},
    io::{self, Read},
    net::{IpAddr, Ipv4Addr},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use super::resolve::View;
use crate::text;

const HOME_LIMIT: usize = 1024;
/// Below this are the system's accounts, whose "homes" are such folders as `/bin`.
const FIRST_PERSON_UID: u32 = 1000;

pub fn name() -> String {
    nix::unistd::gethostname()
        .map_or_else(|_| "unknown".into(), |name| text::from_bytes(name.as_bytes()))
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// A path as the probes would report it, as far as it exists.
pub fn canonical(path: &Path) -> String {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolved =
        View::new(std::process::id(), true).resolve(b"", absolute.as_os_str().as_bytes(), true);
    if resolved.is_empty() { "/".into() } else { text::from_bytes(&resolved) }
}

pub fn repository(folder: &Path) -> Option<String> {
    View::new(std::process::id(), true)
        .repository(folder.as_os_str().as_bytes())
        .map(text::from_bytes)
}

/// The home folders of root and of the people with local accounts.
pub fn homes() -> Vec<String> {
    let accounts = fs::read("/etc/passwd").unwrap_or_default();
    let accounts = String::from_utf8_lossy(&accounts);
    let homes = accounts.lines().filter_map(|line| {
        let fields: Vec<&str> = line.split(':').collect();
        let (uid, home) = (fields.get(2)?.parse::<u32>().ok()?, Path::new(fields.get(5)?));
        ((uid == 0 || uid >= FIRST_PERSON_UID) && home.is_dir()).then(|| canonical(home))
    });
    homes.filter(|home| home != "/").take(HOME_LIMIT).collect()
}

pub fn resolvers() -> Vec<IpAddr> {
    let settings = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let named = settings.lines().filter_map(|line| {
        let address = line.strip_prefix("nameserver")?.split_whitespace().next()?;
        address.split('%').next()?.parse().ok()
    });
    let resolvers: Vec<IpAddr> = named.collect();
    // The C library's default.
    if resolvers.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { resolvers }
}
