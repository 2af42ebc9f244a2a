//! The project's own commands: `cargo xtask --help`.

mod bench;
mod downstream;
mod gpu_check;
mod layers;
mod release;
mod system;
mod test;
mod tools;

use std::ffi::OsString;

use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Run every lint and every test, installing what they need
    Test(test::Args),
    /// Time searches beside other tools', which takes over an hour, or run another benchmark
    Bench(bench::Args),
    /// Check a release
    #[command(subcommand)]
    Release(release::Release),
    /// Run cargo with libtorch at hand, installing it if it is missing: `cargo xtask libtorch build --features tch`
    Libtorch {
        /// Cargo's arguments; with none, print libtorch's folder
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        cargo: Vec<OsString>,
    },
    /// Pack what checks the CUDA and Vulkan paths on a GPU machine that has no Rust toolchain
    GpuCheck,
}

fn main() -> anyhow::Result<()> {
    let shell = Shell::new()?;
    let xtask = std::path::PathBuf::from(std::env::var("CARGO_MANIFEST_DIR")?);
    shell.change_dir(xtask.parent().unwrap_or(&xtask));
    match Task::parse() {
        Task::Test(args) => test::run(&shell, &args),
        Task::Libtorch { cargo } => {
            tools::use_libtorch(&shell)?;
            if cargo.is_empty() {
                println!("{}", shell.var("LIBTORCH")?);
                return Ok(());
            }
            Ok(cmd!(shell, "cargo {cargo...}").run()?)
        }
        Task::Bench(args) => args.run(&shell),
        Task::Release(task) => release::run(&shell, &task),
        Task::GpuCheck => gpu_check::pack(&shell),
    }
}
