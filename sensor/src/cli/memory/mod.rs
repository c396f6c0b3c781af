//! `agent-sensor memory`.

mod arguments;
mod exchange;
mod fetch;
mod views;

use std::path::Path;

use anyhow::{Context, ensure};
use sensor_host::{console, progress::Progress};
use sensor_memory::{Memory, credentials, model};
use sensor_model::{
    config::expand_home,
    json,
    memory::{Entry, Kind, Query},
    text::counted,
};
use sensor_store::Store;

pub use self::arguments::Options;
use self::arguments::{Addition, Command, ModelCommand, Search};
use super::{print, print_line};
use crate::{control::ask_permission, engine::seeds::read_bytes};

/// A search embeds so many waiting entries first, and leaves the rest to `embed` or the timer.
const CATCH_UP: u64 = 512;
const SECRET_BYTES: u64 = 1 << 20;

pub fn execute(options: Options) -> anyhow::Result<()> {
    let folder = options.state.folder()?;
    let (is_named, model) = (
        options.model.is_some(),
        options.model.as_deref().map_or_else(|| folder.join(model::FOLDER), expand_home),
    );
    let model = ModelFolder { path: &model, is_named };
    let existing = || anyhow::Ok(Memory::on(Store::open_existing(&folder)?));
    let writable = || ask_permission(&folder).and_then(|()| Ok(Memory::on(Store::open(&folder)?)));
    match options.command {
        Command::Add(addition) => add(writable()?, *addition, &model, options.json),
        Command::Search(search) => find(existing()?, search, &model, options.json),
        Command::Remove { id } => {
            let mut memory = writable()?;
            let entry = get(&mut memory, &id)?;
            memory.remove(&entry.id)?;
            print_line(format_args!("erased {}", entry.id))
        }
        Command::Show { id } => {
            let entry = get(&mut existing()?, &id)?;
            if options.json { print(json::to_line(&entry)) } else { views::entry(&entry) }
        }
        Command::Context { name, engagement } => {
            let name = name.or(engagement).unwrap_or_default();
            let entries = existing()?.context(&name)?;
            ensure!(
                !entries.is_empty(),
                "the engagement `{name}` has no entries. `agent-sensor memory stats` lists those that have"
            );
            if options.json {
                entries.iter().try_for_each(|entry| print(json::to_line(entry)))
            } else {
                views::context(&name, entries)
            }
        }
        Command::Consolidate => {
            let mut memory = writable()?;
            let done = memory.consolidate()?;
            if options.json { print(json::to_line(&done)) } else { views::consolidation(&done) }?;
            if model.load_into(&mut memory)? {
                embed(&mut memory, u64::MAX).map(drop)
            } else {
                Ok(())
            }
        }
        Command::Embed => {
            let mut memory = existing()?;
            memory.load_model(model.path)?;
            print_line(format_args!("embedded {}", entries(embed(&mut memory, u64::MAX)?)))
        }
        Command::Stats => {
            let stats = existing()?.stats()?;
            if options.json {
                print(json::to_line(&stats))
            } else {
                views::stats(&stats, model::is_in(model.path))
            }
        }
        Command::Export { engagement, output } => {
            exchange::export(&existing()?, engagement.as_deref(), output.as_deref())
        }
        Command::Import { file } => exchange::import(writable()?, &file),
        Command::Model(ModelCommand::Fetch { from }) => {
            let has_fetched =
                fetch::fetch(model.path, from.as_deref().map(expand_home).as_deref())?;
            print_line(format_args!(
                "the model is {} in {}",
                if has_fetched { "now" } else { "already" },
                model.path.display()
            ))
        }
    }
}

fn get(memory: &mut Memory, id: &str) -> anyhow::Result<Entry> {
    memory.get(id)?.with_context(|| {
        format!("no entry has the id `{id}`. `agent-sensor memory search` shows the ids")
    })
}

fn entries(count: u64) -> String {
    counted(count, "entry").replace("entrys", "entries")
}

struct ModelFolder<'a> {
    path: &'a Path,
    is_named: bool,
}

