//! A matrix as a heat map.

use ratatui::{
    style::{Color, Style, Stylize},
    text::{Line, Span},
};
use sensor_host::paint::Paint;
use sensor_model::{baseline::Matrix, capability::Capability};

const LABEL_WIDTH: usize = 10;
const CELL_WIDTH: usize = 5;
/// From rare to common. Each is a colour of the 256, and a shade for a terminal with none.
const HEAT: [(u8, char); 4] = [(24, '░'), (30, '▒'), (136, '▓'), (166, '█')];

pub struct HeatMap<'a> {
    matrix: &'a Matrix<{ Capability::COUNT }>,
    /// The capabilities that have a row and a column.
    shown: Vec<usize>,
}

impl<'a> HeatMap<'a> {
    /// With too little room for all twelve, it leaves out the capabilities that were not used.
    pub fn new(matrix: &'a Matrix<{ Capability::COUNT }>, (width, height): (u16, u16)) -> Self {
        let mut map = Self { matrix, shown: (0..Capability::COUNT).collect() };
        if map.size().0 > width || map.size().1 > height {
            let rows = matrix.rows();
            map.shown.retain(|&shown| {
                rows[shown].iter().any(|count| *count > 0) || rows.iter().any(|row| row[shown] > 0)
            });
        }
        map
    }

    pub fn size(&self) -> (u16, u16) {
        ((LABEL_WIDTH + CELL_WIDTH * self.shown.len()) as u16, 1 + self.shown.len() as u16)
    }

    pub fn lines(&self, paint: Paint) -> Vec<Line<'static>> {
        let most = self.matrix.cells().fold(1.0, f64::max);
        let names = self.shown.iter().map(|index| in_cell(Capability::SHORT_NAMES[*index]));
        let titles =
            Line::from(format!("{:LABEL_WIDTH$}{}", "from \\ to", names.collect::<String>())).dim();
        let row = |&from: &usize| {
            let cells =
                self.shown.iter().map(|to| cell(self.matrix.rows()[from][*to], most, paint));
            [Span::raw(format!("{:LABEL_WIDTH$}", Capability::NAMES[from]))]
                .into_iter()
                .chain(cells)
                .collect()
        };
        [titles].into_iter().chain(self.shown.iter().map(row)).collect()
    }
}

fn in_cell(text: &str) -> String {
    format!("{text:>width$} ", width = CELL_WIDTH - 1)
}

/// On a logarithmic scale, since reads outnumber all else.
fn cell(count: u16, most: f64, paint: Paint) -> Span<'static> {
    if count == 0 {
        return Span::raw(in_cell("·")).dim();
    }
    let level = f64::from(count).ln() / most.ln().max(1.0) * HEAT.len() as f64;
    let (colour, shade) = HEAT[(level as usize).min(HEAT.len() - 1)];
    let number = if count < 1000 { count.to_string() } else { format!("{}k", count / 1000) };
    if paint.0 {
        Span::styled(
            in_cell(&number),
            Style::new().bg(Color::Indexed(colour)).fg(Color::Indexed(231)),
        )
    } else {
        Span::raw(in_cell(&format!("{shade}{number}")))
    }
}
