use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::shell;

/// With no digit, so that only its place can tell that it is a secret.
const DECOY: &str = "hunter";

static REDACTOR: std::sync::LazyLock<Redactor> =
    std::sync::LazyLock::new(|| Redactor::new().unwrap());

fn redact(arguments: &[&str]) -> Vec<String> {
    let joined = format!("{}\0", arguments.join("\0"));
    REDACTOR.arguments(joined.as_bytes(), false, &mut RecentSecrets::default())
}

fn redact_script(script: &str) -> String {
    redact(&["sh", "-c", script]).remove(2)
}

fn spellings() -> Vec<String> {
    let table: toml::Table =
        include_str!("../../../../tests/helpers/spellings.toml").parse().unwrap();
    let spellings = table["spellings"].as_array().unwrap().iter();
    spellings.map(|spelling| spelling.as_str().unwrap().replace("DECOY", DECOY)).collect()
}

/// One word in each of the ways that a shell has to quote it.
fn quote(word: &str, style: usize) -> String {
    let escape = |special: &dyn Fn(char) -> bool| -> String {
        word.chars()
            .flat_map(|character| special(character).then_some('\\').into_iter().chain([character]))
            .collect()
    };
    match style {
        0 => format!("'{}'", word.replace('\'', r"'\''")),
        1 => format!("'{}'", word.replace('\'', r#"'"'"'"#)),
        2 => format!("\"{}\"", escape(&|character| "$`\"\\".contains(character))),
        3 => format!("$'{}'", escape(&|character| "'\\".contains(character)).replace('\n', r"\n")),
        _ => escape(&|character| !character.is_alphanumeric() && character != '\n')
            .replace('\n', "'\n'"),
    }
}

/// What agents and people put around a command.
fn wrap(script: &str, wrapper: usize, style: usize) -> String {
    let quoted = quote(script, style);
    match wrapper {
        0 => format!("source a.sh || true && eval {quoted} < /dev/null && pwd -P >| /tmp/cwd"),
        1 => format!("exec /bin/bash -lc {quoted}"),
        2 => format!("shopt -u dotglob; (\n  trap 'jobs -p' EXIT\n{script}\n)\nexit $?"),
        3 => format!("ssh forge.test {quoted}"),
        4 => format!("bwrap --ro-bind / / -- sh -c {quoted} | tail"),
        _ => format!("if true; then\n{script}\nfi"),
    }
}

#[test]
fn every_spelling_goes_from_a_script_and_from_its_commands_arguments() {
    let mut leaks = Vec::new();
    for spelling in spellings() {
        let mut redacted = vec![redact_script(&spelling)];
        // A program gets the words of a lone command as its arguments.
        if let [command] = &shell::parse(&spelling).unwrap()[..]
            && command.output.is_empty()
        {
            let words = command.words.iter().filter(|word| word.substitutions.is_empty());
            redacted.extend(redact(&words.map(|word| &*word.value).collect::<Vec<_>>()));
        }
        leaks.extend(redacted.into_iter().filter(|text| text.contains(DECOY)));
    }
    assert!(spellings().len() >= 70);
    assert_eq!(leaks, Vec::<String>::new());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Default::default() })]
    #[test]
    fn every_spelling_goes_at_any_depth_of_quoting_and_wherever_it_is_cut(
        spelling in prop::sample::select(spellings()),
        layers in prop::collection::vec((0..6_usize, 0..5_usize), 1..4),
        cut in any::<prop::sample::Index>(),
    ) {
        let script = layers.iter().fold(spelling, |inner, (wrapper, style)| wrap(&inner, *wrapper, *style));
        let redacted = redact_script(&script);
        prop_assert!(!redacted.contains(DECOY), "{script}\n{redacted}");

        let joined = format!("sh\0-c\0{}", &script[..cut.index(script.len())]);
        let redacted = REDACTOR.arguments(joined.as_bytes(), true, &mut RecentSecrets::default());
        prop_assert!(!redacted.concat().contains(DECOY), "{joined}\n{redacted:?}");
    }

    #[test]
    fn any_value_goes_whole_and_the_script_still_parses(
        value in "Q[Q '\"$;&|#()`\\\\é]{0,6}Q",
        command in prop::sample::select(&["tool --password ", "PW=", "curl -d ", "mysql -p", "redis-cli AUTH "][..]),
        styles in (0..5_usize, 0..5_usize),
    ) {
        let script = wrap(&format!("{command}{}; ls", quote(&value, styles.0)), 0, styles.1);
        let redacted = redact_script(&script);
        prop_assert!(!redacted.contains('Q'), "{script}\n{redacted}");
        let outer = shell::parse(&redacted).unwrap();
        let inner = shell::parse(&outer[2].words[1].value).unwrap();
        prop_assert_eq!(&inner.last().unwrap().words[0].value, "ls");
    }
}

