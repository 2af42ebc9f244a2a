//! An embedding server that stays inside its memory, however many clients it has:
//! `cargo run --release --example embedding_server -- FOLDER MEBIBYTES`.
//!
//! The folder holds a BERT model, such as all-MiniLM-L6-v2. The server listens on a port of 127.0.0.1, which it prints. Each
//! line that a client sends is a JSON list of texts, and is answered with a line of their vectors.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use batchfit::{Budget, Gate, Mode, Search, Trial};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::BertModel;
use serde_json::json;
use tokenizers::{Tokenizer, TruncationParams};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const LONGEST: usize = 256;

fn main() -> Result<()> {
    let usage = "give a model's folder, and the memory in MiB";
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or(usage)?);
    let worker = batchfit::isolate_with("embedder", folder.clone(), |folder| {
        batchfit::step(move || Embedder::load(&folder), Embedder::embed_like)
    });
    let budget = Budget::new().with_memory(std::env::args().nth(2).ok_or(usage)?.parse::<u64>()? << 20);
    // A real service would keep this in a `ProfileFile`, and start at once the next time.
    let search = Search::new().with_mode(Mode::Infer).with_seq_len(LONGEST as u64);
    let profile = search.profile(&mut worker.with_budget(budget))?;

    let (embedder, gate) = (&Embedder::load(&folder)?, &Gate::new(&profile));
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("listening on {}", listener.local_addr()?);
    std::thread::scope(|threads| {
        for client in listener.incoming().flatten() {
            threads.spawn(move || serve(&client, embedder, gate));
        }
    });
    Ok(())
}

fn serve(mut client: &TcpStream, embedder: &Embedder, gate: &Gate) -> std::io::Result<()> {
    for request in BufReader::new(client).lines() {
        let reply = match answer(&request?, embedder, gate) {
            Ok(vectors) => json!(vectors),
            Err(error) => json!({ "error": error.to_string() }),
        };
        client.write_all(format!("{reply}\n").as_bytes())?;
    }
    Ok(())
}

fn answer(request: &str, embedder: &Embedder, gate: &Gate) -> Result<Vec<Vec<f32>>> {
    let tokenize = |text: String| Ok(embedder.tokenizer.encode(text, true)?.get_ids().to_vec());
    let texts: Vec<_> =
        serde_json::from_str::<Vec<String>>(request)?.into_iter().map(tokenize).collect::<Result<_>>()?;
    let lengths: Vec<_> = texts.iter().map(|ids| ids.len() as u32).collect();

    let mut vectors = vec![Vec::new(); texts.len()];
    for batch in gate.cut(&lengths)? {
        let _permit = gate.admit(&batch);
        let rows: Vec<_> = batch.rows.iter().map(|&row| &texts[row][..]).collect();
        for (&row, vector) in batch.rows.iter().zip(embedder.embed(&rows, batch.seq_len as usize)?) {
            vectors[row] = vector;
        }
    }
    Ok(vectors)
}

struct Embedder {
    model: BertModel,
    tokenizer: Tokenizer,
}

impl Embedder {
    fn load(folder: &Path) -> Result<Self> {
        let config = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
        #[allow(unsafe_code)]
        // SAFETY: nothing changes the file while it is mapped.
        let weights = unsafe {
            VarBuilder::from_mmaped_safetensors(&[folder.join("model.safetensors")], DType::F32, &Device::Cpu)?
        };
        let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))?;
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams { max_length: LONGEST, ..Default::default() }))?;
        Ok(Self { model: BertModel::load(weights, &config)?, tokenizer })
    }

    /// The mean over each row's tokens, with all rows padded to `length`.
    fn embed(&self, rows: &[&[u32]], length: usize) -> Result<Vec<Vec<f32>>> {
        let padded = |value: fn(Option<&u32>) -> u32| {
            let values = rows.iter().flat_map(|row| (0..length).map(move |place| value(row.get(place))));
            Tensor::from_iter(values, &Device::Cpu)?.reshape((rows.len(), length))
        };
        let (ids, mask) = (padded(|id| id.copied().unwrap_or(0))?, padded(|id| id.is_some().into())?);
        let states = self.model.forward(&ids, &ids.zeros_like()?, Some(&mask))?;
        let mask = mask.to_dtype(DType::F32)?.unsqueeze(2)?;
        Ok(states.broadcast_mul(&mask)?.sum(1)?.broadcast_div(&mask.sum(1)?)?.to_vec2()?)
    }

    /// A profile's trial asks for `input_ids` of some batch and length.
    fn embed_like(&mut self, trial: &Trial) -> Result<Vec<Vec<f32>>> {
        let row = vec![1; trial.inputs[0].shape[1] as usize];
        self.embed(&vec![&row[..]; trial.size as usize], row.len())
    }
}
