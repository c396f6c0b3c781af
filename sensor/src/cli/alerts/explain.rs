//! `agent-sensor alerts show`: all that the person on call needs of one alert.

use sensor_core::detect::habits;
use sensor_export::story;
use sensor_model::{
    json::name_of,
    records::AlertRecord,
    techniques,
    text::{clock_of, second_of, short_id, shorten},
    turn::turn_name,
    verdict::{Halt, Signal},
};
use sensor_store::{Store, StoredAlert};

use crate::{
    cli::{
        output::{padded, stdout_paint},
        print,
        sensors::{Place, SensorReplies},
    },
    trail::chain::{Chain, chains_of},
};

const WIDTH: usize = 160;

pub fn show(alert: &StoredAlert, store: &Store, place: &Place) -> anyhow::Result<()> {
    // First, so that the trail has the chain's last links.
    let replies = place.call_roll();
    let (record, paint) = (&alert.record, stdout_paint());
    let envelope = &record.envelope;
    let usual = match record.usual.is_empty() {
        true => habits(&store.baseline(&envelope.agent, &envelope.user)?, alert.facts.iter()),
        false => record.usual.clone(),
    };
    let standing = match (replies.find(&envelope.session_id), record.stopped) {
        (Some(session), _) => session
            .stopped
            .map_or_else(|| "is still running".into(), |halt| format!("is {}", name_of(halt))),
        (None, Some(Halt::Killed)) => "was killed".into(),
        (None, _) if replies.failures.is_empty() => "is not running here".into(),
        (None, _) => "may still be running".into(),
    };
    let when = format!(
        "{}, in session {}, which {standing}",
        second_of(&envelope.time),
        short_id(&envelope.session_id)
    );
    let chains = chains_of(record, store)?;
    let mut told: Vec<String> = (0..chains.len())
        .flat_map(|index| chain_lines(&chains[index], &chains[..index], record))
        .collect();
    let untold = record
        .crossings
        .iter()
        .filter(|crossing| chains.iter().all(|chain| chain.secret != crossing.secret));
    told.extend(untold.map(|crossing| format!("and {}", crossing.secret)));
    told.dedup();
    let sections = [
        ("who", story::who(record)),
        ("when", vec![when]),
        ("asked", story::asked(record)),
        ("chain", told),
        ("what", if chains.is_empty() { story::steps(record) } else { Vec::new() }),
        ("tree", story::process_tree(record, WIDTH)),
        ("why", vec![record.explanation.clone()]),
        ("lost", story::lost(record)),
        ("undo", story::undo(record)),
        ("usually", usual),
        ("signals", signal_lines(&record.signals)),
        ("ATT&CK", record.techniques.iter().map(|id| techniques::describe(id)).collect()),
        ("before", story::decisions(record)),
        ("unseen", story::unseen(record)),
    ];
    let advice: Vec<_> = advice(alert, &replies, place).into_iter().collect();
    print(
        story::heading(record, paint)
            + &story::lay_out(&sections, paint)
            + "\n"
            + &story::lay_out(&advice, paint),
    )
}

/// It ends where it joins one of those above it.
fn chain_lines(chain: &Chain, above: &[Chain], alert: &AlertRecord) -> Vec<String> {
    let doubt = if chain.is_inferred {
        ", which the model saw; what it then wrote may hold it"
    } else {
        ""
    };
    let mut lines = vec![format!("{}{doubt}", chain.secret)];
    if !chain.is_whole {
        lines.push("├─ … its first steps could not be traced in the audit trail".into());
    }
    for (index, link) in chain.links.iter().enumerate() {
        if above.iter().any(|other| other.links.contains(link)) {
            lines.push(format!("└▶ and on as above, from {}", turn_name(link.turn)));
            break;
        }
        let branch = if index + 1 == chain.links.len() { "└▶" } else { "├▶" };
        let is_own = link.session_id == alert.envelope.session_id;
        let session = if is_own {
            String::new()
        } else {
            format!(" of session {}", short_id(&link.session_id))
        };
        let time = link.time.to_string();
        let time = if time.get(..10) == alert.envelope.time.get(..10) {
            clock_of(&time).into()
        } else {
            second_of(&time)
        };
        lines.push(format!(
            "{branch} {time}  {}{session}: {} {} {}",
            turn_name(link.turn),
            link.program,
            link.verb(),
            shorten(&link.resource, WIDTH)
        ));
    }
    lines
}

fn signal_lines(signals: &[Signal]) -> Vec<String> {
    let width = signals.iter().map(|signal| signal.name.len()).max().unwrap_or(0);
    let line = |signal: &Signal| {
        format!(
            "{}  {:.2} against a threshold of {:.2}, weight {:.2}",
            padded(&signal.name, width),
            signal.value,
            signal.threshold,
            signal.weight
        )
    };
    signals.iter().map(line).collect()
}

/// What can be done about it, each with the command that does that.
pub fn advice(alert: &StoredAlert, replies: &SensorReplies, place: &Place) -> Vec<story::Section> {
    let (id, whole) = (&alert.record.id, &alert.record.envelope.session_id);
    let (session, running) = (short_id(whole), replies.find(whole));
    let command = |words: String| place.hints().command(&words);
    let taught =
        |lead: &str| alert.facts.iter().map(|fact| format!("  {lead} {fact}")).collect::<Vec<_>>();
    let mut sections = Vec::new();
    if running.is_some() || !replies.failures.is_empty() {
        sections.push(("stop it", vec![command(format!("sessions kill {session}"))]));
    }
    if running.is_some_and(|session| session.stopped == Some(Halt::Frozen)) {
        sections.push(("resume", vec![command(format!("sessions resume {session}"))]));
    }
    if alert.accepted {
        sections.push((
            "accepted",
            [taught("as normal:"), vec![command(format!("alerts accept --undo {id}"))]].concat(),
        ));
    } else if alert.dismissed {
        sections.push(("reopen", vec![command(format!("alerts dismiss --undo {id}"))]));
    } else {
        let accepting = [vec![command(format!("alerts accept {id}"))], taught("teaches:")].concat();
        sections.extend((!alert.facts.is_empty()).then_some(("accept", accepting)));
        sections.push(("dismiss", vec![command(format!("alerts dismiss {id}"))]));
    }
    if alert.record.hosts.is_empty() {
        let more = [format!("sessions show {session}"), format!("report {session} -o report.html")];
        sections.push(("see more", more.map(command).to_vec()));
    }
    sections
}
