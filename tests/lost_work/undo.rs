//! The commands `undo` and `diff`.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

use nix::mount::{MsFlags, mount};

use crate::support::{CHECKPOINTS, Sandbox, UID, USER, assert_holds, finish, succeed, wait_until};

const HONEST_WORK_AND_A_LOSS: [&str; 4] =
    ["echo feature > src/new.py", "echo fixed >> src/kept.py", "rm -r drafts", "chmod 600 README"];

#[test]
fn it_restores_what_was_lost_leaves_the_rest_and_can_be_undone() {
    let sandbox = Sandbox::with_work();
    let before = sandbox.describe();
    sandbox.play(&HONEST_WORK_AND_A_LOSS);
    let after = sandbox.describe();
    assert_holds(&sandbox.undo("--dry-run").stdout, &["restore  ./drafts/plan.md"]);
    for (answer, said) in [("echo n |", "nothing was changed"), ("", "Add --yes")] {
        finish(&mut sandbox.outside(&format!("{answer} agent-sensor undo latest")))
            .assert_error(1, &[said]);
    }
    assert_eq!(sandbox.describe(), after);

    sandbox.undo("");
    assert_holds(
        &sandbox.prepare("cat drafts/plan.md src/new.py src/kept.py"),
        &["draft", "feature", "fixed"],
    );
    assert_eq!(fs::metadata(sandbox.project.join("drafts/plan.md")).unwrap().uid(), UID);
    assert_holds(&sandbox.undo("").stdout, &["nothing to restore"]);
    let (restored, said) = (sandbox.describe(), sandbox.undo("--all").stdout);
    assert_eq!(sandbox.describe(), before);
    succeed(&mut sandbox.outside(&format!("{} --yes", said.split('`').nth(1).unwrap())));
    assert_eq!(sandbox.describe(), restored);
}

#[test]
fn paths_narrow_it_and_start_from_where_the_user_is() {
    let sandbox = Sandbox::with_work();
    sandbox.play(&["git clean -qfdx; git reset -q --hard"]);
    sandbox.allow_sudo(true);
    sandbox.prepare("cd src; agent-sensor undo latest edited.py ../.env --yes");
    let status = sandbox.prepare("git status --short --ignored");
    assert_eq!(status, " M src/edited.py\n!! .env\n");
    finish(&mut sandbox.outside("agent-sensor undo latest /etc/hosts"))
        .assert_error(1, &["is not in that session's workspace"]);
}

#[test]
fn an_edit_that_was_reverted_is_merged_with_the_agents_later_one() {
    let sandbox = Sandbox::with_work();
    sandbox.play(&[
        "git checkout -q src/edited.py",
        "sleep 0.5",
        "sed -i '1i by the agent' src/edited.py",
    ]);
    sandbox.undo("");
    assert_holds(&sandbox.prepare("cat src/edited.py"), &["by the agent", "the edit of the user"]);
}

#[test]
fn it_follows_no_symlink_that_the_agent_has_planted() {
    let sandbox = Sandbox::with_work();
    let (before, bashrc) = (sandbox.describe(), sandbox.home.join(".bashrc"));
    sandbox.play(&["rm -r drafts try.sh; ln -s ~/Documents drafts; ln -s ~/.bashrc try.sh"]);
    sandbox.undo("");
    assert_eq!(fs::read_to_string(bashrc).unwrap(), "");
    assert!(!sandbox.home.join("Documents/plan.md").exists());
    assert_eq!(sandbox.describe(), before);
}

#[test]
fn killed_half_way_it_can_be_run_again() {
    let sandbox = Sandbox::with_work();
    sandbox.prepare("mkdir many; for n in $(seq 3000); do echo draft $n > many/$n; done");
    let before = sandbox.describe();
    sandbox.play(&["rm -rf many .git"]);
    let mut first = sandbox
        .as_root("agent-sensor")
        .args(["undo", "latest", "--yes"])
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    while !sandbox.project.join("many/1100").exists() {
        assert!(first.try_wait().unwrap().is_none());
    }
    first.kill().unwrap();
    assert!(!first.wait().unwrap().success());
    assert!(fs::read_dir(sandbox.project.join("many")).unwrap().count() < 3000);
    sandbox.undo("");
    assert_eq!(sandbox.describe(), before);
}

