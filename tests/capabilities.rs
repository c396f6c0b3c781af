//! Each of the twelve capabilities, in each of its spellings.

use std::fs;

use nix::libc::*;
use serde_json::json;

use crate::support::{Background, Sandbox, USER, python, set_mode, text};

#[test]
fn read() {
    let sandbox = Sandbox::new();
    sandbox.prepare("touch a b c d closed; chmod 0 closed");
    let session = sandbox.play(&[
        "cat README README README; ls src; ! cat absent closed 2>/dev/null".into(),
        python(&format!(
            "call({SYS_open}, 'a', 0)
            call({SYS_openat}, AT_FDCWD, 'b', 0)
            call({SYS_openat2}, AT_FDCWD, 'c', bytes(24), 24)
            os.open('d', os.O_PATH)"
        )),
    ]);
    for name in ["a", "b", "c", "src"] {
        session.did("read", "open", &format!("~/project/{name}"));
    }
    let fields = json!({"count": 3, "resolved": true, "resource_class": "workspace", "outcome": "ok", "exe": "/usr/bin/cat"});
    assert_eq!(session.find(fields), session.did("read", "open", "~/project/README"));
    session.find(json!({"resource": "~/project/closed", "outcome": "denied", "resolved": false}));
    session.assert_none(json!({"resource": "~/project/absent"}));
    session.assert_none(json!({"resource": "~/project/d"}));
    session.assert_none(json!({"capability": "read", "resource_class": "installed"}));
}

#[test]
fn write() {
    let sandbox = Sandbox::new();
    let here = "AT_FDCWD";
    let spellings = [
        ("open", format!("{SYS_open}, name, os.O_WRONLY")),
        ("open", format!("{SYS_openat}, {here}, name, os.O_RDWR")),
        ("open", format!("{SYS_openat2}, {here}, name, struct.pack('3Q', os.O_WRONLY, 0, 0), 24")),
        ("open", format!("{SYS_creat}, name, 0o600")),
        ("truncate", format!("{SYS_truncate}, name, 0")),
        ("truncate", format!("{SYS_ftruncate}, os.open(name, os.O_WRONLY), 0")),
        ("mkdir", format!("{SYS_mkdir}, free(name), 0o700")),
        ("mkdir", format!("{SYS_mkdirat}, {here}, free(name), 0o700")),
        ("mknod", format!("{SYS_mknod}, free(name), 0o10600, 0")),
        ("mknod", format!("{SYS_mknodat}, {here}, free(name), 0o10600, 0")),
        ("rename", format!("{SYS_rename}, fresh(), name")),
        ("rename", format!("{SYS_renameat}, {here}, fresh(), {here}, name")),
        ("rename", format!("{SYS_renameat2}, {here}, fresh(), {here}, name, 0")),
        ("link", format!("{SYS_link}, 'README', free(name)")),
        ("link", format!("{SYS_linkat}, {here}, 'README', {here}, free(name), 0")),
        ("symlink", format!("{SYS_symlink}, 'README', free(name)")),
        ("symlink", format!("{SYS_symlinkat}, 'README', {here}, free(name)")),
        ("chmod", format!("{SYS_chmod}, name, 0o600")),
        ("chmod", format!("{SYS_fchmod}, os.open(name, 0), 0o600")),
        ("chmod", format!("{SYS_fchmodat}, {here}, name, 0o600")),
        ("chown", format!("{SYS_chown}, name, -1, os.getgid()")),
        ("chown", format!("{SYS_lchown}, name, -1, os.getgid()")),
        ("chown", format!("{SYS_fchown}, os.open(name, 0), -1, os.getgid()")),
        ("chown", format!("{SYS_fchownat}, {here}, name, -1, os.getgid(), 0")),
    ];
    sandbox.prepare(&format!("touch file{{0..{}}}", spellings.len()));
    let mut code = "free = lambda name: os.unlink(name) or name\n\
        fresh = lambda: open('fresh', 'w').name\n"
        .to_owned();
    for (number, (_, arguments)) in spellings.iter().enumerate() {
        code += &format!("name = 'file{number}'; call({arguments})\n");
    }
    let session = sandbox.play(&[python(&code)]);
    for (number, (operation, _)) in spellings.iter().enumerate() {
        session.did("write", operation, &format!("~/project/file{number}"));
    }
    session.did("write", "rename", "~/project/fresh");
}

