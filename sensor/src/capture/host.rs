//! Facts about this host that a session's first event carries.

use std::{
    fs::{self, File},
    io::{self, Read},
    net::{IpAddr, Ipv4Addr},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::resolve::View;
use crate::{config::Config, text};

const RESOLVER_LIMIT: usize = 16;
const HOME_LENGTH_LIMIT: usize = 256;
const HOME_LIMIT: usize = 1024;
/// Below this are the system's accounts, whose "homes" are such folders as `/bin`.
const FIRST_PERSON_UID: u32 = 1000;

/// That of the settings, or else the kernel's.
pub fn name(config: &Config) -> String {
    config.host.clone().unwrap_or_else(|| {
        nix::unistd::gethostname()
            .map_or_else(|_| "unknown".into(), |name| text::from_bytes(name.as_bytes()))
    })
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

/// The id and the home folder, as it is spelled, of root and of each person with a local account.
pub fn accounts(view: &View) -> Vec<(u32, String)> {
    let accounts = view.read_text("/etc/passwd").unwrap_or_default();
    let accounts = accounts.lines().filter_map(|line| {
        let mut fields = line.split(':');
        let uid =
            fields.nth(2)?.parse().ok().filter(|uid| *uid == 0 || *uid >= FIRST_PERSON_UID)?;
        let home = fields.nth(2)?.trim_end_matches('/');
        (home.starts_with('/') && home.len() <= HOME_LENGTH_LIMIT).then(|| (uid, home.to_owned()))
    });
    accounts.take(HOME_LIMIT).collect()
}

/// Those accounts' homes on this host.
pub fn homes() -> Vec<String> {
    let homes = accounts(&own_view()).into_iter().map(|(_, home)| PathBuf::from(home));
    homes.filter(|home| home.is_dir()).map(|home| canonical(&home)).filter(|it| it != "/").collect()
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
