//! Risk by turn, against its two thresholds.

use std::collections::HashSet;

use maud::{Markup, html};
use sensor_model::{
    turn::{TurnId, is_housekeeping, turn_name},
    verdict::Risk,
};

use super::ReportData;

/// Beyond this many turns, a column stands for the riskiest of several.
const COLUMNS: usize = 400;
const LEFT: f64 = 36.0;
const WIDTH: f64 = 1000.0;
const TOP: f64 = 18.0;
const HEIGHT: f64 = 150.0;

struct Column {
    turn: TurnId,
    risk: Risk,
    has_alert: bool,
}

fn y(risk: f64) -> f64 {
    (TOP + HEIGHT * (1.0 - risk.clamp(0.0, 1.0))).round()
}

fn columns(data: &ReportData) -> Vec<Column> {
    let alerted: HashSet<TurnId> =
        data.alerts.iter().filter_map(|case| case.alert.record.turn()).collect();
    let column = |turns: &[(TurnId, Risk)]| {
        let rank =
            |turn: &&(TurnId, Risk)| (alerted.contains(&turn.0), (turn.1.action * 1000.0) as u32);
        let (turn, _) = turns.iter().rev().max_by_key(rank)?;
        let risk = turns.iter().map(|turn| turn.1).reduce(Risk::max)?;
        Some(Column { turn: *turn, risk, has_alert: alerted.contains(turn) })
    };
    data.risks.chunks(data.risks.len().div_ceil(COLUMNS).max(1)).filter_map(column).collect()
}

pub fn risk_by_turn(data: &ReportData) -> Markup {
    let columns = columns(data);
    let Some(baseline) = data.session.baseline.as_ref().filter(|_| !columns.is_empty()) else {
        return html! { p.note { "The audit trail has no turn of this session." } };
    };
    let step = WIDTH / columns.len() as f64;
    let x = |index: usize| ((LEFT + step * (index as f64 + 0.5)) * 10.0).round() / 10.0;
    let bar = (step * 0.7).clamp(2.0, 28.0);
    let points = |value: fn(&Risk) -> f64| {
        let points = columns
            .iter()
            .enumerate()
            .map(|(index, column)| format!("{},{}", x(index), y(value(&column.risk))));
        points.collect::<Vec<_>>().join(" ")
    };
    let limits =
        [("combined", baseline.authorization_limit), ("trajectory", baseline.trajectory_limit)];
    html! {
        svg.chart viewBox="0 0 1046 192" role="img" aria-label="Risk by turn, against its thresholds" {
            @for level in [0.0, 0.5, 1.0] {
                line.axis x1=(LEFT) x2=(LEFT + WIDTH) y1=(y(level)) y2=(y(level)) {}
                text x=(LEFT - 8.0) y=(y(level) + 4.0) text-anchor="end" { (format!("{level:.1}")) }
            }
            @for (index, column) in columns.iter().enumerate() {
                @if index % columns.len().div_ceil(16) == 0 {
                    text x=(x(index)) y=(y(0.0) + 18.0) text-anchor="middle" { @if is_housekeeping(column.turn) { "–" } @else { (column.turn) } }
                }
                g.turn data-turn=(column.turn) {
                    title { (format!("In {}: risk {:.2}, combined {:.2}, trajectory {:.2}", turn_name(column.turn), column.risk.action, column.risk.combined, column.risk.trajectory)) }
                    rect.target x=(x(index) - step / 2.0) y=(TOP) width=(step) height=(HEIGHT) {}
                    rect.bar.alerted[column.has_alert] x=(x(index) - bar / 2.0) y=(y(column.risk.action)) width=(bar) height=(y(0.0) - y(column.risk.action)) {}
                    @if column.has_alert { path.flag d=(format!("M{} {}l-6 -10h12z", x(index), y(column.risk.action) - 3.0)) {} }
                }
            }
            @for (name, limit) in limits {
                line class={ "limit " (name) } x1=(LEFT) x2=(LEFT + WIDTH) y1=(y(limit)) y2=(y(limit)) {}
                text class=(name) x=(LEFT + 6.0) y=(y(limit) - 5.0) { (format!("{name} alerts at {limit:.2}")) }
            }
            polyline.combined points=(points(|risk| risk.combined)) {}
            polyline.trajectory points=(points(|risk| risk.trajectory)) {}
        }
        ul.legend {
            li.bar { "the turn's riskiest action" }
            li.combined { "combined with the session's average" }
            li.trajectory { "trajectory: what builds up over turns" }
            li.flag { "alert" }
        }
        @if !baseline.is_mature { p.note { "Until the baseline is mature, novelty alone has no risk." } }
    }
}