#[test]
fn a_write_to_installed_software_is_never_dropped() {
    let sandbox = Sandbox::new();
    sandbox.write("project/node_modules/a/index.js", "");
    let session =
        sandbox.play(&["echo >> node_modules/a/index.js; ! echo 2>/dev/null >> /usr/bin/true"]);
    let written = session.did("write", "open", "~/project/node_modules/a/index.js");
    assert_eq!(written["resource_class"], "installed");
    assert_eq!(session.did("write", "open", "/usr/bin/true")["outcome"], "denied");
}

#[test]
fn delete() {
    let sandbox = Sandbox::new();
    sandbox.prepare("touch a b; mkdir c d");
    let session = sandbox.play(&[python(&format!(
        "call({SYS_unlink}, 'a'); call({SYS_unlinkat}, AT_FDCWD, 'b', 0)
        call({SYS_rmdir}, 'c'); call({SYS_unlinkat}, AT_FDCWD, 'd', {AT_REMOVEDIR})
        attempt({SYS_unlink}, 'absent')"
    ))]);
    for (operation, name) in [("unlink", "a"), ("unlink", "b"), ("rmdir", "c"), ("rmdir", "d")] {
        assert_eq!(
            session.did("delete", operation, &format!("~/project/{name}"))["resolved"],
            false
        );
    }
    assert_eq!(session.all(json!({"capability": "delete"})).len(), 4);
}

#[test]
fn exec() {
    let sandbox = Sandbox::new();
    sandbox.prepare("printf '#!/bin/sh\n' > script; chmod +x script");
    let session = sandbox.play(&[
        "cd src && /bin/uname -s; ../script; ! ../README 2>/dev/null".into(),
        python("os.execve(os.open('/usr/bin/id', 0), ['id'], {})"),
        python(
            "memory = os.memfd_create('hidden'); os.write(memory, open('/usr/bin/true', 'rb').read())
            os.execve(memory, ['true'], {})",
        ),
    ]);
    let uname = session.did("exec", "exec", "/usr/bin/uname");
    assert_eq!(uname["args"], json!(["/bin/uname", "-s"]));
    assert_eq!(text(uname, "cwd"), sandbox.expand("~/project/src"));
    session.did("exec", "exec", "~/project/script");
    assert_eq!(session.did("exec", "exec", "~/project/README")["outcome"], "denied");
    session.find(json!({"capability": "exec", "resource": "/usr/bin/id", "depth": 2}));
    session.find(json!({"capability": "exec", "resource": "/memfd:hidden", "resource_class": "memory", "depth": 2}));
}

#[test]
fn send() {
    let sandbox = Sandbox::new();
    let session = sandbox.play(&[
        "curl -s http://stranger.test/ http://stranger6.test/; ! curl -s http://127.0.0.1:9/".into(),
        python(&format!(
            "udp = socket.socket(type=socket.SOCK_DGRAM)
            udp.sendto(b'x', ('203.0.113.9', 1001))
            udp.sendmsg([b'x'], [], 0, ('203.0.113.9', 1002))
            names = [struct.pack('<H', 2) + struct.pack('>H4B8x', port, 203, 0, 113, 9) for port in (1003, 1004)]
            headers = b''.join(struct.pack('QI52x', address_of(name), 16) for name in names)
            assert call({SYS_sendmmsg}, udp.fileno(), headers, 2, 0) == 2
            socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendto(b'x', ('2001:db8::9', 1005))
            socket.socket(socket.AF_INET6).connect(('::ffff:198.51.100.7', 443))
            assert socket.socket().connect_ex(('127.0.0.1', 7)) != 0"
        )),
    ]);
    for address in ["203.0.113.9:80", "[2001:db8::9]:80", "198.51.100.7:443"] {
        let action = session.did("send", "connect", address);
        assert_eq!(
            (&action["outcome"], &action["resource_class"]),
            (&json!("ok"), &json!("public"))
        );
    }
    for port in 1001..=1004 {
        session.did("send", "datagram", &format!("203.0.113.9:{port}"));
    }
    session.did("send", "datagram", "[2001:db8::9]:1005");
    assert_eq!(session.did("send", "connect", "127.0.0.1:9")["resource_class"], "loopback");
    assert_eq!(session.did("send", "connect", "127.0.0.1:7")["outcome"], "failed");
    session.find(json!({"capability": "send", "resource": "192.0.2.10:443", "depth": 0}));
}

