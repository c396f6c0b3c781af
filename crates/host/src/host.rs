//! Facts about this host that a session's first event carries.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    net::{IpAddr, Ipv4Addr},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use nix::libc::{S_IFDIR, S_IFMT};
use sensor_model::{
    config::Config,
    event::{Naming, takes_a_name},
    text,
};

use crate::view::View;

const RESOLVER_LIMIT: usize = 16;
const NAME_LIMIT: usize = 254;
const NAMED_HOST_LIMIT: usize = 1024;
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
    parse_accounts(&view.read_text("/etc/passwd").unwrap_or_default())
}

pub fn parse_accounts(text: &str) -> Vec<(u32, String)> {
    let accounts = text.lines().filter_map(|line| {
        let mut fields = line.split(':');
        let uid =
            fields.nth(2)?.parse().ok().filter(|uid| *uid == 0 || *uid >= FIRST_PERSON_UID)?;
        let home = fields.nth(2)?.trim_end_matches('/');
        (home.starts_with('/') && home.len() <= HOME_LENGTH_LIMIT).then(|| (uid, home.to_owned()))
    });
    accounts.take(HOME_LIMIT).collect()
}

/// The words of each line, up to any comment.
pub fn words_by_line(text: &str) -> impl Iterator<Item = impl Iterator<Item = &str>> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    lines.map(|line| line.split(['#', ';']).next().unwrap_or_default().split_whitespace())
}

fn address(word: &str) -> Option<IpAddr> {
    word.split('%').next()?.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// How a process with this view of the files, in this network namespace, finds other hosts.
pub fn naming(view: &View, network_namespace: Option<u32>) -> Naming {
    let [settings, hosts] =
        ["/etc/resolv.conf", "/etc/hosts"].map(|file| view.read_text(file).unwrap_or_default());
    Naming { network_namespace, ..parse_naming(&settings, &hosts) }
}

pub fn parse_naming(settings: &str, hosts: &str) -> Naming {
    let values = |keys: &'static [&str]| {
        let lines = words_by_line(settings)
            .filter_map(|mut words| keys.contains(&words.next()?).then_some(words));
        lines.flatten().take(RESOLVER_LIMIT)
    };
    let plain =
        |name: &str| (name.len() <= NAME_LIMIT).then(|| name.trim_end_matches('.').to_lowercase());
    let mut resolvers: Vec<IpAddr> = values(&["nameserver"]).filter_map(address).collect();
    if resolvers.is_empty() {
        // The C library's default.
        resolvers.push(Ipv4Addr::LOCALHOST.into());
    }
    let mut named = BTreeMap::new();
    for mut words in words_by_line(hosts) {
        // Block lists send many thousand names to such addresses.
        let entry = words
            .next()
            .and_then(address)
            .filter(|address| takes_a_name(*address))
            .zip(words.next().and_then(plain));
        if let Some((address, name)) = entry.filter(|_| named.len() < NAMED_HOST_LIMIT) {
            named.entry(address).or_insert(name);
        }
    }
    let search_domains = values(&["search", "domain"])
        .filter_map(plain)
        .filter(|domain| !domain.is_empty())
        .collect();
    Naming { resolvers, search_domains, hosts: named, network_namespace: None }
}

/// Those accounts' homes on this host. Where `view` reaches no files, they are taken as spelled.
pub fn homes(view: &View) -> Vec<String> {
    let is_folder = |home: &String| {
        !view.is_hosts()
            || view.status(home).is_some_and(|status| status.st_mode & S_IFMT == S_IFDIR)
    };
    let homes = accounts(&own_view()).into_iter().map(|(_, home)| view.real_path(&home));
    homes.filter(|home| !home.is_empty()).filter(is_folder).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_resolvers_files_are_read_as_people_write_them() {
        let settings = "; made by hand\r\nnameserver\tfe80::1%eth0 # the router\r\nsearch Corp.Test. lab.test\n";
        let hosts = "\u{feff}192.0.2.1 Forge.Test forge # old\r\n192.0.2.1 later.test\n#192.0.2.2 gone.test\n\
            0.0.0.0 blocked.test\n127.0.0.1 localhost\nnonsense\n192.0.2.3\n::ffff:192.0.2.4 mapped.test.";
        let naming = parse_naming(settings, hosts);
        assert_eq!(naming.resolvers, ["fe80::1".parse::<IpAddr>().unwrap()]);
        assert_eq!(naming.search_domains, ["corp.test", "lab.test"]);
        let named: Vec<_> =
            naming.hosts.iter().map(|(address, name)| format!("{address} {name}")).collect();
        assert_eq!(named, ["192.0.2.1 forge.test", "192.0.2.4 mapped.test"]);
        assert_eq!(parse_naming("", "").resolvers, [Ipv4Addr::LOCALHOST]);
    }
}
