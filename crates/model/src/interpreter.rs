//! Shells and interpreters: their names, and how their arguments lead to a script.

use crate::path;

/// How an interpreter's arguments lead to its script.
pub(crate) struct Interpreter {
    /// After one of these the code is in the arguments.
    inline: &'static [&'static str],
    /// After one of these comes the name of a module to run.
    module: &'static [&'static str],
    /// These take the next argument as their value.
    valued: &'static [&'static str],
    /// Whether single-letter options can be written together.
    clusters: bool,
    /// A word that may stand before the script.
    subcommand: Option<&'static str>,
}

pub(crate) const SHELL: Interpreter = Interpreter {
    inline: &["-c"],
    module: &[],
    valued: &["-o", "+o", "-O", "+O", "--rcfile", "--init-file"],
    clusters: true,
    subcommand: None,
};

const PYTHON: Interpreter = Interpreter {
    inline: &["-c"],
    module: &["-m"],
    valued: &["-W", "-X"],
    clusters: true,
    subcommand: None,
};

const NODE: Interpreter = Interpreter {
    inline: &["-e", "--eval", "-p", "--print"],
    module: &[],
    valued: &["-r", "--require", "--import", "--loader"],
    clusters: false,
    subcommand: None,
};

const BUN_OR_DENO: Interpreter = Interpreter { subcommand: Some("run"), ..NODE };

const PERL_OR_RUBY: Interpreter = Interpreter {
    inline: &["-e", "-E"],
    module: &[],
    valued: &["-I", "-r"],
    clusters: true,
    subcommand: None,
};

const INTERPRETERS: [(&str, &Interpreter); 7] = [
    ("python", &PYTHON),
    ("pypy", &PYTHON),
    ("node", &NODE),
    ("bun", &BUN_OR_DENO),
    ("deno", &BUN_OR_DENO),
    ("perl", &PERL_OR_RUBY),
    ("ruby", &PERL_OR_RUBY),
];

pub(crate) fn interpreter(name: &str) -> Option<&'static Interpreter> {
    INTERPRETERS.iter().find(|(known, _)| *known == name).map(|(_, interpreter)| *interpreter)
}

/// Each is whichever program it is started as.
pub const MULTI_CALL_PROGRAMS: [&str; 3] = ["busybox", "coreutils", "toybox"];

pub fn interpreter_names() -> impl Iterator<Item = &'static str> {
    INTERPRETERS.into_iter().map(|(name, _)| name)
}

pub fn is_interpreter(name: &str) -> bool {
    interpreter(name).is_some()
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Code<'a> {
    Inline,
    StandardInput,
    Script(&'a str),
    Module(&'a str),
}

impl Interpreter {
    pub(crate) fn code<'a>(&self, args: &'a [String]) -> Code<'a> {
        let mut words = args.iter().skip(1).map(String::as_str);
        while let Some(word) = words.next() {
            let cluster = word.strip_prefix('-').filter(|letters| {
                self.clusters && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
            });
            let has = |option: &&str| {
                word == *option || cluster.is_some_and(|cluster| cluster.contains(&option[1..]))
            };
            match word {
                "-" => return Code::StandardInput,
                _ if self.inline.iter().any(has) => return Code::Inline,
                _ if self.module.iter().any(has) => {
                    return words.next().map_or(Code::Inline, Code::Module);
                }
                _ if self.valued.iter().any(has) => drop(words.next()),
                _ if word.starts_with(['-', '+']) || Some(word) == self.subcommand => {}
                _ => return Code::Script(word),
            }
        }
        Code::StandardInput
    }
}

/// `python3.13t` is `python`, `node-22` is `node`, and `npm-cli.js` is `npm-cli`.
pub fn plain_name(path: &str) -> &str {
    const VERSIONED: [&str; 12] = [
        "python",
        "pypy",
        "pip",
        "perl",
        "ruby",
        "nodejs",
        "node",
        "bun",
        "deno",
        "ksh",
        "gpg",
        "fusermount",
    ];
    let name = path::file_name(path);
    let stem = [".js", ".mjs", ".cjs", ".py", ".sh", ".exe"]
        .iter()
        .find_map(|ending| name.strip_suffix(ending));
    let name = stem.unwrap_or(name);
    let is_version = |text: &str| {
        let number = text.trim_start_matches(['-', '_']).trim_start_matches('v');
        // Free-threaded, debug and older builds of Python, and Debian's Perl.
        let build = number
            .trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
        number.starts_with(|character: char| character.is_ascii_digit())
            && (build.chars().all(|character| "tdmu".contains(character))
                || build == "-dbg"
                || build.ends_with("-linux-gnu"))
    };
    VERSIONED
        .into_iter()
        .find(|known| name.strip_prefix(known).is_some_and(is_version))
        .unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(interpreter: &Interpreter, line: &str) -> String {
        format!("{:?}", interpreter.code(&line.split(' ').map(String::from).collect::<Vec<_>>()))
    }

    #[test]
    fn the_script_is_found_behind_options() {
        assert_eq!(
            code(&NODE, "node --max-old-space-size=8192 -r x /bin/gemini"),
            r#"Script("/bin/gemini")"#
        );
        assert_eq!(code(&PYTHON, "python -W ignore -Im pip install"), r#"Module("pip")"#);
        assert_eq!(code(&SHELL, "bash -euo pipefail run.sh"), r#"Script("run.sh")"#);
        assert_eq!(code(&SHELL, "bash --norc -i"), "StandardInput");
    }

    #[test]
    fn a_version_is_no_part_of_an_interpreters_name() {
        let names = ["node-22", "node22", "nodejs-20", "python3.13t", "python3.11-dbg", "ruby3.1"];
        assert_eq!(names.map(plain_name), ["node", "node", "nodejs", "python", "python", "ruby"]);
        for other in ["node-gyp", "python3-config", "pipx", "bunzip2", "node2nix"] {
            assert_eq!(plain_name(other), other);
        }
    }

    #[test]
    fn an_argument_after_inline_code_is_no_script() {
        assert_eq!(code(&PYTHON, "python -uc code /usr/bin/pip"), "Inline");
        assert_eq!(code(&SHELL, "bash -lc code /usr/bin/ssh"), "Inline");
    }
}