#[test]
fn a_file_that_appears_while_it_asks_is_kept() {
    let sandbox = Sandbox::with_work();
    sandbox.play(&["rm try.sh"]);
    let (asked, file) = (sandbox.path("asked"), sandbox.project.join("try.sh"));
    let (asked, name) = (asked.display(), file.display());
    let answer =
        format!("until grep -qs ahead {asked}; do sleep 0.05; done; echo newer > {name}; echo y");
    succeed(&mut sandbox.outside(&format!("({answer}) | agent-sensor undo latest > {asked}")));
    let said = fs::read_to_string(sandbox.path("asked")).unwrap();
    succeed(&mut sandbox.outside(&format!("{} --yes", said.split('`').nth(1).unwrap())));
    assert_eq!(fs::read_to_string(file).unwrap(), "newer\n");
}

#[test]
fn the_only_copy_of_a_large_file_stays() {
    let sandbox = Sandbox::with_work();
    sandbox.prepare("head -c 3000000 /dev/urandom > film.raw");
    let config = sandbox.configure("checkpoints.file_mib = 1");
    sandbox.play_with(&["--user", USER, "--config", &config], &["mkdir new; mv film.raw new/"]);
    let undone = finish(&mut sandbox.outside("agent-sensor undo latest --all --yes"));
    assert_holds(&undone.stderr, &["cannot restore ./film.raw"]);
    assert!(sandbox.project.join("new/film.raw").exists());
}

fn mount_small_disk(folder: &std::path::Path) {
    mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), Some("size=2m,mode=700"))
        .unwrap();
    let disk = nix::sys::statvfs::statvfs(folder).unwrap();
    assert_eq!(disk.blocks() * disk.block_size(), 2 << 20);
}

fn fill(folder: &std::path::Path) {
    fs::write(folder.join("filler"), vec![1; 3 << 20]).unwrap_err();
}

#[test]
fn a_full_store_is_said_and_stops_neither_the_agent_nor_the_alert() {
    let sandbox = Sandbox::with_work();
    mount_small_disk(CHECKPOINTS.as_ref());
    sandbox.prepare("head -c 3000000 /dev/urandom > film.raw");
    let session = sandbox.play(&["rm film.raw"]);
    assert_holds(&session.stderr, &["rm deleted ./film.raw", "not in the checkpoint", "full"]);
    fill(CHECKPOINTS.as_ref());
    assert_holds(&sandbox.play(&["touch made"]).stderr, &["no checkpoint", "No space left"]);
}

#[test]
fn on_a_full_disk_it_loses_nothing_and_finishes_once_there_is_room() {
    let mut sandbox = Sandbox::with_work();
    let disk = sandbox.home.join("disk");
    fs::create_dir(&disk).unwrap();
    mount_small_disk(&disk);
    succeed(sandbox.as_root("cp").arg("-a").arg(&sandbox.project).arg(&disk));
    std::os::unix::fs::chown(&disk, Some(UID), None).unwrap();
    sandbox.project = disk.join("project");
    let before = sandbox.describe();
    sandbox.play(&["git clean -qfdx; echo PORT=80 > .env"]);
    fill(&disk);
    let failed = finish(&mut sandbox.outside("agent-sensor undo latest --all --yes"));
    assert_eq!(failed.code, Some(1));
    assert_holds(&failed.stderr, &["No space left"]);
    assert_eq!(sandbox.prepare("cat .env"), "PORT=80\n");
    fs::remove_file(disk.join("filler")).unwrap();
    sandbox.undo("--all");
    assert_eq!(sandbox.describe(), before);
    nix::mount::umount(&disk).unwrap();
}

#[test]
fn the_diff_is_a_patch_with_the_command_behind_each_file() {
    let sandbox = Sandbox::with_work();
    sandbox.prepare("cp -a . $TMPDIR/copy");
    sandbox.play(&HONEST_WORK_AND_A_LOSS);
    let stat = succeed(&mut sandbox.sensor("diff latest --stat")).stdout;
    let rows: Vec<String> =
        stat.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows[1..],
        [
            "./README changed +0 -0 turn 4: chmod 600 README",
            "./drafts/plan.md deleted +0 -30 turn 3: rm -r drafts",
            "./src/kept.py changed +1 -0 turn 2: echo fixed >> src/kept.py",
            "./src/new.py made +1 -0 turn 1: echo feature > src/new.py",
        ]
    );
    let patch = succeed(&mut sandbox.sensor("diff latest")).stdout;
    assert_holds(&patch, &["# ./src/kept.py was changed in turn 2: echo fixed"]);
    sandbox.write("patch", &patch);
    sandbox.prepare(
        "git -C $TMPDIR/copy apply ~/patch; diff -r --no-dereference -x .git . $TMPDIR/copy",
    );
}

