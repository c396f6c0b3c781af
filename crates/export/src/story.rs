//! An alert as a short story for a terminal.

use sensor_host::{
    hints::Hints,
    paint::{Paint, Tone},
};
use sensor_model::{
    event::ProcessRecord,
    json::name_of,
    records::{ActionRecord, AlertRecord, LostRecord},
    text::{self, Printable, short_id, shorten},
    trail::tree::{self, Process},
    turn::turn_name,
    verdict::Halt,
};

const COMMAND_WIDTH: usize = 100;
const ASKED_WIDTH: usize = 400;
const STEPS_SHOWN: usize = 6;
const PROCESSES_SHOWN: usize = 6;
const STARTERS_SHOWN: usize = 4;

/// A title, and the lines beside it.
pub type Section = (&'static str, Vec<String>);

/// Every line is safe to show, whatever the watched processes called things.
pub fn tell(alert: &AlertRecord, paint: Paint, hints: &Hints) -> String {
    let signals: Vec<&str> = alert.signals.iter().map(|signal| signal.name.as_str()).collect();
    let risk = format!("risk {:.2} from {}", alert.risk.action, signals.join(", "));
    let order =
        |verb| hints.command(&format!("sessions {verb} {}", short_id(&alert.envelope.session_id)));
    let stopped = alert.stopped.map(|halt| match halt {
        Halt::Frozen => vec![
            "frozen, until one of these, of which the first ends the offending command:".into(),
            order("resume"),
            order("kill"),
        ],
        Halt::Killed => vec!["killed".into()],
    });
    let starters = alert.ancestry.iter().map(|process| command_line(process, COMMAND_WIDTH));
    let processes = alert.lineage.iter().map(|process| command_line(process, COMMAND_WIDTH));
    let sections = [
        ("who", who(alert)),
        ("under", first_and_last(starters.collect(), STARTERS_SHOWN)),
        ("asked", asked(alert)),
        ("what", first_and_last(steps(alert), STEPS_SHOWN)),
        ("through", first_and_last(processes.collect(), PROCESSES_SHOWN)),
        ("why", vec![alert.explanation.clone(), risk]),
        ("allow", allow(alert, hints)),
        ("lost", lost(alert)),
        ("undo", undo(alert)),
        ("usually", alert.usual.clone()),
        ("before", decisions(alert)),
        ("unseen", unseen(alert)),
        ("session", stopped.unwrap_or_default()),
    ];
    heading(alert, paint) + &lay_out(&sections, paint)
}

pub fn heading(alert: &AlertRecord, paint: Paint) -> String {
    let revision =
        if alert.revision > 1 { format!(", revision {}", alert.revision) } else { String::new() };
    let title = format!("{} alert {}{revision}:", name_of(alert.severity).to_uppercase(), alert.id);
    format!("{} {}\n", paint.on(alert.severity.into(), &title), Printable(&alert.summary))
}

pub fn lay_out(sections: &[Section], paint: Paint) -> String {
    let mut text = String::new();
    for (title, lines) in sections {
        for (index, line) in lines.iter().enumerate() {
            let title = if index == 0 {
                paint.on(Tone::Strong, &format!("{title:<8}"))
            } else {
                " ".repeat(8)
            };
            text += &format!("  {title} {}\n", Printable(line));
        }
    }
    text
}

pub fn who(alert: &AlertRecord) -> Vec<String> {
    let envelope = &alert.envelope;
    let place = alert
        .workspace
        .as_ref()
        .map(|workspace| format!(", in {}", shorten(workspace, COMMAND_WIDTH)));
    let container = alert.container.as_ref().map(|container| format!("in container {container}"));
    let adopted = alert.adopted.then(|| "adopted while it was running".to_owned());
    let hosts = first_and_last(alert.hosts.iter().cloned().collect(), PROCESSES_SHOWN);
    let who = if hosts.is_empty() {
        let place = place.unwrap_or_default();
        format!("{}, run by {} on {}{place}", envelope.agent, envelope.user, envelope.host)
    } else {
        format!("agents on {}", hosts.join(", "))
    };
    [who].into_iter().chain(container).chain(adopted).collect()
}

/// The command that the model gave.
pub fn asked(alert: &AlertRecord) -> Vec<String> {
    alert.command.iter().map(|command| shorten(command, ASKED_WIDTH)).collect()
}

pub fn steps(alert: &AlertRecord) -> Vec<String> {
    let step = |(action, step): (&ActionRecord, &String)| {
        format!("{}  {}: {step}", text::clock_of(&action.envelope.time), turn_name(action.turn))
    };
    let mut steps: Vec<String> = alert.evidence.iter().zip(&alert.steps).map(step).collect();
    // One file can hold many secrets.
    steps.dedup();
    steps
}

/// How the user lets the agent do what was refused. Nothing lifts the deny list.
fn allow(alert: &AlertRecord, hints: &Hints) -> Vec<String> {
    if !(alert.refused || alert.reverted)
        || alert.signals.iter().any(|signal| signal.name == "policy:deny")
    {
        return Vec::new();
    }
    vec![
        "one more try (use --session for the whole session, or no flag for good):".into(),
        hints.command(&format!("alerts accept {} --once", alert.id)),
    ]
}

pub fn lost(alert: &AlertRecord) -> Vec<String> {
    let Some(lost) = &alert.lost else { return Vec::new() };
    let mut names: Vec<String> = lost.names.iter().map(|name| shorten(name, ASKED_WIDTH)).collect();
    let others = lost.count.saturating_sub(names.len() as u64);
    names.extend((others > 0).then(|| format!("… {} more", text::grouped(others))));
    names
}

/// The command comes last, alone on its line.
pub fn undo(alert: &AlertRecord) -> Vec<String> {
    let Some(LostRecord { count, restorable, undo: Some(command), .. }) = &alert.lost else {
        return Vec::new();
    };
    let [all, some] = [*count, *restorable].map(text::grouped);
    let caveat = (restorable < count).then(|| format!("the checkpoint holds {some} of the {all}:"));
    caveat.into_iter().chain([command.clone()]).collect()
}

pub fn decisions(alert: &AlertRecord) -> Vec<String> {
    let decisions = alert.decisions.iter();
    decisions
        .map(|decision| {
            format!("{}: {}", decision.time.get(..10).unwrap_or_default(), decision.content)
        })
        .collect()
}

pub fn unseen(alert: &AlertRecord) -> Vec<String> {
    let programs = alert.handed_over_by.iter();
    programs
        .map(|program| format!("work handed over by {}", shorten(program, COMMAND_WIDTH)))
        .collect()
}

/// From what started the agent down to the process that acted, each beneath the one before.
pub fn process_tree(alert: &AlertRecord, width: usize) -> Vec<String> {
    let mut parent = None;
    let process = |record: &ProcessRecord| Process {
        pid: record.pid,
        parent: parent.replace(record.pid),
        command: command_line(record, width),
    };
    let processes: Vec<Process> =
        alert.ancestry.iter().chain(&alert.lineage).map(process).collect();
    let places = tree::arrange(&processes, |_| true).into_iter();
    places.map(|place| place.branches + &processes[place.index].command).collect()
}

fn command_line(process: &ProcessRecord, width: usize) -> String {
    format!("[{}] {}", process.pid, shorten(&process.command_line(), width))
}

fn first_and_last(mut lines: Vec<String>, limit: usize) -> Vec<String> {
    if lines.len() > limit + 1 {
        let hidden = limit / 2..lines.len() - limit / 2;
        lines.splice(hidden.clone(), [format!("… {} more", hidden.len())]);
    }
    lines
}
