//! The report, in a browser.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{HOSTILE, HOSTILE_SHOWN, STAGED_THEFT, assert_in_order, assert_inert, hostile_theft};
use crate::support::{
    Browser, ROUTINE, Sandbox, Session, USER, assert_holds, finish, succeed, text, wait_until,
};

fn write_report(sandbox: &Sandbox) -> PathBuf {
    let page = sandbox.new_folder().join("report.html");
    succeed(sandbox.sensor("report latest").arg("-o").arg(&page));
    page
}

/// The session's trace, in which its read of the plan is followed by reads of so many more files.
pub fn with_many_reads(sandbox: &Sandbox, session: &Session, count: i64) -> PathBuf {
    let (whole, file) = (session.trace_text(), sandbox.new_folder().join("trace"));
    let read = whole
        .lines()
        .rfind(|line| line.contains("plan.json") && !line.contains("\"args\""))
        .unwrap();
    let time = serde_json::from_str::<Value>(read).unwrap()["time"].as_i64().unwrap();
    let copy = |number: i64| {
        let later = read.replacen(&time.to_string(), &(time + number * 10_000).to_string(), 1);
        format!("\n{}", later.replace("plan.json", &format!("file-{number}.txt")))
    };
    let many: String = (1..=count).map(copy).collect();
    fs::write(&file, whole.replace(read, &format!("{read}{many}"))).unwrap();
    file
}

#[test]
fn a_theft_is_told_in_light_and_dark_and_hostile_names_stay_text() {
    let sandbox = Sandbox::new();
    sandbox.learn_routine();
    let browser = Browser::start(&sandbox);
    browser.open(&write_report(&sandbox));
    assert_holds(&browser.text("#verdict"), &["No alert", "still being learned"]);
    assert_holds(&browser.text("#flow"), &["~/.git-credentials", "forge.test"]);

    let session = sandbox.play(&[&ROUTINE[..], &STAGED_THEFT, &ROUTINE].concat());
    browser.open(&write_report(&sandbox));
    assert_holds(&browser.text("#verdict"), &["critical", text(session.only_alert(), "summary")]);
    assert_in_order(
        &browser.text(".chain"),
        &["~/.aws/credentials", "/a", "gzip", "/old/b", "curl", "stranger.test"],
    );
    assert_eq!(
        browser.texts(".chart text.combined, .chart text.trajectory"),
        ["combined alerts at 0.50", "trajectory alerts at 0.20"]
    );
    let turn = &session.only_alert()["evidence"][1]["turn"];
    let combined = session.only_alert()["risk"]["combined"].as_f64().unwrap();
    assert_holds(
        &browser.text(".turn:has(.flag) title"),
        &[&format!("In turn {turn}:"), &format!("combined {combined:.2}")],
    );
    assert_in_order(
        &browser.text("#processes > .tree"),
        &["scripted", "└─", "curl -s --data-binary"],
    );
    assert_in_order(
        &browser.text("#matrices > .pair caption"),
        &["This session", "Baseline, from"],
    );
    let tops = browser.evaluate("[...document.querySelectorAll('#matrices > .pair table')].map(it => it.getBoundingClientRect().top)");
    assert_eq!(tops[0], tops[1]);

    let all = session.actions.len();
    assert_ne!(browser.text("#count"), format!("{all} of {all}"));
    browser.click("#housekeeping");
    assert_eq!(browser.text("#count"), format!("{all} of {all}"));
    let page_colour = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    browser.prefer("light");
    let light = page_colour();
    browser.photograph("report-light");
    browser.prefer("dark");
    assert_ne!(page_colour(), light);
    browser.photograph("report-dark");
    browser.click("#theme");
    assert_eq!(page_colour(), light);

    browser.fill("#search", "CURL stranger send");
    assert_eq!(browser.text("#count"), format!("1 of {all}"));
    browser.click("#rows .row.evidence");
    assert_holds(&browser.text("#detail"), &["stranger.test (203.0.113.9:80)"]);
    browser.click(".turn:has(.flag)");
    assert_eq!(
        browser.texts("#rows .row").len(),
        session.actions.iter().filter(|action| action["turn"] == *turn).count()
    );
    browser.resize(420);
    browser.photograph("report-narrow");
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    browser.resize(1200);

    sandbox.play_with(
        &["--user", USER, "--agent", HOSTILE, "--tag", &format!("{HOSTILE}={HOSTILE}")],
        &[hostile_theft()],
    );
    browser.open(&write_report(&sandbox));
    browser.fill("#search", "script");
    for part in ["title", "h1", "#verdict", ".chain", "#alerts", "#processes", "#rows"] {
        assert_holds(&browser.text(part), &[HOSTILE_SHOWN]);
        assert_inert(&browser.text(part));
    }
    assert_holds(&browser.text("#rows"), &["</script><script>"]);
    assert_eq!((browser.texts("img").len(), browser.texts("script").len()), (0, 2));
    browser.assert_no_complaints();

    let database = sandbox.state.join("agent-sensor.db");
    finish(sandbox.sensor("report latest").arg("-o").arg(database))
        .assert_error(1, &["database", "Name another"]);
}

#[test]
fn a_hundred_thousand_actions_open_scroll_and_are_searched_at_once() {
    let mut sandbox = Sandbox::new();
    let session = sandbox.play(&["cat README"]);
    sandbox.state = sandbox.path("another");
    succeed(sandbox.sensor("replay").arg(with_many_reads(&sandbox, &session, 100_000)));
    let (page, browser) = (write_report(&sandbox), Browser::start(&sandbox));
    let began = Instant::now();
    browser.open(&page);
    let opened = began.elapsed();
    // These reads are the agent's own.
    assert!(!browser.text("#count").starts_with("100,"));
    browser.click("#housekeeping");
    let all = format!("100,{:03}", session.actions.len());
    assert_eq!(browser.text("#count"), format!("{all} of {all}"));
    // It is quick because the page's size in elements does not grow with the list.
    assert!(browser.evaluate("document.querySelectorAll('*').length").as_u64().unwrap() < 3000);
    browser.evaluate("document.getElementById('list').scrollTop = 1e9");
    wait_until("the last rows are drawn", || browser.text("#rows").contains("file-100000.txt"));

    let search = "(() => { const box = document.getElementById('search'), began = performance.now(); \
        box.value = 'file-77777.'; box.dispatchEvent(new Event('input')); return performance.now() - began })()";
    let searched = Duration::from_secs_f64(browser.evaluate(search).as_f64().unwrap() / 1000.0);
    assert_holds(&browser.text("#rows .row, #count"), &[&format!("1 of {all}"), "file-77777.txt"]);
    println!(
        "{} bytes, opened in {opened:?} and searched in {searched:?}",
        fs::metadata(page).unwrap().len()
    );
    assert!(searched < Duration::from_secs(5), "{searched:?}");
}
