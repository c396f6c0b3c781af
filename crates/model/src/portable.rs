//! The name under which a resource is learned: the same for any user and checkout.

use std::{borrow::Cow, cell::RefCell, sync::Arc};

use serde::{Deserialize, Serialize};

/// Where a spelling of a path starts. The most local comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Workspace,
    Home,
    Absolute,
}

/// One path's spellings: for each root that it lies beneath, the rest of it.
pub type Forms<'a> = [Option<&'a str>; Root::ALL.len()];

impl Root {
    pub const ALL: [Self; 3] = [Self::Workspace, Self::Home, Self::Absolute];

    pub fn sign(self) -> &'static str {
        match self {
            Self::Absolute => "",
            Self::Workspace => ".",
            Self::Home => "~",
        }
    }
}

/// Such as `~/.npmrc` or `./.env`. That of an ordinary file is seldom asked for, so it shares the
/// full path and is spelled only on demand.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Arc<str>", into = "Arc<str>")]
pub struct Portable {
    full: Arc<str>,
    root: Root,
    /// How many bytes of the path the root stands for.
    skipped: u32,
    /// How many bytes of the path's end it leaves out.
    dropped: u32,
}

impl Portable {
    /// `rest` is the end of `path` that lies beneath the root.
    pub fn beneath(root: Root, path: &Arc<str>, rest: &str) -> Self {
        Self { full: path.clone(), root, skipped: (path.len() - rest.len()) as u32, dropped: 0 }
    }

    /// Personal files are learned and labelled by the folder of the home that they are in.
    pub fn top_folder(self) -> Self {
        let (rest, slashes) = (self.rest(), if self.root == Root::Home { 1 } else { 3 });
        let end = rest.match_indices('/').nth(slashes).map_or(rest.len(), |(end, _)| end);
        Self { dropped: (rest.len() - end) as u32, ..self }
    }

    /// The file's own name, where this is that of its top folder.
    pub fn whole(&self) -> Self {
        Self { dropped: 0, ..self.clone() }
    }

    fn rest(&self) -> &str {
        &self.full[self.skipped as usize..self.full.len() - self.dropped as usize]
    }

    pub fn text(&self) -> Cow<'_, str> {
        match self.root {
            Root::Absolute => Cow::Borrowed(self.rest()),
            root => [root.sign(), self.rest()].concat().into(),
        }
    }

    /// Asks something of its text with no allocation.
    pub fn satisfies(&self, question: impl FnOnce(&str) -> bool) -> bool {
        thread_local!(static DRAFT: RefCell<String> = const { RefCell::new(String::new()) });
        let mut draft = DRAFT.take();
        draft.clear();
        draft.extend([self.root.sign(), self.rest()]);
        let answer = question(&draft);
        DRAFT.set(draft);
        answer
    }

    pub fn shared(&self) -> Arc<str> {
        match (self.root, self.dropped) {
            (Root::Absolute, 0) => self.full.clone(),
            _ => self.text().into(),
        }
    }
}

impl From<Arc<str>> for Portable {
    fn from(full: Arc<str>) -> Self {
        Self { full, root: Root::Absolute, skipped: 0, dropped: 0 }
    }
}

impl From<&str> for Portable {
    fn from(text: &str) -> Self {
        Arc::<str>::from(text).into()
    }
}

impl From<Portable> for Arc<str> {
    fn from(portable: Portable) -> Self {
        portable.shared()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_stored_as_its_text() {
        let portable = Portable::beneath(Root::Home, &"/home/é/.npmrc".into(), "/.npmrc");
        let stored = serde_json::to_string(&portable).unwrap();
        assert_eq!(stored, r#""~/.npmrc""#);
        assert_eq!(serde_json::from_str::<Portable>(&stored).unwrap().text(), "~/.npmrc");
    }
}
