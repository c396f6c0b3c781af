//! Reading a git repository's current branch and its remotes.

use sensor_host::view::View;
use sensor_model::{
    checkout::{Checkout, Push},
    commands::Arguments,
    event::Exec,
    path, text,
};

const FILE_LIMIT: u64 = 256 << 10;

/// That of the repository whose top this is.
pub fn read(repository: &str, view: &View) -> Option<Checkout> {
    let text_of =
        |file: &str| view.read_start(file, FILE_LIMIT).map(|bytes| text::from_bytes(&bytes));
    let mut folder = path::join(repository, ".git");
    // A linked worktree or a submodule has a file that says where its folder is.
    if let Some(pointer) = text_of(&folder) {
        folder = linked_folder(repository, &pointer)?;
    }
    let common = text_of(&path::join(&folder, "commondir")).unwrap_or_default();
    let config = text_of(&path::join(&path::join(&folder, common.trim()), "config"));
    Some(Checkout::parse(&text_of(&path::join(&folder, "HEAD"))?, &config.unwrap_or_default()))
}

/// The folder that the text of a `.git` file names.
pub fn linked_folder(repository: &str, pointer: &str) -> Option<String> {
    Some(path::join(repository, pointer.strip_prefix("gitdir:")?.trim()))
}

/// None where the exec is no push.
pub fn of_push(exec: &Exec, view: &View) -> Option<Checkout> {
    let arguments =
        Arguments(exec.args.get(1..).filter(|_| path::file_name(&exec.program.path) == "git")?);
    Push::of(arguments)?;
    let folder =
        arguments.values_of("-C").fold(exec.cwd.clone(), |folder, next| path::join(&folder, next));
    read(&text::from_bytes(view.repository(&text::to_bytes(&folder))?), view)
}
