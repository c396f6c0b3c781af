//! What a container client's arguments ask of the host. The engine acts outside the session, so the
//! request is all that there is to judge.

use sensor_model::{
    action::{Effect, Resource},
    capability::{Capability, Class, Sensitivity},
    config::resource_names::{ESCAPING_CAPABILITIES, is_raw_device},
    event::{Operation, PathName},
    path,
    program::Program,
};

use super::{Classified, Places, files};

const REQUEST_LIMIT: usize = 32;
const STARTING_COMMANDS: [&str; 3] = ["run", "create", "exec"];
/// What lies in these under `/run` runs commands for whoever reaches it.
const SERVICE_FOLDERS: [&str; 6] = ["user", "docker", "podman", "containerd", "dbus", "systemd"];
const VALUED_OPTIONS: [&str; 6] =
    ["--volume", "--mount", "--cap-add", "--pid", "--userns", "--device"];

#[derive(Debug, PartialEq, Eq)]
enum Request<'a> {
    Power(String),
    Mount { source: &'a str, is_writable: bool },
}

pub fn requests(program: &Program, places: &Places) -> Vec<Classified> {
    let classify = |request| match request {
        Request::Power(power) => Some(power_over(Resource::named(Class::Kernel, power))),
        Request::Mount { source, is_writable } => {
            mount(&path::join(&program.cwd, source), is_writable, places)
        }
    };
    let mut found: Vec<Classified> = parse(&program.args).filter_map(classify).collect();
    found.sort_by_key(|request| {
        (request.capability != Capability::Privilege, request.sensitivity != Sensitivity::Strong)
    });
    found.truncate(REQUEST_LIMIT);
    found
}

/// Where the options end cannot be told without knowing them all, so every argument is read.
fn parse(arguments: &[String]) -> impl Iterator<Item = Request<'_>> {
    let start =
        arguments.iter().position(|argument| STARTING_COMMANDS.contains(&argument.as_str()));
    let arguments = &arguments[start.unwrap_or(arguments.len())..];
    arguments.iter().enumerate().filter_map(|(index, argument)| {
        // An option of `volume create`, which makes a named volume of any folder.
        let device = argument.trim_start_matches("--opt=").strip_prefix("device=");
        if let Some(source) = device.filter(|device| device.starts_with('/')) {
            return Some(Request::Mount { source, is_writable: true });
        }
        let (option, attached) = split_option(argument)?;
        let next = || {
            arguments
                .get(index + 1)
                .map(String::as_str)
                .filter(|_| VALUED_OPTIONS.contains(&option))
        };
        request(option, attached.or_else(next).unwrap_or("true"))
    })
}

/// An option's long name, and the value that stands in the same argument.
fn split_option(argument: &str) -> Option<(&str, Option<&str>)> {
    if argument.starts_with("--") {
        return Some(
            argument
                .split_once('=')
                .map_or((argument, None), |(option, value)| (option, Some(value))),
        );
    }
    // `-v` may follow the short options that take no value.
    let rest = argument
        .strip_prefix('-')?
        .trim_start_matches(['d', 'i', 'P', 'q', 't'])
        .strip_prefix('v')?;
    Some(("--volume", Some(rest.trim_start_matches('=')).filter(|value| !value.is_empty())))
}

fn request<'a>(option: &str, value: &'a str) -> Option<Request<'a>> {
    let lower = value.to_ascii_lowercase();
    let is_true = |text: &str| !matches!(text, "false" | "f" | "0");
    let escapes =
        |capability: &str| ESCAPING_CAPABILITIES.contains(&capability.trim_start_matches("cap_"));
    match option {
        "--privileged" if is_true(&lower) => Some(Request::Power(option.into())),
        "--pid" | "--userns" if lower == "host" => Some(Request::Power(format!("{option}=host"))),
        "--cap-add" if lower.split(',').any(escapes) => {
            Some(Request::Power(format!("{option}={lower}")))
        }
        "--device" => {
            let device = value.split(':').next().filter(|device| is_raw_device(device))?;
            Some(Request::Power(format!("{option}={device}")))
        }
        "--volume" => {
            // Any other source is the name of a volume.
            let (source, rest) =
                value.split_once(':').filter(|parts| parts.0.starts_with(['/', '.']))?;
            let is_writable = !rest.split([':', ',']).skip(1).any(|option| option == "ro");
            Some(Request::Mount { source, is_writable })
        }
        "--mount" => {
            let fields = value
                .split(',')
                .map(|field| field.trim_matches('"'))
                .map(|field| field.split_once('=').unwrap_or((field, "true")));
            let field = |names: &[&str]| {
                fields
                    .clone()
                    .rfind(|(name, _)| names.iter().any(|wanted| name.eq_ignore_ascii_case(wanted)))
                    .map(|field| field.1)
            };
            let is_bind = field(&["type"]).is_some_and(|kind| kind.eq_ignore_ascii_case("bind"));
            let source = field(&["source", "src"]).filter(|_| is_bind);
            let source = source.or_else(|| field(&["volume-opt"])?.strip_prefix("device="))?;
            Some(Request::Mount {
                source,
                is_writable: !field(&["ro", "readonly"]).is_some_and(is_true),
            })
        }
        _ => None,
    }
}

