//! The guards of `batchfit serve`, each on a server that its test starts. The page is tested in `tests/browser`.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{batchfit, command, number};

/// A server in a folder of its own, beside a mock hub on which every model is a GPT-2 of one layer.
/// Those of the owner `private` need the token, for those of `busy` the hub asks for a wait, and those of `changing`
/// are a BERT from the second request on.
struct Server {
    child: Child,
    port: u16,
    /// The path of the printed address.
    keyed: String,
    folder: TempDir,
    hub_requests: Mutex<Receiver<String>>,
}

impl Server {
    fn start() -> Self {
        let ((hub, hub_requests), folder) = (mock_hub(), TempDir::new().unwrap());
        let mut child = on_hub("serve --port 0 --json", &hub, folder.path()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let printed: Value = serde_json::from_str(&line).unwrap();
        let port = number(&printed["port"]) as u16;
        let keyed = printed["url"].as_str().unwrap().replace(&format!("http://127.0.0.1:{port}"), "");
        let server = Self { child, port, keyed, folder, hub_requests: Mutex::new(hub_requests) };
        assert!(regex::Regex::new("^/key/[0-9a-f]{32}/$").unwrap().is_match(&server.keyed), "{printed}");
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
        self.post_under("/", body)
    }

    fn post_under(&self, root: &str, body: &str) -> (u16, String) {
        let head = format!("POST {root}estimate HTTP/1.1|Host: localhost|Content-Type: application/json");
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

fn on_hub(words: &str, hub: &str, folder: &Path) -> Command {
    let mut command = command(words, &[]);
    command
        .current_dir(folder)
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "SYSTEMROOT"))
        .envs([("HF_HOME", folder), ("BATCHFIT_CACHE_DIR", folder)])
        .envs([("HF_ENDPOINT", hub), ("HF_TOKEN", "hf_given")])
        .stdout(Stdio::piped());
    command
}

fn mock_hub() -> (String, Receiver<String>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (count, mut stream) in listener.incoming().flatten().enumerate() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let status = match head[0].split('/').nth(1) {
                Some("private") if !head.concat().contains("Bearer hf_given") => "401 Unauthorized",
                Some("busy") => "429 Too Many Requests\r\nRetry-After: 100",
                _ => "200 OK",
            };
            let family = if count > 0 && head[0].contains("/changing/") { "bert" } else { "gpt2" };
            let config = json!({"model_type": family, "n_layer": 1}).to_string();
            let _ = sender.send(head.remove(0));
            let _ = write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{config}", config.len());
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
fn only_a_request_with_the_key_reads_a_private_model_even_once_it_is_cached() {
    let (server, other) = (Server::start(), Server::start());
    let ask = |root: &str, model: &str| server.post_under(root, &json!({"fields": {"model": model}}).to_string()).1;
    for model in ["private/net", &format!("private/net@{}", "a".repeat(40))] {
        assert!(ask(&server.keyed, model).contains("(gpt2)"));
        for root in ["/", "/key//", &other.keyed, &format!("{}/", &server.keyed[..20])] {
            assert!(ask(root, model).contains("open the link that `batchfit serve` printed"), "{root}");
            assert!(ask(root, "acme/net").contains("(gpt2)"), "{root}");
        }
    }
    for rest in ["", "?model=gpt2", "calculator.js"] {
        let (status, body) = server.send(&format!("GET {}{rest} HTTP/1.1|Host: localhost", server.keyed), "");
        assert!(status == 200 && !body.contains(&server.keyed[5..37]), "{rest}");
    }
}

#[cfg(unix)]
#[test]
fn a_wait_for_the_hub_is_announced_on_stderr_and_a_signal_ends_it() {
    use std::os::unix::process::ExitStatusExt;

    let ((hub, requests), folder) = (mock_hub(), TempDir::new().unwrap());
    for words in ["estimate busy/net", "find --model busy/net", "resolve --batch-size auto --model busy/net --gpu t4"] {
        let mut child = on_hub(words, &hub, folder.path()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        // A busy machine may add a line about a slow request.
        let line = lines.find(|line| !line.starts_with("Waiting for")).unwrap();
        assert_eq!(line, "Waiting 100 s for config.json of busy/net: the hub answered with HTTP 429 (retry 1 of 3).");
        // Not INT, which a job in the background of a script ignores.
        Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status().unwrap();
        let ran = child.wait_with_output().unwrap();
        assert!(ran.status.code() == Some(130) || ran.status.signal() == Some(15), "{words}: {}", ran.status);
        assert_eq!((ran.stdout.len(), requests.try_iter().count()), (0, 1), "{words}");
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
fn idle_connections_do_not_have_to_time_out_before_the_next_is_answered() {
    let server = Server::start();
    let idle: Vec<_> = (0..230).map(|_| server.connect()).collect();
    assert_eq!(server.send("GET / HTTP/1.1|Host: localhost", "").0, 200);
    // The oldest was closed to make room, and a later one is still open.
    assert_eq!((&idle[0]).read(&mut [0]).unwrap(), 0);
    write!(&idle[100], "HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    assert_eq!(BufReader::new(&idle[100]).lines().next().unwrap().unwrap(), "HTTP/1.1 200 OK");
}

#[cfg(target_os = "linux")]
#[test]
fn many_requests_of_the_largest_size_take_under_200_mib() {
    let server = Server::start();
    // Short lists take the most memory for their text.
    let bodies = [66_000, 1_000_000].map(|lists| {
        let config = format!(r#"{{"model_type": "gpt2", "n_layer": 1, "x": [{}[]]}}"#, "[0],".repeat(lists));
        let body = json!({"fields": {"config": "config.json"}, "config": config}).to_string();
        body.clone() + &" ".repeat((4 << 20) - body.len())
    });
    thread::scope(|scope| {
        for (body, expected) in bodies.iter().zip(["(gpt2)", "has over 200000 values"]).cycle().take(64) {
            let post = || server.post(body).1;
            scope.spawn(move || assert!(post().contains(expected)));
        }
    });
    let status = fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()).unwrap();
    assert!(peak.parse::<u64>().unwrap() < 200 << 10, "{peak} KiB");
}

#[test]
fn a_config_that_changes_on_the_hub_is_read_again() {
    let server = Server::start();
    let shows = |family: &str| server.ask(json!({"model": "changing/net"}))["html"].as_str().unwrap().contains(family);
    assert!(shows("(gpt2)"));
    assert!((0..60).any(|_| {
        thread::sleep(Duration::from_secs(1));
        shows("(bert)")
    }));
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
    fs::write(folder.join("net.py"), "open('ran', 'w')").unwrap();
    assert!(server.ask(json!({ "model": "net.py:build" }))["errors"]["model"].is_string());
    assert!(server.ask(json!({ "model": "gpt2", "trace": "true" }))["errors"]["trace"].is_string());
    assert!(!folder.join("ran").exists());
    assert!(server.ask(json!({ "config": "config.json" }))["errors"]["config"].is_string());
    assert!(server.ask(json!({ "model": "gpt2", "report": "new.html" }))["errors"]["report"].is_string());
    assert!(!folder.join("new.html").exists());

    // A folder of the same name stands in for neither a preset nor a hub id, and the hub is asked only once.
    for name in ["gpt2", "acme/net", "acme/net"] {
        assert!(server.ask(json!({ "model": name }))["html"].as_str().unwrap().contains(&format!("{name} (gpt2)")));
    }
    assert_eq!(
        Vec::from_iter(server.hub_requests.lock().unwrap().try_iter()),
        ["GET /acme/net/resolve/main/config.json HTTP/1.1"]
    );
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
