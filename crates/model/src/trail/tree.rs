//! Processes as a tree.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// The process that it stands beneath.
    pub parent: Option<u32>,
    pub command: String,
}

/// A process's place in the listing of a tree.
pub struct Place {
    /// Into the processes that were given.
    pub index: usize,
    /// The lines that lead to it, such as `│  └─ `.
    pub branches: String,
}

/// A deeper process is drawn at this level.
const LEVEL_LIMIT: usize = 24;

/// For each process, the index of its parent: the latest before it with that id. The same id may
/// come again, after another exec or for another process.
pub fn parents(processes: &[Process]) -> Vec<Option<usize>> {
    let mut latest = HashMap::new();
    let find = |(index, process): (usize, &Process)| {
        let parent = process.parent.and_then(|pid| latest.get(&pid).copied());
        latest.insert(process.pid, index);
        parent
    };
    processes.iter().enumerate().map(find).collect()
}

/// Depth first, with the processes that `is_shown` takes. Parents must come before their children.
pub fn arrange(processes: &[Process], is_shown: impl Fn(usize) -> bool) -> Vec<Place> {
    let (mut children, mut roots) = (vec![Vec::new(); processes.len()], Vec::new());
    for (index, parent) in
        parents(processes).into_iter().enumerate().filter(|child| is_shown(child.0))
    {
        parent
            .filter(|parent| is_shown(*parent))
            .map_or(&mut roots, |parent| &mut children[parent])
            .push(index);
    }
    let mut places = Vec::new();
    let mut waiting: Vec<_> =
        roots.into_iter().rev().map(|root| (root, 0, String::new(), true)).collect();
    while let Some((index, level, above, is_last)) = waiting.pop() {
        let (own, beneath) = match (level, is_last) {
            (0, _) => ("", ""),
            (_, true) => ("└─ ", "   "),
            (_, false) => ("├─ ", "│  "),
        };
        places.push(Place { index, branches: format!("{above}{own}") });
        let above = if level < LEVEL_LIMIT { above + beneath } else { above };
        let next = children[index].iter().rev().enumerate();
        waiting.extend(
            next.map(|(rank, child)| {
                (*child, LEVEL_LIMIT.min(level + 1), above.clone(), rank == 0)
            }),
        );
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_stands_beneath_the_latest_program_of_its_parent() {
        let listed =
            [(1, None), (2, Some(1)), (2, Some(2)), (3, Some(1)), (4, Some(2)), (5, Some(9))];
        let processes = listed.map(|(pid, parent)| Process { pid, parent, command: String::new() });
        let places = arrange(&processes, |_| true);
        let lines: Vec<_> =
            places.iter().map(|place| format!("{}{}", place.branches, place.index)).collect();
        assert_eq!(lines, ["0", "├─ 1", "│  └─ 2", "│     └─ 4", "└─ 3", "5"]);
    }
}
