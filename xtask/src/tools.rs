//! Tools that the checks need, kept in a cache folder outside the checkout.

use std::path::PathBuf;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use xshell::{Shell, cmd};

const SYSTEM_PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// `$BATCHFIT_DEV_CACHE`, or `batchfit-dev` in the platform's cache folder.
pub(crate) fn cache() -> Result<PathBuf> {
    match std::env::var_os("BATCHFIT_DEV_CACHE") {
        Some(folder) => Ok(folder.into()),
        None => Ok(etcetera::choose_base_strategy()?.cache_dir().join("batchfit-dev")),
    }
}

/// A Python that has the packages of `xtask/requirements/NAME.txt`.
pub(crate) fn python_with(shell: &Shell, name: &str) -> Result<PathBuf> {
    let environment = cache()?.join("venv");
    let python = environment.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    if !python.exists() {
        cmd!(shell, "{SYSTEM_PYTHON} -m venv --clear {environment}")
            .run()
            .context("the checks need Python 3.10 or later")?;
    }
    let requirements = format!("xtask/requirements/{name}.txt");
    let (wanted, stamp) = (shell.read_file(&requirements)?, environment.join(format!("{name}.installed")));
    if shell.read_file(&stamp).ok().as_ref() != Some(&wanted) {
        cmd!(shell, "{python} -m pip install --quiet --requirement {requirements}").run()?;
        shell.write_file(stamp, wanted)?;
    }
    Ok(python)
}
