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

const RESOLVER_LIMIT: usize = 16;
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
    let resolved = own_view().resolve(b"", absolute.as_os_str().as_bytes(), true);
    if resolved.is_empty() { "/".into() } else { text::from_bytes(&resolved) }
}

pub fn repository(folder: &Path) -> Option<String> {
    own_view().repository(folder.as_os_str().as_bytes()).map(text::from_bytes)
}

pub fn random_id() -> io::Result<String> {
    Ok(format!("{:032x}", u128::from_ne_bytes(random()?)))
}

pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

pub fn own_view() -> View {
    View::new(std::process::id(), true)
}

/// The id and the home folder of root, and of each person with a local account.
pub fn homes(view: &View) -> Vec<(u32, String)> {
    let accounts = view.read_text("/etc/passwd").unwrap_or_default();
    let homes = accounts.lines().filter_map(|line| {
        let fields: Vec<&str> = line.split(':').collect();
        let uid =
            fields.get(2)?.parse().ok().filter(|uid| *uid == 0 || *uid >= FIRST_PERSON_UID)?;
        let home = view.resolve(b"", fields.get(5)?.as_bytes(), true);
        view.reach(&home).filter(|_| !home.is_empty()).map(|_| (uid, text::from_bytes(&home)))
    });
    homes.take(HOME_LIMIT).collect()
}

pub fn resolvers(view: &View) -> Vec<IpAddr> {
    let settings = view.read_text("/etc/resolv.conf").unwrap_or_default();
    let named = settings.lines().filter_map(|line| {
        let address = line.strip_prefix("nameserver")?.split_whitespace().next()?;
        address.split('%').next()?.parse().ok()
    });
    let resolvers: Vec<IpAddr> = named.take(RESOLVER_LIMIT).collect();
    // The C library's default.
    if resolvers.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { resolvers }
}
