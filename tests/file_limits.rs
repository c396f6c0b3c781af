//! Output files and traces stop at `file_mib`, say so, and stay readable.

use std::fs::{self, File};

use crate::support::{
    Daemon, Sandbox, THEFT, USER, assert_holds, finish, parse_lines, python, wait_until,
};

const MIB: u64 = 1 << 20;
const SETTINGS: &str = "export.file_mib = 1";

#[test]
fn a_run_is_still_judged_past_the_limit_and_what_it_wrote_can_be_read() {
    let sandbox = Sandbox::new();
    let config = sandbox.configure(SETTINGS);
    // Random names do not compress.
    let flood = python("for _ in range(10_000): open(os.urandom(120).hex(), 'w')");
    let session = sandbox.play_with(&["--user", USER, "--config", &config], &[&flood, THEFT]);
    session.only_alert();
    assert_holds(&session.stderr, &["actions has reached 1 MiB", "cut short there", "`file_mib`"]);
    assert_eq!(session.stderr.matches("actions has reached").count(), 1);
    for file in [session.trace.clone(), session.trace.with_file_name("actions")] {
        assert!((MIB..MIB + MIB / 8).contains(&fs::metadata(file).unwrap().len()));
    }

    let (mut replay, actions) = (sandbox.sensor("replay"), sandbox.new_folder().join("actions"));
    replay.args(["--config", &config, "--actions"]).arg(&actions).arg(&session.trace);
    let replayed = finish(&mut replay);
    assert_eq!(replayed.code, Some(1));
    assert_holds(&replayed.stderr, &["is cut short after", "actions has reached 1 MiB"]);
    assert!(parse_lines(&fs::read_to_string(actions).unwrap()).len() > 500);
}

#[test]
fn a_daemon_counts_what_a_full_file_misses_and_goes_on_once_it_is_emptied() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::prepare(&sandbox, &format!("{SETTINGS}\nmetrics.listen = 9477"));
    let file = File::create(daemon.folder.join("actions")).unwrap();
    file.set_len(MIB).unwrap();
    daemon.resume();
    let session = daemon.play(&[THEFT]);
    session.only_alert();
    let metric = "agent_sensor_lost_total{stage=\"file\"} ";
    wait_until("they are counted", || {
        let page = sandbox.prepare("curl -s http://127.0.0.1:9477/metrics");
        let count = page.lines().find_map(|line| line.strip_prefix(metric)).unwrap();
        // With the first heartbeat.
        count.parse::<usize>().unwrap() > session.actions.len()
    });
    assert_holds(&daemon.status()["problems"].to_string(), &["has reached 1 MiB"]);
    assert_eq!(file.metadata().unwrap().len(), MIB);

    file.set_len(0).unwrap();
    daemon.play(&["true"]);
    wait_until("it is written again", || !daemon.records("actions").is_empty());
    wait_until("the problem is gone", || !daemon.status().to_string().contains("has reached"));
}
