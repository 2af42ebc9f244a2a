//! The guards of `batchfit serve`, each on a server that its test starts. The page is tested in `tests/browser`.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{batchfit, command, number};

/// A server in a folder of its own, beside a mock hub on which every model is a GPT-2 of one layer.
struct Server {
    child: Child,
    port: u16,
    folder: TempDir,
    hub_requests: Receiver<String>,
}

impl Server {
    fn start() -> Self {
        let ((hub, hub_requests), folder) = (mock_hub(), TempDir::new().unwrap());
        let mut child = command("serve --port 0 --json", &[])
            .current_dir(&folder)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "SYSTEMROOT"))
            .envs([("HF_HOME", folder.path()), ("BATCHFIT_CACHE_DIR", folder.path())])
            .env("HF_ENDPOINT", hub)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let printed: Value = serde_json::from_str(&line).unwrap();
        let server = Self { child, port: number(&printed["port"]) as u16, folder, hub_requests };
        assert_eq!(printed["url"], format!("http://127.0.0.1:{}/", server.port));
        server
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(("127.0.0.1", self.port)).unwrap()
    }

    /// The status and the body. `head` has its lines apart by `|`.
    fn send(&self, head: &str, body: &str) -> (u16, String) {
        let (mut stream, mut response) = (self.connect(), String::new());
        write!(stream, "{}\r\n\r\n{body}", head.replace('|', "\r\n")).unwrap();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn post(&self, body: &str) -> (u16, String) {
        let head = "POST /estimate HTTP/1.1|Host: localhost|Content-Type: application/json";
        self.send(&format!("{head}|Content-Length: {}", body.len()), body)
    }

    fn ask(&self, fields: Value) -> Value {
        serde_json::from_str(&self.post(&json!({ "fields": fields }).to_string()).1).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn mock_hub() -> (String, Receiver<String>) {
    const CONFIG: &str = r#"{"model_type": "gpt2", "n_layer": 1}"#;
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let _ = sender.send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().remove(0));
            let _ = write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{CONFIG}", CONFIG.len());
        }
    });
    (endpoint, requests)
}

#[test]
fn only_its_own_page_on_a_loopback_name_is_answered() {
    let server = Server::start();
    let cases = [
        ("Host: 127.0.0.1:8000", 200),
        ("host: LocalHost", 200),
        ("Host: [::1]:80", 200),
        ("Host: localhost:1|Origin: http://localhost:1", 200),
        ("Host: localhost:1|Origin: http://localhost:2", 403),
        ("Host: localhost|Origin: null", 403),
        ("Host: other.example", 403),
        ("Host: 127.0.0.1.other.example", 403),
        ("Host: localhost:80@other.example", 403),
        ("Accept: */*", 403),
        ("Host: localhost|Host: other.example", 400),
    ];
    for (headers, status) in cases {
        assert_eq!(server.send(&format!("GET / HTTP/1.1|{headers}"), "").0, status, "{headers}");
    }
}

#[test]
fn malformed_and_oversized_requests_are_refused_and_the_next_is_answered() {
    let server = Server::start();
    let _idle = server.connect();
    let post = "POST /estimate HTTP/1.1|Host: localhost|Content-Type: application/json";
    let heads = [
        (format!("{post}|Content-Length: 99999999999999"), 413),
        (format!("{post}|Content-Length: -1"), 400),
        (format!("{post}|Transfer-Encoding: chunked"), 411),
        (format!("GET /?{} HTTP/1.1|Host: localhost", "a".repeat(100_000)), 431),
        ("POST /estimate HTTP/1.1|Host: localhost|Content-Type: text/plain".into(), 415),
        ("DELETE / HTTP/1.1|Host: localhost".into(), 405),
        ("hello".into(), 400),
    ];
    for (head, status) in heads {
        assert_eq!(server.send(&head, "").0, status, "{head:.100}");
    }
    assert_eq!(server.post(&" ".repeat((4 << 20) + 1)).0, 413);
    assert_eq!(server.post(&format!(r#"{{"fields": {}"#, "[".repeat(100_000))).0, 400);
    assert_eq!(server.send("HEAD / HTTP/1.1|Host: localhost", ""), (200, String::new()));
}

#[test]
fn no_path_that_a_request_names_is_read_or_written() {
    let server = Server::start();
    let folder = server.folder.path();
    for place in [".", "gpt2", "acme/net"] {
        fs::create_dir_all(folder.join(place)).unwrap();
        fs::write(folder.join(place).join("config.json"), r#"{"model_type": "bert"}"#).unwrap();
    }
    for target in ["/config.json", "/gpt2/../config.json"] {
        assert_eq!(server.send(&format!("GET {target} HTTP/1.1|Host: localhost"), "").0, 404);
    }
    for path in [folder.to_str().unwrap(), ".", "config.json", "./gpt2", "gpt2/", "acme/net/config.json", "~/x"] {
        let reply = server.ask(json!({ "model": path }));
        assert!(reply["errors"]["model"].as_str().unwrap().contains("no path or URL is read"), "{path}: {reply}");
    }
    assert!(server.ask(json!({ "config": "config.json" }))["errors"]["config"].is_string());
    assert!(server.ask(json!({ "model": "gpt2", "report": "new.html" }))["errors"]["report"].is_string());
    assert!(!folder.join("new.html").exists());

    // A folder of the same name stands in for neither a preset nor a hub id, and the hub is asked only once.
    for name in ["gpt2", "acme/net", "acme/net"] {
        assert!(server.ask(json!({ "model": name }))["html"].as_str().unwrap().contains(&format!("{name} (gpt2)")));
    }
    assert_eq!(Vec::from_iter(server.hub_requests.try_iter()), ["GET /acme/net/resolve/main/config.json HTTP/1.1"]);
}

#[test]
fn each_message_names_the_field_to_change() {
    let server = Server::start();
    let questions = [
        json!({"model": "gpt2", "batch": "many", "seq-len": "--help", "memory": "24", "base-lr": "x"}),
        json!({"model": "gpt2", "batch": "99999999999999999999", "gpu": "h1000", "lora-targets": "a\nb"}),
        json!({"model": "gpt2", "batch": "0"}),
        json!({"model": "gpt2", "seq-len": "2000"}),
        json!({"model": "gpt2", "precision": "int4"}),
        json!({"model": "gpt2", "base-lr": "1e-4"}),
        json!({"model": "gpt2", "lora-rank": "8", "lora-targets": "--json"}),
        json!({"model": "gpt2", "mode": "infer", "gpus": "5"}),
        json!({"model": "bert-base", "mode": "serve"}),
        json!({"model": "gtp2"}),
        json!({"model": "--help"}),
        json!({"model": "gpt2", "params": "7B"}),
        json!({"params": "7B", "hidden-size": "4096", "layers": "0"}),
        json!({"params": "7"}),
        json!({}),
    ];
    let transcript = questions.map(|fields| format!("{fields}\n  {}", server.ask(fields.clone())["errors"]));
    insta::assert_snapshot!(transcript.join("\n"));
}

#[test]
fn a_port_in_use_is_named() {
    let server = Server::start();
    batchfit(&format!("serve --port {}", server.port), &[]).failed_saying(2, "Give another --port");
}
