//! Headless Chromium with one page open, driven through its DevTools protocol.

use std::cell::RefCell;
use std::net::TcpStream;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::{Command, PATIENCE, Process, tools, wait_until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --window-size=1400,900 \
                     --user-data-dir=profile --remote-debugging-address=127.0.0.1 --remote-debugging-port=0";

pub struct Browser {
    socket: RefCell<WebSocket<TcpStream>>,
    session: Value,
    _process: Process,
}

impl Browser {
    /// Returns once the page has loaded.
    #[track_caller]
    pub fn open(url: &str) -> Self {
        let chromium = Command::new(tools::path("chromium", "chromium")).words(FLAGS);
        // It does not start as root with its sandbox.
        let mut process =
            chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox")).spawn();
        let line = process.wait_for_line("DevTools listening on");
        let address = url::Url::parse(line.split_whitespace().last().unwrap()).unwrap();
        let stream = TcpStream::connect(("127.0.0.1", address.port().unwrap())).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let socket = RefCell::new(tungstenite::client(address.as_str(), stream).unwrap().0);
        let mut browser = Self { socket, session: Value::Null, _process: process };
        let target = browser.call("Target.createTarget", json!({ "url": url }))["targetId"].take();
        let attached = browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        browser.session = attached["sessionId"].clone();
        let has_loaded = "document.readyState == 'complete' && location.protocol == 'http:'";
        wait_until("the page has loaded", || browser.evaluate(has_loaded) == true);
        browser
    }

    /// As they are shown.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.of_all(selector, "map(it => it.innerText)")).unwrap()
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.of_all(selector, "length").as_u64().unwrap()
    }

    /// Of those that take up room inside the window.
    pub fn count_visible(&self, selector: &str) -> u64 {
        let boxes = "map(it => it.getBoundingClientRect())";
        let shown = "filter(it => it.width >= 1 && it.height >= 1 && it.left >= 0 && it.right <= innerWidth)";
        self.of_all(selector, &format!("{boxes}.{shown}.length")).as_u64().unwrap()
    }

    /// What the page has asked for, besides itself.
    pub fn requests(&self) -> Vec<String> {
        serde_json::from_value(self.evaluate("performance.getEntriesByType('resource').map(it => it.name)"))
            .unwrap()
    }

    fn of_all(&self, selector: &str, then: &str) -> Value {
        self.evaluate(&format!("[...document.querySelectorAll({})].{then}", json!(selector)))
    }

    fn evaluate(&self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({ "expression": script, "returnByValue": true }))["result"]["value"].take()
    }

    fn call(&self, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        let mut socket = self.socket.borrow_mut();
        socket.send(Message::text(request.to_string())).unwrap();
        let replies =
            std::iter::repeat_with(|| serde_json::from_slice::<Value>(&socket.read().unwrap().into_data()));
        replies.flatten().find(|reply| reply["id"] == 1).unwrap()["result"].take()
    }
}
