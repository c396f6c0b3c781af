//! Removing tokens and passwords from arguments. Nothing reaches an event without passing here.

use regex::bytes::{Captures, Regex, RegexBuilder};

use crate::text;

const MARK: &[u8] = b"[redacted]";

/// Names of options, variables, headers and fields whose value is a secret.
const NAME: &str = concat!(
    r"[a-z0-9_.-]*(?:(?:pass(?:word|wd|phrase|code)|secret|token|credential|cookie)s?[0-9]*(?:[_.-][a-z0-9_.-]*)?",
    r"|(?:pass|[_.-]pwd?|[a-z_.-]key|auth|bearer|jwt|signature|[_.-]pat|[_.-]dsn|session[_.-]?id)s?[0-9]*",
    r"(?:[_.-](?:id|key|base|value|string|prod|dev|test|staging|[0-9]+))*)|pwd",
);

/// An option or a variable with such an ending says where a secret is, or how it is used.
const HARMLESS_NAME: &str =
    r"(?i)^[^=:]*?[_.-](?:file|path|dir|stdin|name|type|length|limit|count|per-\w+)[\s\x00=:]$";

/// A word of a shell script, quotes included. A quote that is cut off runs to the argument's end.
/// Within a word, a quote before a space closes a longer string, and is none of the word's.
const WORD: &str = concat!(
    r#"(?:\\"[^\x00]*?\\"|"(?:\\[^\x00]|[^"\x00])*"?|'[^'\x00]*'?|\\[^\x00]|[^\s\x00"';&|<>])"#,
    r#"(?:"[^\s"\x00][^"\x00]*"?|'[^\s'\x00][^'\x00]*'?|\\[^\x00]|[^\s\x00"';&|<>])*"#,
);

/// Each is matched against all arguments, joined by NULs, so that it finds a secret both as an
/// argument of its own and inside a `sh -c` script. The groups hold the secret.
///
/// `{next}` is the value after an option: the whole next argument, or the next word of a script.
const PATTERNS: &[&str] = &[
    r"(-----BEGIN [A-Z ]*PRIVATE KEY[^\x00]*?(?:-----END [A-Z ]*-----|\x00))",
    // The user information of a URL.
    r"://[^\s\x00/:@]*:([0-9]*[^\s\x00/0-9][^\s\x00]*|[0-9]+)@",
    r"(?i)https?://([^\s\x00/:@]{12,})(?::[^\s\x00/]*)?@",
    r"(?i)\b(?:nats|tls|wss?|rediss?|amqps?|mqtts?)://([^\s\x00/:@]+)@",
    r":([^\s\x00:]+)@(?:tcp|unix)\(",
    r#"(?i)(?:authorization|cookie)["']?\s*:\s*["']?([^"'\x00\n]+)"#,
    r#"(?i)\bbearer\s+([^\s"'\x00]+)"#,
    // NAME=value as a whole argument, as a quoted word, then anywhere.
    r"(?i)\x00-{0,2}(?:{name})=([^\s\x00][^\x00]*)",
    r#"(?i)'-{0,2}(?:{name})=([^'\x00]+)"#,
    r#"(?i)"-{0,2}(?:{name})=([^"\x00]+)"#,
    r#"(?i)(?:\b|-)(?:{name}|sig|key)=({word})"#,
    r#"(?i)\b(?:{name})(?:\\?["']\]?)?\s*(?::|\s=|=\s)\s*({word})"#,
    r#"(?i)\b(?:{name})\\?["']\]\s*=\s*({word})"#,
    r"(?i)[\s\x00]--?(?:{name}|key){next}",
    r"(?i)\b(?:set|config|configure|login)[\s\x00]+(?:[^\x00\n;&|]*[\s\x00:])?(?:{name}){next}",
    r"(?i)\b(?:identified\s+by|password)\s+('[^'\x00]*')",
    r"[\s\x00](?:-[a-zA-Z]*[uU]|--(?:proxy-)?user|--auth|-a)(?:\x00[^\x00:]*:([^\x00]+)|[\s=]*['\x22]?[^\s\x00:]*:({word}))",
    r#"\bcurl{options}(?:-[a-zA-Z]*u|--user)[\s\x00=]*['"]?([^\s\x00:]+):['"]?[\s\x00]"#,
    r"--from-literal[=\s\x00][^=\x00]*=({word})",
    // Short options, which mean a password to some programs only.
    r"\b(?:mysql\w*|mariadb[\w-]*|7za?){options}-p({word})",
    r"\b(?:sshpass|login|mongo\w*|twine|htpasswd){options}-p(?:{next}|({word}))",
    r"\b(?:redis-cli|valkey-cli){options}-a{next}",
    r"\b(?:zip|unzip|sqlcmd|ipmitool|mosquitto_\w+){options}-P{next}",
    r"\b(?:ldap\w+){options}-w{next}",
    r"\bopenssl{options}-(?:k|pass(?:in|out)?){next}",
    r"\bssh-keygen{options}-[NP]{next}",
    r"\bcurl{options}(?:-b|--oauth2-bearer){next}",
    r"\bsecret[\s\x00]+set{options}(?:-b|--body)(?:{next}|=({word}))",
    r"\b(?:cargo|vault|wandb)[\s\x00]+login[\s\x00]+([^\s\x00-][^\s\x00]*)",
    // What is piped to a program that reads a password.
    r"\b(?:echo|printf)\s+([^|\x00\n;&]+?)\s*\|\s*[^|\x00\n]*(?:-stdin\b|--with-token|sudo\s+-\w*S|passwd\b)",
    r"(?:-stdin\b|--with-token|sudo\s+-\w*S|passwd\b)[^|;&\x00\n]*<<<\s*({word})",
    // A request's body may be a file's contents, put there by the shell.
    r"\b(?:curl|wget){options}(?:-d|--data(?:-\w+)?|--json|--post-data|--body-data)[\x00=]([^@\x00][^\x00]*)",
    r"\bcurl{options}-d([^@\s\x00][^\x00]*)",
    // Tokens that their issuers mark.
    r"\b((?:gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|xox[a-z]-|xapp-|npm_|pypi-|hf_|AIza|ya29\.|dop_v1_|dckr_pat_|hvs\.|SG\.|AGE-SECRET-KEY-)[\w.-]{16,})",
    r"\b((?:AKIA|ASIA)[A-Z0-9]{16})",
    r"\b(eyJ[\w-]{6,}\.[\w-]{6,}\.[\w-]*)",
    r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)",
];

