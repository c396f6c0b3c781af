//! Finding the rule that a command breaks, given what its session has made.

use super::{Command, arguments::Operand};
use crate::{
    checkout::{Push, Target},
    config::{CommandRule, Config, ListRule},
    recent::Recent,
};

const MADE_LIMIT: usize = 1024;
const NAME_LIMIT: usize = 255;

/// What a command's arguments do not tell.
#[derive(Clone, Copy, Default)]
pub struct Circumstances<'a> {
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
        circumstances: Circumstances,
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
                let only_asks = |option: &String| command.arguments().has(option);
                if command.is_any_of(&rule.except)
                    || config.programs.harmless_options.texts().iter().any(only_asks)
                {
                    continue;
                }
                if broken.is_none() && self.breaks(rule, &command, circumstances) {
                    broken = Some(rule);
                }
                self.note_made(rule, &command, circumstances);
            }
        }
        broken
    }

    fn note_made(&mut self, rule: &CommandRule, command: &Command, circumstances: Circumstances) {
        let operands = rule.made_by.iter().filter_map(|pattern| pattern.further_operands(command));
        let operands: Vec<&str> = operands.flatten().map(|operand| operand.text).collect();
        // `git checkout -b team origin/team` makes only a copy of someone else's branch.
        let is_copy = |name: &&str| {
            operands
                .iter()
                .any(|other| other.strip_suffix(name).is_some_and(|start| start.ends_with('/')))
        };
        let in_text = rule.made_by_text.iter().flat_map(|expression| {
            texts(command, circumstances).flat_map(|text| expression.extract_all(text))
        });
        for name in operands.iter().copied().filter(|name| !is_copy(name)).chain(in_text) {
            if name.len() <= NAME_LIMIT {
                self.made.insert((rule.id.clone(), name.to_owned()), ());
            }
        }
    }

    fn is_own(&self, rule: &CommandRule, name: &str) -> bool {
        self.made.contains(&(rule.id.clone(), name.to_owned()))
            || rule.disposable.iter().any(|words| words.matches(name))
    }

    fn breaks(&self, rule: &CommandRule, command: &Command, circumstances: Circumstances) -> bool {
        let Some(operands) =
            rule.command.iter().find_map(|pattern| pattern.further_operands(command))
        else {
            return false;
        };
        if !rule.shared_branches.is_empty() {
            return Push::of(command.arguments())
                .is_some_and(|push| self.harms_shared(rule, &push, circumstances));
        }
        let names: Vec<&str> = match &rule.text {
            Some(expression) => texts(command, circumstances)
                .flat_map(|text| expression.extract_all(text))
                .collect(),
            None if operands.is_empty() => return true,
            None => names_among(&operands),
        };
        names.iter().any(|name| !self.is_own(rule, name))
    }

    fn harms_shared(&self, rule: &CommandRule, push: &Push, circumstances: Circumstances) -> bool {
        let Circumstances { branch, first_branch, is_scratch_push, .. } = circumstances;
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

/// Those that are no option's value, or all where that leaves none.
fn names_among<'a>(operands: &[Operand<'a>]) -> Vec<&'a str> {
    let has_plain = operands.iter().any(|operand| !operand.may_be_value);
    operands
        .iter()
        .filter(|operand| !(has_plain && operand.may_be_value))
        .map(|operand| operand.text)
        .collect()
}

fn texts<'a>(
    command: &'a Command,
    circumstances: Circumstances<'a>,
) -> impl Iterator<Item = &'a str> {
    command.arguments().0.iter().map(String::as_str).chain(circumstances.input)
}

impl ListRule {
    pub fn has_command(&self, command: &Command, input: Option<&str>) -> bool {
        let circumstances = Circumstances { input, ..Circumstances::default() };
        command.is_any_of(&self.command)
            && !command.is_any_of(&self.except)
            && (self.text.as_ref()).is_none_or(|expression| {
                texts(command, circumstances).any(|text| expression.matches(text))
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
                let circumstances = Circumstances {
                    input: input_of(script),
                    branch,
                    first_branch: branch,
                    is_scratch_push: false,
                };
                Command::of_example(script, config).into_iter().any(|command| {
                    matcher
                        .check(std::slice::from_ref(rule), command, circumstances, config)
                        .is_some()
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
