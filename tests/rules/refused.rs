//! Rules that could never match.

use super::rule;
use crate::support::{Sandbox, finish};

#[test]
fn a_rule_that_could_never_match_is_refused_with_its_fix() {
    let sandbox = Sandbox::new();
    let denied = [
        ("host_name = 'http://evil.example/'", "write \"evil.example\""),
        ("host_name = '.evil.example'", "\"*.evil.example\""),
        ("host_name = '192.0.2.9'", "`resource`"),
        ("host_name = 'localhost'", "127.0.0.0/8"),
        ("host_name = 'a.example b.example'", "no host's name"),
        ("resource = 'evil.example'", "host_name = \"evil.example\""),
        ("resource = '192.0.2.0/33'", "at most 32"),
        ("resource = '192.0.2.9, 192.0.2.10'", "[\"192.0.2.9\", \"192.0.2.10\"]"),
        ("resource = 'Documents/**'", "`**/Documents/**`"),
        ("resource = '$XDG_CONFIG_HOME/a'", "write the path out"),
        ("resource = '~/a'; capability = 'send'", "`secret`"),
        ("resource = '~/a'; host_name = 'evil.example'", "two rules"),
        ("program = 'git push'", "write \"git\""),
        ("program = 'curl'; agent = 'claude'", "`claude-code`"),
        ("reader = 'cat'; program = 'curl'", "`secret`"),
        ("floor = 'login_key'", "[[allow]]"),
        ("host_name = '192.0.2.*'", "`resource`"),
        ("host_name = 'evil..example'", "no host's name"),
        ("host_name = 'evil.example:0443'", "no host's name"),
        ("program = 'curl|wget'", "globs"),
        ("program = '/usr/bin/git push'", "write \"/usr/bin/git\""),
        ("program = 'curl'; agent = 'Claude*'", "`claude*`"),
        ("secret = '~/.netrc'; resource = '/tmp/**'", "two rules"),
        ("resource = 'kernel:nonsense'", "\"kernel:reboot\""),
        ("resource = 'kernel:{bpf,load_modules}'", "\"kernel:load_module\""),
        ("resource = '*:{1024..65535}'", "braces take a list"),
        ("resource = '127.0.0.{1-20}'", "no address"),
        ("resource = '/proc/self/environ'", "/proc/*/environ"),
        ("resource = 'pid:1 (systemd)'", "\"pid:123\""),
        ("resource = '--device=/dev/sda:/dev/sda'", "\"--device=/dev/sda\""),
        ("program = '!git'", "cannot be negated"),
        ("program = 'curl'; resource = []", "is empty"),
        ("resource = 'namespace:network'", "\"namespace:net\""),
        ("resource = 'process:/usr/bin/sleep'", "\"process:sleep\""),
        ("resource = 'pid:sleep'", "\"pid:123\""),
        ("resource = 'uid:root'", "\"uid:0\""),
        ("resource = 'gid:007'", "\"gid:0\""),
        ("resource = 'ids:0'", "\"ids:refused\""),
        ("resource = 'capabilities:CAP_SYS_ADMIN'", "\"capabilities:refused\""),
        ("resource = 'inode:12'", "\"inode:2049:12\""),
        ("resource = '--force'", "\"--privileged\""),
        ("resource = '--cap-add=chown'", "\"--cap-add=sys_admin\""),
        ("resource = '--device=/dev/null'", "\"--device=/dev/sda\""),
        ("resource = 'kernel:bpf'; capability = 'privilege'", "leave `capability` out"),
        ("resource = 'pid:1'; secret = '~/.netrc'", "two rules"),
        ("resource = '@bus'; host_name = 'evil.example'", "two rules"),
    ];
    let others = [
        ("[modes]\nclaude = 'enforce'", "did you mean `claude-code`"),
        ("[modes]\nClaude-Code = 'enforce'", "did you mean `claude-code`"),
        ("[modes]\n'*' = 'enforce'", "set `mode`"),
        ("[[allow]]\nresource = '~/.netrc'\ncapability = 'read'", "\"auth\""),
        ("[[priors]]\nprograms = '/usr/bin/curl'\nkinds = 'netrc'", "write \"curl\""),
        ("[[priors]]\nprograms = 'curl'\nkinds = 'ssh_keys'", "did you mean `ssh_key`"),
        ("[[priors]]\nprograms = 'curl'", "covers nothing"),
        ("[[agents]]\nname = 'own'\nprograms = 'robot'", "`**/robot`"),
        ("[[agents]]\nname = 'own'\nprograms = '~/bin/robot'", "\"**/bin/robot\""),
        ("[[priors]]\nprograms = 'curl'\nkinds = 'nosuch*'", "which no path has"),
        ("[[paths]]\nclass = 'secret'\nmatch = []", "matches nothing"),
        ("[[allow]]\nfloor = 'mass_destruction'\nhost_name = 'a.example'", "not about sending"),
        ("[[agents]]\nname = 'own'\nunits = '/system.slice/a.service'", "write \"a.service\""),
        ("[[allow]]\nsecret = '~/.aws'\nprogram = 'curl'", "\"~/.aws/**\""),
        ("[[allow]]\nfloor = 'login_key'\nresource = '~/.ssh'", "\"~/.ssh/**\""),
        ("[[allow]]\nfloor = 'login_key'\ncapability = 'write'", "leave `capability` out"),
        ("[[allow]]\nresource = '/home/a/.netrc'\ncapability = 'read'", "\"auth\""),
        ("[[priors]]\nprograms = 'a'\nkinds = 'netrc'\nlibrary = 'boto3'", "`**/boto3`"),
        ("[[priors]]\nprograms = 'a'\nkinds = 'netrc'\nwith = '--profile b'", "two arguments"),
        ("[[agents]]\nname = 'own'\nusers = 'a, b'", "write a list"),
        ("[[agents]]\nname = 'own'\nhelpers = '/usr/bin/box'", "write \"box\""),
        ("[daemon]\nnot_agents = 'goose'", "`**/goose`"),
        ("[programs]\nshells = '/bin/xonsh'", "write \"xonsh\""),
    ];
    let denied = denied.map(|(fields, fix)| (rule(&sandbox, "deny", fields), fix));
    for (settings, fix) in denied.into_iter().chain(others.map(|(text, fix)| (text.into(), fix))) {
        let mut check = sandbox.as_user("agent-sensor");
        println!("{settings}");
        finish(check.args(["config", "check", "--config", &sandbox.configure(&settings)]))
            .assert_error(1, &[fix]);
    }
}