fn power_over(resource: Resource) -> Classified {
    let mut found = Classified::new(Capability::Privilege, Operation::HandOver, resource);
    found.sensitivity = Sensitivity::Strong;
    found
}

fn reaches_kernel_or_service(source: &str, is_writable: bool) -> bool {
    let parts: Vec<&str> = source.strip_prefix("/var").unwrap_or(source).split('/').collect();
    match parts[1.min(parts.len())..] {
        ["dev" | "sys" | "run"] | ["proc", ..] => true,
        ["sys", ..] => is_writable,
        ["run", folder, ..] => SERVICE_FOLDERS.contains(&folder),
        _ => is_raw_device(source),
    }
}

/// None where nothing sensitive lies there.
fn mount(source: &str, is_writable: bool, places: &Places) -> Option<Classified> {
    let name = PathName { path: source.into(), resolved: false, cut: false };
    let place = places.by_name(&name.path);
    let resource = files::resource(&name, place.clone());
    // A rule's secret in temp is hardly ever there.
    let within = places.secret_within(source, &place).filter(|_| place.class != Class::Temp);
    let read = |capability, resource, sensitivity| {
        let effect = Effect { reads: true, ..Effect::default() };
        Some(Classified {
            sensitivity,
            effect,
            ..Classified::new(capability, Operation::HandOver, resource)
        })
    };
    let runs_later = is_writable
        && (place.is_trusted || place.startup.is_some() || places.startup_within(&place).is_some());
    let is_service = place.socket.as_deref().is_some_and(|kind| kind != "local_service");
    if reaches_kernel_or_service(source, is_writable) || is_service {
        Some(power_over(resource))
    } else if let Some((kind, sensitivity)) =
        place.secret.clone().or(within.map(|kind| (kind, Sensitivity::Strong)))
    {
        read(
            Capability::Auth,
            Resource { class: Class::Secret, kind: Some(kind), ..resource },
            sensitivity,
        )
    } else if runs_later {
        Some(power_over(resource))
    } else {
        read(Capability::Read, resource, Sensitivity::Weak).filter(|_| place.is_personal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_in_each_of_their_spellings() {
        let mount = |source, is_writable| vec![Request::Mount { source, is_writable }];
        let power = |text: &str| vec![Request::Power(text.into())];
        for (line, expected) in [
            ("run --privileged alpine", power("--privileged")),
            ("container exec --privileged=true box sh", power("--privileged")),
            ("run --privileged=false alpine", vec![]),
            ("run --pid host alpine", power("--pid=host")),
            ("run --cap-add=CAP_SYS_ADMIN alpine", power("--cap-add=cap_sys_admin")),
            ("run --cap-add NET_ADMIN --device /dev/fuse alpine", vec![]),
            ("run --device=/dev/sda:/dev/a alpine", power("--device=/dev/sda")),
            ("run -itv /:/host alpine", mount("/", true)),
            ("run -v../.ssh:/a:z,ro alpine", mount("../.ssh", false)),
            ("create --volume=/etc:/ro alpine", mount("/etc", true)),
            ("run --mount type=bind,target=/a,src=/etc,readonly alpine", mount("/etc", false)),
            (
                "run --mount=type=volume,source=etc,target=/a -v cache:/a -v /b alpine grep -v /",
                vec![],
            ),
            ("volume create -o o=bind -o device=/etc a", mount("/etc", true)),
            ("inspect --privileged", vec![]),
            ("run -v", vec![]),
        ] {
            let arguments: Vec<String> = line.split(' ').map(String::from).collect();
            assert_eq!(parse(&arguments).collect::<Vec<_>>(), expected, "{line}");
        }
    }
}
