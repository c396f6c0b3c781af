//! `top`, in tmux.

use super::{HOSTILE_SHOWN, assert_in_order, hostile_theft};
use crate::support::{
    Background, Daemon, ROUTINE, Sandbox, THEFT, Terminal, USER, finish, pause, text, wait_until,
};

#[test]
fn it_shows_sessions_as_they_go_and_leaves_the_terminal_as_it_was() {
    let sandbox = Sandbox::new();
    sandbox.learn_routine();
    finish(&mut sandbox.sensor("top")).assert_error(1, &["needs a terminal", "sessions --json"]);
    let terminal = Terminal::open(&sandbox, 130, 38);
    terminal.enter("before=$(stty -g); agent-sensor top $STATE; echo left with $? $(test $before = $(stty -g) && echo intact)");
    terminal.await_screen(&["no sensor answers"]);

    let daemon = Daemon::start(&sandbox, "");
    let waiting = format!("timeout 100 sh -c 'sleep 99 | cat' & {}", pause("calm"));
    let _agent = Background::start(
        &mut daemon.agent(
            &[
                &ROUTINE[..],
                &[&waiting, THEFT, &pause("stolen"), &hostile_theft(), &pause("never")],
            ]
            .concat(),
        ),
    );
    sandbox.await_pause("calm");
    let id = text(&daemon.only_session(), "session_id")[..12].to_owned();
    let screen = terminal.await_screen(&["1 session", &id, "sleep 99", "Flow matrix", "system"]);
    assert_in_order(
        &screen,
        &["scripted", USER, "none", "running", "python3", "└─ ", "timeout 100", "sleep 99"],
    );

    // A `run` has a sensor of its own.
    let plan = sandbox.plan(&["sleep 77"]);
    let run = Background::start(
        sandbox.sensor("run").args(["--agent", "second", "--user", USER, "--", "scripted", &plan]),
    );
    sandbox.end_pause("calm");
    let screen =
        terminal.await_screen(&["2 sessions", "1 critical", "while holding ~/.ssh/id_ed25519"]);
    assert_in_order(&screen, &[&id, "■■■■■", "second"]);
    assert!(terminal.painted_screen().contains("\x1b[48;5;"), "the matrix has no heat");
    terminal.photograph("top");
    terminal.press("Down");
    assert!(!terminal.await_screen(&["sleep 77"]).contains("sleep 99"));
    finish(&mut sandbox.sensor("sessions kill latest"));
    terminal.await_screen(&["1 session", "sleep 99"]);
    drop(run);
    terminal.press("m");
    terminal.await_screen(&["Resource flows"]);
    terminal.press("m");
    terminal.resize(80, 24);
    wait_until("unused capabilities make room", || {
        !terminal.await_screen(&["Flow matrix", "auth", "q quit"]).contains("system")
    });
    terminal.photograph("top-small");
    terminal.resize(20, 5);
    terminal.await_screen(&["Enlarge"]);
    terminal.resize(130, 38);

    sandbox.end_pause("stolen");
    terminal.await_screen(&[HOSTILE_SHOWN]);
    terminal.press("Tab");
    terminal.press("Enter");
    let screen = terminal.await_screen(&[
        "any other key goes back",
        HOSTILE_SHOWN,
        r"\n\rforged",
        "through",
    ]);
    assert!(screen.lines().all(|line| line.starts_with(['╭', '│', '╰'])), "{screen}");
    assert_ne!(terminal.property("#{pane_title}"), "forged");
    terminal.press("Space");
    terminal.press("q");
    terminal.await_screen(&["left with 0 intact"]);
    assert_eq!(terminal.property("#{alternate_on} #{cursor_flag}"), "0 1");

    terminal.enter(r#"sh -c "trap '' HUP; NO_COLOR=1 agent-sensor top $STATE; touch outlived""#);
    terminal.await_screen(&["█", "critical"]);
    let painted = terminal.painted_screen();
    assert!(!["[31m", "[38;5;", "[48;5;"].iter().any(|code| painted.contains(code)), "{painted}");
    drop(terminal);
    wait_until("it has ended with its terminal", || sandbox.project.join("outlived").exists());
}
