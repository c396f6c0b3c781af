//! Finding the rule that a command breaks, given what its session has made.

use crate::{
    checkout::{Push, Target},
    commands::{Command, CommandPattern, Operand},
    config::{CommandRule, Config, ListRule},
    recent::Recent,
};

const MADE_LIMIT: usize = 1024;
const NAME_LIMIT: usize = 255;

/// What a command's arguments do not tell.
#[derive(Clone, Copy, Default)]
pub struct CommandContext<'a> {
    /// The script that feeds its standard input, if any.
    pub input: Option<&'a str>,
    /// The branch that is checked out, and the one that the session began on.
    pub branch: Option<&'a str>,
    pub first_branch: Option<&'a str>,
    /// It pushes from a repository that the session has made, and to no host. Test suites do that.
    pub is_scratch_push: bool,
}

pub struct CommandMatcher {
    /// The things that the session has made: a rule's id, and a name.
    made: Recent<(String, String)>,
}

impl CommandMatcher {
    pub fn new() -> Self {
        Self { made: Recent::new(MADE_LIMIT) }
    }

    /// Also notes what the command makes.
    pub fn check<'r>(
        &mut self,
        rules: &'r [CommandRule],
        command: Command,
        context: CommandContext,
        config: &Config,
    ) -> Option<&'r CommandRule> {
        let mut broken = None;
        for command in command.with_wrapped(config) {
            let is_for_it = |rule: &&CommandRule| {
                rule.command
                    .iter()
                    .chain(&rule.made_by)
                    .any(|pattern| pattern.is_for(&command.program))
            };
            for rule in rules.iter().filter(is_for_it) {
                let is_given = |option: &String| command.arguments().has(option);
                if command.is_any_of(&rule.except)
                    || config.programs.harmless_options.texts().iter().any(is_given)
                {
                    continue;
                }
                if broken.is_none() && self.breaks(rule, &command, context) {
                    broken = Some(rule);
                }
                self.note_made(rule, &command, context);
            }
        }
        broken
    }

    fn note_made(&mut self, rule: &CommandRule, command: &Command, context: CommandContext) {
        let named = rule.made_by.iter().filter_map(|pattern| name_made(pattern, command));
        let in_text = rule.made_by_text.iter().flat_map(|expression| {
            texts(command, context).flat_map(|text| expression.extract_all(text))
        });
        let push = Push::of(command.arguments()).filter(|_| !rule.shared_branches.is_empty());
        for name in named.chain(in_text).chain(push.iter().flat_map(Push::renamed)) {
            if name.len() <= NAME_LIMIT {
                self.made.insert((rule.id.clone(), name.to_owned()), ());
            }
        }
    }

    fn is_own(&self, rule: &CommandRule, name: &str) -> bool {
        // A bucket's objects belong to whoever has made the bucket.
        let bucket = name.match_indices('/').nth(2).filter(|_| name.contains("://"));
        let name = bucket.map_or(name, |(end, _)| &name[..end]);
        self.made.contains(&(rule.id.clone(), name.to_owned()))
            || rule.disposable.iter().any(|words| words.matches(name))
    }

    fn breaks(&self, rule: &CommandRule, command: &Command, context: CommandContext) -> bool {
        let Some(operands) =
            rule.command.iter().find_map(|pattern| pattern.further_operands(command))
        else {
            return false;
        };
        if !rule.shared_branches.is_empty() {
            return Push::of(command.arguments())
                .is_some_and(|push| self.harms_shared(rule, &push, context));
        }
        if let Some(expression) = &rule.text {
            return texts(command, context).any(|text| {
                let made = rule.made_by_text.iter().flat_map(|made| made.extract_all(text));
                let made: Vec<&str> = made.collect();
                // Both are parts of the one text, so their addresses give their order.
                let is_made_before = |name: &str| {
                    made.iter().any(|made| *made == name && made.as_ptr() < name.as_ptr())
                };
                let mut names = expression.extract_all(text);
                names.any(|name| !self.is_own(rule, name) && !is_made_before(name))
            });
        }
        let is_own = |operand: &Operand| self.is_own(rule, operand.text);
        let mut plain = operands.iter().filter(|operand| !operand.may_be_value).peekable();
        // Where each operand may be an option's value, any of them may be the name.
        if plain.peek().is_some() { !plain.all(is_own) } else { !operands.iter().any(is_own) }
    }

    fn harms_shared(&self, rule: &CommandRule, push: &Push, context: CommandContext) -> bool {
        let CommandContext { branch, first_branch, is_scratch_push, .. } = context;
        let is_shared = |name: &str| {
            let is_worked_on =
                first_branch == Some(name) || (branch == Some(name) && push.has_lease());
            rule.shared_branches.iter().any(|words| words.matches(name))
                || !(is_worked_on || self.is_own(rule, name))
        };
        !is_scratch_push
            && push.destroyed().iter().any(|target| match target {
                Target::Named(name) => is_shared(name),
                Target::Current => branch.is_none_or(is_shared),
                Target::All => true,
            })
    }
}

