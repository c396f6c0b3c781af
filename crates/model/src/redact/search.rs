//! Following arguments into the scripts and the code that they hold, at every depth of quoting.

use std::ops::Range;

use super::{RecentSecrets, Redactor};
use crate::{
    path,
    shell::{self, Command, Word},
};

/// Text that lies deeper, or comes once the budget is spent, is hidden whole.
const DEPTH_LIMIT: usize = 12;
/// How many bytes may be looked at for one exec, over all depths.
const BUDGET: usize = 256 << 10;
const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "mksh", "ash", "fish"];
/// Their arguments are patterns, and say nothing of their input.
const FILTERS: [&str; 4] = ["grep", "rg", "sed", "awk"];
const PRINTERS: [&str; 3] = ["echo", "printf", "yes"];

/// Places in some text.
type Places = Vec<Range<usize>>;

pub struct Search<'a> {
    redactor: &'a Redactor,
    recent: &'a mut RecentSecrets,
    depth: usize,
    budget: usize,
}

impl<'a> Search<'a> {
    pub fn new(redactor: &'a Redactor, recent: &'a mut RecentSecrets) -> Self {
        Self { redactor, recent, depth: 0, budget: BUDGET }
    }

    /// The secrets in a command's words, as places in the text that the words come from. With
    /// `is_cut`, the last word lacks its end.
    pub fn words(&mut self, words: &[Word], is_cut: bool) -> Places {
        let scripts = script_positions(words);
        let (joined, starts) = join(words, &scripts);
        let mut within = vec![Places::new(); words.len()];
        for place in
            self.redactor.matcher.find(&joined).into_iter().chain(self.recent.find(&joined))
        {
            for (index, (word, start)) in words.iter().zip(&starts).enumerate() {
                let end = place.end.saturating_sub(*start).min(word.value.len());
                let part = place.start.saturating_sub(*start)..end;
                if !part.is_empty() && !self.is_reference(word, &part) {
                    self.recent.note(word.value.get(part.clone()).unwrap_or_default(), false);
                    within[index].push(part);
                }
            }
        }
        let mut found = Places::new();
        for (index, (word, mut parts)) in words.iter().zip(within).enumerate() {
            let is_cut = is_cut && index + 1 == words.len();
            parts.extend(self.inside(word, scripts.contains(&index), is_cut));
            found.extend(parts.into_iter().flat_map(|part| word.sources_of(part)));
        }
        found
    }

    /// Whether this part of a word is only `$NAME` or `$(cat FILE)`.
    fn is_reference(&self, word: &Word, part: &Range<usize>) -> bool {
        let groups = self.redactor.reference.captures(&word.value.as_bytes()[part.clone()]);
        let reference = groups.and_then(|groups| groups.get(1));
        reference.is_some_and(|reference| word.expands_at(part.start + reference.start()))
    }

    /// The secrets in the commands that a word holds, as places in its value.
    fn inside(&mut self, word: &Word, is_script: bool, is_cut: bool) -> Places {
        if is_script {
            return self.descend(&word.value, |search| search.script(&word.value, is_cut));
        }
        let mut found = Places::new();
        for place in &word.substitutions {
            let start =
                place.start + if word.value[place.clone()].starts_with('`') { 1 } else { 2 };
            let body = word.value.get(start..place.end - 1).unwrap_or_default();
            found.extend(shifted(self.descend(body, |search| search.script(body, false)), start));
        }
        let text = without_substitutions(word);
        if text
            .contains(|character: char| character.is_whitespace() || "\"'`|;".contains(character))
        {
            found.extend(self.descend(&text, |search| search.text(&text)));
        }
        // The sign of a secret may be in the missing part, so a cut word is treated as a cut script.
        if is_cut && text.contains(char::is_whitespace) {
            found.extend(self.descend(&word.value, |search| search.script(&word.value, true)));
        } else if is_cut {
            found.push(0..text.len());
        }
        found.retain(|place| !place.is_empty());
        found
    }

    fn descend(&mut self, text: &str, search: impl FnOnce(&mut Self) -> Places) -> Places {
        let Some(budget) = self.budget.checked_sub(text.len()).filter(|_| self.depth < DEPTH_LIMIT)
        else {
            return std::iter::once(0..text.len()).collect();
        };
        (self.budget, self.depth) = (budget, self.depth + 1);
        let found = search(self);
        self.depth -= 1;
        found
    }

