//! Headers from a hub that each test starts on the loopback interface.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use super::*;
use crate::header::{Format, Store};
use crate::hub::{Hub, HubId};
use crate::load::{from_file, from_store};
use crate::source::Files;

const OFFLINE: [(&str, &str); 1] = [("HF_HUB_OFFLINE", "1")];

/// A status with any headers after it, and a body.
type Reply = (String, Vec<u8>);

struct Server {
    endpoint: String,
    /// Each request's head in lower case, and the length of the reply's body.
    log: Receiver<(String, usize)>,
    home: TempDir,
}

impl Server {
    fn start(answer: impl Fn(&str) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (sender, log) = channel();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n").to_lowercase();
                let (head, body) = answer(&request);
                let _ = sender.send((request, body.len()));
                let _ =
                    write!(stream, "HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
                let _ = stream.write_all(&body);
            }
        });
        Self { endpoint, log, home: TempDir::new().unwrap() }
    }

    /// Serves `acme/net` as the hub does.
    fn holding(files: Vec<(&'static str, Vec<u8>)>) -> Self {
        Self::start(move |request| {
            if request.starts_with("get /api/models/acme/net/revision/main ") {
                let siblings: Vec<_> = files.iter().map(|(name, _)| json!({"rfilename": name})).collect();
                return ("200 OK".into(), json!({"siblings": siblings}).to_string().into());
            }
            let is_asked = |name: &str| request.starts_with(&format!("get /acme/net/resolve/main/{name} "));
            let Some((_, bytes)) = files.iter().find(|(name, _)| is_asked(name)) else {
                return ("404 Not Found\r\nX-Error-Code: EntryNotFound".into(), Vec::new());
            };
            let Some(range) = request.lines().find_map(|line| line.strip_prefix("range: bytes=")) else {
                return ("200 OK".into(), bytes.clone());
            };
            let (first, last) = range.split_once('-').unwrap();
            let (first, last) = (first.parse().unwrap(), last.parse::<usize>().unwrap().min(bytes.len() - 1));
            let head = format!("206 Partial Content\r\nContent-Range: bytes {first}-{last}/{}", bytes.len());
            (head, bytes[first..=last].into())
        })
    }

    fn store(&self, variables: &[(&str, &str)]) -> Store {
        let endpoint = [("HF_ENDPOINT", self.endpoint.as_str())];
        let lookup = |name: &str| variables.iter().chain(&endpoint).find(|v| v.0 == name).map(|v| v.1.to_owned());
        let hub = Hub::from_variables(lookup, Some(self.home.path().into()), Some(self.home.path().join("platform")));
        Store::Hub(Box::new(hub.with_short_pauses()), HubId::parse("acme/net").unwrap())
    }

    fn model(&self, variables: &[(&str, &str)]) -> Result<Model, ModelError> {
        from_store("acme/net", self.store(variables))
    }

    fn gguf(&self, file: &str, variables: &[(&str, &str)]) -> Result<Model, ModelError> {
        from_file("acme/net", &self.store(variables), file, Format::Gguf)
    }

    /// The number of requests since the last call, and the bytes sent for them.
    fn traffic(&self) -> (usize, usize) {
        self.log.try_iter().fold((0, 0), |(requests, bytes), (_, length)| (requests + 1, bytes + length))
    }
}