impl ModelFolder<'_> {
    /// Returns whether there is one. A folder that was named must hold it; a damaged one of the
    /// state's own stops no other work.
    fn load_into(&self, memory: &mut Memory) -> anyhow::Result<bool> {
        match (self.is_named || model::is_in(self.path)).then(|| memory.load_model(self.path)) {
            Some(Err(error)) if self.is_named => Err(error.into()),
            Some(Err(error)) => {
                console::say(error);
                Ok(false)
            }
            loaded => Ok(loaded.is_some()),
        }
    }
}

fn embed(memory: &mut Memory, limit: u64) -> anyhow::Result<u64> {
    let (mut progress, mut done) =
        (Progress::new("embedding", limit.min(memory.store.count_unembedded()?.into())), 0);
    while done < limit {
        let count = memory.embed_some()? as u64;
        if count == 0 {
            break;
        }
        progress.advance(count);
        done += count;
    }
    Ok(done)
}

fn add(
    mut memory: Memory,
    given: Addition,
    model: &ModelFolder,
    as_json: bool,
) -> anyhow::Result<()> {
    let is_credential = given.kind == Kind::Credential;
    ensure!(
        is_credential || (given.reference.is_none() && given.secret_file.is_none()),
        "only a credential has a reference or a secret. Add --type credential"
    );
    let mut entry = Entry::new(
        given.kind,
        given.engagement.or(given.agent).unwrap_or_else(|| "general".into()),
        given.text,
    );
    (entry.source, entry.severity, entry.reference) =
        (given.source, given.severity, given.reference);
    (entry.targets, entry.techniques, entry.cves) = (given.targets, given.techniques, given.cves);
    (entry.keywords, entry.tags) = (given.keywords, given.tags);
    if let Some(file) = given.secret_file {
        let secret = read_bytes(&file, SECRET_BYTES)
            .with_context(|| format!("cannot read the secret in {}", file.display()))?;
        ensure!(
            !secret.trim_ascii().is_empty(),
            "{} is empty. Name the file that holds the secret",
            file.display()
        );
        credentials::seal(&mut entry, secret.trim_ascii(), &memory.key()?);
    }
    model.load_into(&mut memory)?;
    let (has_targets, typed) =
        (!entry.targets.is_empty(), entry.content.matches(sensor_model::text::REDACTED).count());
    let entry = memory.add(entry)?;
    if entry.content.matches(sensor_model::text::REDACTED).count() > typed {
        console::say(format_args!("what may be a secret was left out: {}", entry.content));
    }
    if !has_targets && !entry.targets.is_empty() {
        console::say(format_args!(
            "these now raise risk: {}. If not all should, remove the entry and give --target",
            entry.targets.join(", ")
        ));
    }
    if entry.kind == Kind::Ioc && entry.targets.is_empty() {
        console::say(
            "this IOC names no address, host or program, and so raises no risk. Give one with --target",
        );
    }
    if as_json { print(json::to_line(&entry)) } else { print_line(&entry.id) }
}

fn find(
    mut memory: Memory,
    search: Search,
    model: &ModelFolder,
    as_json: bool,
) -> anyhow::Result<()> {
    let Search { text, engagement, kind, severity, technique, limit } = search;
    let mut query = Query::new(text);
    (query.engagement, query.kind, query.severity) = (engagement, kind, severity);
    (query.technique, query.limit) = (technique, limit);
    query.check()?;
    if arguments::looks_like_option(&query.text) {
        console::say(format_args!("there is no option {}, so that is the query", query.text));
    }
    if query.text.trim().is_empty() {
        // The filters need no model.
    } else if model.load_into(&mut memory)? {
        embed(&mut memory, CATCH_UP)?;
        let waiting = memory.store.count_unembedded()?;
        if waiting > 0 {
            console::say(format_args!(
                "the semantic layer lacks {}. Run `agent-sensor memory embed`",
                entries(waiting.into())
            ));
        }
    } else {
        console::say(
            "with no model there is no semantic layer, so only the lexical and the symbolic are asked. `agent-sensor memory model fetch` gets it",
        );
    }
    let hits = memory.search(&query)?;
    if as_json {
        hits.iter().try_for_each(|hit| print(json::to_line(hit)))
    } else {
        views::hits(&hits)
    }
}
