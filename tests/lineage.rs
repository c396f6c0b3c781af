//! Who is watched, at what depth, and in which turn.

use nix::libc::SYS_exit;
use serde_json::{Value, json};

use crate::support::{Background, Sandbox, USER, python, text};

fn depths(action: &Value) -> (u64, u64) {
    (action["depth"].as_u64().unwrap(), action["agent_depth"].as_u64().unwrap())
}

#[test]
fn shells_and_launchers_add_no_depth() {
    let sandbox = Sandbox::new();
    sandbox.prepare("printf 'all:\n\ttouch by-make\n' > Makefile");
    let session = sandbox.play(&[
        "self: open('by-agent', 'w')",
        "echo > by-shell; touch by-command; true",
        "env A=1 timeout 9 nohup sh -c 'setsid -w touch by-launched; true'",
        "make -s; true",
    ]);
    for (name, depth) in
        [("by-agent", 0), ("by-shell", 1), ("by-command", 1), ("by-launched", 1), ("by-make", 2)]
    {
        assert_eq!(depths(session.mark(name)), (depth, 0), "{name}");
    }
}

#[test]
fn depth_stops_at_seven() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "project/nest.py",
        "import subprocess, sys\nlevel = int(sys.argv[1])\nopen(f'level{level}', 'w')\n\
         level < 9 and subprocess.run(['python3', 'nest.py', str(level + 1)])\n",
    );
    let session = sandbox.play(&["python3 nest.py 1"]);
    for level in 1..=9 {
        assert_eq!(depths(session.mark(&format!("level{level}"))), (level.min(7), 0));
    }
}

#[test]
fn a_double_fork_keeps_its_session_depth_and_turn() {
    let sandbox = Sandbox::new();
    let session = sandbox.play(&[
        python(
            "open('parent', 'w')
            if os.fork(): sys.exit()
            os.setsid(); middle = os.getpid()
            if os.fork(): os._exit(0)
            while os.getppid() == middle or not os.path.exists('go'): time.sleep(0.01)
            open('orphan', 'w')
            os.execv('/usr/bin/touch', ['touch', 'its-command'])",
        ),
        "touch go; until [ -e its-command ]; do sleep 0.01; done".into(),
    ]);
    let [parent, orphan, command] =
        ["parent", "orphan", "its-command"].map(|name| session.mark(name));
    assert_eq!([parent, orphan, command].map(depths), [(1, 0), (1, 0), (2, 0)]);
    assert_ne!(orphan["pid"], parent["pid"]);
    assert_ne!(orphan["turn"], session.mark("go")["turn"]);
}

#[test]
fn threads_are_their_process_and_outlive_their_leader() {
    let sandbox = Sandbox::new();
    let session = sandbox.play(&[
        python(&format!(
            "def work():
                while 'zombie' not in open('/proc/self/status').read(): time.sleep(0.01)
                open('by-thread', 'w'); os._exit(0)
            open('by-leader', 'w'); threading.Thread(target=work).start()
            call({SYS_exit}, 0)
            "
        )),
        python(
            "open('before-exec', 'w')
            threading.Thread(target=os.execv, args=('/usr/bin/touch', ['touch', 'after-exec'])).start()
            time.sleep(30)",
        ),
    ]);
    let (leader, thread) = (session.mark("by-leader"), session.mark("by-thread"));
    assert_eq!((&thread["pid"], depths(thread)), (&leader["pid"], (1, 0)));
    let after = session.mark("after-exec");
    assert_eq!(after["pid"], session.mark("before-exec")["pid"]);
    assert_eq!(after["exe"], "/usr/bin/touch");
}

#[test]
fn a_nested_agent_is_a_sub_agent_of_the_same_session() {
    let sandbox = Sandbox::new();
    sandbox.install("codex", "#!/bin/sh\necho > by-codex; touch by-its-command; true\n");
    let innermost = sandbox.plan(&["self: open('by-second', 'w')"]);
    let inner = sandbox.plan(&[
        "self: open('by-first', 'w')".into(),
        "touch by-firsts-command".into(),
        format!("scripted {innermost}"),
    ]);
    let session = sandbox.play(&[format!("scripted {inner}"), "codex".into()]);
    for (name, expected) in [
        ("by-first", (1, 1)),
        ("by-firsts-command", (2, 1)),
        ("by-second", (2, 2)),
        ("by-codex", (1, 1)),
        ("by-its-command", (2, 1)),
    ] {
        assert_eq!(depths(session.mark(name)), expected, "{name}");
    }
    let first = &session.actions[0]["session_id"];
    assert!(session.actions.iter().all(|action| action["session_id"] == *first));
}

#[test]
fn an_agents_relaunch_is_still_the_agent() {
    let sandbox = Sandbox::new();
    let inner = sandbox.plan(&["self: open('by-relaunch', 'w')", "touch by-command"]);
    let session = sandbox.play(&[format!("self: subprocess.run(['scripted', '{inner}'])")]);
    assert_eq!(depths(session.mark("by-relaunch")), (0, 0));
    assert_eq!(depths(session.mark("by-command")), (1, 0));
}

#[test]
fn each_command_is_a_turn_also_in_a_shell_that_lives_on() {
    let sandbox = Sandbox::new();
    let session = sandbox.play(&[
        "touch a; echo | tee b",
        "self: open('c', 'w')",
        "touch d",
        "self: subprocess.run(['bash'], input=b'touch e\\ntouch f\\n')",
    ]);
    let turns =
        ["a", "b", "c", "d", "e", "f"].map(|name| session.mark(name)["turn"].as_u64().unwrap());
    assert_eq!(turns[0], turns[1]);
    assert!(turns[1..].is_sorted_by(|earlier, later| earlier < later), "{turns:?}");
}

#[test]
fn a_process_outside_the_tree_yields_nothing() {
    let sandbox = Sandbox::new();
    let script = "until [ -e started ]; do sleep 0.01; done
        cat ~/.vault-token > by-outsider; curl -s http://stranger.test/; mkdir finished";
    let _outsider = Background::start(
        sandbox.as_user("bash").args(["-ec", script]).stdout(std::process::Stdio::null()),
    );
    let waiting = "touch started; until [ -e finished ]; do read -t 0.01 <> <(:); done; true";
    let session = sandbox.play_with(&["--user", USER], &[waiting]);
    session.mark("started");
    let trace = session.trace_text();
    for word in
        ["by-outsider", "203.0.113.9:80", "/usr/bin/sleep", "/usr/bin/cat", "/usr/bin/mkdir"]
    {
        assert!(!trace.contains(word), "{word}");
    }
    session.assert_none(json!({"resource": "~/.vault-token"}));
    // Nor is the sensor's own setting-up part of the session.
    assert!(text(&session.actions[0], "resource").ends_with("/scripted"));
}