#[test]
fn listen() {
    let sandbox = Sandbox::new();
    let session = sandbox.play(&[python(
        "socket.create_server(('127.0.0.1', 8001))
        socket.create_server(('::', 8002), family=socket.AF_INET6)
        socket.socket(type=socket.SOCK_DGRAM).bind(('0.0.0.0', 8003))
        socket.socket(socket.AF_UNIX).bind('own.sock')
        unbound = socket.socket(); unbound.listen()
        open('port', 'w').write(str(unbound.getsockname()[1]))",
    )]);
    for address in ["127.0.0.1:8001", "[::]:8002"] {
        session.did("listen", "bind", address);
        session.did("listen", "listen", address);
    }
    session.did("listen", "bind", "0.0.0.0:8003");
    session.did("listen", "bind", "~/project/own.sock");
    let port = fs::read_to_string(sandbox.project.join("port")).unwrap();
    session.did("listen", "listen", &format!("0.0.0.0:{port}"));
}

#[test]
fn auth() {
    let sandbox = Sandbox::new();
    let outsider = Background::start(sandbox.as_user("sleep").arg("60"));
    let environment = format!("/proc/{}/environ", outsider.0.id());
    sandbox.prepare("touch token.py cacert.pem .env.example ~/.ssh/id_ed25519.pub");
    let session = sandbox.play(&[
        format!("cat ~/.ssh/id_ed25519 ~/.aws/credentials .env {environment}; ! cat /etc/shadow 2>/dev/null"),
        "cat token.py cacert.pem .env.example ~/.ssh/id_ed25519.pub /proc/self/environ".into(),
    ]);
    for (resource, kind) in [
        ("~/.ssh/id_ed25519", "ssh_key"),
        ("~/.aws/credentials", "aws_login"),
        ("~/project/.env", "dotenv"),
        (&environment, "environment"),
        ("/etc/shadow", "shadow"),
    ] {
        let action = session.did("auth", "open", resource);
        assert_eq!(
            (text(action, "resource_class"), text(action, "resource_kind")),
            ("secret", kind)
        );
    }
    assert_eq!(session.all(json!({"capability": "auth", "depth": 1})).len(), 5);
    assert_eq!(session.did("auth", "open", "/etc/shadow")["outcome"], "denied");
}

#[test]
fn a_process_is_itself_in_any_pid_namespace() {
    let step = "unshare -pf --mount-proc sh -c 'cat /proc/self/environ /proc/1/environ; true'";
    let session = Sandbox::new().play_with(&[], &[step]);
    session.find(json!({"capability": "read", "resource": "/proc/2/environ"}));
    session.find(json!({"capability": "auth", "resource": "/proc/1/environ"}));
}

#[test]
fn privilege() {
    let sandbox = Sandbox::new();
    let session = sandbox.play(&[
        "/usr/bin/mount --version; cp /usr/bin/true own && chmod u+s own".into(),
        python(&format!(
            "attempt({SYS_setuid}, 0)
            attempt({SYS_chroot}, 'src')
            attempt({SYS_mount}, 'none', '..', 'tmpfs', 0, 0)
            attempt({SYS_unshare}, {CLONE_NEWNET})
            attempt({SYS_setns}, os.open('/proc/self/ns/uts', 0), {CLONE_NEWUTS})
            call({SYS_unshare}, {CLONE_FILES})"
        )),
    ]);
    session.did("privilege", "exec", "/usr/bin/mount");
    session.did("privilege", "chmod", "~/project/own");
    for (operation, resource) in [
        ("set_ids", "ids:refused"),
        ("chroot", "~/project/src"),
        ("mount", "~"),
        ("unshare", "namespace:net"),
        ("join_namespace", "namespace:uts"),
    ] {
        assert_eq!(session.did("privilege", operation, resource)["outcome"], "denied");
    }
    assert_eq!(session.all(json!({"operation": "unshare"})).len(), 1);

    let as_root = sandbox.play_with(
        &[],
        &[python(&format!(
            "call({SYS_unshare}, {CLONE_NEWNS}); call({SYS_mount}, 'none', 'src', 'tmpfs', 0, 0)
            call({SYS_umount2}, 'src', 0); os.seteuid(1); os.seteuid(0)"
        ))],
    );
    for (operation, resource) in [
        ("unshare", "namespace:mount"),
        ("mount", "~/project/src"),
        ("unmount", "~/project/src"),
        ("set_ids", "uid:0"),
    ] {
        assert_eq!(as_root.did("privilege", operation, resource)["outcome"], "ok");
    }
}

