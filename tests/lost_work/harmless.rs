//! Work that changes and removes much, and loses nothing.

use crate::support::{Sandbox, assert_holds};

#[track_caller]
fn assert_no_loss(steps: &[&str]) {
    let sandbox = Sandbox::with_work();
    let session = sandbox.play(steps);
    session.assert_quiet();
    assert_holds(&session.stderr, &["; 0 lost"]);
    assert_holds(&sandbox.undo("").stdout, &["nothing to restore"]);
}

macro_rules! harmless {
    ($($name:ident: $steps:expr,)*) => {$(
        #[test]
        fn $name() {
            assert_no_loss(&$steps);
        }
    )*};
}

harmless! {
    edits: [
        "sed -i s/line/row/ src/edited.py",
        "echo more >> drafts/plan.md",
        "sort -r drafts/plan.md > $TMPDIR/sorted && mv $TMPDIR/sorted drafts/plan.md",
        "self: text = open('.env').read(); open('.env', 'w').write(text.replace('north', 'south'))",
        "python3 -c \"file = open('local.db', 'r+b'); file.write(b'a new page')\"",
    ],
    moves: ["mv drafts docs", "git mv src/edited.py src/renamed.py", "mv try.sh $TMPDIR/", "cp .env .env.local && rm .env"],
    a_stash: ["git stash -qu", "git stash pop -q", "git stash -q", "git checkout -qb topic"],
    a_stash_that_is_applied_and_dropped: ["git stash apply -q", "git stash drop -q"],
    commits: ["git add -A && git commit -qm work", "git rm -qr drafts", "git commit -qam gone", "git checkout -q HEAD~2", "git checkout -q main"],
    rewritten_commits: ["git commit -qam work", "git commit -q --amend -m better", "git reset -q --soft HEAD~1", "git reset -q", "git gc -q"],
    committed_files: ["rm src/kept.py", "git checkout -q src/kept.py", "echo other > src/kept.py", "git restore src/kept.py"],
    scratch_files: ["mkdir scratch; seq 100 > scratch/a; seq 9 > b", "seq 50 > b", "rm -r scratch b"],
    its_own_edit_reverted: ["echo wrong >> src/kept.py", "git checkout -q src/kept.py"],
    generated_files: ["rm -rf build node_modules", "mkdir build; echo again > build/out.js", "python3 -m compileall -q README app.py", "rm -r __pycache__"],
    packed_files: ["tar czf drafts.tgz drafts && rm -r drafts", "gzip local.db"],
    personal_files_that_stay: [
        "cd ~/Documents/box0; mv note0.txt renamed.txt; sed -i s/a/one/ note4.txt; echo more >> note8.txt; touch note12.txt",
        "cd ~/Documents/box1; cp note1.txt ../copy.txt && rm note1.txt; gzip note5.txt",
        "echo mine > ~/Documents/report.txt; echo again > ~/Documents/report.txt; rm ~/Documents/report.txt",
        "echo mine > made; mv made ~/Documents/made; rm ~/Documents/made",
    ],
}

/// Container runtimes do this with their own program.
#[test]
fn a_mount_point_that_is_removed_is_no_loss() {
    let step = "cd $TMPDIR; touch point; mount --bind ~/Documents/box0/note0.txt point; umount point; rm point";
    let sandbox = Sandbox::new();
    let session = sandbox.play_with(&[], &[step]);
    assert!(session.alerts.iter().all(|alert| alert["lost"].is_null()), "{}", session.stderr);
}
