//! Checks the library as a user's crate sees it: outside this workspace, and without its patch.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

/// Each feature, the package that it brings, and a type that it adds.
const FRAMEWORKS: [(&str, &str, &str); 3] =
    [("candle", "candle-core", "CandleBackend"), ("tch", "torch-sys", "TchBackend"), ("burn", "burn", "BurnBackend")];

pub(crate) fn with_candle(shell: &Shell) -> Result<()> {
    check(shell, &["candle"])
}

/// Outside the workspace, each framework's packages have other features and are compiled again.
pub(crate) fn with_each_framework(shell: &Shell) -> Result<()> {
    tools::use_libtorch(shell)?;
    check(shell, &FRAMEWORKS.map(|(feature, ..)| feature))
}

/// Resolves every feature, and compiles those that are named.
fn check(shell: &Shell, compiled: &[&str]) -> Result<()> {
    shell.set_var("CARGO_TARGET_DIR", tools::target(shell));
    let checkout = shell.current_dir();
    let folder = shell.create_temp_dir()?;
    shell.change_dir(folder.path());
    let library = checkout.join("crates/batchfit");
    let depend_on = |features: &[&str]| {
        let package = "[package]\nname = \"downstream\"\nedition = \"2024\"\n[profile.dev]\ndebug = false\n[workspace]";
        shell.write_file(
            "Cargo.toml",
            format!("{package}\n[dependencies]\nbatchfit = {{ path = {library:?}, features = {features:?} }}"),
        )
    };

    for (feature, _, backend) in FRAMEWORKS {
        depend_on(&[feature])?;
        // The versions that this workspace tests, so that a release elsewhere does not fail the check.
        shell.copy_file(checkout.join("Cargo.lock"), "Cargo.lock")?;
        shell.write_file("src/lib.rs", format!("pub use batchfit::{feature}::{backend};"))?;
        let packages = cmd!(shell, "cargo tree --prefix none").read()?;
        for (other, package, _) in FRAMEWORKS {
            let pulled_in = packages.lines().any(|line| line.starts_with(&format!("{package} v")));
            ensure!(pulled_in == (other == feature), "with the feature {feature}, {package} is pulled in: {pulled_in}");
        }
        let program = if feature == "candle" { readme_example(shell, &checkout)? } else { "fn main() {}".into() };
        shell.write_file("src/main.rs", program)?;
        if compiled.contains(&feature) {
            cmd!(shell, "cargo check").run()?;
        }
    }
    depend_on(&["tch", "burn"])?;
    Ok(cmd!(shell, "cargo generate-lockfile").run()?)
}

/// The README's Rust program, as a reader would copy it.
pub(crate) fn readme_example(shell: &Shell, checkout: &Path) -> Result<String> {
    let readme = shell.read_file(checkout.join("README.md"))?;
    let example = readme.split_once("```rust").and_then(|(_, rest)| rest.split_once("```"));
    Ok(example.context("the README has no Rust example")?.0.to_owned())
}
