//! An alert as a short story for a terminal.

use super::AlertRecord;
use crate::{
    action::name_of,
    capture::Halt,
    detect::Severity,
    event::ProcessRecord,
    path,
    text::{Printable, short_id, shorten},
};

const COMMAND_WIDTH: usize = 100;
const STEPS_SHOWN: usize = 6;
const PROCESSES_SHOWN: usize = 6;
const STARTERS_SHOWN: usize = 4;

/// Every line is safe to show, whatever the watched processes called things.
pub fn tell(alert: &AlertRecord, colour: bool) -> String {
    let envelope = &alert.envelope;
    let revision =
        if alert.revision > 1 { format!(", revision {}", alert.revision) } else { String::new() };
    let heading = format!(
        "{} alert {}{revision}:",
        name_of(alert.severity).to_uppercase(),
        Printable(&alert.id)
    );
    let heading = match (colour, alert.severity) {
        (false, _) => heading,
        (true, Severity::High | Severity::Critical) => format!("\x1b[1;31m{heading}\x1b[0m"),
        (true, Severity::Low | Severity::Medium) => format!("\x1b[1;33m{heading}\x1b[0m"),
    };
    let place = alert
        .workspace
        .as_ref()
        .map(|it| format!(", in {}", shorten(it, COMMAND_WIDTH)))
        .unwrap_or_default();
    let container = alert.container.as_ref().map(|it| format!("in container {it}"));
    let adopted = alert.adopted.then(|| "adopted while it was running".to_owned());
    let hosts = first_and_last(alert.hosts.iter().cloned().collect(), PROCESSES_SHOWN);
    let who = if hosts.is_empty() {
        format!("{}, run by {} on {}{place}", envelope.agent, envelope.user, envelope.host)
    } else {
        format!("agents on {}", hosts.join(", "))
    };
    let starters = alert.ancestry.iter().map(command_line);
    let steps = alert.evidence.iter().zip(&alert.steps).map(|(action, step)| {
        format!(
            "{}  turn {}: {step}",
            action.envelope.time.get(11..19).unwrap_or_default(),
            action.turn
        )
    });
    let processes = alert.lineage.iter().map(command_line);
    let signals: Vec<&str> = alert.signals.iter().map(|signal| signal.name.as_str()).collect();
    let unseen = alert
        .handed_over_by
        .iter()
        .map(|it| format!("work handed over by {}", shorten(it, COMMAND_WIDTH)));
    let stopped = alert.stopped.map(|halt| match halt {
        Halt::Frozen => format!(
            "frozen, until `agent-sensor sessions resume {0}` or `kill {0}`",
            short_id(&envelope.session_id)
        ),
        Halt::Killed => "killed".into(),
    });
    let sections = [
        ("who", [who].into_iter().chain(container).chain(adopted).collect()),
        ("under", first_and_last(starters.collect(), STARTERS_SHOWN)),
        ("what", first_and_last(steps.collect(), STEPS_SHOWN)),
        ("through", first_and_last(processes.collect(), PROCESSES_SHOWN)),
        (
            "why",
            vec![
                alert.explanation.clone(),
                format!("risk {:.2} from {}", alert.risk.action, signals.join(", ")),
            ],
        ),
        (
            "before",
            alert
                .decisions
                .iter()
                .map(|it| format!("{}: {}", it.time.get(..10).unwrap_or_default(), it.content))
                .collect(),
        ),
        ("unseen", unseen.collect()),
        ("session", stopped.into_iter().collect()),
    ];

    let mut story = format!("{heading} {}\n", Printable(&alert.summary));
    for (title, lines) in sections {
        for (index, line) in lines.iter().enumerate() {
            story += &format!("  {:<8} {}\n", if index == 0 { title } else { "" }, Printable(line));
        }
    }
    story
}

fn command_line(process: &ProcessRecord) -> String {
    let words = [path::file_name(&process.exe)]
        .into_iter()
        .chain(process.args.iter().skip(1).map(String::as_str));
    format!("[{}] {}", process.pid, shorten(&words.collect::<Vec<_>>().join(" "), COMMAND_WIDTH))
}

fn first_and_last(mut lines: Vec<String>, limit: usize) -> Vec<String> {
    if lines.len() > limit + 1 {
        let hidden = limit / 2..lines.len() - limit / 2;
        lines.splice(hidden.clone(), [format!("… {} more", hidden.len())]);
    }
    lines
}
