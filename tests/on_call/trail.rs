//! `sessions list`, `sessions show` and `actions`.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::{Value, json};

use super::{assert_in_order, assert_inert, hostile_theft, id_of, lines, say};
use crate::support::{
    Background, Daemon, ROUTINE, Sandbox, THEFT, Terminal, USER, assert_holds, finish, fits, list,
    pause, read_lines, succeed, text, wait_until,
};

type Takes<'a> = &'a dyn Fn(&Value) -> bool;

fn sorted(records: &[Value]) -> Vec<String> {
    let mut texts: Vec<String> = records.iter().map(Value::to_string).collect();
    texts.sort();
    texts
}

#[test]
fn the_trail_has_what_the_output_had_in_order_and_every_filter_narrows_it() {
    let sandbox = Sandbox::new();
    // The second step is stored while it runs, and repeats its read afterwards.
    let first =
        sandbox.play(&[ROUTINE[5], "cat README; sleep 2.2; cat README README", "cat ~/.npmrc"]);
    let between = jiff::Timestamp::now().to_string();
    let second = sandbox.play_with(&["--agent", "other"], &["cat .env", "rm README"]);
    let all = lines(&sandbox, "actions");
    assert_eq!(sorted(&all), sorted(&[&first.actions[..], &second.actions].concat()));
    assert_eq!(first.did("read", "open", "~/project/README")["count"], 3);
    assert!(all.is_sorted_by_key(|action| text(action, "time").to_owned()));

    let is_first = |action: &Value| action["session_id"] == id_of(&first);
    let resource = |action: &Value| text(action, "resource").to_owned();
    let filters: [(String, Takes); 13] = [
        ("--agent other".into(), &|action| !is_first(action)),
        (format!("--user {USER}"), &is_first),
        (format!("--session {}", id_of(&first)[..6].to_uppercase()), &is_first),
        (format!("--session latest --user {USER}"), &is_first),
        ("--capability AUTH,delete --capability send".into(), &|action| {
            ["auth", "delete", "send"].contains(&text(action, "capability"))
        }),
        ("--resource README".into(), &|action| resource(action).ends_with("/README")),
        ("--resource ~/.npmrc".into(), &|action| resource(action).ends_with("/.npmrc")),
        ("--resource ./README".into(), &|action| resource(action).ends_with("/README")),
        ("--resource scripted/*.json".into(), &|action| {
            resource(action).ends_with("/credentials.json")
        }),
        ("--resource *.env".into(), &|action| resource(action).ends_with("/.env")),
        ("--resource packages.test".into(), &|action| action["host_name"] == "packages.test"),
        (format!("--since {between}"), &|action| !is_first(action)),
        (format!("--since 2h --until {between}"), &is_first),
    ];
    for (options, takes) in filters {
        let expected: Vec<Value> = all.iter().filter(|action| takes(action)).cloned().collect();
        assert!(!expected.is_empty() && expected.len() < all.len(), "{options}");
        assert_eq!(lines(&sandbox, &format!("actions {options}")), expected, "{options}");
        let mut ids: Vec<&Value> = expected.iter().map(|action| &action["session_id"]).collect();
        ids.dedup();
        let listed = lines(&sandbox, &format!("sessions list {options}"));
        assert!(
            listed.iter().map(|session| &session["session_id"]).eq(ids),
            "{options}: {listed:?}"
        );
    }
    assert_eq!(lines(&sandbox, "actions --last 3"), all[all.len() - 3..]);

    // A replay adds no second copy.
    sandbox.replay(&mut sandbox.sensor("replay"), &[&first.trace]);
    assert_eq!(lines(&sandbox, "actions"), all);
    let listed = &lines(&sandbox, "sessions list")[0];
    assert!(
        fits(listed, &json!({"state": "ended", "action_count": first.actions.len()})),
        "{listed}"
    );

    for (command, words) in [
        ("sessions show zz", ["`zz`", "sessions list"]),
        ("actions --session latest --agent none", ["no such session", "agent-sensor run"]),
        ("actions --since 1h --until 2h", ["later", "Swap"]),
    ] {
        finish(&mut sandbox.sensor(command)).assert_error(1, &words);
    }
    assert_holds(
        &finish(&mut sandbox.sensor("actions --since soon")).stderr,
        &["--since", "such as 2h"],
    );
}

