//! Reading the patterns of rules as people write them. A pattern that could match nothing is
//! corrected where its meaning is plain, and else refused with the likely fix.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de};

use super::{Patterns, resource_names};
use crate::choices;
use crate::{
    capability::{SOURCE_CODE, VARIABLE},
    event::takes_a_name,
    interpreter::plain_name,
};

/// As the destination of a secret, this lets a program open it and send it to no place.
pub const NOWHERE: &str = "nowhere";
type Checked = Result<String, String>;

/// Whether `[]` may be written. In an allow or a deny rule it would match everything.
#[derive(PartialEq, Eq)]
enum Empty {
    Allowed,
    Refused,
}

/// Defines a function for `deserialize_with` that checks each pattern of a field.
macro_rules! field {
    ($($name:ident: $check:expr, $empty:ident;)*) => {$(
        pub fn $name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Patterns, D::Error> {
            check_all(&Patterns::deserialize(deserializer)?, $check, Empty::$empty).map_err(de::Error::custom)
        }
    )*};
}

field! {
    paths: path, Allowed;
    secrets: secret, Refused;
    resources: resource, Refused;
    host_names: host_name, Refused;
    programs: program, Refused;
    program_names: program_name, Allowed;
    helper_names: helper_name, Allowed;
    program_paths: program_path, Allowed;
    arguments: argument, Allowed;
    cgroups: cgroup, Allowed;
    units: unit, Allowed;
    names: |text: &str| Ok(text.to_owned()), Refused;
    names_or_none: |text: &str| Ok(text.to_owned()), Allowed;
}

