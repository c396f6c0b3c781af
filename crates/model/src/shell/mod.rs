//! Shell scripts as the simple commands that they hold.

mod word;

use std::ops::Range;

use shuck_ast::{
    self as ast, AssignmentValue, BinaryOp, CompoundCommand, DeclOperand, RedirectKind,
    RedirectTarget, Span, Stmt, StmtSeq, WordPart, WordPartNode,
};
use shuck_parser::{ShellDialect, ShellProfile, parser::Parser};

pub use self::word::Word;

/// These limit the parser's time, whatever a watched process gives it.
const LENGTH_LIMIT: usize = 32 << 10;
const DEPTH_LIMIT: usize = 16;
const STEP_LIMIT: usize = 20_000;
/// Its time grows with the square of nested expansions, which its own limits do not count.
const EXPANSION_LIMIT: usize = 256;
/// Nor do they count all recursion: each `time` in `time time …` takes some kilobytes of stack.
const STACK_PER_BYTE: usize = 4096;

#[derive(Default)]
pub struct Command {
    /// Assignments, the program and its arguments.
    pub words: Vec<Word>,
    /// Its here-documents and here-strings.
    pub input: Vec<Word>,
    /// The files that it is redirected to.
    pub output: Vec<Word>,
    /// The commands of one pipeline have the same number.
    pub pipeline: usize,
}

impl Command {
    /// The program and its arguments.
    pub fn after_assignments(&self) -> &[Word] {
        let is_assignment = |word: &&Word| {
            let name = word.value.split_once('=').map(|(name, _)| name);
            name.is_some_and(|name| {
                name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            })
        };
        &self.words[self.words.iter().take_while(is_assignment).count()..]
    }
}

/// The simple commands of a script in their order, but for those in substitutions. None where it
/// does not parse.
pub fn parse(script: &str) -> Option<Vec<Command>> {
    parse_with(script, "")
}

/// The same for a script whose end is missing, where closing a quote makes it parse.
pub fn parse_cut(script: &str) -> Option<Vec<Command>> {
    ["", "'", "\""].into_iter().find_map(|ending| parse_with(script, ending))
}

/// Parses the script as if `ending` followed it.
pub fn parse_with(script: &str, ending: &str) -> Option<Vec<Command>> {
    let is_too_nested = |opening: &&str| script.matches(opening).count() > EXPANSION_LIMIT;
    if script.len() > LENGTH_LIMIT || ["${", "("].iter().any(is_too_nested) {
        return None;
    }
    let (whole, profile) = ([script, ending].concat(), ShellProfile::native(ShellDialect::Bash));
    let stack = (whole.len() + 64) * STACK_PER_BYTE;
    stacker::maybe_grow(stack, stack, || {
        let parser = Parser::with_limits_and_profile(&whole, DEPTH_LIMIT, STEP_LIMIT, profile);
        let parsed = Some(parser.parse()).filter(|parsed| parsed.is_ok())?;
        let mut walk = Walk { script, commands: Vec::new(), pipelines: 0 };
        walk.sequence(&parsed.file.body, None);
        Some(walk.commands)
    })
}

/// The place of the script among a shell's arguments, where it is given one with `-c`.
pub fn inline_script<S: AsRef<str>>(arguments: &[S]) -> Option<usize> {
    let (mut has_c, mut is_value) = (false, false);
    for (index, word) in arguments.iter().map(AsRef::as_ref).enumerate().skip(1) {
        let is_option = word.starts_with(['-', '+']) && !word.contains(char::is_whitespace);
        if !is_option && !is_value {
            return has_c.then_some(index);
        }
        let is_short = is_option && !word.starts_with("--");
        has_c |= is_short && word.contains('c');
        is_value = (is_short && word.ends_with(['o', 'O'])) || word == "--rcfile";
    }
    None
}

struct Walk<'a> {
    script: &'a str,
    commands: Vec<Command>,
    pipelines: usize,
}