#[test]
fn a_config_takes_one_request_unless_the_weights_are_quantised() {
    let weights = ("model.safetensors", safetensors_file(&llama_safetensors(), "F8_E4M3", 1));
    let plain = Server::holding(vec![("config.json", CONFIG.into()), weights.clone()]);
    assert_eq!((plain.model(&[]).unwrap().stored().bytes, plain.traffic().0), (None, 1));

    let config = CONFIG.replace('}', r#", "quantization_config": {"quant_method": "fp8"}}"#);
    let quantised = Server::holding(vec![("config.json", config.into()), weights]);
    assert_eq!((quantised.model(&[]).unwrap().stored().bytes, quantised.traffic().0), (Some(PARAMETERS), 2));
}

#[test]
fn shards_without_a_config_are_read_by_range_and_then_offline() {
    let server = Server::holding(sharded());
    let model = server.model(&[]).unwrap();
    assert_eq!(model.parameters(), PARAMETERS);
    assert!(server.traffic().1 < 140_000);
    assert_eq!((server.model(&OFFLINE).unwrap(), server.traffic().0), (model, 0));
}

#[test]
fn a_long_gguf_header_is_found_by_listing_and_read_in_growing_ranges() {
    let file = Gguf::of("llama").with_tokens(12_000).bytes();
    let server = Server::holding(vec![("readme.md", Vec::new()), ("q4/net.gguf", file)]);
    let model = server.gguf("q4/net.gguf", &[]).unwrap();
    assert_eq!((model.parameters(), server.traffic()), (PARAMETERS, (2, 256 << 10)));
    assert_eq!(server.model(&[]).unwrap(), model);
    assert_eq!(server.model(&OFFLINE).unwrap(), model);
    assert!(server.gguf("q5.gguf", &[]).unwrap_err().to_string().contains("no file `q5.gguf`"));
}

#[test]
fn a_server_that_ignores_ranges_is_read_only_to_the_end_of_the_header() {
    let server = Server::start(|_| ("200 OK".into(), Gguf::of("llama").with_tokens(6000).bytes()));
    assert_eq!((server.gguf("net.gguf", &[]).unwrap().parameters(), server.traffic().0), (PARAMETERS, 1));
    let all_that_was_read = server.home.path().join("platform/batchfit/hub/models--acme--net/main/net.gguf.start");
    assert!(fs::metadata(all_that_was_read).unwrap().len() < 140_000);
}

#[test]
fn wrong_and_empty_ranges_are_refused() {
    for range in ["bytes 5-9/100", "bytes 0-0/100", "nonsense"] {
        let server = Server::start(move |_| (format!("206 Partial Content\r\nContent-Range: {range}"), Vec::new()));
        let error = server.gguf("net.gguf", &[]).unwrap_err();
        assert!(error.to_string().contains("did not send the bytes"), "{error}");
    }
}

#[test]
fn a_redirect_to_another_port_keeps_the_range_and_drops_the_token() {
    let storage = Server::holding(vec![("net.gguf", Gguf::of("llama").bytes())]);
    let elsewhere = storage.endpoint.clone();
    let server =
        Server::start(move |_| (format!("302 Found\r\nLocation: {elsewhere}/acme/net/resolve/main/net.gguf"), vec![]));
    server.gguf("net.gguf", &[("HF_TOKEN", "hf_given")]).unwrap();
    assert!(server.log.recv().unwrap().0.contains("bearer hf_given"));
    let (request, _) = storage.log.recv().unwrap();
    assert!(request.contains("range: bytes=0-") && !request.contains("hf_given"), "{request}");
}

#[test]
fn a_range_that_the_hub_is_too_busy_for_is_asked_again_alone() {
    let storage = Server::holding(vec![("net.gguf", Gguf::of("llama").with_tokens(12_000).bytes())]);
    let (found, is_busy) =
        (format!("302 Found\r\nLocation: {}/acme/net/resolve/main/net.gguf", storage.endpoint), Cell::new(true));
    let server = Server::start(move |_| {
        let head = if is_busy.replace(!is_busy.get()) { "503 Service Unavailable" } else { &found };
        (head.into(), Vec::new())
    });
    assert_eq!(server.gguf("net.gguf", &[]).unwrap().parameters(), PARAMETERS);
    assert_eq!((server.traffic().0, storage.traffic().0), (4, 2));
}

#[test]
fn a_cached_model_without_a_config_does_not_wait_for_a_busy_hub() {
    let server = Server::holding(vec![("net.gguf", Gguf::of("llama").bytes())]);
    let model = server.model(&[]).unwrap();
    let busy = Server::start(|_| ("503 Service Unavailable".into(), Vec::new()));
    assert_eq!((server.model(&[("HF_ENDPOINT", &busy.endpoint)]).unwrap(), busy.traffic().0), (model, 1));
}

#[test]
fn the_standard_cache_serves_offline_and_a_refusal_keeps_its_reason() {
    let server = Server::start(|_| ("401 Unauthorized\r\nX-Error-Code: GatedRepo".into(), Vec::new()));
    assert!(server.model(&[]).unwrap_err().to_string().contains("gated"));
    assert_eq!(server.traffic().0, 1);

    let (repo, commit) = (server.home.path().join(".cache/huggingface/hub/models--acme--net"), "a".repeat(40));
    for (path, bytes) in [
        ("refs/main".into(), commit.clone().into()),
        (format!("snapshots/{commit}/q4.gguf"), Gguf::of("llama").bytes()),
    ] {
        fs::create_dir_all(repo.join(&path).parent().unwrap()).unwrap();
        fs::write(repo.join(path), bytes).unwrap();
    }
    assert_eq!((server.model(&OFFLINE).unwrap().parameters(), server.traffic().0), (PARAMETERS, 0));
}

#[test]
fn only_a_name_that_is_no_path_means_a_file_on_the_hub() {
    for source in ["acme/net/q4.gguf", "acme/net/q4/net.safetensors@refs/pr/1", "tests/net/q4.gguf@main"] {
        let Files { store, named } = Files::locate(source).unwrap();
        assert!(store.is_remote());
        assert_eq!(store.show(&named.unwrap().0), source.trim_end_matches("@main"));
    }
    for source in
        ["acme/q4.gguf", "./acme/net/q4.gguf", "/acme/net/q4.gguf", "tests/net/q4.gguf", "acme/net/../q4.gguf"]
    {
        assert!(Files::locate(source).is_none(), "{source}");
    }
}
