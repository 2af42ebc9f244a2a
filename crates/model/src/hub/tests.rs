//! The client against a hub that each test starts on the loopback interface.

use std::cell::RefCell;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;

use super::{Hub, HubId, HubObserver};
use crate::{Blueprint, ModelConfig, ModelError};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

fn config(layers: usize) -> String {
    format!(r#"{{"model_type": "gpt2", "n_layer": {layers}}}"#)
}

/// `head` is the status, and any headers after it.
fn reply(head: &str, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {head}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}")
}

/// A mock hub, and a home folder for its user.
struct World {
    endpoint: String,
    requests: Receiver<String>,
    home: TempDir,
}

impl World {
    /// Gives the replies in turn, and then hangs up on every request.
    fn serving(replies: &[String]) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), replies)
    }

    fn on(listener: TcpListener, replies: &[String]) -> Self {
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = channel();
        let mut replies = Vec::from(replies).into_iter();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = sender.send(head.join("\n"));
                let _ = stream.write_all(replies.next().unwrap_or_default().as_bytes());
            }
        });
        let home = TempDir::new().unwrap();
        Self { endpoint, requests, home }
    }

    fn hub(&self, variables: &[(&str, &str)]) -> Hub {
        let endpoint = [("HF_ENDPOINT", self.endpoint.as_str())];
        let lookup = |name: &str| {
            let found = variables.iter().chain(&endpoint).find(|(key, _)| *key == name);
            found.map(|(_, value)| value.to_string())
        };
        let home = self.home.path();
        Hub::from_variables(lookup, Some(home.into()), Some(home.join("platform"))).with_short_pauses()
    }

    fn layers(&self, id: &str, variables: &[(&str, &str)]) -> Result<usize, ModelError> {
        layers(&self.hub(variables), id)
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn fill_standard_cache(&self, folder: &str, layers: usize) {
        let repo = format!("{folder}/models--acme--net");
        self.write(&format!("{repo}/refs/main"), COMMIT);
        self.write(&format!("{repo}/snapshots/{COMMIT}/config.json"), &config(layers));
    }

    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

fn layers(hub: &Hub, id: &str) -> Result<usize, ModelError> {
    let parse = |bytes: &[u8]| ModelConfig::from_bytes(id, bytes);
    let config = hub.read(&HubId::parse(id).unwrap(), "config.json", parse)?;
    Ok(Blueprint::from_config(&config)?.layers)
}

#[test]
fn a_fetched_config_works_offline_and_leaves_the_standard_cache_alone() {
    let world = World::serving(&[reply("200 OK", &config(3))]);
    assert_eq!(world.layers("acme/net@refs/pr/1", &[]).unwrap(), 3);
    assert_eq!(world.layers("acme/net@refs/pr/1", &[("HF_HUB_OFFLINE", "True")]).unwrap(), 3);

    let requests = world.requests();
    assert_eq!(requests.len(), 1);
    assert!(requests[0].starts_with("GET /acme/net/resolve/refs%2Fpr%2F1/config.json "));
    assert!(!requests[0].contains("Bearer"));
    assert!(!world.home.path().join(".cache").exists());

    let other_revision = world.layers("acme/net", &[("HF_HUB_OFFLINE", "1")]).unwrap_err();
    insta::assert_snapshot!(other_revision, @"acme/net is not in the cache, and HF_HUB_OFFLINE forbids the network. Unset it for one run, or give the path of its config.json");
}

#[test]
fn the_standard_cache_is_found_through_each_variable() {
    let world = World::serving(&[]);
    let at = |folder: &str| world.home.path().join(folder).display().to_string();
    let (xdg, hf_home, cache) = (at("xdg"), at("hf"), at("models"));
    let mut variables = Vec::new();
    for (layers, variable, folder) in [
        (1, ("TRANSFORMERS_OFFLINE", "1"), ".cache/huggingface/hub"),
        (2, ("XDG_CACHE_HOME", &xdg), "xdg/huggingface/hub"),
        (3, ("HF_HOME", &hf_home), "hf/hub"),
        (4, ("HF_HUB_CACHE", &cache), "models"),
    ] {
        world.fill_standard_cache(folder, layers);
        variables.push(variable);
        assert_eq!(world.layers("acme/net", &variables).unwrap(), layers);
    }
    assert!(world.requests().is_empty());
}

#[test]
fn the_hub_is_asked_first_unless_the_revision_is_a_cached_commit() {
    let world = World::serving(&[reply("200 OK", &config(5))]);
    world.fill_standard_cache(".cache/huggingface/hub", 2);
    assert_eq!(world.layers(&format!("acme/net@{COMMIT}"), &[]).unwrap(), 2);
    assert!(world.requests().is_empty());
    assert_eq!(world.layers("acme/net", &[]).unwrap(), 5);
}

#[test]
fn a_failing_network_falls_back_to_the_cache_and_never_spoils_it() {
    let mut cut_short = reply("200 OK", &config(9));
    cut_short.truncate(cut_short.len() - 5);
    let world = World::serving(&[
        reply("200 OK", &config(3)),
        reply("503 Service Unavailable", ""),
        reply("200 OK", "<html>Sign in to the guest network</html>"),
        cut_short,
    ]);
    for _ in 0..5 {
        assert_eq!(world.layers("acme/net", &[]).unwrap(), 3);
    }
    assert_eq!(world.requests().len(), 5);
    let uncached = world.layers("acme/other", &[]).unwrap_err();
    assert!(uncached.to_string().contains("could not be reached"), "{uncached}");
}

#[test]
fn an_unwritable_cache_is_not_an_error() {
    let world = World::serving(&[reply("200 OK", &config(3))]);
    world.write("platform", "a file where the folder would be");
    assert_eq!(world.layers("gpt2-xl", &[]).unwrap(), 3);
}

#[test]
fn the_token_comes_from_the_variable_and_then_from_the_file() {
    let world = World::serving(&vec![reply("200 OK", &config(1)); 3]);
    world.write(".cache/huggingface/token", "hf_saved\r\n");
    world.layers("acme/net", &[("HF_TOKEN", "hf_given")]).unwrap();
    world.layers("acme/net", &[("HF_TOKEN", "")]).unwrap();
    world.layers("acme/net", &[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).unwrap();
    let requests = world.requests();
    assert!(requests[0].contains("Bearer hf_given"));
    assert!(requests[1].contains("Bearer hf_saved"));
    assert!(!requests[2].contains("Bearer"));

    let broken = world.layers("acme/other", &[("HF_TOKEN", "hf_a\nb")]).unwrap_err().to_string();
    assert!(broken.contains("HF_TOKEN") && !broken.contains("hf_a"), "{broken}");
}

fn redirect(location: &str) -> String {
    reply(&format!("302 Found\r\nLocation: {location}"), "Found")
}

#[test]
fn the_token_follows_a_redirect_only_within_the_hub() {
    for prefix in ["http://127.0.0.1", "//127.0.0.1", "http://localhost"] {
        let storage = World::serving(&[redirect("/moved"), reply("200 OK", &config(4))]);
        let elsewhere = storage.endpoint.replace("http://127.0.0.1", prefix);
        let world =
            World::serving(&[redirect("/renamed/a/b"), redirect("../c?d"), redirect(&format!("{elsewhere}/blob"))]);
        assert_eq!(world.layers("acme/net", &[("HF_TOKEN", "hf_given")]).unwrap(), 4);
        let requests = world.requests();
        assert!(requests[2].starts_with("GET /renamed/c?d "));
        assert!(requests.iter().all(|request| request.contains("Bearer hf_given")));
        assert!(!storage.requests().concat().contains("hf_given"));
    }
}

#[test]
fn a_chain_that_leaves_the_hub_returns_without_the_token() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let storage = World::serving(&[redirect(&format!("http://{}/back", listener.local_addr().unwrap()))]);
    let away = redirect(&format!("{}/blob?signature=secret", storage.endpoint));
    let world = World::on(listener, &[away, reply("401 Unauthorized", "")]);
    let error = world.layers("acme/net", &[("HF_TOKEN", "hf_given")]).unwrap_err().to_string();
    assert!(error.contains(&format!("redirects to {}, which", storage.endpoint)), "{error}");
    let requests = world.requests();
    assert!(requests[1].starts_with("GET /back ") && !requests[1].contains("hf_given"));
}

#[test]
fn the_password_of_a_mirror_follows_a_redirect_only_within_it() {
    let storage = World::serving(&[reply("200 OK", &config(4))]);
    let world = World::serving(&[redirect("/renamed"), redirect(&storage.endpoint)]);
    world.layers("acme/net", &[("HF_ENDPOINT", &world.endpoint.replace("//", "//user:secret@"))]).unwrap();
    assert!(world.requests()[1].contains("Basic") && !storage.requests()[0].contains("Basic"));
}

#[test]
fn endless_and_unusable_redirects_are_refused() {
    for (location, words) in [("/again", "more than 10 times"), ("file:///config.json", "no http(s) address")] {
        let error = World::serving(&vec![redirect(location); 11]).layers("acme/net", &[]).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

thread_local! {
    static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

fn recorder(is_interrupted: fn() -> bool) -> Option<HubObserver> {
    Some(HubObserver::new(
        std::sync::Arc::new(|line| LINES.with_borrow_mut(|lines| lines.push(line.into()))),
        is_interrupted,
    ))
}

/// A hub whose pauses go to `LINES`, and that a busy machine cannot make slow.
fn observed(world: &World) -> Hub {
    Hub { observer: recorder(|| false), slow_after: Duration::from_secs(3600), ..world.hub(&[]) }
}

#[test]
fn a_busy_hub_is_tried_again_after_growing_pauses_or_when_it_says() {
    let world = World::serving(&[
        reply("500 Internal Server Error\r\nRetry-After: soon", ""),
        reply("503 Service Unavailable\r\nRetry-After: Sun, 06 Nov 1994 08:49:37 GMT", ""),
        reply("429 Too Many Requests\r\nRetry-After: 1", ""),
        reply("200 OK", &config(3)),
    ]);
    let start = Instant::now();
    assert_eq!(layers(&observed(&world), "acme/net").unwrap(), 3);
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!(
        LINES.take(),
        [
            "Waiting 0.001 s for config.json of acme/net: the hub answered with HTTP 500 (retry 1 of 3).",
            "Waiting 0.002 s for config.json of acme/net: the hub answered with HTTP 503 (retry 2 of 3).",
            "Waiting 1 s for config.json of acme/net: the hub answered with HTTP 429 (retry 3 of 3).",
        ]
    );
}

#[test]
fn a_hub_that_stays_busy_is_not_waited_for_again() {
    let world = World::serving(&vec![reply("502 Bad Gateway", ""); 9]);
    let hub = world.hub(&[]);
    for requests in [4, 1] {
        assert!(layers(&hub, "acme/net").unwrap_err().to_string().contains("HTTP 502"));
        assert_eq!(world.requests().len(), requests);
    }
}

#[test]
fn a_long_wait_is_named_and_not_slept() {
    let next_year = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(31_500_000));
    for (headers, words) in [
        ("121", "a wait of 121 s. Try again after that"),
        ("18446744073709551615", "a wait of 18446744073709551615 s"),
        ("Sun, 06 Nov 1994 09:00:00 GMT\r\nDate: Sun, 06 Nov 1994 08:00:00 GMT", "a wait of 3600 s"),
        (&next_year, "a wait of 31"),
    ] {
        let world = World::serving(&[reply(&format!("429 Too Many Requests\r\nRetry-After: {headers}"), "")]);
        let error = world.layers("acme/net", &[]).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn an_interrupt_ends_a_pause() {
    let world = World::serving(&[reply("429 Too Many Requests\r\nRetry-After: 100", "")]);
    let observer = recorder(|| LINES.with_borrow(|lines| !lines.is_empty()));
    let error = layers(&Hub { observer, ..observed(&world) }, "acme/net").unwrap_err();
    assert!(matches!(error, ModelError::Interrupted { .. }), "{error}");
    assert_eq!(world.requests().len(), 1);
}

#[test]
fn a_slow_request_is_announced_once() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://user:secret@{}", silent.local_addr().unwrap());
    let world = World::serving(&[]);
    let hub = Hub { endpoint, slow_after: Duration::ZERO, timeout: Duration::from_secs(1), ..observed(&world) };
    layers(&hub, "acme/net").unwrap_err();
    let line = "Waiting for config.json of acme/net: the hub has taken 0 s so far, and each request may take 1 s.";
    assert_eq!(LINES.take(), [line]);
}

#[test]
fn an_anonymous_client_gets_neither_the_token_nor_what_it_fetched() {
    let replies = [reply("200 OK", &config(3)), reply("401 Unauthorized", ""), reply("200 OK", &config(5))];
    let world = World::serving(&replies);
    world.fill_standard_cache(".cache/huggingface/hub", 2);
    let hub = || world.hub(&[("HF_TOKEN", "hf_given")]);
    assert_eq!(layers(&hub(), "acme/net").unwrap(), 3);
    assert!(layers(&hub().anonymous(), "acme/net").unwrap_err().to_string().contains("open the link"));
    // The second answer comes from its own cache, since the hub has hung up.
    for _ in 0..2 {
        assert_eq!(layers(&hub().anonymous(), "acme/net").unwrap(), 5);
    }
    assert!(layers(&hub().anonymous(), &format!("acme/net@{COMMIT}")).is_err());
    assert!(!world.requests()[1..].concat().contains("hf_given"));
}

#[test]
fn requests_go_through_the_proxy() {
    let proxy = World::serving(&[reply("407 Proxy Authentication Required", "")]);
    let world = World::serving(&[]);
    let hub = Hub { proxy: Some(ureq::Proxy::new(&proxy.endpoint).unwrap()), ..world.hub(&[]) };
    let error = layers(&hub, "acme/net").unwrap_err();
    assert!(error.to_string().contains("407"), "{error}");
    assert_eq!((proxy.requests().len(), world.requests().len()), (1, 0));
}

#[test]
fn a_silent_hub_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://user:secret@{}", silent.local_addr().unwrap());
    let variables = [("HF_ENDPOINT", &*endpoint), ("HF_HUB_DOWNLOAD_TIMEOUT", "0.05")];
    let error = World::serving(&[]).layers("acme/net", &variables).unwrap_err().to_string();
    assert!(error.contains("did not answer within 50ms") && !error.contains("secret"), "{error}");
}

#[test]
fn a_huge_download_is_refused() {
    let world = World::serving(&[reply("200 OK", &" ".repeat(9 << 20))]);
    let error = world.layers("acme/net", &[]).unwrap_err();
    assert!(error.to_string().contains("larger than 8 MiB"), "{error}");
}

#[test]
fn refusals_say_what_to_do() {
    let cases = [
        ("401 Unauthorized\r\nX-Error-Code: GatedRepo", ""),
        ("403 Forbidden\r\nX-Error-Code: GatedRepo", "hf_given"),
        ("401 Unauthorized", ""),
        ("404 Not Found\r\nX-Error-Code: RepoNotFound", "hf_given"),
        ("404 Not Found\r\nX-Error-Code: RevisionNotFound", ""),
        ("404 Not Found\r\nX-Error-Code: EntryNotFound", ""),
        ("429 Too Many Requests", ""),
    ];
    let messages = cases.map(|(head, token)| {
        let world = World::serving(&vec![reply(head, ""); 4]);
        let error = world.layers("acme/net@v2", &[("HF_TOKEN", token)]).unwrap_err();
        error.to_string().replace(&world.endpoint, "HUB")
    });
    insta::assert_snapshot!(messages.join("\n"));
}
