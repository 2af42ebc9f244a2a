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

/// Builds the wheel, unoptimised, and returns its path.
pub(crate) fn wheel(shell: &Shell) -> Result<PathBuf> {
    let (python, folder) = (python_with(shell, "python")?, cache()?.join("wheels"));
    shell.remove_path(&folder)?;
    let build = ["build", "--locked", "--profile=dev", "--auditwheel=skip", "--compression-method=stored"];
    cmd!(shell, "{python} -m maturin {build...} --out {folder}").run()?;
    shell.read_dir(&folder)?.pop().context("maturin made no wheel")
}

/// Points the builds at libtorch: `$LIBTORCH` if it is set, or else the one inside PyPI's torch, installed if missing.
pub(crate) fn use_libtorch(shell: &Shell) -> Result<()> {
    if shell.var_os("LIBTORCH").is_none() {
        let python = python_with(shell, "libtorch")?;
        let locate = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
        shell.set_var("LIBTORCH", cmd!(shell, "{python} -c {locate}").read()?);
    }
    if cfg!(windows) {
        // Windows has no rpath.
        shell.set_var("PATH", format!("{}\\lib;{}", shell.var("LIBTORCH")?, shell.var("PATH")?));
    }
    Ok(())
}

/// Where cargo builds.
pub(crate) fn target(shell: &Shell) -> PathBuf {
    shell.current_dir().join(shell.var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
