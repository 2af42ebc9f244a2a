//! The project's own commands: `cargo xtask --help`.

mod test;
mod tools;

use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Run every lint and every test, installing the tools they need into a cache folder
    Test(test::Args),
}

fn main() -> anyhow::Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(std::path::Path::new(&std::env::var("CARGO_MANIFEST_DIR")?).join(".."));
    match Task::parse() {
        Task::Test(args) => test::run(&shell, &args),
    }
}
