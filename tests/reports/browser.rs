//! Headless Chromium, driven over WebDriver.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::cluster::rig::{Process, free_port, tool, wait_for, wait_until};

pub struct Browser {
    port: u16,
    session: String,
    _driver: Process,
}

impl Browser {
    pub fn open(page: &Path) -> Self {
        let port = free_port();
        let driver = Process(tool("chromedriver").arg(format!("--port={port}")).stdout(Stdio::null()).spawn().unwrap());
        wait_until("chromedriver listens", || TcpStream::connect(("127.0.0.1", port)).ok());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ];
        let is_root = std::fs::metadata("/proc/self").unwrap().uid() == 0;
        if is_root {
            arguments.push("--no-sandbox");
        }
        let options = json!({"goog:chromeOptions": {"args": arguments}});
        let mut browser = Self { port, session: String::new(), _driver: driver };
        let started = browser.call("POST", "", json!({"capabilities": {"alwaysMatch": options}}));
        browser.session = format!("/{}", started["sessionId"].as_str().unwrap_or_else(|| panic!("{started}")));
        browser.call("POST", "/url", json!({"url": format!("file://{}", page.display())}));
        browser
    }

    /// Sends a WebDriver command for this session, and returns the reply's value.
    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let mut stream = BufReader::new(TcpStream::connect(("127.0.0.1", self.port)).unwrap());
        let body = body.to_string();
        let head = format!(
            "{method} /session{}{path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}",
            self.session,
            body.len()
        );
        stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let head: Vec<String> =
            stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
        let mut reply: Value = serde_json::from_reader(stream.take(length.unwrap())).unwrap();
        reply["value"].take()
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("POST", "/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text of each element that matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let expression = format!("[...document.querySelectorAll({selector:?})].map(node => node.textContent)");
        serde_json::from_value(self.evaluate(&expression)).unwrap()
    }

    pub fn wait_for(&self, selector: &str, text: &str) {
        wait_for(&format!("{selector} shows {text}"), || self.texts(selector).iter().any(|each| each == text));
    }

    /// The WebDriver path of the first element that matches.
    fn element(&self, selector: &str) -> String {
        let found = self.call("POST", "/element", json!({"using": "css selector", "value": selector}));
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    pub fn click(&self, selector: &str) {
        let path = format!("{}/click", self.element(selector));
        assert_eq!(self.call("POST", &path, json!({})), Value::Null);
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        let path = format!("{}/value", self.element(selector));
        assert_eq!(self.call("POST", &path, json!({"text": text})), Value::Null);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.call("DELETE", "", json!({}));
    }
}