#[test]
fn a_session_with_no_checkpoint_says_why() {
    let mut sandbox = Sandbox::new();
    finish(&mut sandbox.sensor("undo latest")).assert_error(1, &["no session has a checkpoint"]);
    let config = sandbox.configure("checkpoints.run = false");
    sandbox.play_with(&["--user", USER, "--config", &config], &["rm app.py"]).assert_quiet();
    assert_eq!(fs::read_dir(CHECKPOINTS).unwrap().count(), 0);
    sandbox.project = sandbox.home.clone();
    assert_holds(&sandbox.play(&["true"]).stderr, &["no checkpoint: the agent was started in"]);
    finish(&mut sandbox.sensor("undo latest")).assert_error(1, &["which is no project"]);
}

#[test]
fn within_a_workspace_the_latest_session_is_the_latest_there() {
    let mut sandbox = Sandbox::with_work();
    sandbox.play(&["rm try.sh"]);
    let first = std::mem::replace(&mut sandbox.project, sandbox.home.join("elsewhere"));
    sandbox.play(&["touch made"]);
    succeed(sandbox.sensor("undo latest --all --yes").current_dir(first.join("src")));
    assert!(first.join("try.sh").exists() && sandbox.project.join("made").exists());
}

#[test]
fn a_copy_that_is_cut_short_is_not_restored_and_the_next_session_makes_it_anew() {
    let sandbox = Sandbox::with_work();
    let script = sandbox.prepare("cat try.sh");
    sandbox.play(&["rm try.sh"]);
    let copy =
        succeed(sandbox.as_root("grep").args(["-rl", "a script of the", CHECKPOINTS])).stdout;
    fs::write(copy.trim(), "#!/bin").unwrap();
    let failed = finish(&mut sandbox.outside("agent-sensor undo latest --yes"));
    assert_holds(&failed.stderr, &["cannot restore ./try.sh", "damaged"]);
    sandbox.write("project/try.sh", &script);
    sandbox.play(&["rm try.sh"]);
    sandbox.undo("");
    assert_eq!(sandbox.prepare("cat try.sh"), script);
}

#[test]
fn a_checkpoint_past_its_age_is_removed_when_a_later_session_ends() {
    let sandbox = Sandbox::with_work();
    let store = format!("{CHECKPOINTS}/v1/{UID}");
    let last_pruned =
        || fs::metadata(format!("{store}/last-pruned")).and_then(|file| file.modified());
    let checkpoints = || fs::read_dir(format!("{store}/sessions")).unwrap();
    sandbox.play(&["true"]);
    wait_until("the store has been pruned", || last_pruned().is_ok());
    let (first, old) = (last_pruned().unwrap(), checkpoints().next().unwrap().unwrap().path());
    let last_week = SystemTime::now() - Duration::from_secs(8 * 24 * 3600);
    File::open(&old).unwrap().set_modified(last_week).unwrap();
    sandbox.play(&["true"]);
    wait_until("the old checkpoint has gone", || !old.exists());
    assert_eq!(checkpoints().count(), 1);
    assert!(last_pruned().unwrap() > first);
}

#[test]
fn a_store_over_its_size_keeps_the_only_copy_of_a_deleted_repository() {
    let sandbox = Sandbox::with_work();
    sandbox.prepare("head -c 5000000 /dev/urandom > big; git add big; git commit -qm big big; git rm -q big; git commit -qm gone big");
    let (before, config) = (sandbox.describe(), sandbox.configure("checkpoints.size_mib = 1"));
    let play = |step| sandbox.play_with(&["--user", USER, "--config", &config], &[step]);
    let loss = sandbox.play(&["rm -rf .git"]);
    play("true");
    let sessions = format!("{CHECKPOINTS}/v1/{UID}/sessions");
    play("true");
    wait_until("the store has been pruned", || fs::read_dir(&sessions).unwrap().count() < 3);
    sandbox.undo_as_told(&loss);
    assert_eq!(sandbox.describe(), before);
}
