//! Packs a binary for each GPU path, so that `selftest` can run on a machine that has no Rust.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

const LARGEST_PACK: u64 = 60 << 20;

pub(crate) fn pack(shell: &Shell) -> Result<()> {
    tools::use_libtorch(shell)?;
    shell.remove_path("dist/gpu-check")?;
    let folder = shell.create_dir("dist/gpu-check")?;
    // One binary for each path, so that a library which the other machine lacks costs only that path's checks.
    let mut binaries = vec![("burn", "burn"), ("tch", "tch")];
    if cmd!(shell, "nvcc --version").quiet().read().is_ok() {
        shell.set_var("CUDA_COMPUTE_CAP", shell.var("CUDA_COMPUTE_CAP").unwrap_or("80".into()));
        binaries.extend([("candle-cuda", "candle,cuda"), ("burn-cuda", "burn,cuda")]);
    } else {
        println!("skipped: Candle's and Burn's CUDA binaries, because nvcc is not on the PATH");
    }
    for (name, features) in binaries {
        let build =
            cmd!(shell, "cargo build --locked --profile gpu-check --package batchfit-cli --no-default-features");
        if let Err(error) = build.args(["--features", features]).run() {
            println!("skipped: {name}, because {error}");
            continue;
        }
        shell.copy_file(tools::target(shell).join("gpu-check/batchfit"), folder.join(format!("batchfit-{name}")))?;
    }
    cmd!(shell, "tar --create --gzip --file dist/gpu-check.tar.gz --directory dist gpu-check").run()?;
    shell.remove_path(folder)?;

    let size = std::fs::metadata(shell.current_dir().join("dist/gpu-check.tar.gz"))?.len();
    ensure!(size <= LARGEST_PACK, "dist/gpu-check.tar.gz is {} MiB, above {}", size >> 20, LARGEST_PACK >> 20);
    println!("dist/gpu-check.tar.gz is {} MiB. On the GPU machine, run:", size >> 20);
    println!("  tar xzf gpu-check.tar.gz && for binary in gpu-check/*; do $binary selftest; done");
    println!("  gpu-check/batchfit-burn selftest --device wgpu");
    println!("batchfit-tch needs the `lib` folder of torch 2.15 in LD_LIBRARY_PATH.");
    Ok(())
}
