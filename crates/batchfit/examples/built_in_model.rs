//! Finds the longest sequence for a model built from its config: `cargo run --release --example built_in_model`.

use batchfit::{Budget, Launcher, ModelConfig, Search, Workload};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let launcher = Launcher::register();

    let workload = Workload::new(ModelConfig::load("tiny-llama")?);
    let mut worker = launcher.worker(&workload, Budget::new().with_memory(256 << 20))?;
    let search = Search::new().with_axis("seq_len").with_fixed("batch_size", 16);
    let report = workload.guide(search).run(&mut worker)?;

    println!("16 sequences of {} tokens fit", report.recommended.ok_or("nothing fits")?);
    Ok(())
}
