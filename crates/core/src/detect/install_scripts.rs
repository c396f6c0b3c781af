//! Telling that a package's own script has acted, while a package manager was installing it.

use sensor_model::{image::Image, path, program::Program, text};

const NODE_INSTALLERS: [&str; 5] = ["npm", "npm-cli", "pnpm", "yarn", "bun"];
const PYTHON_INSTALLERS: [&str; 4] = ["pip", "uv", "poetry", "pdm"];

pub struct InstallScript {
    pub package: String,
    pub command: String,
}

/// The script that this program is, or runs beneath.
pub fn around(image: &Image) -> Option<InstallScript> {
    image.ancestry().find_map(|image| {
        let (program, installer) = (&image.program, &*image.parent.as_ref()?.program.name);
        let package = if NODE_INSTALLERS.contains(&installer) {
            node_package(program)
        } else if PYTHON_INSTALLERS.contains(&installer) {
            python_package(program)
        } else {
            rust_package(program).filter(|_| installer == "cargo")
        }?;
        let command = match program.inline_script() {
            Some(script) => script.clone(),
            None if PYTHON_INSTALLERS.contains(&installer) => "setup.py".into(),
            None => text::command_line(&program.exe, &program.args),
        };
        Some(InstallScript { package: package.into(), command })
    })
}

/// Its scripts run in `node_modules/NAME`.
fn node_package(program: &Program) -> Option<&str> {
    program.cwd.rsplit_once("/node_modules/").map(|(_, name)| name)
}

/// pip builds it in `pip-install-…/NAME_HASH`, and uv in `sdists-…/NAME/VERSION/HASH/src`.
fn python_package(program: &Program) -> Option<&str> {
    let mut folders = path::ancestors(&program.cwd).map(path::file_name);
    if program.cwd.contains("/sdists-") {
        return folders.nth(3);
    }
    let (name, _) = folders.next()?.rsplit_once('_')?;
    folders.next()?.starts_with("pip-").then_some(name)
}

/// Its script is `build/NAME-HASH/build-script-build`.
fn rust_package(program: &Program) -> Option<&str> {
    let mut parts = path::ancestors(&program.exe).map(path::file_name);
    parts
        .next()
        .filter(|file| file.starts_with("build-script-") || file.starts_with("build_script_"))?;
    parts.next()?.rsplit_once('-').map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_package_manager_names_the_package_by_a_folder() {
        let at = |cwd: &str, exe: &str| Program {
            cwd: cwd.into(),
            exe: exe.into(),
            ..Program::unknown()
        };
        let nested = at("/a/node_modules/.pnpm/b@1/node_modules/@scope/leaf", "/bin/sh");
        assert_eq!(node_package(&nested), Some("@scope/leaf"));
        assert_eq!(python_package(&at("/tmp/pip-install-x1/my-leaf_0a1b", "")), Some("my-leaf"));
        assert_eq!(python_package(&at("/c/uv/sdists-v9/pypi/leaf/1.0/aB/src", "")), Some("leaf"));
        assert_eq!(python_package(&at("/home/a/my_project", "")), None);
        let built = at("/a", "/a/target/debug/build/my-leaf-0a1b/build-script-build");
        assert_eq!(rust_package(&built), Some("my-leaf"));
    }
}
