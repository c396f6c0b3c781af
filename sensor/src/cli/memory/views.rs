//! Entries, for a terminal.

use std::{cmp::Reverse, collections::BTreeMap};

use sensor_memory::Hit;
use sensor_model::{
    json::name_of,
    memory::{Consolidation, Entry, Stats},
    text::shorten,
};

use super::entries;
use crate::cli::{print, print_line, print_table};

const CONTENT_WIDTH: usize = 160;

fn severity(entry: &Entry) -> String {
    entry.severity.map_or_else(|| "-".into(), name_of)
}

fn day(time: &str) -> &str {
    time.get(..10).unwrap_or(time)
}

pub fn hits(hits: &[Hit]) -> anyhow::Result<()> {
    if hits.is_empty() {
        return print_line("no entries match");
    }
    let row = |Hit { entry, ranks, .. }: &Hit| {
        let layers: Vec<String> =
            ranks.iter().map(|(layer, rank)| format!("{} {rank}", name_of(layer))).collect();
        [
            entry.id.clone(),
            name_of(entry.kind),
            severity(entry),
            shorten(&entry.engagement, 24),
            layers.join(", "),
            shorten(&entry.content, CONTENT_WIDTH),
        ]
    };
    print_table(
        ["ID", "TYPE", "SEVERITY", "ENGAGEMENT", "LAYERS", "CONTENT"],
        hits.iter().map(row).collect(),
    )
}

pub fn entry(entry: &Entry) -> anyhow::Result<()> {
    let state = if entry.archived { ", archived" } else { "" };
    print_line(format_args!(
        "{} {} in {}{state}",
        name_of(entry.kind),
        entry.id,
        entry.engagement
    ))?;
    entry.content.lines().try_for_each(|line| print_line(format_args!("  | {line}")))?;
    let fields = [
        ("severity", entry.severity.map(name_of).unwrap_or_default()),
        ("source", entry.sources().cloned().collect::<Vec<_>>().join(", ")),
        ("targets", entry.targets.join(", ")),
        ("ATT&CK", entry.techniques.join(", ")),
        ("CVEs", entry.cves.join(", ")),
        ("keywords", entry.keywords.join(", ")),
        ("tags", entry.tags.join(", ")),
        ("reference", entry.reference.clone().unwrap_or_default()),
        ("hash", entry.hash.clone().unwrap_or_default()),
        ("seen", format!("{}x, from {} to {}", entry.sightings, entry.created, entry.updated)),
        ("score", format!("{:.3}", entry.score)),
    ];
    fields
        .iter()
        .filter(|field| !field.1.is_empty())
        .try_for_each(|(name, value)| print_line(format_args!("  {name:<9} {value}")))
}

/// The values that most entries have first, each with their number.
fn tally<'a>(values: impl Iterator<Item = &'a String>) -> String {
    let mut counts: BTreeMap<&String, usize> = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|counted| Reverse(counted.1));
    counts.iter().map(|(value, count)| format!("{value} ({count})")).collect::<Vec<_>>().join(", ")
}

pub fn context(engagement: &str, mut all: Vec<Entry>) -> anyhow::Result<()> {
    let first = all.iter().map(|entry| day(&entry.created)).min().unwrap_or_default();
    let last = all.iter().map(|entry| day(&entry.updated)).max().unwrap_or_default();
    print_line(format_args!(
        "{engagement}: {}, from {first} to {last}",
        entries(all.len() as u64)
    ))?;
    let sums = [
        ("targets", tally(all.iter().flat_map(|entry| &entry.targets))),
        ("ATT&CK", tally(all.iter().flat_map(|entry| &entry.techniques))),
        ("CVEs", tally(all.iter().flat_map(|entry| &entry.cves))),
    ];
    sums.iter()
        .filter(|sum| !sum.1.is_empty())
        .try_for_each(|(name, values)| print_line(format_args!("  {name:<8} {values}")))?;
    all.sort_by_key(|entry| (entry.kind, Reverse(entry.severity)));
    for group in all.chunk_by(|left, right| left.kind == right.kind) {
        print("\n")?;
        print_line(
            group.first().map(|entry| name_of(entry.kind).to_uppercase()).unwrap_or_default(),
        )?;
        for entry in group {
            let times = if entry.sightings > 1 {
                format!(" ({}x)", entry.sightings)
            } else {
                String::new()
            };
            print_line(format_args!(
                "  {}  {}  {:<8}  {}{times}",
                entry.id,
                day(&entry.updated),
                severity(entry),
                entry.content
            ))?;
        }
    }
    Ok(())
}

pub fn consolidation(done: &Consolidation) -> anyhow::Result<()> {
    let Consolidation { decayed, reinforced, merged, archived, .. } = done;
    print_line(format_args!(
        "of {}, {reinforced} gained by being read, {merged} merged into others and {archived} archived",
        entries(*decayed)
    ))
}

pub fn stats(stats: &Stats, has_model: bool) -> anyhow::Result<()> {
    let model = if has_model { "" } else { "; there is no model" };
    print_line(format_args!(
        "{}, {} of them embedded, and {} more archived{model}",
        entries(stats.entries),
        stats.embedded,
        stats.archived
    ))?;
    for (title, counts) in [("TYPE", &stats.types), ("ENGAGEMENT", &stats.engagements)]
        .into_iter()
        .filter(|table| !table.1.is_empty())
    {
        print("\n")?;
        print_table(
            [title, "ENTRIES"],
            counts.iter().map(|(name, count)| [name.clone(), count.to_string()]).collect(),
        )?;
    }
    Ok(())
}
