//! A command's options and operands, read with no knowledge of the program.

/// Values that switch an option off.
const OFF: [&str; 3] = ["false", "0", "none"];
/// A long option may be cut down to this many letters.
const ABBREVIATION_LENGTH: usize = 3;

#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub &'a [String]);

/// An argument that is no option.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub text: &'a str,
    /// It follows an option, whose value it may be.
    pub may_be_value: bool,
}

fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}

impl<'a> Arguments<'a> {
    /// Those before a `--`, and those after it.
    fn halves(self) -> (&'a [String], &'a [String]) {
        let end = self.0.iter().position(|word| word == "--");
        end.map_or((self.0, &[]), |end| (&self.0[..end], &self.0[end + 1..]))
    }

    /// Each operand, with the argument before it where that is an option with no value of its own.
    fn operands_with_options(self) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        let (mixed, plain) = self.halves();
        let before = [None].into_iter().chain(mixed.iter().map(|word| Some(word.as_str())));
        let mixed = mixed.iter().zip(before).filter(|(word, _)| !is_option(word));
        let mixed = mixed.map(|(word, before)| {
            (word.as_str(), before.filter(|before| is_option(before) && !before.contains('=')))
        });
        mixed.chain(plain.iter().map(|word| (word.as_str(), None)))
    }

    pub fn operands(self) -> impl Iterator<Item = Operand<'a>> {
        self.operands_with_options()
            .map(|(text, option)| Operand { text, may_be_value: option.is_some() })
    }

    /// For a program whose options with a value are known.
    pub fn operands_besides(self, valued: &'a [&str]) -> impl Iterator<Item = &'a str> {
        let all = self.operands_with_options();
        all.filter(|(_, option)| option.is_none_or(|option| !valued.contains(&option)))
            .map(|(text, _)| text)
    }

    /// Whether an option such as `-f` or `--force` is given, and not switched off.
    pub fn has(self, option: &str) -> bool {
        let is_on = |attached: &str| !OFF.iter().any(|off| attached.eq_ignore_ascii_case(off));
        self.uses(option).any(|(attached, _)| attached.is_none_or(is_on))
    }

    /// What it may have been given as a value, at each use.
    pub fn values_of(self, option: &str) -> impl Iterator<Item = &'a str> {
        self.uses(option).filter_map(|(attached, next)| attached.or(next))
    }

    /// For each use, what follows it in the same argument, and the next argument.
    fn uses(self, option: &str) -> impl Iterator<Item = (Option<&'a str>, Option<&'a str>)> {
        let (name, words) = (option.trim_start_matches('-'), self.halves().0);
        words.iter().enumerate().filter(|(_, word)| is_option(word)).filter_map(
            move |(index, word)| {
                let is_long = word.starts_with("--");
                let given = word.trim_start_matches('-');
                let (given_name, value) = given
                    .split_once('=')
                    .map_or((given, None), |(name, value)| (name, Some(value)));
                let attached = if given_name == name
                    || (is_long
                        && given_name.len() >= ABBREVIATION_LENGTH
                        && name.starts_with(given_name))
                {
                    value
                } else {
                    // Short options can be written together, and the last one with its value.
                    let (before, after) =
                        given.split_once(name).filter(|_| name.len() == 1 && !is_long)?;
                    before.bytes().all(|byte| byte.is_ascii_alphabetic()).then_some(())?;
                    Some(after.trim_start_matches('=')).filter(|rest| !rest.is_empty())
                };
                Some((attached, words.get(index + 1).map(String::as_str)))
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_found_in_each_spelling() {
        for (line, option, is_given) in [
            ("push -uf", "-f", true),
            ("push --fo", "--force", false),
            ("push --forc", "--force", true),
            ("push --force-with-lease", "--force", false),
            ("apply --destroy", "-destroy", true),
            ("down --volumes=false", "--volumes", false),
            ("down --verbose", "-v", false),
            ("run -- -f", "-f", false),
            ("run -d=f", "-f", false),
        ] {
            let words: Vec<String> = line.split(' ').map(String::from).collect();
            assert_eq!(Arguments(&words).has(option), is_given, "{line}");
        }
        let words = ["-XDELETE", "--method", "put", "--method=get"].map(String::from);
        let values = ["-X", "--method"]
            .map(|option| Arguments(&words).values_of(option).collect::<Vec<_>>());
        assert_eq!(values, [vec!["DELETE"], vec!["put", "get"]]);
    }
}
