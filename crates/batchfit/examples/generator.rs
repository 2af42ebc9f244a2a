//! Finds how many prompts a quantised Llama can continue at once, and then continues that many:
//! `cargo run --release --features candle --example generator -- MODEL.gguf MEBIBYTES`.

use std::error::Error;
use std::fs::File;

use batchfit::{Budget, Launcher, Mode, Run, Search, Workload};
use candle_core::quantized::gguf_file::Content;
use candle_core::{D, Device, Tensor};
use candle_transformers::models::quantized_llama::ModelWeights;

const PROMPT_TOKENS: usize = 8;
const NEW_TOKENS: usize = 96;

fn main() -> Result<(), Box<dyn Error>> {
    // First in `main`: trials run in a copy of this program.
    let launcher = Launcher::register();
    let usage = "give a GGUF file, and the memory in MiB";
    let path = std::env::args_os().nth(1).ok_or(usage)?;
    let budget = Budget::new().with_memory(std::env::args().nth(2).ok_or(usage)?.parse::<u64>()? << 20);

    let run =
        Run::new().with_mode(Mode::Generate).with_seq_len(PROMPT_TOKENS as u64).with_new_tokens(NEW_TOKENS as u64);
    let workload = Workload::gguf(&path).with_device(batchfit::Device::Cpu).with_run(run);
    let report = workload.guide(Search::new()).run(&mut launcher.worker(&workload, budget)?)?;
    let batch = report.recommended.ok_or("nothing fits")? as usize;

    let mut file = File::open(path)?;
    let mut model = ModelWeights::from_gguf(Content::read(&mut file)?, &mut file, &Device::Cpu)?;
    // A tokenizer's ids would go here.
    let prompts = Tensor::arange(0, PROMPT_TOKENS as u32, &Device::Cpu)?.repeat((batch, 1))?;
    let mut generated: Vec<Tensor> = Vec::new();
    // Candle's quantised models read several prompts only a token at a time.
    for position in 0..PROMPT_TOKENS + NEW_TOKENS - 1 {
        let tokens = generated.last().cloned().map_or_else(|| prompts.narrow(1, position, 1)?.contiguous(), Ok)?;
        let logits = model.forward(&tokens, position)?;
        if position + 1 >= PROMPT_TOKENS {
            generated.push(logits.argmax_keepdim(D::Minus1)?);
        }
    }
    let (rows, length) = Tensor::cat(&generated, 1)?.dims2()?;
    println!("generated {length} tokens for each of {rows} prompts");
    Ok(())
}