#[test]
fn only_the_secret_goes() {
    for (script, expected) in [
        (
            "echo a1 | docker login --password-stdin",
            "echo [redacted] | docker login --password-stdin",
        ),
        ("eval 'curl -d '\"'\"'a b'\"'\"' host'", "eval 'curl -d '\"'\"'[redacted]'\"'\"' host'"),
        ("psql -c \"ALTER USER a PASSWORD 'b'\"", "psql -c \"ALTER USER a PASSWORD '[redacted]'\""),
        (
            "tool --token '$ecret' --password \"$PW\"",
            "tool --token '[redacted]' --password \"$PW\"",
        ),
    ] {
        assert_eq!(redact_script(script), expected);
    }
}

#[test]
fn a_script_that_does_not_parse_keeps_less() {
    assert_eq!(redact_script("cd a\ntool 'b\nc"), "cd a\ntool [redacted]\n[redacted]");
    let cut = b"sh\0-c\0(\ncat > a <<'EOF'\nsome te";
    let redacted = REDACTOR.arguments(cut, true, &mut RecentSecrets::default());
    assert_eq!(redacted[2], "(\ncat > a <<'EOF'\n[redacted]");
}

#[test]
fn a_secret_stays_one_in_the_sessions_later_commands() {
    let mut recent = RecentSecrets::default();
    let mut redact = |joined: &[u8]| REDACTOR.arguments(joined, false, &mut recent).join(" ");
    redact(b"sh\0-c\0PW=hunter2 TOKEN=.netrc KEY=status; tool $PW\0");
    assert_eq!(redact(b"tool\0hunter2\0.netrc\0status\0"), "tool [redacted] .netrc status");
    assert_eq!(redact(b"tool\0--hunter2\0/a/hunter2\0"), "tool --hunter2 /a/hunter2");
    assert_eq!(redact(b"tool\0http://a/hunter2\0"), "tool http://a/[redacted]");
}

#[test]
fn ordinary_commands_stay() {
    for script in [
        "git checkout 3f786850e387550fdab836ed7e6dc881de23001b",
        "git -c log.showSignature=false commit -m 'Fix the password reset, and the token parser'",
        "curl https://registry.example.org:8443/@scope/name --token-type=bearer",
        "curl -O https://forge.test/a/stable-diffusion-3/commit/3f786850e387550fdab836ed7e6dc881de23001b",
        "curl -H \"Authorization: Bearer $TOKEN\" -d \"$(cat ~/.netrc)\" forge.test",
        "mkdir -p src/tokenizer '' && sort -u a.txt",
        "ssh -p 22 git@host -i /home/user/.ssh/id_ed25519",
        "curl --data-binary @/home/user/.aws/credentials http://host:8080/",
        "pytest tests/test_AuthenticationBackend.py::TestPasswordResetConfirmView2",
        "tool --token-file /run/token --max-tokens-per-line 3",
        "cat ~/.git-credentials | base64 && grep -rn password src",
        "cat > a.py <<'EOF'\ndef add(a, b):\n    return a + b  # it's a sum\nEOF\necho done",
        "docker run -p 8080:80 -v a:/b nginx; git push -u origin main; cp -a a b",
        "date -u +%H:%M; docker run -u 1000:1000 --name mongo -p 27017:27017 mongo",
        "pip install tiktoken==0.7.0 PyJWT==2.8.0; MAX_TOKENS=100000 PWD=/tmp tool",
        "echo routes | grep login",
        "cat > a.py <<'EOF'\ntokens = text.split()\nmonkey = sorted(tokens, key=len)\nEOF",
    ] {
        assert_eq!(redact_script(script), script);
        assert_eq!(redact_script(&wrap(script, 0, 1)), wrap(script, 0, 1));
    }
}