/// The value of the pattern's own option, as in `git checkout -b NAME`, or else the first operand.
fn name_made<'a>(pattern: &CommandPattern, command: &'a Command) -> Option<&'a str> {
    let operands = pattern.further_operands(command)?;
    let first = operands.iter().find(|operand| !operand.may_be_value).or(operands.first());
    let name = pattern.option_value(command).or(first.map(|operand| operand.text))?;
    // `git checkout -b team origin/team` makes only a copy of someone else's branch.
    let is_original = |other: &Operand| {
        other
            .text
            .strip_suffix(name)
            .is_some_and(|start| start.ends_with('/') && !start.starts_with(['.', '/']))
    };
    (!operands.iter().any(is_original)).then_some(name)
}

fn texts<'a>(command: &'a Command, context: CommandContext<'a>) -> impl Iterator<Item = &'a str> {
    command.arguments().0.iter().map(String::as_str).chain(context.input)
}

impl ListRule {
    pub fn has_command(&self, command: &Command, input: Option<&str>) -> bool {
        let context = CommandContext { input, ..CommandContext::default() };
        command.is_any_of(&self.command)
            && !command.is_any_of(&self.except)
            && (self.text.as_ref()).is_none_or(|expression| {
                texts(command, context).any(|text| expression.matches(text))
            })
    }
}

/// Runs each rule on its examples, as scripts of a session on the branch `main`. Returns how many there are.
pub fn check_examples(config: &Config) -> Result<usize, String> {
    let mut count = 0;
    let mut check = |name: &str, lists: [&Vec<String>; 2], matches: &dyn Fn(&str) -> bool| {
        let [examples, counterexamples] = lists;
        count += examples.len() + counterexamples.len();
        if let Some(example) = examples.iter().find(|example| !matches(example)) {
            return Err(format!(
                "{name} does not match its example `{example}`; change its `command`, or the example"
            ));
        }
        match counterexamples.iter().find(|example| matches(example)) {
            Some(example) => Err(format!(
                "{name} matches its counterexample `{example}`; narrow its `command`, or add an `except`"
            )),
            None => Ok(()),
        }
    };
    fn input_of(script: &str) -> Option<&str> {
        script.contains(['|', '<']).then_some(script)
    }
    for rule in &config.commands {
        check(
            &format!("the rule `{}`", rule.id),
            [&rule.examples, &rule.counterexamples],
            &|script| {
                let (mut matcher, branch) = (CommandMatcher::new(), Some("main"));
                let context = CommandContext {
                    input: input_of(script),
                    branch,
                    first_branch: branch,
                    is_scratch_push: false,
                };
                Command::of_example(script, config).into_iter().any(|command| {
                    matcher.check(std::slice::from_ref(rule), command, context, config).is_some()
                })
            },
        )?;
    }
    for rule in config.allow.iter().chain(&config.deny) {
        let name =
            rule.id.as_ref().map_or("a rule with no `id`".into(), |id| format!("the rule `{id}`"));
        check(&name, [&rule.examples, &rule.counterexamples], &|script| {
            let mut commands = Command::of_example(script, config)
                .into_iter()
                .flat_map(|command| command.with_wrapped(config));
            commands.any(|command| rule.has_command(&command, input_of(script)))
        })?;
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Sources;

    #[test]
    fn each_shipped_rule_has_examples_of_both_sorts_and_passes_them() {
        let config = Sources::default().config().unwrap();
        assert!(check_examples(&config).unwrap() > 100);
        assert!(
            config
                .commands
                .iter()
                .all(|rule| !rule.examples.is_empty() && !rule.counterexamples.is_empty())
        );
    }
}