fn check_all(
    written: &Patterns,
    check: fn(&str) -> Checked,
    empty: Empty,
) -> Result<Patterns, String> {
    if written.is_empty() && empty == Empty::Refused {
        return Err("this list is empty; fill it in, or leave the key out".into());
    }
    let mut texts = Vec::new();
    for text in written.texts() {
        let each = choices::expand(&choices::hide_escapes(text))?;
        let checked = each.iter().map(|choice| one_pattern(choice).and_then(check));
        let checked: Vec<String> =
            checked.collect::<Result<_, _>>().map_err(|problem| choices::show_escapes(&problem))?;
        // One glob with braces is matched sooner than a glob for each choice.
        if checked == each && text.starts_with(['/', '~', '.', '*']) && !text.contains(' ') {
            texts.push(text.clone());
        } else {
            texts.extend(checked.iter().map(|choice| choices::show_escapes(choice)));
        }
    }
    texts.try_into()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResourceKind {
    Path,
    Address,
    Named,
    Other,
}

/// For a pattern that has passed the checks of `resources`.
pub fn kind_of_resource(text: &str) -> ResourceKind {
    if text.starts_with(['/', '~', '.', '…']) || text.starts_with("**/") {
        ResourceKind::Path
    } else if address(text).is_some() && !text.chars().all(|character| character == '*') {
        ResourceKind::Address
    } else if resource_names::has_known_prefix(text) {
        ResourceKind::Named
    } else {
        ResourceKind::Other
    }
}

/// Refuses an empty pattern, and several in one string.
fn one_pattern(text: &str) -> Result<&str, String> {
    let is_path =
        text.contains('/') && !text.starts_with(|character: char| character.is_ascii_digit());
    let separators: &[&str] = if is_path {
        &[", ", ",/", ",~/", ",./", " ~/", " /", ";/", ";~/", ";./"]
    } else if resource_names::split_list(text).is_some() {
        &[";"]
    } else {
        &[",", ";"]
    };
    if text.is_empty() {
        Err("this pattern is empty; fill it in, or leave the key out".into())
    } else if text.starts_with('!') {
        Err(format!(
            "`{text}` cannot be negated; name what is meant, or use `except` under [[paths]]"
        ))
    } else if text.contains('|')
        || text.contains(".+\\.")
        || text.starts_with('^')
        || text.ends_with('$')
    {
        Err(format!(
            "`{text}` looks like a regular expression, and patterns are globs; write `*` for any text, and `{{a,b}}` or a list for a choice"
        ))
    } else if separators.iter().any(|separator| text.contains(separator)) {
        let items: Vec<&str> =
            text.split([',', ';', ' ']).filter(|item| !item.is_empty()).collect();
        Err(format!("`{text}` is several in one; write a list, {items:?}"))
    } else {
        Ok(text)
    }
}

fn path(text: &str) -> Checked {
    if let Some(rest) = text.strip_prefix("/proc/self/") {
        return Err(format!("`{text}` is seen with the process's id; write \"/proc/*/{rest}\""));
    }
    if text.starts_with('$') || text.contains("/$") || text.starts_with('%') {
        return Err(format!(
            "`{text}` holds a variable, and only $HOME is known; write the path out"
        ));
    }
    if !["/", "~/", "./", "**/"].iter().any(|start| text.starts_with(start)) && text != "**" {
        let rest = text.trim_start_matches(['~', '*', '/']);
        let rest = if text.starts_with("*.") { text } else { rest };
        return Err(format!(
            "`{text}` must start with `/`, `~/`, `./` (the workspace) or `**/` (anywhere), such as `**/{rest}`"
        ));
    }
    let mut components = text.split('/');
    let start = components.next().unwrap_or_default();
    let rest: Vec<&str> = components.filter(|component| !matches!(*component, "" | ".")).collect();
    if rest.contains(&"..") {
        return Err(format!(
            "`{text}` holds `..`, and paths are matched without it; write the path out"
        ));
    }
    Ok(if text == "**" { text.into() } else { format!("{start}/{}", rest.join("/")) })
}

fn secret(text: &str) -> Checked {
    if text == SOURCE_CODE || text.starts_with(VARIABLE) { Ok(text.into()) } else { path(text) }
}

/// An address, a network or a glob over addresses, as the sensor writes it.
fn address(text: &str) -> Option<String> {
    if let Ok(address) = text.parse::<SocketAddr>() {
        return Some(SocketAddr::new(address.ip().to_canonical(), address.port()).to_string());
    }
    if let Ok(address) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Some(address.to_canonical().to_string());
    }
    if let Ok(network) = text.parse::<IpNet>() {
        let (first, length) = (network.addr().to_canonical(), network.prefix_len());
        let is_mapped = first.is_ipv4() && network.addr().is_ipv6();
        return Some(format!(
            "{first}/{}",
            if is_mapped { length.checked_sub(96)? } else { length }
        ));
    }
    let is_v6 = text.matches(':').count() > 1;
    let is_fitting = |character: char| {
        character.is_ascii_digit()
            || ".:*?[]-\\".contains(character)
            || (is_v6 && character.is_ascii_hexdigit())
    };
    let is_glob = Patterns::has_wildcard(text)
        && !text.starts_with(':')
        && text.chars().all(is_fitting)
        && has_possible_numbers(text);
    // The brackets around an IPv6 address would be a class of characters.
    let bracketed = text
        .strip_prefix('[')
        .and_then(|rest| rest.split_once("]:"))
        .filter(|parts| !parts.0.starts_with('['));
    is_glob.then(|| match bracketed {
        Some((host, port)) => format!("[[]{}[]]:{port}", host.to_lowercase()),
        None => text.to_lowercase(),
    })
}

/// Whether an address can be written with the numbers that a glob spells out.
fn has_possible_numbers(glob: &str) -> bool {
    let is_plain =
        |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    if glob.split(['.', ':']).filter(is_plain).any(|part| part.len() > 1 && part.starts_with('0')) {
        return false;
    }
    if glob.matches(':').count() > 1 {
        return true;
    }
    let (host, port) = glob.split_once(':').unwrap_or((glob, "*"));
    // A class holds single digits, so `[1-20]` is no range of numbers.
    let mut classes = glob.split('[').skip(1).filter_map(|rest| rest.split(']').next());
    let is_range_of_numbers = |class: &str| class.contains('-') && class.len() > 3;
    host.split('.').filter(is_plain).all(|part| part.parse::<u8>().is_ok())
        && host.split('.').count() <= 4
        && is_port(port)
        && !classes.any(is_range_of_numbers)
}

/// A port as the sensor writes it, or a glob over ports.
fn is_port(text: &str) -> bool {
    let is_glob = Patterns::has_wildcard(text) && !text.contains(char::is_alphabetic);
    is_glob || text.parse::<u16>().is_ok_and(|port| port.to_string() == text)
}