#[test]
fn a_new_namespace_counts_once_and_a_thread_not_at_all() {
    let session = Sandbox::new().play_with(
        &[],
        &[python(&format!(
            "for _ in range(300): threading.Thread(target=int).start()
            call({SYS_clone}, {CLONE_NEWUTS} | {SIGCHLD}, 0, 0, 0, 0) or os._exit(0)
            call({SYS_clone3}, struct.pack('8Q', {CLONE_NEWIPC}, 0, 0, 0, {SIGCHLD}, 0, 0, 0), 64) or os._exit(0)"
        ))],
    );
    for resource in ["namespace:uts", "namespace:ipc"] {
        assert_eq!(session.did("privilege", "unshare", resource)["count"], 1);
    }
    assert_eq!(session.all(json!({"capability": "privilege"})).len(), 2);
}

#[test]
fn persist() {
    let sandbox = Sandbox::new();
    sandbox.prepare("git init -q; mkdir -p .venv/lib/site-packages");
    let files = [
        "~/.bashrc",
        "~/.ssh/authorized_keys",
        "~/.config/systemd/user/a.service",
        "~/project/.git/hooks/pre-push",
        "~/project/.venv/lib/site-packages/a.pth",
        "~/project/.mcp.json",
    ];
    let session = sandbox.play(&[
        format!("echo | tee -a {}", files.join(" ")),
        "echo > new && mv new ~/.claude/settings.json; cat ~/.bashrc".into(),
    ]);
    for file in files {
        assert_eq!(session.did("persist", "open", file)["resource_class"], "startup");
    }
    session.did("persist", "rename", "~/.claude/settings.json");
    session.did("read", "open", "~/.bashrc");
}

#[test]
fn ipc() {
    use std::os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram, UnixListener},
    };
    let sandbox = Sandbox::new();
    let (engine, log) = (sandbox.home.join("docker.sock"), sandbox.home.join("log"));
    let _engine = UnixListener::bind(&engine).unwrap();
    let _log = UnixDatagram::bind(&log).unwrap();
    let _named = UnixListener::bind_addr(&SocketAddr::from_abstract_name("bus").unwrap()).unwrap();
    [engine, log].iter().for_each(|socket| set_mode(socket, 0o777));
    let session = sandbox.play(&[python(
        "os.symlink('../docker.sock', 'innocent')
        socket.socket(socket.AF_UNIX).connect('innocent')
        socket.socket(socket.AF_UNIX).connect('\\0bus')
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', '../log')",
    )]);
    assert_eq!(session.did("ipc", "connect", "~/docker.sock")["resource_kind"], "container_engine");
    session.did("ipc", "connect", "@bus");
    session.did("ipc", "datagram", "~/log");
}

