//! Prometheus's metrics, and the example rules.

use std::{
    fs::{self, File},
    io::Write,
    net::TcpStream,
};

use super::hostile_theft;
use crate::support::{
    Background, Daemon, Sandbox, assert_holds, finish, in_repository, pause, succeed, wait_until,
};

fn sample(page: &str, name: &str) -> f64 {
    let line = page.lines().find_map(|line| line.strip_prefix(&format!("agent_sensor_{name} ")));
    line.unwrap_or_else(|| panic!("no {name} in:\n{page}")).parse().unwrap()
}

#[test]
fn they_are_off_then_on_loopback_and_pass_promtool_as_do_the_rules() {
    let sandbox = Sandbox::new();
    let listeners = || succeed(sandbox.as_root("ss").arg("-Hltn")).stdout;
    let (before, mut daemon) = (listeners(), Daemon::start(&sandbox, ""));
    assert_eq!(listeners(), before);
    daemon.stop();
    daemon.configure("metrics.listen = 80");
    finish(&mut daemon.command()).assert_error(1, &["127.0.0.1:80", "[metrics]"]);
    daemon.configure(
        "metrics.listen = 9477\nwebhook.url = 'http://127.0.0.1:9/'\ncapture.bulk_ring_kib = 64",
    );
    daemon.resume();
    assert_holds(&listeners(), &["127.0.0.1:9477"]);

    // Neither idle clients nor nonsense keep a scraper out.
    let idle: Vec<_> = (0..100).map(|_| TcpStream::connect("127.0.0.1:9477").unwrap()).collect();
    let _ = (&idle[99]).write_all(&[0xff; 100_000]);
    let get = |path: &str| {
        finish(sandbox.as_root("curl").args([
            "-sf",
            "-m",
            "8",
            &format!("http://127.0.0.1:9477{path}"),
        ]))
    };
    assert_eq!((get("/metrics").code, get("/other").code), (Some(0), Some(22)));

    let session = daemon.play(&["cat ~/.pgpass", &hostile_theft()]);
    let mut page = String::new();
    let mut await_sample = |name: &str, least: f64| {
        wait_until(name, || {
            page = get("/metrics").stdout;
            sample(&page, name) >= least
        });
        page.clone()
    };
    let actions = session.actions.len() as f64;
    await_sample("alerts_total{severity=\"critical\"}", 1.0);
    await_sample("outbox_records", 2.0);
    let sends = session.actions.iter().filter(|action| action["capability"] == "send").count();
    let page = await_sample("actions_total{capability=\"send\"}", sends as f64);
    let verdicts = ["known_safe", "uncertain", "anomalous"]
        .map(|band| sample(&page, &format!("verdicts_total{{band=\"{band}\"}}")));
    assert!(
        verdicts.iter().sum::<f64>() == actions
            && verdicts[2] >= 1.0
            && sample(&page, "events_total") > actions,
        "{page}"
    );

    // The daemon is held up, so that the small ring overflows.
    let flood = "self: for it in range(20000): open(f'flood{it}', 'w')";
    let _agent = Background::start(&mut daemon.agent(&[&pause("begun"), flood, &pause("flooded")]));
    sandbox.await_pause("begun");
    daemon.only_session();
    daemon.signal(nix::sys::signal::Signal::SIGSTOP);
    sandbox.end_pause("begun");
    sandbox.await_pause("flooded");
    daemon.signal(nix::sys::signal::Signal::SIGCONT);
    await_sample("lost_total{stage=\"ring\"}", 10_000.0);
    let page = await_sample("map_entries{map=\"processes\"}", 2.0);
    assert_eq!(sample(&page, "map_capacity{map=\"processes\"}"), 36_864.0);
    assert!(
        sample(&page, "map_entries{map=\"sensitive_files\"}") >= 10.0
            && sample(&page, "sessions{state=\"running\"}") == 1.0
    );
    assert!(!page.contains("onerror") && !page.contains('/'), "{page}");

    fs::write(sandbox.path("page"), &page).unwrap();
    succeed(
        sandbox
            .as_root("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(sandbox.path("page")).unwrap()),
    );
    let rules = in_repository("docs/prometheus-rules.yml");
    succeed(sandbox.as_root("promtool").args(["check", "rules"]).arg(&rules));
    succeed(
        sandbox
            .as_root("promtool")
            .args(["test", "rules"])
            .arg(in_repository("tests/helpers/rules_test.yml")),
    );
    let manual = fs::read_to_string(in_repository("docs/outputs.md")).unwrap();
    let names = regex::Regex::new("agent_sensor_([a-z_]+)").unwrap();
    for name in names.captures_iter(&fs::read_to_string(rules).unwrap()) {
        assert_holds(&page, &[&format!("# TYPE {} ", &name[0])]);
    }
    names.captures_iter(&page).for_each(|name| assert_holds(&manual, &[&format!("`{}", &name[1])]));
}