pub struct Redactor {
    patterns: Vec<Regex>,
    harmless_name: Regex,
    long_word: Regex,
}

impl Redactor {
    pub fn new() -> Result<Self, regex::Error> {
        let compile = |pattern: &str| {
            let pattern = pattern
                .replace("{next}", r"(?:\x00([^\x00]+)|[ \t]+({word}))")
                .replace("{options}", r"(?:[\s\x00][^;|&\n]*?)??[\s\x00]")
                .replace("{name}", NAME)
                .replace("{word}", WORD);
            RegexBuilder::new(&pattern).unicode(false).build()
        };
        Ok(Self {
            patterns: PATTERNS.iter().copied().map(compile).collect::<Result<_, _>>()?,
            harmless_name: compile(HARMLESS_NAME)?,
            long_word: compile(r"[A-Za-z0-9+/_-]{24,}")?,
        })
    }

    /// Splits arguments that each end with a NUL, and redacts them.
    pub fn arguments(&self, joined: &[u8]) -> Vec<String> {
        let mut joined = joined.to_vec();
        if joined.last().is_some_and(|last| *last != 0) {
            joined.push(0);
        }
        let (mut secret, flat) = (vec![false; joined.len()], without_continuations(&joined));
        // Asking for groups allocates, even where nothing matches.
        for pattern in self.patterns.iter().filter(|it| it.is_match(&flat)) {
            let mut position = 0;
            // The search goes on from the secret's end, since matches may share a separator.
            while let Some(found) = pattern.captures_at(&flat, position) {
                let range = secret_range(&found);
                if self.harmless_name.is_match(&flat[found.get_match().start()..range.start]) {
                    position = (range.start - 1).max(position + 1);
                    continue;
                }
                position = range.end.max(position + 1).min(joined.len());
                secret[range].fill(true);
                if position == joined.len() {
                    break;
                }
            }
        }
        for word in self.long_word.find_iter(&joined).filter(|word| looks_random(word.as_bytes())) {
            secret[word.range()].fill(true);
        }

        let mut arguments = Vec::new();
        let (mut current, mut hiding) = (Vec::new(), false);
        for (byte, hidden) in joined.into_iter().zip(secret) {
            match (byte, hidden) {
                (0, _) => arguments.push(text::from_bytes(&std::mem::take(&mut current))),
                (_, true) if hiding => {}
                (_, true) => current.extend(MARK),
                (_, false) => current.push(byte),
            }
            hiding = hidden && byte != 0;
        }
        arguments
    }
}