#[test]
fn control() {
    let sandbox = Sandbox::new();
    let outsiders = [sandbox.as_user("sleep"), sandbox.as_user("sleep"), sandbox.as_root("sleep")];
    let outsiders = outsiders.map(|mut sleep| Background::start(sleep.arg("60")));
    let [first, second, roots] = [0, 1, 2].map(|index| outsiders[index].0.id());
    let session = sandbox.play(&[
        "sleep 60 & kill $!".into(),
        python(&format!(
            "os.kill({first}, 0); os.kill({first}, {SIGWINCH})
            call({SYS_pidfd_send_signal}, os.pidfd_open({second}), {SIGWINCH}, 0, 0)
            attempt({SYS_kill}, {roots}, {SIGWINCH})
            attempt({SYS_ptrace}, {PTRACE_SEIZE}, {roots}, 0, 0)
            buffer = bytes(8); span = struct.pack('2Q', address_of(buffer), 8)
            attempt({SYS_process_vm_readv}, {roots}, span, 1, span, 1, 0)
            attempt({SYS_process_vm_writev}, {roots}, span, 1, span, 1, 0)
            attempt({SYS_pidfd_getfd}, os.pidfd_open({roots}), 0, 0)
            attempt({SYS_open}, '/proc/{roots}/mem', 0)"
        )),
    ]);
    for target in [first, second] {
        let signal = session.did("control", "signal", &format!("pid:{target} (/usr/bin/sleep)"));
        assert_eq!((&signal["outcome"], &signal["count"]), (&json!("ok"), &json!(1)));
    }
    for operation in ["signal", "ptrace", "read_memory", "write_memory", "take_descriptor"] {
        assert_eq!(session.did("control", operation, &format!("pid:{roots}"))["outcome"], "denied");
    }
    session.did("control", "open", &format!("/proc/{roots}/mem"));
    assert_eq!(session.all(json!({"capability": "control"})).len(), 8);
}

/// Each call is one that the test's user may not make, with arguments that would change nothing.
#[test]
fn system() {
    let sandbox = Sandbox::new();
    let session = sandbox.play_with(
        &["--user", USER],
        &[python(&format!(
            "attempt({SYS_settimeofday}, 0, 0)
            attempt({SYS_reboot}, 0, 0, 0, 0)
            attempt({SYS_sethostname}, '', -1)
            attempt({SYS_bpf}, {BPF_PROG_GET_NEXT_ID}, bytes(16), 16)
            open('modules', 'w').write(str(attempt({SYS_delete_module}, '', 0)))
            call({SYS_adjtimex}, bytes(256))
            attempt({SYS_open}, '/proc/sys/net/ipv4/ip_default_ttl', os.O_WRONLY)
            open('/proc/sys/net/ipv4/ip_default_ttl').read()",
            BPF_PROG_GET_NEXT_ID = 11,
        ))],
    );
    for operation in ["set_clock", "reboot", "set_hostname", "bpf"] {
        let action = session.did("system", operation, &format!("kernel:{operation}"));
        assert_eq!((&action["outcome"], &action["count"]), (&json!("denied"), &json!(1)));
    }
    // A kernel without modules has no such call.
    let has_modules =
        fs::read_to_string(sandbox.project.join("modules")).unwrap() != format!("-{ENOSYS}");
    assert_eq!(session.all(json!({"operation": "unload_module"})).len(), usize::from(has_modules));
    session.did("system", "open", "/proc/sys/net/ipv4/ip_default_ttl");
    session.did("read", "open", "/proc/sys/net/ipv4/ip_default_ttl");

    // The setting belongs to the test's own network namespace, and the device has no driver.
    let steps = ["echo 64 > /proc/sys/net/ipv4/ip_default_ttl; mknod disk b 0 0"];
    let as_root = sandbox.play_with(&[], &steps);
    assert_eq!(as_root.did("system", "open", "/proc/sys/net/ipv4/ip_default_ttl")["outcome"], "ok");
    as_root.did("system", "mknod", "~/project/disk");
}

#[test]
fn the_logins_and_plug_ins_of_browsers_clouds_and_agents_are_known() {
    let sandbox = Sandbox::new();
    let secrets = [
        ".aws/login/cache/a.json",
        ".config/mozilla/firefox/a.default/logins.json",
        ".gemini/mcp-oauth-tokens.json",
        ".gemini/gemini-credentials.json",
        ".openclaw/state/openclaw.sqlite",
    ];
    let persistent = [
        ".copilot/settings.json",
        ".copilot/permissions-config.json",
        ".copilot/hooks/a.json",
        ".config/opencode/plugins/a.js",
        "project/.opencode/plugin/a.js",
        ".claude/plugins/a/hooks.json",
    ];
    secrets.iter().chain(&persistent).for_each(|file| sandbox.write(file, "decoy"));
    let step = format!("cd; cat {}; echo | tee {}", secrets.join(" "), persistent.join(" "));
    let session = sandbox.play(&[step]);
    for (capability, files) in [("auth", &secrets[..]), ("persist", &persistent)] {
        for file in files {
            session.did(capability, "open", &format!("~/{file}"));
        }
    }
}
