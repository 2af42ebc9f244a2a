//! Checks that each crate depends only on those above it in ARCHITECTURE.md.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

pub(crate) fn check(shell: &Shell) -> Result<()> {
    let document = shell.read_file("ARCHITECTURE.md")?;
    let first_cells: Vec<_> = document.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next()).collect();
    let layer = |package: &str| {
        let name = format!("`{}`", package.strip_prefix("batchfit-").unwrap_or(package));
        first_cells
            .iter()
            .position(|cell| cell.contains(&name))
            .with_context(|| format!("ARCHITECTURE.md lacks {name}"))
    };
    let metadata: Value = serde_json::from_str(&cmd!(shell, "cargo metadata --no-deps --format-version 1").read()?)?;
    for (package, fields) in own(&metadata["packages"]) {
        for (dependency, _) in own(&fields["dependencies"]) {
            ensure!(layer(dependency)? < layer(package)?, "{package} depends on {dependency}, which is not above it");
        }
        layer(package)?;
    }
    Ok(())
}

/// The entries that name one of batchfit's crates.
fn own(list: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let named = list.as_array().into_iter().flatten().filter_map(|entry| Some((entry["name"].as_str()?, entry)));
    named.filter(|(name, _)| name.starts_with("batchfit"))
}
