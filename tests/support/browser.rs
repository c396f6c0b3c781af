//! Headless Chromium, driven through WebDriver, within the test's network namespace.

use std::{fs, net::TcpStream, os::unix::process::CommandExt, path::Path, process::Stdio};

use base64::{Engine, engine::general_purpose::STANDARD};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde_json::{Value, json};

use super::{Background, Sandbox, list, text, wait_until};

const DRIVER: &str = "127.0.0.1:9515";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    driver: Background,
    session: String,
}

fn post(path: &str, body: Value) -> Value {
    let agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let mut answer =
        agent.post(format!("http://{DRIVER}/session{path}")).send(body.to_string()).unwrap();
    let text = answer.body_mut().read_to_string().unwrap();
    assert!(answer.status().is_success(), "{path}: {text}");
    serde_json::from_str::<Value>(&text).unwrap()["value"].take()
}

impl Browser {
    pub fn start(sandbox: &Sandbox) -> Self {
        let mut driver = sandbox.as_root("chromedriver");
        driver.arg("--port=9515").env("HOME", sandbox.new_folder()).stdout(Stdio::null());
        let driver = Background::start(driver.process_group(0));
        wait_until("the driver listens", || TcpStream::connect(DRIVER).is_ok());
        // Live tests run as root, as which Chromium does not start in its sandbox.
        let args = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1200,1000";
        let wishes = json!({
            "goog:chromeOptions": { "args": args.split_whitespace().collect::<Vec<_>>() },
            "goog:loggingPrefs": { "browser": "ALL", "performance": "ALL" },
        });
        let session = post("", json!({ "capabilities": { "alwaysMatch": wishes } }));
        Self { driver, session: text(&session, "sessionId").into() }
    }

    fn ask(&self, what: &str, body: Value) -> Value {
        post(&format!("/{}/{what}", self.session), body)
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.ask("goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    /// Opens a file, which must fetch nothing and make the browser complain of nothing.
    #[track_caller]
    pub fn open(&self, page: &Path) {
        let url = format!("file://{}", page.display());
        self.requests();
        self.ask("url", json!({ "url": url }));
        assert_eq!(self.requests(), [url]);
        self.assert_no_complaints();
    }

    #[track_caller]
    pub fn assert_no_complaints(&self) {
        assert_eq!(self.ask("se/log", json!({ "type": "browser" })), json!([]));
    }

    /// Those since the last call.
    fn requests(&self) -> Vec<String> {
        let log = json!({ "entries": self.ask("se/log", json!({ "type": "performance" })) });
        let events = list(&log, "entries")
            .iter()
            .map(|entry| serde_json::from_str::<Value>(text(entry, "message")).unwrap());
        let urls = events.filter_map(|message| {
            Some(message.pointer("/message/params/request/url")?.as_str()?.to_owned())
        });
        urls.filter(|url| !url.starts_with("data:") && !url.starts_with("chrome")).collect()
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.ask("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// The text of each element that the selector finds.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = format!(
            "[...document.querySelectorAll({})].map(it => it.textContent)",
            json!(selector)
        );
        serde_json::from_value(self.evaluate(&texts)).unwrap()
    }

    pub fn text(&self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    fn act(&self, selector: &str, what: &str, body: Value) {
        let element = self.ask("element", json!({ "using": "css selector", "value": selector }));
        self.ask(&format!("element/{}/{what}", text(&element, ELEMENT)), body);
    }

    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Types over what the field holds.
    pub fn fill(&self, selector: &str, words: &str) {
        const SELECT_ALL_AND_ERASE: &str = "\u{e009}a\u{e000}\u{e003}";
        self.act(selector, "value", json!({ "text": format!("{SELECT_ALL_AND_ERASE}{words}") }));
    }

    pub fn prefer(&self, scheme: &str) {
        let features = [json!({ "name": "prefers-color-scheme", "value": scheme })];
        self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    pub fn resize(&self, width: u32) {
        let metrics =
            json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Leaves a picture of the whole page in `target/tmp`.
    pub fn photograph(&self, name: &str) {
        let size = self.evaluate(
            "[document.documentElement.clientWidth, document.documentElement.scrollHeight]",
        );
        let clip = json!({ "x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1 });
        let picture = self.devtools(
            "Page.captureScreenshot",
            json!({ "clip": clip, "captureBeyondViewport": true }),
        );
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png"));
        fs::write(file, STANDARD.decode(text(&picture, "data")).unwrap()).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.driver.0.id().cast_signed()), Signal::SIGKILL);
    }
}
