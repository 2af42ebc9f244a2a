//! Tools that the checks need, kept in a cache folder outside the checkout.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use xshell::{Shell, cmd};

use crate::system::{self, PYTHON};

/// `$BATCHFIT_DEV_CACHE`, or `batchfit-dev` in the platform's cache folder.
pub(crate) fn cache() -> Result<PathBuf> {
    match std::env::var_os("BATCHFIT_DEV_CACHE") {
        Some(folder) => Ok(folder.into()),
        None => Ok(etcetera::choose_base_strategy()?.cache_dir().join("batchfit-dev")),
    }
}

/// The 11 of the system's Python 3.11.
fn python_minor(shell: &Shell) -> Result<u32> {
    let minor = cmd!(shell, "{PYTHON} -c 'import sys; print(sys.version_info.minor)'").read();
    let minor = minor.context("the checks need Python 3.10 or later")?.parse()?;
    ensure!(minor >= 10, "the checks need Python 3.10 or later, and {PYTHON} is 3.{minor}");
    Ok(minor)
}

/// A Python that has the packages of `xtask/requirements/NAME.txt`.
pub(crate) fn python_with(shell: &Shell, name: &str) -> Result<PathBuf> {
    pip_install(shell, "venv", name, &[])
}

/// The same in an environment of its own, for packages that the others have in other versions.
pub(crate) fn separate_python_with(shell: &Shell, name: &str) -> Result<PathBuf> {
    pip_install(shell, &format!("venv-{name}"), name, &[])
}

/// Runs the virtual environment's pip, unless the requirements are those of the last time, and returns its Python.
fn pip_install(shell: &Shell, environment: &str, name: &str, flags: &[&str]) -> Result<PathBuf> {
    let environment = cache()?.join(environment);
    let python = environment.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    // An environment that is half made, or is another Python's, is made again.
    let pip_version = cmd!(shell, "{python} -m pip --version").ignore_stderr().read().unwrap_or_default();
    if !pip_version.ends_with(&format!("(python 3.{})", python_minor(shell)?)) {
        system::VENV.provide(shell)?;
        cmd!(shell, "{PYTHON} -m venv --clear {environment}").run()?;
    }
    let requirements = format!("xtask/requirements/{name}.txt");
    let (wanted, stamp) = (shell.read_file(&requirements)?, environment.join(format!("{name}.installed")));
    if shell.read_file(&stamp).ok().as_ref() != Some(&wanted) {
        cmd!(shell, "{python} -m pip install --quiet {flags...} --requirement {requirements}").run()?;
        shell.write_file(stamp, wanted)?;
    }
    Ok(python)
}

/// Tests take the one that builds quickly, and benchmarks the one that users get.
#[derive(Clone, Copy)]
pub(crate) enum Profile {
    Dev,
    Release,
}

/// Builds the wheel, and returns its path.
pub(crate) fn wheel(shell: &Shell, profile: Profile) -> Result<PathBuf> {
    let (python, folder) = (python_with(shell, "python")?, cache()?.join("wheels"));
    shell.remove_path(&folder)?;
    let profile = match profile {
        Profile::Dev => "--profile=dev",
        Profile::Release => "--profile=release",
    };
    let build = ["build", "--locked", profile, "--auditwheel=skip", "--compression-method=stored"];
    cmd!(shell, "{python} -m maturin {build...} --out {folder}").run()?;
    shell.read_dir(&folder)?.pop().context("maturin made no wheel")
}

/// The folder in which the wheel is installed, for `PYTHONPATH`. One run of xtask builds it once.
pub(crate) fn installed_wheel(shell: &Shell, profile: Profile) -> Result<PathBuf> {
    static IS_CURRENT: AtomicBool = AtomicBool::new(false);
    let folder = cache()?.join("wheel");
    if !IS_CURRENT.load(Ordering::Relaxed) {
        let (python, wheel) = (python_with(shell, "python")?, wheel(shell, profile)?);
        shell.remove_path(&folder)?;
        cmd!(shell, "{python} -m pip install --quiet --no-deps --target {folder} {wheel}").run()?;
        IS_CURRENT.store(true, Ordering::Relaxed);
    }
    Ok(folder)
}

/// Points the builds at libtorch: `$LIBTORCH` if it is set, or else the one inside PyPI's torch, installed if missing.
pub(crate) fn use_libtorch(shell: &Shell) -> Result<()> {
    system::CPP_COMPILER.provide(shell)?;
    if shell.var_os("LIBTORCH").is_none() {
        shell.set_var("LIBTORCH", install_libtorch(shell)?);
    }
    if cfg!(windows) {
        // Windows has no rpath.
        shell.set_var("PATH", format!("{}\\lib;{}", shell.var("LIBTORCH")?, shell.var("PATH")?));
    }
    Ok(())
}

fn install_libtorch(shell: &Shell) -> Result<PathBuf> {
    if python_minor(shell)? == 10 {
        // The torch that tch needs has no wheel for 3.10. Its C++ libraries use no Python, so those for 3.11 serve.
        let folder = cache()?.join("venv/libtorch");
        let target = format!("--target={}", folder.display());
        let flags = ["--python-version=3.11", "--ignore-requires-python", "--only-binary=:all:", "--upgrade", &target];
        pip_install(shell, "venv", "libtorch", &flags)?;
        return Ok(folder.join("torch"));
    }
    let python = python_with(shell, "libtorch")?;
    let locate = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
    Ok(cmd!(shell, "{python} -c {locate}").read()?.into())
}

/// Where cargo builds.
pub(crate) fn target(shell: &Shell) -> PathBuf {
    shell.current_dir().join(shell.var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