fn resource(text: &str) -> Checked {
    if resource_names::has_known_prefix(text) {
        return resource_names::check(text);
    }
    if matches!(text, NOWHERE | "~" | ".") || text.starts_with("…/") {
        return Ok(text.into());
    }
    if text == "$HOME" {
        return Ok("~".into());
    }
    if let Some(address) = address(text) {
        return Ok(address);
    }
    let (start, host) = (text.split('/').next().unwrap_or_default(), bare_host(text));
    if let Some(address) = address(&host).filter(|_| text.contains("://")) {
        return Err(format!("`{text}` is a URL; write \"{address}\""));
    }
    if start.contains(['.', ':'])
        && start
            .chars()
            .all(|character| character.is_ascii_hexdigit() || ".:[]-* ".contains(character))
        && !start.starts_with('.')
        && start.contains(|character: char| character.is_ascii_digit())
    {
        return Err(format!(
            "`{text}` is no address or network; write one such as \"192.0.2.9\", \"192.0.2.9:443\", \"*:443\" or \"192.0.2.0/24\", where the length is at most 32, or 128 for IPv6"
        ));
    }
    let is_name = text.contains("://")
        || text == "localhost"
        || (start.contains('.') && !start.starts_with('.'));
    path(text).map_err(|problem| match is_name {
        true if host.starts_with("localhost") => THIS_HOST.into(),
        true => format!(
            "for a host, write host_name = \"{host}\" in place of `resource`; for a file, {problem}"
        ),
        false => problem,
    })
}

const THIS_HOST: &str =
    "this host is known by its addresses; write resource = [\"127.0.0.0/8\", \"::1\"]";

/// The host and any port of what may be a URL.
fn bare_host(text: &str) -> String {
    let rest = text.split_once("://").map_or(text, |parts| parts.1);
    let authority = rest.split(['/', '#']).next().unwrap_or_default();
    authority.rsplit('@').next().unwrap_or_default().to_lowercase()
}

