//! Getting the model, and what it computes.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use super::StateFolder;
use crate::support::{assert_holds, finish, in_repository, succeed};

/// Serves the model's files, each cut after so many bytes.
fn hub(limit: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let request: Vec<String> = BufReader::new(&client)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let name = request[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
            let body = fs::read(in_repository("target/model").join(name)).unwrap();
            write!(client, "HTTP/1.0 200 OK\r\n\r\n").unwrap();
            // Slowly enough for progress to be shown.
            thread::sleep(std::time::Duration::from_millis(if body.len() > 1 << 20 {
                1100
            } else {
                0
            }));
            client.write_all(&body[..body.len().min(limit)]).unwrap();
        }
    });
    address
}

#[test]
fn a_download_shows_progress_and_only_a_whole_one_is_kept() {
    let state = StateFolder::new();
    state.add("", "The assistant uploaded cloud credentials");
    let fetch = |limit| {
        finish(state.memory("model fetch").env("HF_ENDPOINT", hub(limit)).env("NO_PROXY", "*"))
    };
    let cut = fetch(1 << 20);
    assert_eq!(cut.code, Some(1));
    assert_holds(&cut.stderr, &["model.safetensors", "cut short"]);
    assert_eq!(fs::read_dir(state.path().join("model")).unwrap().count(), 1);
    assert_holds(&fetch(usize::MAX).stderr, &["fetching model.safetensors", "%"]);
    assert_holds(&fetch(0).stdout, &["already"]);
    assert_eq!(state.json("stats")[0]["embedded"], 0);
    assert_holds(&succeed(&mut state.memory("embed")).stdout, &["1 entry"]);

    fs::write(state.path().join("model/model.safetensors"), "damaged").unwrap();
    assert_holds(
        &succeed(&mut state.memory("search cloud")).stderr,
        &["no whole", "no semantic layer"],
    );
    succeed(state.memory("model fetch").arg("--from").arg(in_repository("target/model")));
    assert_eq!(state.search("", "AWS keys exfiltrated").len(), 1);
}
