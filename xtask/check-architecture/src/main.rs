//! Checks that dependencies run one way: between crates, and between the modules of each.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use syn::{Item, UseTree, Visibility, visit::Visit};
use xtask::host;

/// Each crate under `crates/`, with those of the workspace that it may use.
const LAYERS: [(&str, &[&str]); 9] = [
    ("model", &["common"]),
    ("core", &["common", "model"]),
    ("host", &["common", "model"]),
    ("capture", &["common", "model", "host"]),
    ("workspace", &["common", "model", "host"]),
    ("store", &["common", "model", "host"]),
    ("export", &["common", "model", "host"]),
    ("memory", &["common", "model", "host", "store"]),
    ("fleet", &["common", "model", "host", "store", "export"]),
];

/// What must lie nowhere beneath a crate.
const BARRED: [(&str, &[&str]); 2] = [
    ("core", &["tokio", "rusqlite", "aya", "nix"]),
    (
        "capture",
        &[
            "rustls",
            "ring",
            "native-tls",
            "openssl",
            "http",
            "ureq",
            "async-nats",
            "libsqlite3-sys",
            "candle-core",
        ],
    ),
];

/// Stands for the items of `lib.rs` itself.
const ROOT: &str = "lib.rs";

type Graph = BTreeMap<String, BTreeSet<String>>;

fn main() -> Result<()> {
    check_modules(&host::root().join("sensor/src"))?;
    for folder in fs::read_dir(host::root().join("crates"))? {
        let folder = folder?;
        check_dependencies(&folder.file_name().to_string_lossy())?;
        check_modules(&folder.path().join("src"))?;
    }
    Ok(())
}

fn check_dependencies(name: &str) -> Result<()> {
    let layer = LAYERS.iter().find(|(layer, _)| *layer == name);
    let (_, allowed) = layer.with_context(|| format!("add crates/{name} to LAYERS in xtask"))?;
    let barred = BARRED.iter().filter(|(layer, _)| *layer == name).flat_map(|(_, barred)| *barred);
    let barred: Vec<&str> = barred.copied().collect();
    let mut tree = host::cargo();
    tree.args([
        "tree",
        "--locked",
        "--all-features",
        "--edges",
        "normal",
        "--prefix",
        "none",
        "--package",
    ]);
    let listing = host::output(tree.arg(format!("sensor-{name}")))?;
    for used in listing.lines().skip(1).filter_map(|line| line.split(' ').next()) {
        let points_up = used.strip_prefix("sensor-").is_some_and(|used| !allowed.contains(&used));
        ensure!(!points_up && !barred.contains(&used), "sensor-{name} must not depend on {used}");
    }
    Ok(())
}

/// A module stands with all that is nested in it.
fn check_modules(source: &Path) -> Result<()> {
    let root = parse(&source.join(ROOT))?;
    // Which module each name at the crate's root comes from.
    let mut owners = BTreeMap::new();
    let mut root_uses = Paths::default();
    for item in &root.items {
        match item {
            Item::Mod(module) => {
                owners.insert(module.ident.to_string(), module.ident.to_string());
            }
            Item::Use(import) => {
                for path in flatten(&import.tree) {
                    let is_local =
                        path.first().is_some_and(|first| first == "self" || first == "crate");
                    let path = &path[usize::from(is_local)..];
                    owners.extend(path.last().cloned().zip(path.first().cloned()));
                    if matches!(import.vis, Visibility::Inherited) {
                        root_uses.0.push(path.to_vec());
                    }
                }
            }
            item => root_uses.visit_item(item),
        }
    }
    let owner = |name: &String| owners.get(name).map_or(ROOT.to_owned(), String::clone);
    let from_root = root_uses.0.iter().filter_map(|path| {
        owners
            .get(path.iter().find(|segment| !matches!(segment.as_str(), "self" | "crate"))?)
            .cloned()
    });
    let mut graph = Graph::from([(ROOT.to_owned(), from_root.collect())]);
    for entry in fs::read_dir(source)? {
        let path = entry?.path();
        let module = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if owners.get(&module) == Some(&module) {
            graph.entry(module).or_default().extend(names_from_root(&path, 1)?.iter().map(owner));
        }
    }
    if let Some(cycle) = find_cycle(&graph) {
        bail!("the modules in {} form a cycle: {}", source.display(), cycle.join(" -> "));
    }
    Ok(())
}