    /// Text that a shell is to run.
    fn script(&mut self, script: &str, is_cut: bool) -> Places {
        let parsed = if is_cut { shell::parse_cut(script) } else { shell::parse(script) };
        match parsed {
            Some(commands) => self.commands(script, &commands, is_cut),
            None => self.unparsed_script(script, is_cut),
        }
    }

    /// Keeps the lines that parse alone, and one word of any other. A line that may open a string
    /// or a here-document is the last of which anything is kept.
    fn unparsed_script(&mut self, script: &str, is_cut: bool) -> Places {
        let (mut found, mut start) = (Places::new(), 0);
        for line in script.split('\n') {
            let end = start + line.len();
            let document = self.redactor.here_document.captures(line.as_bytes());
            let ending = document
                .as_ref()
                .map(|groups| format!("\n{}", String::from_utf8_lossy(&groups[1])));
            let is_whole = !(line.ends_with('\\') || is_cut && end == script.len());
            let parsed = shell::parse_with(line, &ending.unwrap_or_default()).filter(|_| is_whole);
            let is_last = match parsed {
                Some(commands) => {
                    found.extend(shifted(self.commands(line, &commands, false), start));
                    document.is_some()
                }
                None => {
                    let is_plain = |character: char| {
                        character.is_ascii_alphabetic() || "_./{}()".contains(character)
                    };
                    let rest = line.trim_start().trim_start_matches(is_plain).trim_start();
                    found.push(end - rest.len()..end);
                    rest.contains(['\'', '"', '`', '\\', '<', '|'])
                }
            };
            if is_last {
                found.push((end + 1).min(script.len())..script.len());
                break;
            }
            start = end + 1;
        }
        found.retain(|place| !place.is_empty());
        found
    }

    /// Text that may be a command, code in another language, or prose.
    fn text(&mut self, text: &str) -> Places {
        // One word that unquotes to itself would be looked into for ever.
        let is_itself = |commands: &Vec<Command>| {
            commands.iter().flat_map(|command| &command.words).any(|word| word.value == text)
        };
        let parsed = shell::parse(text).filter(|commands| !is_itself(commands));
        // A call in another language can pass for a subshell.
        let may_be_code = parsed.is_none() || text.contains('(');
        let mut found = if may_be_code { self.loose_words(text) } else { Places::new() };
        found.extend(parsed.iter().flat_map(|commands| self.commands(text, commands, false)));
        found
    }

    /// Takes each line's strings and bare words for a command, as in `run(["mysql", "-pX"])`.
    fn loose_words(&mut self, text: &str) -> Places {
        let tokens = self.redactor.loose_word.find_iter(text.as_bytes());
        let tokens =
            tokens.filter(|token| token.len() < text.len() || text.starts_with(['"', '\'']));
        let words: Vec<Word> =
            tokens.map(|token| Word::unquoted(text, token.range(), &[])).collect();
        words.split(|word| word.value == "\n").flat_map(|line| self.words(line, false)).collect()
    }

    fn commands(&mut self, script: &str, commands: &[Command], is_cut: bool) -> Places {
        let mut found = Places::new();
        let reaches_end = |word: &Word| is_cut && word.source.end == script.len();
        for pipeline in commands.chunk_by(|left, right| left.pipeline == right.pipeline) {
            // The command that reads it may be in the missing part.
            let is_cut_off = is_cut
                && commands.last().is_some_and(|command| command.pipeline == pipeline[0].pipeline);
            let takes_secret =
                is_cut_off || pipeline.iter().any(|command| self.takes_secret(command));
            for command in pipeline {
                found.extend(
                    self.words(&command.words, command.words.last().is_some_and(reaches_end)),
                );
                for word in command.input.iter().chain(&command.output) {
                    found.extend(self.words(std::slice::from_ref(word), reaches_end(word)));
                }
                for word in
                    printed_words(command).iter().chain(&command.input).filter(|_| takes_secret)
                {
                    found.extend(self.hide(word));
                }
            }
        }
        for place in found.iter().filter(|place| is_expanded_later(script, place.start)) {
            self.recent.note(script.get(place.clone()).unwrap_or_default(), true);
        }
        // Comments, tests, a loop's list: whatever no command's words cover.
        for gap in gaps(script, commands) {
            let text = script.get(gap.clone()).unwrap_or_default();
            if text.contains(char::is_alphanumeric) {
                let mut within = self.redactor.matcher.find(text.as_bytes());
                within.extend(self.descend(text, |search| search.loose_words(text)));
                found.extend(shifted(within, gap.start));
            }
        }
        found
    }

