//! Rust programs as their authors write them: a step of their own, a service behind a gate, and a generator.

#[cfg(target_os = "linux")]
mod examples;
mod gate;
#[cfg(feature = "candle")]
mod gguf;
#[cfg(feature = "candle")]
mod gguf_file;
#[cfg(target_os = "linux")]
mod in_use;
mod own_step;

use batchfit::{Budget, Worker};

const MIB: u64 = 1 << 20;

fn within(mebibytes: u64, worker: Worker) -> Worker {
    worker.with_budget(Budget::new().with_memory(mebibytes * MIB))
}

/// Memory that is really in use, because it has been written.
fn written(bytes: u64) -> Vec<u8> {
    std::hint::black_box(vec![1; bytes as usize])
}
