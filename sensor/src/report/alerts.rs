//! The report's alerts, and the ways that data took.

use std::collections::BTreeMap;

use maud::{Markup, html};
use sensor_export::story;
use sensor_model::{
    capability::Capability,
    json::name_of,
    techniques,
    text::{clock_of, second_of, short_id, shorten},
    turn::turn_name,
    verdict::Signal,
};

use super::{ReportData, data::Case, shown};
use crate::trail::chain::{Chain, Link};

const ENDS_SHOWN: usize = 12;
const NAME_WIDTH: usize = 48;
/// So many alerts are unfolded.
const OPEN_CARDS: usize = 2;

pub fn data_flow(data: &ReportData) -> Markup {
    let chains: Vec<&Chain> = data.alerts.iter().flat_map(|case| &case.chains).collect();
    let ends = html! { div.pair { (ends("Credentials opened", &data.secrets)) (ends("Destinations reached", &data.destinations)) } };
    html! {
        @if chains.is_empty() {
            p.note { "No alert has seen a secret leave." }
            (ends)
        } @else {
            @for traced in chains { (chain(traced, &data.session.overview.session_id)) }
            details { summary { "All credentials opened, and all destinations reached" } (ends) }
        }
    }
}

fn ends(title: &str, all: &BTreeMap<String, bool>) -> Markup {
    let mut sorted: Vec<_> = all.iter().collect();
    sorted.sort_by_key(|end| !end.1);
    html! {
        div.ends {
            h3 { (title) }
            @if all.is_empty() { p.note { "None" } }
            ul {
                @for (name, is_new) in sorted.iter().take(ENDS_SHOWN) { li { code { (shown(name)) } @if **is_new { " " span.key.new { "new" } } } }
                @if all.len() > ENDS_SHOWN { li.note { "and more, in the list of actions" } }
            }
        }
    }
}

/// Resources are boxes, and the program that took the data from one to the next is the arrow.
fn chain(chain: &Chain, session: &str) -> Markup {
    let gives = |link: &&Link| {
        link.is_way_out() || matches!(link.capability, Capability::Write | Capability::Persist)
    };
    // A shell opens the file for a program's output, so the one that has read is named.
    let mover =
        |index: usize, link: &Link| match chain.links[..index].last().filter(|link| !gives(link)) {
            Some(read) if link.is_way_out() && read.program != link.program => {
                format!("{}, {}", read.program, link.program)
            }
            read => read.unwrap_or(link).program.clone(),
        };
    let steps = chain.links.iter().enumerate().filter(|step| gives(&step.1));
    let unexplained = chain.links.first().filter(|link| !chain.is_whole && !gives(link));
    let name = |link: &Link| match link.is_way_out() || link.resource.len() <= NAME_WIDTH / 2 {
        true => shorten(&link.resource, NAME_WIDTH),
        false => {
            let last_two = link.resource.rmatch_indices('/').nth(1).map_or(0, |found| found.0);
            format!("…{}", shorten(&link.resource[last_two..], NAME_WIDTH))
        }
    };
    let node = |link: &Link| {
        html! {
            li.node.socket[link.is_way_out()] title=(shown(&link.resource)) {
                small { @if link.is_way_out() { "destination" } @else if chain.is_inferred { "file that may hold it" } @else { "file" } }
                code { (shown(&name(link))) }
            }
        }
    };
    html! {
        ol.chain {
            li.node.secret { small { @if chain.is_inferred { "secret that the model saw" } @else { "secret" } } code { (shown(&shorten(&chain.secret, NAME_WIDTH))) } }
            @if !chain.is_whole { li.step { b { "…" } small { "not traced" } } }
            @if let Some(link) = unexplained { (node(link)) }
            @for (index, link) in steps {
                li.step data-turn=[(*link.session_id == *session).then_some(link.turn)] title=(clock_of(&link.time.to_string())) {
                    b { (shown(&mover(index, link))) }
                    small { (turn_name(link.turn)) @if *link.session_id != *session { " of " (shown(&short_id(&link.session_id))) } }
                }
                (node(link)) }
            }
    }
}

pub fn cards(data: &ReportData) -> Markup {
    html! {
        @if !data.alerts.is_empty() {
            section #alerts {
                h2 { "Alerts" }
                @for (index, case) in data.alerts.iter().enumerate() { (card(case, index < OPEN_CARDS)) }
                @if data.alert_count > data.alerts.len() {
                    p.note { "And " (data.alert_count - data.alerts.len()) " more, which " code { "agent-sensor alerts list" } " has." }
                }
            }
        }
    }
}

fn card(Case { alert, advice, .. }: &Case, is_unfolded: bool) -> Markup {
    let record = &alert.record;
    let sections = [
        (
            "When",
            vec![format!(
                "{}; alert {}, {}",
                second_of(&record.envelope.time),
                record.id,
                alert.state()
            )],
        ),
        ("PendingRequest", story::asked(record)),
        ("What", story::steps(record)),
        ("Why", vec![record.explanation.clone()]),
        ("Lost", story::lost(record)),
        ("Undo", story::undo(record)),
        ("Usually", record.usual.clone()),
        ("Before", story::decisions(record)),
        ("ATT&CK", record.techniques.iter().map(|id| techniques::describe(id)).collect()),
    ];
    html! {
        details class={ "card " (name_of(record.severity)) } open[is_unfolded && alert.is_open()] {
            summary { span.badge { (name_of(record.severity)) } " " (shown(&record.summary)) @if !alert.is_open() { " " span.key { (alert.state()) } } }
            dl {
                @for (title, lines) in sections.iter().filter(|section| !section.1.is_empty()) {
                    dt { (title) } dd { @for line in lines { div { (shown(line)) } } }
                }
                dt { "Signals" } dd { (signals(&record.signals)) }
                @for (title, lines) in advice.iter().filter(|section| section.0 != "see more") {
                    dt { (title) } dd { @for line in lines { div { @if line.starts_with(' ') { span.note { (shown(line)) } } @else { code.command { (shown(line)) } } } } }
                }
            }
        }
    }
}

fn signals(signals: &[Signal]) -> Markup {
    html! {
        table.signals {
            tr { th { "Name" } th { "Value" } th {} th { "Threshold" } th { "Weight" } }
            @for signal in signals {
                @let scale = 100.0 / signal.value.max(1.0);
                tr {
                    td { code { (shown(&signal.name)) } }
                    td { (format!("{:.2}", signal.value)) }
                    td { span.gauge style=(format!("--value:{:.0}%;--limit:{:.0}%", signal.value * scale, signal.threshold * scale)) {} }
                    td { (format!("{:.2}", signal.threshold)) }
                    td { (format!("{:.2}", signal.weight)) }
                }
            }
        }
    }
}