    fn hide(&mut self, word: &Word) -> Places {
        let whole = 0..word.value.trim_end_matches('\n').len();
        if whole.is_empty() || self.is_reference(word, &whole) {
            return Places::new();
        }
        self.recent.note(&word.value[whole.clone()], false);
        word.sources_of(whole)
    }

    /// Whether it reads a secret from its input, or writes its input to a secret's file.
    fn takes_secret(&self, command: &Command) -> bool {
        let Redactor { reads_a_secret, secret_file, .. } = self.redactor;
        let is_tee = command.words.iter().any(|word| word.value == "tee");
        let mut files = command.output.iter().chain(command.words.iter().filter(|_| is_tee));
        files.any(|file| secret_file.is_match(file.value.as_bytes()))
            || (printed_words(command).is_empty()
                && !command
                    .words
                    .first()
                    .is_some_and(|program| FILTERS.contains(&program.value.as_str()))
                && reads_a_secret.is_match(&join(&command.words, &[]).0))
    }
}

/// Whether the value that starts here is a variable's default, or that of one which the script uses.
fn is_expanded_later(script: &str, start: usize) -> bool {
    let before = script.get(..start).unwrap_or_default().trim_end_matches(['\'', '"']);
    let is_in_name = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let name = before
        .strip_suffix('=')
        .and_then(|assignment| assignment.rsplit(|character| !is_in_name(character)).next());
    let is_used = |name: &str| {
        !name.is_empty() && ["$", "${"].iter().any(|sign| script.contains(&[sign, name].concat()))
    };
    before.ends_with(":-") || name.is_some_and(is_used)
}

/// The arguments of `echo` and its like.
fn printed_words(command: &Command) -> &[Word] {
    match command.words.split_first() {
        Some((program, rest)) if PRINTERS.contains(&path::file_name(&program.value)) => {
            let options = rest.iter().take_while(|word| matches!(&*word.value, "-n" | "-e" | "%s"));
            &rest[options.count()..]
        }
        _ => &[],
    }
}

/// Which of these words a shell will run as scripts.
fn script_positions(words: &[Word]) -> Vec<usize> {
    let values: Vec<&str> = words.iter().map(|word| word.value.as_str()).collect();
    let script_after = |index: usize| match path::file_name(values[index]) {
        "eval" => (index + 2 == values.len()).then_some(index + 1),
        name if SHELLS.contains(&name) => Some(index + shell::inline_script(&values[index..])?),
        _ => None,
    };
    (0..values.len()).filter_map(script_after).collect()
}

/// The words with a NUL before and after each, and where each starts. Scripts and substitutions
/// are searched by themselves, and are blanked out.
fn join(words: &[Word], scripts: &[usize]) -> (Vec<u8>, Vec<usize>) {
    let (mut joined, mut starts) = (vec![0], Vec::new());
    for (index, word) in words.iter().enumerate() {
        starts.push(joined.len());
        if scripts.contains(&index) {
            joined.resize(joined.len() + word.value.len(), b'?');
        } else {
            joined.extend(without_substitutions(word).bytes());
        }
        joined.push(0);
    }
    (joined, starts)
}

/// Of the same length as the word's value.
fn without_substitutions(word: &Word) -> String {
    let mut text = word.value.clone();
    for place in &word.substitutions {
        text.replace_range(place.clone(), &"?".repeat(place.len()));
    }
    text
}

fn gaps(script: &str, commands: &[Command]) -> Places {
    let words = commands
        .iter()
        .flat_map(|command| command.words.iter().chain(&command.input).chain(&command.output));
    let mut covered: Places = words.map(|word| word.source.clone()).collect();
    covered.sort_by_key(|place| place.start);
    covered.push(script.len()..script.len());
    let gap_before = |end: &mut usize, place: &Range<usize>| {
        Some(std::mem::replace(end, place.end.max(*end))..place.start)
    };
    covered.iter().scan(0, gap_before).filter(|gap| !gap.is_empty()).collect()
}

fn shifted(places: Places, offset: usize) -> impl Iterator<Item = Range<usize>> {
    places.into_iter().map(move |place| place.start + offset..place.end + offset)
}
