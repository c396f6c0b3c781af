//! The resources that are neither files nor addresses, such as `kernel:bpf`, as rules may name them.

use super::Patterns;
use crate::{
    capability::{
        Capability::{self, Auth, Control, Exec, Ipc, Listen, Privilege, Read, System, Write},
        PROCESS_SHARE, RULE, VARIABLE,
    },
    event::Operation,
    json::name_of,
};

/// In the order in which a resource lists them.
pub const NAMESPACES: [&str; 7] = ["user", "mount", "pid", "net", "ipc", "uts", "cgroup"];
/// Each of these Linux capabilities is enough to leave a container.
pub const ESCAPING_CAPABILITIES: [&str; 6] =
    ["all", "sys_admin", "sys_module", "sys_rawio", "dac_read_search", "bpf"];
/// How the names of disks start, beneath `/dev`.
const DISK_PREFIXES: [&str; 6] = ["sd", "vd", "xvd", "nvme", "mmcblk", "dm-"];
const NAMESPACE: &str = "namespace:";
const CAP_ADD: &str = "--cap-add=";

/// The names that have one prefix.
pub struct Family {
    prefix: &'static str,
    /// What an action on such a resource can be classified as.
    pub capabilities: &'static [Capability],
    /// What may follow the prefix. They are also shown as the fix.
    examples: &'static [&'static str],
    /// For a prefix that more can follow than the examples: whether this text can.
    is_possible: fn(&str) -> bool,
}

const fn family(
    prefix: &'static str,
    capabilities: &'static [Capability],
    examples: &'static [&'static str],
    is_possible: fn(&str) -> bool,
) -> Family {
    Family { prefix, capabilities, examples, is_possible }
}

const SYSTEM_OPERATIONS: [&str; 9] = [
    "bpf",
    "load_kernel",
    "load_module",
    "port_access",
    "reboot",
    "set_clock",
    "set_hostname",
    "swap",
    "unload_module",
];

const MOUNT_OPERATIONS: [&str; 3] = ["chroot", "mount", "unmount"];

static FAMILIES: [Family; 17] = [
    family("@", &[Ipc, Listen], &["name"], |_| true),
    family("kernel:", &[System], &SYSTEM_OPERATIONS, |_| false),
    family("kernel:", &[Privilege], &MOUNT_OPERATIONS, |_| false),
    family(NAMESPACE, &[Privilege], &NAMESPACES, |rest| {
        rest == "other" || rest.split(',').all(|kind| NAMESPACES.contains(&kind))
    }),
    family("process:", &[Control], &["sleep"], |name| {
        !name.is_empty() && !name.contains('/') && !name.contains(" -")
    }),
    family("pid:", &[Control], &["123"], |rest| {
        let (number, program) = rest.split_once(" (").unwrap_or((rest, "/)"));
        is_number(number) && program.starts_with('/') && program.ends_with(')')
    }),
    family("uid:", &[Privilege], &["0"], is_number),
    family("gid:", &[Privilege], &["0"], is_number),
    family("ids:", &[Privilege], &["refused"], |_| false),
    family("capabilities:", &[Privilege], &["refused", "0x1ffffffffff"], |rest| {
        let bits = rest.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        bits.is_some_and(|bits| bits != 0 && format!("{bits:#x}") == rest)
    }),
    family("inode:", &[Read, Write], &["2049:12"], |rest| {
        rest.split_once(':').is_some_and(|(device, inode)| is_number(device) && is_number(inode))
    }),
    family("--", &[Privilege], &["privileged", "pid=host", "userns=host"], |_| false),
    family(CAP_ADD, &[Privilege], &ESCAPING_CAPABILITIES, |list| {
        list.split(',').any(|capability| ESCAPING_CAPABILITIES.contains(&capability))
    }),
    family("--device=", &[Privilege], &["/dev/sda", "/dev/nvme0n1", "/dev/mem"], |device| {
        is_raw_device(device) && !device.contains(':')
    }),
    family(VARIABLE, &[Auth], &["DEPLOY_TOKEN"], |name| !name.is_empty()),
    family(RULE, &[Exec], &["package-published"], |id| !id.is_empty()),
    family(PROCESS_SHARE, &[System], &[""], |_| false),
];

fn is_number(text: &str) -> bool {
    text.parse::<u64>().is_ok_and(|number| number.to_string() == text)
}

