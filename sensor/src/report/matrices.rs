//! The session's matrices and the baseline's, as heat maps.

use maud::{Markup, html};
use sensor_model::{
    baseline::{Matrices, Matrix},
    capability::Capability,
    text::counted,
    trail::SessionRecord,
};

const DEPTHS: [&str; 8] = ["0", "1", "2", "3", "4", "5", "6", "7+"];

pub fn side_by_side(session: &SessionRecord) -> Markup {
    let (own, nothing) = (&session.matrices, Matrices::default());
    let (usual, learned) = session
        .baseline
        .as_ref()
        .map_or((&nothing, 0), |baseline| (&baseline.matrices, baseline.learned_turns));
    let caption = match (learned, &session.baseline) {
        (0, Some(_)) => "Baseline: nothing learned before this session".into(),
        (_, None) => "Baseline: not kept with this session".into(),
        _ => format!("Baseline, from {}", counted(learned, "turn")),
    };
    html! {
        p.note {
            "Flow: each row's capability was followed by the column's. Cells are shares in percent."
            @if learned > 0 { " An " span.key.new { "outline" } " marks what the baseline has never had." }
        }
        (pair(&own.flow, &usual.flow, &Capability::NAMES, &caption, learned > 0))
        details {
            summary { "Resource flows: the same resource passed from the row's capability to the column's" }
            (pair(&own.resource_flows, &usual.resource_flows, &Capability::NAMES, &caption, learned > 0))
        }
        details {
            summary { "Depth profile: capabilities by how far beneath the agent they were used" }
            (pair(&own.depth_profile, &usual.depth_profile, &DEPTHS, &caption, learned > 0))
        }
    }
}

fn pair<const COLUMNS: usize>(
    own: &Matrix<COLUMNS>,
    usual: &Matrix<COLUMNS>,
    columns: &[&str; COLUMNS],
    caption: &str,
    marks_new: bool,
) -> Markup {
    html! { div.pair { (heat_map(own, marks_new.then_some(usual), columns, "This session")) (heat_map(usual, None, columns, caption)) } }
}

fn heat_map<const COLUMNS: usize>(
    matrix: &Matrix<COLUMNS>,
    usual: Option<&Matrix<COLUMNS>>,
    columns: &[&str; COLUMNS],
    caption: &str,
) -> Markup {
    let total = matrix.cells().sum::<f64>().max(1.0);
    html! {
        table.heat {
            caption { (caption) }
            tr { td {} @for (name, short) in columns.iter().zip(if COLUMNS == Capability::COUNT { &Capability::SHORT_NAMES[..] } else { columns }) { th scope="col" title=(name) { (short) } } }
            @for (row, (name, counts)) in Capability::NAMES.iter().zip(matrix.rows()).enumerate() {
                tr {
                    th scope="row" { (name) }
                    @for (column, count) in counts.iter().enumerate() {
                        @let percent = f64::from(*count) / total * 100.0;
                        // Logarithmic, from a hundredth of a percent up, since reads outnumber all else.
                        @let heat = ((percent.log10() + 2.0) / 4.0).clamp(0.1, 1.0).powi(2);
                        @if *count == 0 { td {} } @else {
                            td.new[usual.is_some_and(|matrix| matrix.rows()[row][column] == 0)].hot[heat > 0.6] style=(format!("--heat:{:.0}%", 12.0 + heat * 88.0)) title=(format!("{name} to {}: {percent:.2}%", columns[column])) {
                                @if percent < 0.5 { "<1" } @else { (format!("{percent:.0}")) }
                            }
                        }
                    }
                }
            }
        }
    }
}