#[test]
fn a_session_is_shown_as_its_commands_with_what_each_touched() {
    let sandbox = Sandbox::new();
    let steps = ["cat ~/Documents/*/* > notes", "rm notes", THEFT, &hostile_theft()];
    let session = sandbox.play(&steps);
    let (shown, alert) = (say(&sandbox, "sessions show latest"), text(&session.alerts[0], "id"));
    let expected = [
        id_of(&session),
        "ended",
        alert,
        &format!("$ {}", steps[0]),
        "more; wrote ./notes",
        "$ rm notes",
        "deleted ./notes",
    ];
    assert_in_order(&shown, &expected);
    assert_in_order(
        &shown,
        &[
            &format!("$ {THEFT}"),
            &format!("[alert {alert}]"),
            "id_ed25519",
            "stranger.test (203.0.113.9:80)",
        ],
    );
    let whole = say(&sandbox, "sessions show latest --all");
    let notes_read = |text: &str| {
        text.lines()
            .filter(|line| line.contains("  read  ") && line.contains("/Documents/box"))
            .count()
    };
    assert!(notes_read(&shown) == 0 && notes_read(&whole) >= 40, "{shown}");
    let sends = say(&sandbox, "sessions show latest --resource stranger");
    assert!(
        sends.contains(THEFT) && !sends.contains("rm notes") && !sends.contains("  auth "),
        "{sends}"
    );

    let shown_as_json = lines(&sandbox, "sessions show latest").remove(0);
    let commands = list(&shown_as_json, "commands");
    let typed: Vec<&str> =
        commands.iter().filter_map(|command| command["command"].as_str()).collect();
    assert_eq!(typed[1..4], steps[..3]);
    let actions: Vec<Value> =
        commands.iter().flat_map(|command| list(command, "actions")).cloned().collect();
    assert_eq!(sorted(&actions), sorted(&session.actions));

    for command in [
        "sessions show latest",
        "sessions show latest --all",
        "sessions show latest --json",
        "actions",
        "actions --json",
        "alerts show latest",
        "alerts list --ocsf",
    ] {
        assert_inert(&say(&sandbox, command));
    }

    let terminal = Terminal::open(&sandbox, 150, 200);
    for command in [
        "sessions list",
        "sessions show latest",
        "actions --capability auth",
        "alerts show latest",
        "alerts list",
    ] {
        for (variable, has_colour) in [("", true), ("NO_COLOR=1", false)] {
            terminal.enter(&format!(
                "{variable} agent-sensor {command} $STATE; echo \"{command}\" {has_colour} $?"
            ));
            terminal.await_screen(&[&format!("{command} {has_colour} 0")]);
            assert_eq!(terminal.painted_screen().contains('\x1b'), has_colour, "{command}");
        }
    }
    assert_ne!(terminal.property("#{pane_title}"), "forged");

    for command in [
        "actions",
        "actions --follow",
        "sessions list --follow",
        "sessions show latest",
        "report latest",
        "alerts show latest",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(succeed(sandbox.sensor(command).stdout(writer)).stderr, "", "{command}");
    }
}

#[test]
fn following_shows_a_command_that_still_runs_and_nothing_twice() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox, "");
    let follow = |command: &str, name: &str| {
        let output = File::create(sandbox.path(name)).unwrap();
        Background::start(sandbox.sensor(&format!("{command} --follow --json")).stdout(output))
    };
    let holds =
        |name: &str, word: &str| fs::read_to_string(sandbox.path(name)).unwrap().contains(word);
    let _followers = [
        follow("actions --since 1h --capability auth", "actions"),
        follow("sessions list", "sessions"),
    ];
    let _agent = Background::start(
        &mut daemon
            .agent(&[&format!("cat ~/.pgpass; {}; cat ~/.pgpass", pause("read")), "cat ~/.npmrc"]),
    );
    wait_until("both have told of it", || {
        holds("actions", ".pgpass") && holds("sessions", "running")
    });
    let mut showing = follow("sessions show latest", "shown");
    let mut head =
        Background::start(sandbox.sensor("actions --follow --last 1").stdout(Stdio::piped()));
    assert_holds(
        &BufReader::new(head.0.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
        &["TIME"],
    );
    wait_until("it ends with its reader", || {
        head.0.try_wait().unwrap().is_some_and(|status| status.success())
    });

    sandbox.end_pause("read");
    wait_until("they have told the rest", || {
        holds("actions", ".npmrc") && holds("sessions", "\"state\":\"ended\"")
    });
    wait_until("it ends with the session", || {
        showing.0.try_wait().unwrap().is_some_and(|status| status.success())
    });
    assert!(holds("shown", ".npmrc"));
    let followed = read_lines(&sandbox.path("actions"));
    let names: Vec<&str> = followed
        .iter()
        .map(|action| text(action, "resource").rsplit('/').next().unwrap())
        .collect();
    assert_eq!(names, ["credentials.json", ".pgpass", ".npmrc"]);
    assert_eq!(lines(&sandbox, "actions --resource .pgpass")[0]["count"], 2);

    // A daemon that is killed has stored what a snapshot has not carried yet.
    let _agent =
        Background::start(&mut daemon.agent(&[&format!("cat ~/.netrc; {}", pause("killed"))]));
    wait_until("it is stored", || holds("actions", ".netrc"));
    daemon.kill();
    assert_in_order(&say(&sandbox, "sessions show latest"), &["unwatched", ".netrc"]);
}

#[test]
fn a_long_replay_shows_its_progress() {
    let sandbox = Sandbox::new();
    let session = sandbox.play(&["true"]);
    // Its output is not read for a while, which holds it up however fast the machine is.
    let trace = super::report::with_many_reads(&sandbox, &session, 3000);
    let script = r#"agent-sensor replay --state-dir "$0" --config "$2" --actions /dev/stdout "$1" | { head -c 1; sleep 1.2; cat; }"#;
    let mut replay = sandbox.as_root("sh");
    replay
        .args(["-c", script])
        .arg(sandbox.path("another"))
        .arg(trace)
        .arg(sandbox.configure("export.snapshot_interval = '1ms'"));
    assert_holds(&succeed(&mut replay).stderr, &["agent-sensor: replaying, ", "%\n"]);
}
