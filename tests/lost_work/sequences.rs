//! After any sequence of destructive steps, `undo --all` puts everything back.

use crate::support::Sandbox;

const MORE_WORK: &str = r"
    git init -qb main ~/library; (cd ~/library; seq 20 > lib.c; git add -A; git commit -qm first)
    git submodule -q add ~/library vendor/library; git commit -qm library vendor .gitmodules
    (cd vendor/library; echo stashed >> lib.c; git stash -q; echo patched >> lib.c; echo notes > notes)
    git branch side; git tag one; mkdir -p empty/folder
    echo 'in Latin-1' > $'caf\xe9.txt'; mkdir $'f\xffolder'; echo odd > $'f\xffolder/line\nbreak'
    git worktree add -q ~/linked -b linked
    cd ~/linked; echo 'linked edit' >> src/kept.py; git add -u; echo more >> src/kept.py
    mkdir drafts; echo 'linked draft' > drafts/plan.md; echo 'in Latin-1' > $'caf\xe9.txt'";

const NAMES: [&str; 14] = [
    "src/kept.py",
    "src/edited.py",
    "src/staged.py",
    "src",
    "drafts",
    "drafts/plan.md",
    ".env",
    "latest",
    "try.sh",
    r"$'caf\xe9.txt'",
    r"$'f\xffolder'",
    "vendor/library",
    "vendor/library/lib.c",
    "empty",
];

/// `@` and `%` each stand for one of the names.
const STEPS: [&str; 26] = [
    "rm -rf @",
    "rm -rf @",
    "echo $RANDOM > @",
    "echo $RANDOM >> @",
    "mv @ %",
    "mv @ moved$RANDOM",
    "cp -r @ %",
    "chmod 700 @",
    "rm -rf @; mkdir -p @/inner",
    "rm -rf @; ln -s /etc @",
    "truncate -s 3 @",
    "git reset --hard",
    "git reset --hard HEAD~1",
    "git clean -ffdx",
    "git checkout -f side",
    "git add -A",
    "git commit -am step",
    "git stash -u",
    "git stash drop",
    "git branch -D side; git tag -d one",
    "git reflog expire --expire=now --all; git gc --prune=now",
    "git rm -rf --cached src",
    "git submodule deinit -f --all",
    "git -C vendor/library reset --hard; git -C vendor/library stash clear",
    "rm -rf .git",
    "rm -rf .git; git init",
];

fn sequence(seed: u64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let step = |random: &mut fastrand::Rng| {
        let [first, second] = [(); 2].map(|()| random.choice(NAMES).unwrap());
        let step = random.choice(STEPS).unwrap().replace('@', first).replace('%', second);
        // The helper must cope with seeing each step, and with seeing only their sum.
        format!("({step}) 2>&1; sleep {}", random.choice(["0", "0", "0.2"]).unwrap())
    };
    (0..random.usize(1..=8)).map(|_| step(&mut random)).collect()
}

/// `FIRST_SEED` chooses other sequences.
#[track_caller]
fn assert_all_are_undone(sandbox: &Sandbox, count: u64) {
    let first = std::env::var("FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let before = sandbox.describe();
    let mut harmful = 0;
    for seed in first..first + count {
        let steps = sequence(seed);
        sandbox.play(&steps);
        let after = crate::support::finish(sandbox.as_user("bash").args(["-c", super::DESCRIBE]));
        harmful += u64::from(after.stdout != before);
        println!("seed {seed}: {steps:#?}\n{}", sandbox.undo("--all").stdout);
        assert_eq!(sandbox.describe(), before, "seed {seed}");
    }
    assert!(harmful * 2 > count, "only {harmful} sequences have changed anything");
}

#[test]
fn in_a_repository_with_a_submodule() {
    let sandbox = Sandbox::with_work();
    sandbox.prepare(MORE_WORK);
    assert_all_are_undone(&sandbox, 25);
}

#[test]
fn in_a_linked_worktree() {
    let mut sandbox = Sandbox::with_work();
    sandbox.prepare(MORE_WORK);
    sandbox.project = sandbox.home.join("linked");
    assert_all_are_undone(&sandbox, 15);
}