/// The names at the crate's root that a file or a folder uses. It lies `depth` modules down.
fn names_from_root(path: &Path, depth: usize) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            let child = entry?.path();
            names.extend(names_from_root(&child, depth + usize::from(!child.ends_with("mod.rs")))?);
        }
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let mut paths = Paths::default();
        paths.visit_file(&parse(path)?);
        names.extend(paths.0.into_iter().filter_map(|path| {
            let climbs = path.iter().take_while(|segment| *segment == "super").count();
            let start =
                if path.first()? == "crate" { 1 } else { (climbs == depth).then_some(depth)? };
            path.get(start).cloned()
        }));
    }
    Ok(names)
}

fn parse(file: &Path) -> Result<syn::File> {
    syn::parse_file(&fs::read_to_string(file)?).with_context(|| file.display().to_string())
}

/// The paths in imports and in code, outside tests and the arguments of macros.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Visit<'_> for Paths {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            syn::visit::visit_item_mod(self, module);
        }
    }

    fn visit_use_tree(&mut self, tree: &UseTree) {
        self.0.extend(flatten(tree));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

fn flatten(tree: &UseTree) -> Vec<Vec<String>> {
    match tree {
        UseTree::Path(path) => {
            let prefixed = |rest: Vec<String>| {
                let rest = rest.into_iter().filter(|segment| segment != "self");
                [path.ident.to_string()].into_iter().chain(rest).collect()
            };
            flatten(&path.tree).into_iter().map(prefixed).collect()
        }
        UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        UseTree::Rename(rename) => vec![vec![rename.ident.to_string()]],
        UseTree::Glob(_) => vec![Vec::new()],
        UseTree::Group(group) => group.items.iter().flat_map(flatten).collect(),
    }
}

/// One of the shortest.
fn find_cycle(graph: &Graph) -> Option<Vec<&str>> {
    let mut walks: Vec<Vec<&str>> = graph.keys().map(|module| vec![module.as_str()]).collect();
    let mut seen = BTreeSet::new();
    while !walks.is_empty() {
        for walk in std::mem::take(&mut walks) {
            let (first, last) = (*walk.first()?, *walk.last()?);
            for next in graph.get(last).into_iter().flatten().filter(|next| *next != last) {
                let longer = [&walk[..], &[next]].concat();
                if next == first {
                    return Some(longer);
                }
                walks.extend(seen.insert((first, next)).then_some(longer));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_is_found_through_any_way_of_naming_a_module() {
        let source = host::fresh_folder("tmp/architecture").unwrap();
        fs::create_dir(source.join("b")).unwrap();
        fs::write(source.join(ROOT), "mod a; mod b; pub use self::a::A; struct Own(A);").unwrap();
        fs::write(source.join("a.rs"), "use crate::{b::B, a};").unwrap();
        for (nested, cycle) in [
            ("use super::B;", None),
            ("use crate::a::A;", Some("a -> b -> a")),
            ("fn f(_: super::super::A) {}", Some("a -> b -> a")),
            ("mod inline { use crate::A; }", Some("a -> b -> a")),
            ("use crate::Own;", Some("a -> b -> lib.rs -> a")),
        ] {
            fs::write(source.join("b/nested.rs"), nested).unwrap();
            let error = check_modules(&source).err().map(|error| error.to_string());
            assert_eq!(error.as_deref().and_then(|text| text.rsplit(": ").next()), cycle);
        }
    }

    #[test]
    fn a_crate_that_has_no_layer_is_refused() {
        assert!(check_dependencies("new").unwrap_err().to_string().contains("LAYERS"));
    }
}
