//! `run` writes nothing over a program that draws the screen, and leaves the terminal usable.

use std::fs;

use crate::support::{Sandbox, THEFT, Terminal, USER, assert_holds, pause, set_mode, wait_until};

/// Takes the terminal over as an agent's interface does, and runs its argument.
const INTERFACE: &str = r#"#!/usr/bin/python3
import curses, subprocess, sys
def draw(screen):
    screen.addstr("the interface")
    screen.refresh()
    subprocess.run(["bash", "-c", sys.argv[1]], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
curses.wrapper(draw)
"#;

fn open<'a>(sandbox: &'a Sandbox, options: &str, script: &str) -> Terminal<'a> {
    sandbox.install("interface", INTERFACE);
    let terminal = Terminal::open(sandbox, 200, 50);
    terminal
        .enter(&format!("agent-sensor run $STATE --user {USER} {options} -- interface '{script}'"));
    terminal
}

#[test]
fn an_alert_rings_and_is_printed_at_the_end() {
    let sandbox = Sandbox::new();
    let terminal = open(&sandbox, "", &format!("{THEFT}; {}", pause("drawn")));
    wait_until("the terminal has rung", || terminal.has_rung());
    assert_eq!(terminal.await_screen(&["the interface"]).trim(), "the interface");
    sandbox.end_pause("drawn");
    terminal.await_screen(&["CRITICAL alert", "~/.ssh/id_ed25519", "1 alert"]);
}

#[test]
fn a_desktop_gets_a_notice() {
    let sandbox = Sandbox::new();
    let notices = sandbox.path("notices");
    let script = format!("printf '%s\\n' \"$@\" > {}", notices.display());
    sandbox.install("notify-send", &format!("#!/bin/sh\n{script}\n"));
    set_mode(&sandbox.write_beside("notices"), 0o666);
    sandbox.install("interface", INTERFACE);
    let terminal = Terminal::open(&sandbox, 200, 50);
    terminal.enter(&format!(
        "DISPLAY=:9 agent-sensor run $STATE -- interface '{THEFT}; {}'",
        pause("drawn")
    ));
    let read = || fs::read_to_string(&notices).unwrap();
    wait_until("the notice is raised", || read().contains("id_ed25519"));
    assert_holds(&read(), &["--urgency=critical", "agent-sensor alert"]);
    sandbox.end_pause("drawn");
    terminal.await_screen(&["1 alert"]);
}

#[test]
fn a_freeze_gives_the_terminal_back_and_its_printed_command_works() {
    let sandbox = Sandbox::new();
    let options = format!("--config {}", sandbox.configure("mode = 'enforce'"));
    let terminal = open(&sandbox, &options, &format!("{THEFT}; sleep 60"));
    let screen = terminal.await_screen(&["CRITICAL alert", "sessions kill", "Stopped"]);
    assert_eq!(terminal.property("#{alternate_on}"), "0");
    let printed = &screen[screen.find("agent-sensor sessions kill").unwrap()..];
    let printed = printed.split(['`', '\n']).next().unwrap();
    terminal.enter(&format!("{printed} && echo it has$? worked"));
    terminal.await_screen(&["it has0 worked"]);
}