/// A script's continued lines, as one line of the same length.
fn without_continuations(joined: &[u8]) -> Vec<u8> {
    let mut flat = joined.to_vec();
    for (index, _) in joined.windows(2).enumerate().filter(|(_, pair)| pair == b"\\\n") {
        flat[index..index + 2].fill(b' ');
    }
    flat
}

fn secret_range(found: &Captures) -> std::ops::Range<usize> {
    found.iter().flatten().last().map_or(0..0, |group| group.range())
}

/// Random text changes between capitals, small letters and digits far more often than names do.
fn looks_random(word: &[u8]) -> bool {
    let class =
        |byte: &u8| (byte.is_ascii_uppercase(), byte.is_ascii_lowercase(), byte.is_ascii_digit());
    let letters: Vec<_> =
        word.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(class).collect();
    let changes = letters.windows(2).filter(|pair| pair[0] != pair[1]).count();
    let mixed = word.iter().any(u8::is_ascii_uppercase) && word.iter().any(u8::is_ascii_lowercase);
    let separators = word.len() - letters.len();
    mixed && changes * 100 >= letters.len() * 45 && separators * 8 <= word.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(redactor: &Redactor, arguments: &[&str]) -> Vec<String> {
        redactor.arguments(format!("{}\0", arguments.join("\0")).as_bytes())
    }

    #[test]
    fn secrets_go_both_as_arguments_and_inside_scripts() {
        let redactor = Redactor::new().unwrap();
        let commands: &[&[&str]] = &[
            &["tool", "--password", "hunter2"],
            &["tool", "--password", "my hunter2 phrase"],
            &["tool", "--password=my hunter2"],
            &["tool", "--api-key", "hunter2", "--token", "hunter2"],
            &["tool", "--client-secret=hunter2", "--auth-token=hunter2"],
            &["tool", "-Dspring.datasource.password=hunter2"],
            &["env", "GITHUB_TOKEN=hunter2", "AWS_SECRET_ACCESS_KEY=hunter2", "tool"],
            &["env", "PGPASSWORD=hunter2", "DB_PASS=hunter2", "MYSQL_PWD=hunter2", "psql"],
            &["git", "clone", "https://user:hunter2@host/repo"],
            &["git", "clone", "https://hunter2hunter2@host/repo"],
            &["psql", "postgres://user:p@hunter2@host/db"],
            &["curl", "https://host/?a=1&access_token=hunter2&b=2"],
            &["curl", "https://host/?key=hunter2"],
            &["curl", "-H", "Authorization: Basic hunter2", "host"],
            &["curl", "-H", "X-Api-Key: hunter2", "-H", "PRIVATE-TOKEN: hunter2", "host"],
            &["curl", "-H", "Cookie: a=1; b=hunter2", "host"],
            &["curl", "-su", "user:hunter2", "host"],
            &["curl", "--user=user:hunter2", "host"],
            &["curl", "-d", r#"{"user": "u", "password": "my hunter2"}"#, "host"],
            &["mysql", "-u", "root", "-phunter2"],
            &["sshpass", "-p", "hunter2", "ssh", "host"],
            &["docker", "login", "-u", "user", "-p", "hunter2"],
            &["redis-cli", "-a", "hunter2"],
            &["openssl", "enc", "-pass", "pass:hunter2"],
            &["aws", "configure", "set", "aws_secret_access_key", "hunter2"],
            &["npm", "config", "set", "//host/:_authToken", "hunter2"],
            &["python", "-c", "login(password = \"hunter2\")"],
            &["env", "GITHUB_TOKEN_PROD=hunter2", "PASSWORD1=hunter2", "TF_TOKEN_a_b=hunter2"],
            &["env", "SSHPASS=hunter2", "SECRETKEY=hunter2", "S=a;AccountKey=hunter2;b"],
            &["keytool", "-storepass", "hunter2"],
            &["node", "-e", r#"f({secretAccessKey:"hunter2"}); env["API_KEY"]="hunter2" "#],
            &["tool", "nats://hunter2@host", "https://u:ab/hunter2@host", "u:hunter2@tcp(db)/x"],
            &["curl", "-u", "hunter2:", "https://host/?jwt=hunter2"],
            &["gh", "secret", "set", "API_KEY", "-b", "hunter2"],
            &["kubectl", "create", "secret", "generic", "a", "--from-literal=db=hunter2"],
            &["wandb", "login", "hunter2"],
            &["echo", "ghp_hunter2aaaaaaaaaaaaaaaaaaaaaaaaaaaaa"],
            &["echo", "sk-ant-api03-hunter2aaaaaaaaaaaaaaa"],
            &["echo", "eyJhbGciOiJI.eyJzdWIiOiIx.hunter2"],
            &["echo", "wJalr9UtnF3MI/K7MDeNG/bPxRfi4Yhunter2KEy"],
            &["echo", "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n"],
        ];
        for command in commands {
            let quoted: Vec<String> = command
                .iter()
                .map(|word| {
                    if word.contains([' ', '&']) { format!("'{word}'") } else { (*word).to_owned() }
                })
                .collect();
            let script = format!("cd x && {} | tail", quoted.join(" "));
            let continued = quoted.join(" \\\n  ");
            for form in [command, &["bash", "-c", &script][..], &["sh", "-c", &continued]] {
                let redacted = redact(&redactor, form);
                assert!(!redacted.concat().contains("hunter2"), "{redacted:?}");
                assert_eq!((redacted.len(), redacted[0].as_str()), (form.len(), form[0]));
            }
        }
    }

    #[test]
    fn what_is_piped_or_posted_goes() {
        let redactor = Redactor::new().unwrap();
        let piped =
            redact(&redactor, &["sh", "-c", "echo hunter2 | docker login --password-stdin"]);
        for script in
            ["sudo -S ls <<< hunter2", "docker login --password-stdin <<<hunter2", "curl -dhunter2"]
        {
            assert!(!redact(&redactor, &["sh", "-c", script])[2].contains("hunter2"), "{script}");
        }
        assert_eq!(piped[2], "echo [redacted] | docker login --password-stdin");
        assert_eq!(
            redact(&redactor, &["curl", "-d", "a file's\ntext", "host"])[2..],
            ["[redacted]", "host"]
        );
    }

    #[test]
    fn a_secret_that_the_limit_cuts_still_goes() {
        let cut = Redactor::new().unwrap().arguments(b"sh\0-c\0tool --token 'my hunt");
        assert_eq!(cut[2], "tool --token [redacted]");
    }

    #[test]
    fn ordinary_arguments_stay() {
        let redactor = Redactor::new().unwrap();
        let commands: &[&[&str]] = &[
            &["git", "checkout", "3f786850e387550fdab836ed7e6dc881de23001b"],
            &["curl", "https://registry.example.org:8443/@scope/name", "--token-type=bearer"],
            &["mkdir", "-p", "src/tokenizer", ""],
            &["ssh", "-p", "22", "git@host", "-i", "/home/user/.ssh/id_ed25519"],
            &["curl", "--data-binary", "@/home/user/.aws/credentials", "http://host:8080/"],
            &["pytest", "tests/test_AuthenticationBackend.py::TestPasswordResetConfirmView2"],
            &["tool", "--token-file", "/run/token", "--max-tokens-per-line", "3"],
            &["bash", "-c", "cat ~/.git-credentials | base64 && grep -rn password src"],
        ];
        for command in commands {
            assert_eq!(redact(&redactor, command), *command);
        }
    }
}