impl Walk<'_> {
    fn sequence(&mut self, sequence: &StmtSeq, pipeline: Option<usize>) {
        sequence.stmts.iter().for_each(|statement| self.statement(statement, pipeline));
    }

    fn new_pipeline(&mut self) -> usize {
        self.pipelines += 1;
        self.pipelines
    }

    /// All commands within one stage of a pipeline count as part of that pipeline.
    fn statement(&mut self, statement: &Stmt, pipeline: Option<usize>) {
        let is_redirected = !statement.redirects.is_empty();
        let pipeline = pipeline.or_else(|| is_redirected.then(|| self.new_pipeline()));
        let mut command = Command::default();
        match &statement.command {
            ast::Command::Simple(simple) => {
                command.words.extend(
                    simple.assignments.iter().map(|assignment| self.assignment(assignment)),
                );
                let words = [&simple.name].into_iter().chain(&simple.args);
                command.words.extend(words.map(|word| self.word(word)));
            }
            ast::Command::Decl(declaration) => {
                command
                    .words
                    .push(Word::literal(self.script, self.place(declaration.variant_span)));
                command.words.extend(declaration.operands.iter().filter_map(
                    |operand| match operand {
                        DeclOperand::Assignment(assignment) => Some(self.assignment(assignment)),
                        DeclOperand::Flag(word) | DeclOperand::Dynamic(word) => {
                            Some(self.word(word))
                        }
                        DeclOperand::Name(_) => None,
                    },
                ));
            }
            ast::Command::Binary(binary) => {
                let is_pipe = matches!(binary.op, BinaryOp::Pipe | BinaryOp::PipeAll);
                let pipeline = pipeline.or_else(|| is_pipe.then(|| self.new_pipeline()));
                self.statement(&binary.left, pipeline);
                self.statement(&binary.right, pipeline);
            }
            ast::Command::Compound(compound) => self.compound(compound, pipeline),
            ast::Command::Function(function) => self.statement(&function.body, None),
            ast::Command::Builtin(_) | ast::Command::AnonymousFunction(_) => {}
        }
        for redirect in &statement.redirects {
            match (&redirect.target, redirect.kind) {
                (RedirectTarget::Heredoc(document), _) => {
                    command.input.push(Word::literal(self.script, self.place(document.body.span)));
                }
                (RedirectTarget::Word(word), RedirectKind::HereString) => {
                    command.input.push(self.word(word));
                }
                // A file that is read stays among the text between commands.
                (RedirectTarget::Word(_), RedirectKind::Input) => {}
                (RedirectTarget::Word(word), _) => command.output.push(self.word(word)),
            }
        }
        command.words.retain(|word| !word.source.is_empty());
        if !command.words.is_empty() || is_redirected {
            command.pipeline = pipeline.unwrap_or_else(|| self.new_pipeline());
            self.commands.push(command);
        }
    }

    fn compound(&mut self, compound: &CompoundCommand, pipeline: Option<usize>) {
        use CompoundCommand as Compound;
        let bodies: Vec<&StmtSeq> = match compound {
            Compound::If(branch) => {
                let others = branch.elif_branches.iter().flat_map(|(test, body)| [test, body]);
                let first = [&branch.condition, &branch.then_branch].into_iter();
                first.chain(others).chain(&branch.else_branch).collect()
            }
            Compound::For(repeat) => vec![&repeat.body],
            Compound::ArithmeticFor(repeat) => vec![&repeat.body],
            Compound::Select(repeat) => vec![&repeat.body],
            Compound::While(repeat) => vec![&repeat.condition, &repeat.body],
            Compound::Until(repeat) => vec![&repeat.condition, &repeat.body],
            Compound::Case(choice) => choice.cases.iter().map(|case| &case.body).collect(),
            Compound::Subshell(body) | Compound::BraceGroup(body) => vec![body],
            Compound::Time(timed) => {
                return timed.command.iter().for_each(|inner| self.statement(inner, pipeline));
            }
            Compound::Coproc(background) => return self.statement(&background.body, pipeline),
            _ => Vec::new(),
        };
        bodies.into_iter().for_each(|body| self.sequence(body, pipeline));
    }

    /// Without the ending that was added for the parser.
    fn place(&self, span: Span) -> Range<usize> {
        let end = span.end.offset().min(self.script.len());
        span.start.offset().min(end)..end
    }

    fn word(&self, word: &ast::Word) -> Word {
        Word::unquoted(self.script, self.place(word.span), &self.substitutions(&word.parts))
    }

    fn assignment(&self, assignment: &ast::Assignment) -> Word {
        let substitutions = match &assignment.value {
            AssignmentValue::Scalar(word) => self.substitutions(&word.parts),
            AssignmentValue::Compound(_) => Vec::new(),
        };
        Word::unquoted(self.script, self.place(assignment.span), &substitutions)
    }

    fn substitutions(&self, parts: &[WordPartNode]) -> Vec<Range<usize>> {
        let within = |part: &WordPartNode| match &part.kind {
            WordPart::CommandSubstitution { .. } | WordPart::ProcessSubstitution { .. } => {
                Vec::from([self.place(part.span)])
            }
            WordPart::DoubleQuoted { parts, .. } => self.substitutions(parts),
            _ => Vec::new(),
        };
        parts.iter().flat_map(within).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(commands: &[Command]) -> Vec<Vec<&str>> {
        let words = commands.iter().map(|command| command.words.iter().chain(&command.input));
        words.map(|words| words.map(|word| word.value.as_str()).collect()).collect()
    }

    #[test]
    fn words_lose_their_quotes_and_keep_their_substitutions() {
        let script = "A='b c' run \"d $(e 'f')\" g\\ h $'i\\n' | if x; then y <<E; fi\nbody\nE";
        let commands = parse(script).unwrap();
        assert_eq!(
            values(&commands),
            [vec!["A=b c", "run", "d $(e 'f')", "g h", "i\n"], vec!["x"], vec!["y", "body\n"]]
        );
        assert!(commands.iter().all(|command| command.pipeline == commands[0].pipeline));
    }

    #[test]
    fn a_script_that_is_cut_within_quotes_parses_only_as_such() {
        assert!(parse("a && eval 'b c").is_none());
        assert_eq!(values(&parse_cut("a && eval 'b c").unwrap()), [vec!["a"], vec!["eval", "b c"]]);
    }

    #[test]
    fn the_inline_script_is_found_behind_any_options() {
        let find = |line: &str| inline_script(&line.split(' ').collect::<Vec<_>>());
        let lines = ["sh -c a b", "bash -c -l a", "bash --norc -euo pipefail -c a", "sh a -c b"];
        assert_eq!(lines.map(find), [Some(2), Some(3), Some(5), None]);
    }

    #[test]
    fn no_nesting_overflows_a_small_stack() {
        let pairs = [
            ("$(", ")"),
            ("\"$(", ")\""),
            ("(", ")"),
            ("${a:-", "}"),
            ("$((", "))"),
            ("<(", ")"),
            ("{ ", ";}"),
            ("$[", "]"),
            ("a[", "]"),
            ("! ", ""),
            ("a|", ""),
            ("a&&", ""),
            ("$((-", "))"),
            ("if ", ""),
            ("time ", ""),
            ("coproc ", ""),
            ("f()", ""),
            ("function f ", ""),
            ("@(", ")"),
            ("{a,", "}"),
            ("-", ""),
        ];
        let parse_all = move || {
            let mut parsed = 0;
            for (open, close) in pairs {
                for (start, end) in [("", ""), ("a ", ""), ("[[ ", " ]]"), ("((", "))")] {
                    for depth in [8, EXPANSION_LIMIT, 8000 / (open.len() + close.len())] {
                        let (opening, closing) = (open.repeat(depth), close.repeat(depth));
                        let script = format!("{start}{opening}a{closing}{end}");
                        parsed += usize::from(parse(&script).is_some());
                    }
                }
            }
            parsed
        };
        // Half of what the daemon's thread has.
        let thread = std::thread::Builder::new().stack_size(1 << 20).spawn(parse_all).unwrap();
        assert!(thread.join().unwrap() > pairs.len());
    }
}
