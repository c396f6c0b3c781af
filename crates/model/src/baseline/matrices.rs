//! The three flow matrices: 768 bytes, updated in constant time with no allocation.

use serde::{Deserialize, Serialize, de::Error};

use crate::{action::DEPTH_LIMIT, capability::Capability};

pub const DEPTHS: usize = DEPTH_LIMIT as usize + 1;

/// Counts with a row for each capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix<const COLUMNS: usize>([[u16; COLUMNS]; Capability::COUNT]);

impl<const COLUMNS: usize> Default for Matrix<COLUMNS> {
    fn default() -> Self {
        Self([[0; COLUMNS]; Capability::COUNT])
    }
}

impl<const COLUMNS: usize> Serialize for Matrix<COLUMNS> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(<[u16; COLUMNS]>::as_slice))
    }
}

impl<'de, const COLUMNS: usize> Deserialize<'de> for Matrix<COLUMNS> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (rows, mut matrix) =
            (<[Vec<u16>; Capability::COUNT]>::deserialize(deserializer)?, Self::default());
        for (place, row) in matrix.0.iter_mut().zip(rows) {
            *place = row.try_into().map_err(|_| Error::custom("a row has the wrong length"))?;
        }
        Ok(matrix)
    }
}

impl<const COLUMNS: usize> schemars::JsonSchema for Matrix<COLUMNS> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("Matrix{COLUMNS}").into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let cell = serde_json::json!({ "type": "integer", "minimum": 0, "maximum": u16::MAX });
        schemars::json_schema!({
            "description": "Counts, with a row for each capability.",
            "type": "array", "minItems": Capability::COUNT, "maxItems": Capability::COUNT,
            "items": { "type": "array", "minItems": COLUMNS, "maxItems": COLUMNS, "items": cell },
        })
    }
}

impl<const COLUMNS: usize> Matrix<COLUMNS> {
    /// Counts in the proportions of these shares, of which none that is above zero is lost.
    pub fn of_shares(shares: &[[f64; COLUMNS]; Capability::COUNT]) -> Self {
        Self(shares.map(|row| row.map(|share| (share * f64::from(u16::MAX)).ceil() as u16)))
    }

    pub fn rows(&self) -> &[[u16; COLUMNS]; Capability::COUNT] {
        &self.0
    }

    /// Where the cell is full, the whole matrix is halved first. That keeps its proportions, and
    /// rounding up keeps a transition that happened once from vanishing.
    fn count(&mut self, row: Capability, column: usize) {
        let (row, column) = (row as usize, column.min(COLUMNS - 1));
        if self.0[row][column] == u16::MAX {
            self.0.as_flattened_mut().iter_mut().for_each(|cell| *cell = cell.div_ceil(2));
        }
        self.0[row][column] += 1;
    }

    /// Row after row.
    pub fn cells(&self) -> impl Iterator<Item = f64> + Clone {
        self.0.as_flattened().iter().copied().map(f64::from)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matrices {
    /// From the previous capability to this one.
    pub flow: Matrix<{ Capability::COUNT }>,
    /// From the capability by which a resource was reached to the one that it crossed to.
    pub resource_flows: Matrix<{ Capability::COUNT }>,
    pub depth_profile: Matrix<DEPTHS>,
}

const _: () = assert!(size_of::<Matrices>() == 768);

impl Matrices {
    pub fn push(&mut self, previous: Option<Capability>, capability: Capability, depth: u8) {
        if let Some(previous) = previous {
            self.flow.count(previous, capability as usize);
        }
        self.depth_profile.count(capability, depth.into());
    }

    pub fn cross(&mut self, from: Capability, to: Capability) {
        self.resource_flows.count(from, to as usize);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::capability::Capability::*;

    fn capability() -> impl Strategy<Value = Capability> {
        prop::sample::select(
            &[
                Read, Write, Delete, Exec, Send, Listen, Auth, Privilege, Persist, Ipc, Control,
                System,
            ][..],
        )
    }

    proptest! {
        #[test]
        fn below_overflow_every_cell_is_an_exact_count(steps in prop::collection::vec((capability(), any::<u8>()), 0..500)) {
            let mut matrices = Matrices::default();
            let (mut flow, mut depths) = ([[0; 12]; 12], [[0; 8]; 12]);
            for (index, (capability, depth)) in steps.iter().enumerate() {
                let previous = index.checked_sub(1).map(|before| steps[before].0);
                matrices.push(previous, *capability, *depth);
                previous.inspect(|previous| flow[*previous as usize][*capability as usize] += 1);
                depths[*capability as usize][usize::from(*depth).min(7)] += 1;
            }
            prop_assert_eq!((matrices.flow.0, matrices.depth_profile.0), (flow, depths));
            prop_assert_eq!(matrices.resource_flows, Matrix::default());
        }

        #[test]
        fn overflow_halves_one_matrix_and_loses_no_cell(
            cells in prop::collection::vec(prop_oneof![0..3u16, any::<u16>()], 144),
            from in capability(),
            to in capability(),
        ) {
            let mut before = [[0; 12]; 12];
            before.as_flattened_mut().copy_from_slice(&cells);
            before[from as usize][to as usize] = u16::MAX;
            let mut matrices = Matrices { flow: Matrix(before), resource_flows: Matrix(before), ..Matrices::default() };
            matrices.cross(from, to);
            let mut halved = before.map(|row| row.map(|cell| (f64::from(cell) / 2.0).ceil() as u16));
            halved[from as usize][to as usize] = 32_769;
            prop_assert_eq!(matrices.resource_flows.0, halved);
            prop_assert_eq!(matrices.flow.0, before);
        }
    }

    #[test]
    fn a_long_session_keeps_its_proportions_and_its_rare_transitions() {
        let mut matrices = Matrices::default();
        matrices.push(Some(Auth), Send, 1);
        (0..3_000_000).for_each(|step| {
            matrices.push(Some(Read), if step % 4 == 0 { Write } else { Read }, 1);
        });
        let flow = matrices.flow.0;
        assert_eq!(flow[Auth as usize][Send as usize], 1);
        assert!((f64::from(flow[0][0]) / f64::from(flow[0][1]) - 3.0).abs() < 0.01);
    }
}