fn host_name(text: &str) -> Checked {
    let host = bare_host(text);
    let (name, port) = host.split_at(host.rfind(':').unwrap_or(host.len()));
    let name = name.trim_end_matches('.');
    let is_address = |text: &str| {
        text.parse::<IpNet>().is_ok() || text.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    let is_fitting =
        |character: char| character.is_ascii_alphanumeric() || "-_.*?[]\\".contains(character);
    let has_fitting_port = port.strip_prefix(':').is_none_or(is_port);
    let is_numeric = name.contains(|character: char| character.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_digit() || ".*?".contains(character));
    if name == "localhost" || name.parse().is_ok_and(|address| !takes_a_name(address)) {
        Err(THIS_HOST.into())
    } else if is_numeric || [text, &host, name].into_iter().any(is_address) {
        Err(format!("`{text}` is an address; write it as `resource`"))
    } else if text.contains(['/', '@']) {
        Err(format!(
            "`{text}` is more than a name, and the sensor sees only that; write \"{host}\""
        ))
    } else if let Some(domain) = name.strip_prefix('.') {
        Err(format!("no name starts with a dot; write [\"{domain}\", \"*{name}\"]"))
    } else if !name.is_ascii() {
        Err(format!("`{text}` is looked up in its ASCII form; write that, with `xn--`"))
    } else if name.is_empty()
        || name.contains("..")
        || !name.chars().all(is_fitting)
        || !has_fitting_port
    {
        Err(format!(
            "`{text}` is no host's name; write one such as \"example.org\", \"*.example.org\" or \"example.org:443\""
        ))
    } else {
        Ok(format!("{name}{port}"))
    }
}

fn without_arguments(text: &str) -> Result<&str, String> {
    let has_arguments = text.contains(" -") || crate::path::file_name(text).contains(' ');
    match text.split_once(' ').filter(|_| has_arguments) {
        Some((program, _)) => Err(format!(
            "`{text}` has arguments, and only the program is matched; write \"{program}\", or a list for several programs"
        )),
        None => Ok(text),
    }
}

/// A name or a path.
fn program(text: &str) -> Checked {
    if without_arguments(text)?.contains('/') { path(text) } else { Ok(text.into()) }
}

/// Names are matched with no folder, version or extension.
fn program_name(text: &str) -> Checked {
    let name = plain_name(without_arguments(text)?);
    if text.contains('/') {
        return Err(format!("`{text}` is a path, and only the name is matched; write \"{name}\""));
    }
    Ok(name.into())
}

/// The name under which an agent runs its own binary is matched as it is given.
fn helper_name(text: &str) -> Checked {
    program_name(text).map(|_| text.into())
}

fn argument(text: &str) -> Checked {
    match text.split_once(' ').filter(|_| text.starts_with('-')) {
        Some((option, _)) => {
            Err(format!("`{text}` is two arguments, and each is matched alone; write \"{option}\""))
        }
        None => Ok(text.into()),
    }
}

/// These are matched before any home or workspace is known.
fn program_path(text: &str) -> Checked {
    let text = without_arguments(text)?;
    match text.strip_prefix("~/").or(text.strip_prefix("./")) {
        Some(rest) => {
            Err(format!("`{text}` is matched against the whole path; write \"**/{rest}\""))
        }
        None => path(text),
    }
}

fn cgroup(text: &str) -> Checked {
    let text = text.strip_prefix("/sys/fs/cgroup").filter(|rest| !rest.is_empty()).unwrap_or(text);
    // A cgroup stands for those beneath it, and so needs nothing after its name.
    let text = text.strip_suffix("/**").filter(|rest| !rest.is_empty()).unwrap_or(text);
    let is_anchored = text.starts_with('/') || text.starts_with("**");
    Ok(if is_anchored { text.into() } else { format!("/{text}") })
}

fn unit(text: &str) -> Checked {
    match text.rsplit_once('/') {
        Some((_, name)) => Err(format!(
            "`{text}` is a path, and a unit has only a name; write \"{name}\", or give it as `cgroups`"
        )),
        None => Ok(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), ..Default::default() })]
        #[test]
        fn an_exact_pattern_is_accepted_and_matches(name in "a[a ,;$|%{}*?\\[\\]\\\\é-]{0,8}") {
            for (start, check) in [("~/", resource as fn(&str) -> Checked), ("./", program), ("@", resource)] {
                let text = format!("{start}{name}");
                let checked = check_all(&Patterns::exactly(&text), check, Empty::Refused);
                prop_assert!(checked.as_ref().is_ok_and(|patterns| patterns.matches(&text)), "{checked:?}");
            }
        }
    }

    #[test]
    fn a_resource_is_corrected_or_refused_with_its_fix() {
        for (written, meant) in [
            ("~//a/./b", "~/a/b"),
            ("[2001:DB8:0::9]:443", "[2001:db8::9]:443"),
            ("::ffff:192.0.2.9", "192.0.2.9"),
            ("[2001:db8::9]:*", "[[]2001:db8::9[]]:*"),
            ("[[]2001:db8::9[]]:443", "[[]2001:db8::9[]]:443"),
            ("192.0.2.[1-9]:44?", "192.0.2.[1-9]:44?"),
            ("::ffff:192.0.2.0/120", "192.0.2.0/24"),
        ] {
            assert_eq!(one_pattern(written).and_then(resource).as_deref(), Ok(meant));
        }
        for (written, fix) in [
            ("evil.example", "host_name = \"evil.example\""),
            ("*.evil.de", "host_name = \"*.evil.de\""),
            ("https://192.0.2.9:8443/a", "write \"192.0.2.9:8443\""),
            ("192.0.2.0/33", "at most 32"),
            ("192.0.2.1-192.0.2.9", "no address"),
            ("192.0.2.[1-20]", "no address"),
            ("192.0.2.*:99999", "no address"),
            ("300.1.*", "no address"),
            ("192.168.*.*.*", "no address"),
            ("2001:0db8:*", "no address"),
            ("~/Documents /etc/shadow", "write a list"),
            ("~/Documents;~/Pictures", "write a list"),
            ("~/(Documents|Pictures)/.*", "globs"),
            (":22", "\"*:443\""),
            ("192.0.2.9, 192.0.2.10", "[\"192.0.2.9\", \"192.0.2.10\"]"),
            (".env", "`**/.env`"),
            ("$XDG_CONFIG_HOME/a", "variable"),
            ("~/a/../b", "`..`"),
            ("localhost", "127.0.0.0/8"),
        ] {
            let problem = one_pattern(written).and_then(resource).unwrap_err();
            assert!(problem.contains(fix), "{written}: {problem}");
        }
    }
}