/// Whether it gives access to a whole disk, or to the machine's memory.
pub fn is_raw_device(path: &str) -> bool {
    let Some(name) = path.strip_prefix("/dev/") else { return path == "/proc/kcore" };
    matches!(name, "mem" | "kmem" | "port")
        || DISK_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

impl Family {
    fn examples(&self) -> impl Iterator<Item = String> {
        self.examples.iter().map(|rest| format!("{}{rest}", self.prefix))
    }
}

pub fn has_known_prefix(pattern: &str) -> bool {
    FAMILIES.iter().any(|family| pattern.starts_with(family.prefix))
}

/// The families that have a name which the pattern matches.
pub fn families_matching(pattern: &str) -> impl Iterator<Item = &'static Family> {
    let patterns = Patterns::try_from(vec![pattern.to_owned()]).unwrap_or_default();
    let instance = instance_of(pattern);
    FAMILIES.iter().filter(move |family| {
        let exists = instance.strip_prefix(family.prefix).is_some_and(family.is_possible);
        (exists && patterns.matches(&instance))
            || family.examples().any(|name| patterns.matches(&name))
    })
}

/// A text that the glob matches: it has `1` for each wildcard, and the first of each class.
fn instance_of(glob: &str) -> String {
    let (mut instance, mut characters) = (String::new(), glob.chars());
    while let Some(character) = characters.next() {
        match character {
            '*' | '?' => instance.push('1'),
            '\\' => instance.extend(characters.next()),
            '[' => {
                instance.extend(characters.next());
                characters.find(|skipped| *skipped == ']');
            }
            literal => instance.push(literal),
        }
    }
    instance
}

/// One spelling for each meaning: lists in order, and Linux capabilities in lower case with no `cap_`.
fn normalise(name: &str) -> String {
    let Some((prefix, list)) = split_list(name) else {
        return name.into();
    };
    let list = list.to_lowercase();
    let mut items: Vec<&str> =
        list.split(',').map(|item| item.trim().trim_start_matches("cap_")).collect();
    items.sort_by_key(|item| (NAMESPACES.iter().position(|kind| kind == item), *item));
    items.dedup();
    format!("{prefix}{}", items.join(","))
}

/// The prefix and the list, for the names that hold one.
pub fn split_list(name: &str) -> Option<(&'static str, &str)> {
    [NAMESPACE, CAP_ADD].into_iter().find_map(|prefix| Some((prefix, name.strip_prefix(prefix)?)))
}

/// The pattern as it is matched, or else what to write.
pub fn check(pattern: &str) -> Result<String, String> {
    let normal = normalise(pattern);
    if families_matching(&normal).next().is_some() {
        return Ok(normal);
    }
    let related = || FAMILIES.iter().filter(|family| pattern.starts_with(family.prefix));
    let longest = related().map(|family| family.prefix.len()).max();
    let nearest = related().filter(|family| Some(family.prefix.len()) == longest);
    let examples: Vec<String> = nearest.flat_map(Family::examples).collect();
    Err(format!("no action has the resource `{pattern}`; write one such as {examples:?}"))
}

/// Whether the patterns name an action's resource in another way than its record does: a call on
/// the kernel by its operation, a process by its id alone, or a list in another spelling. With
/// `is_wide`, naming one item of a list is enough.
pub fn matches_other_name(
    patterns: &Patterns,
    name: &str,
    (capability, operation): (Capability, Operation),
    is_wide: bool,
) -> bool {
    let names_kernel = || patterns.texts().iter().any(|text| text.starts_with("kernel:"));
    if matches!(capability, System | Privilege) && names_kernel() {
        // `mount` and `finit_module` have a path as their resource.
        let operation = name_of(operation);
        let is_call = [&SYSTEM_OPERATIONS[..], &MOUNT_OPERATIONS].concat().contains(&&*operation);
        if is_call && patterns.matches(&format!("kernel:{operation}")) {
            return true;
        }
    }
    if let Some((id, _)) = name.split_once(" (").filter(|_| name.starts_with("pid:")) {
        return patterns.matches(id);
    }
    let Some((prefix, list)) = split_list(name) else { return false };
    let has_item = |item| patterns.matches(&normalise(&format!("{prefix}{item}")));
    patterns.matches(&normalise(name)) || (is_wide && list.split(',').any(has_item))
}
