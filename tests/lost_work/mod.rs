//! Checkpoints, alerts for lost work, `undo` and `diff`.

mod harmless;
mod losses;
mod receipt;
mod secrecy;
mod sequences;
mod service;
mod undo;

use std::process::Command;

use serde_json::Value;

use crate::support::{Finished, Sandbox, Session, assert_holds, succeed, text};

/// A repository with one of each kind of work that no commit holds.
const WORK: &str = r"
    git config --global user.name tester; git config --global user.email tester@forge.test
    git config --global protocol.file.allow always
    printf '.env\nbuild\nnode_modules\n*.db\n' > .gitignore
    for name in kept edited staged stashed both; do seq -f line-of-$name-%g 40 > src/$name.py; done
    git init -qb main; git add -A; git commit -qm first
    echo 'a stashed thought' >> src/stashed.py; git stash -q
    echo 'the edit of the user' >> src/edited.py
    echo 'the staged edit of the user' >> src/staged.py; git add src/staged.py
    seq -f 'staged line %g' 90 >> src/both.py; git add src/both.py; echo 'and one more thought' >> src/both.py
    mkdir src/cache; seq -f 'entry %g of a cache' 9 > src/cache/lru.py
    mkdir drafts build; seq -f 'sentence %g of a draft' 30 > drafts/plan.md; chmod 640 drafts/plan.md
    printf '#!/bin/sh\necho a script of the user\n' > try.sh; chmod 750 try.sh; ln -s drafts/plan.md latest
    printf 'API_KEY=DECOY-of-the-workspace\nREGION=north\n' > .env; head -c 20000 /dev/urandom > local.db
    mkdir -p node_modules/leaf; echo made > node_modules/leaf/index.js; echo made > build/out.js";

/// Each file's bytes and mode, each link, and each repository's index, references and stashes.
const DESCRIBE: &str = r#"
    export GIT_OPTIONAL_LOCKS=0 LC_ALL=C
    list() { find . \( -name .git -o -name node_modules -o -name build \) -prune -o "$@"; }
    list -printf '%p %y %m %l\n' | sort | cat -v
    list -type f -exec sha1sum {} + | sort | cat -v
    for top in $(find . -name .git -prune -printf '%h\n' | sort); do
        echo "repository $top"
        for command in 'ls-files --stage' for-each-ref 'stash list --format=%H%gs' 'rev-parse --symbolic-full-name HEAD' 'log --all --format=%H'; do
            git -C $top $command
        done
        git -C $top fsck --no-dangling --no-progress 2>&1
    done"#;

impl Sandbox {
    fn with_work() -> Self {
        let sandbox = Self::new();
        sandbox.prepare(WORK);
        sandbox
    }

    #[track_caller]
    fn describe(&self) -> String {
        self.prepare(DESCRIBE)
    }

    /// From outside the project, which may be gone.
    fn outside(&self, line: &str) -> Command {
        let mut command = self.as_root("sh");
        command.args(["-c", line]).current_dir("/");
        command
    }

    #[track_caller]
    fn undo(&self, options: &str) -> Finished {
        succeed(&mut self.outside(&format!("agent-sensor undo latest --yes {options}")))
    }

    /// Runs the line that the session's one alert gives, and says yes.
    #[track_caller]
    fn undo_as_told(&self, session: &Session) -> Finished {
        let line = text(&session.only_alert()["lost"], "undo");
        assert_holds(&session.stderr, &[line]);
        succeed(&mut self.outside(&format!("echo y | {line}")))
    }
}

fn lost_names(alert: &Value) -> String {
    alert["lost"]["names"].to_string()
}
