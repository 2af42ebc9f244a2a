//! Runs the examples, which `cargo test` has built, and reads their real peaks from the kernel.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use batchfit_memory::ProcessMemory;
use candle_core::{DType, Device};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::bert::BertModel;
use serde_json::{Value, json};

use crate::MIB;

/// An example's process, with glibc's defaults. It is ended when the test is.
struct Running(Child);

impl Running {
    fn start(name: &str, args: &[&str]) -> Self {
        let program = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name);
        let mut command = Command::new(program);
        command.args(args).env_remove("MALLOC_MMAP_THRESHOLD_").stdout(Stdio::piped());
        // A backtrace that is put into words takes tens of megabytes, so no trial may do that.
        command.env("RUST_BACKTRACE", "1");
        // Candle's threads spin while they wait for each other, which takes minutes when other tests have the cores.
        command.env("RAYON_NUM_THREADS", "1");
        Self(command.spawn().expect("`cargo test` builds the examples, unless it is given a target"))
    }

    fn peak_share_of(&self, mebibytes: u64) -> Option<f64> {
        Some(ProcessMemory::read(self.0.id())?.peak_bytes? as f64 / (mebibytes * MIB) as f64)
    }

    /// What it printed, and the share of the budget that it used.
    fn finish(mut self, mebibytes: u64) -> (String, f64) {
        let mut share = 0.0;
        while self.0.try_wait().unwrap().is_none() {
            share = self.peak_share_of(mebibytes).unwrap_or(0.0).max(share);
            std::thread::sleep(Duration::from_millis(2));
        }
        assert!(self.0.wait().unwrap().success());
        (std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap(), share)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
fn the_loop_trains_at_its_answer_and_fills_the_budget() {
    let (printed, share) = Running::start("own_loop", &[]).finish(256);
    println!("{printed}peak: {share:.3}");
    assert!(printed.contains("step 20: loss") && (0.7..=1.0).contains(&share));
}

#[test]
#[cfg(feature = "candle")]
#[ignore = "long"]
fn the_generator_makes_its_tokens_within_the_budget() {
    let folder = tempfile::tempdir().unwrap();
    let path = crate::gguf_file::write(folder.path(), "llama");
    let (printed, share) = Running::start("generator", &[path.to_str().unwrap(), "48"]).finish(48);
    println!("{printed}peak: {share:.3}");
    assert!(printed.starts_with("generated 96 tokens") && (0.5..=1.0).contains(&share));
}

#[test]
fn the_server_answers_eight_clients_within_the_budget() {
    let folder = tempfile::tempdir().unwrap();
    write_bert(folder.path());
    let share = serve_eight_clients(folder.path(), 128, 3);
    assert!((0.6..=1.0).contains(&share), "{share}");
}

#[test]
#[ignore = "needs the folder of all-MiniLM-L6-v2 in $MINILM, and minutes"]
fn minilm_fills_800_mib() {
    let share = serve_eight_clients(Path::new(&std::env::var("MINILM").unwrap()), 800, 6);
    println!("peak: {share:.3}");
    assert!((0.7..=1.0).contains(&share));
}

/// Returns the share of the budget that the server used.
fn serve_eight_clients(folder: &Path, mebibytes: u64, requests_each: usize) -> f64 {
    let mut server = Running::start("embedding_server", &[folder.to_str().unwrap(), &mebibytes.to_string()]);
    let ready = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address = ready.strip_prefix("listening on ").unwrap();
    let client = |seed| {
        let (mut random, stream) = (fastrand::Rng::with_seed(seed), TcpStream::connect(address).unwrap());
        let mut replies = BufReader::new(&stream).lines();
        for _ in 0..requests_each {
            let longest = random.choice([8, 64, 300]).unwrap();
            let texts: Vec<_> = (0..random.usize(1..=96)).map(|_| "word ".repeat(random.usize(1..=longest))).collect();
            (&stream).write_all(format!("{}\n", json!(texts)).as_bytes()).unwrap();
            let vectors: Vec<Vec<f32>> = serde_json::from_str(&replies.next().unwrap().unwrap()).unwrap();
            assert!(vectors.len() == texts.len() && vectors.iter().all(|vector| !vector.is_empty()));
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|seed| drop(scope.spawn(move || client(seed)))));
    server.peak_share_of(mebibytes).unwrap()
}

/// A small model with random weights, which knows one word.
fn write_bert(folder: &Path) {
    let config = json!({
        "vocab_size": 2, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 256,
        "hidden_act": "relu", "hidden_dropout_prob": 0.1, "max_position_embeddings": 512, "type_vocab_size": 2,
        "initializer_range": 0.02, "layer_norm_eps": 1e-12, "pad_token_id": 0,
    });
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"[UNK]": 0, "word": 1}, "unk_token": "[UNK]"},
    });
    let save = |name, content: &Value| std::fs::write(folder.join(name), content.to_string()).unwrap();
    save("config.json", &config);
    save("tokenizer.json", &tokenizer);
    let weights = VarMap::new();
    let builder = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
    BertModel::load(builder, &serde_json::from_value(config).unwrap()).unwrap();
    weights.save(folder.join("model.safetensors")).unwrap();
}
