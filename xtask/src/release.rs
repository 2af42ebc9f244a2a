//! What is checked before a release: each way to install.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{downstream, tools};

#[derive(clap::Subcommand)]
pub(crate) enum Release {
    /// Install the last commit with cargo and pip, from git and from packages, and search with each outside the checkout
    Installs,
}

pub(crate) fn run(shell: &Shell, task: &Release) -> Result<()> {
    shell.set_var("CARGO_TARGET_DIR", tools::target(shell));
    match task {
        Release::Installs => installs(shell),
    }
}

fn installs(shell: &Shell) -> Result<()> {
    let folder = shell.create_temp_dir()?;
    let ways = [
        ("git", from_git as fn(&Shell, &Path) -> _),
        ("crates", from_crates),
        ("wheel", from_wheel),
        ("pip-git", from_git_with_pip),
    ];
    for (name, install) in ways {
        let root = shell.create_dir(folder.path().join(name))?;
        let program = install(&shell.clone(), &root)?;
        let _outside = shell.push_dir(&root);
        let report: Value = serde_json::from_str(&cmd!(shell, "{program} find --json --no-cache").read()?)?;
        ensure!(report["confirmed"] == true, "installed from {name}, the default search gave {report}");
        println!("{name}: recommends {}", report["recommended"]);
    }
    Ok(())
}

/// Unoptimised, so that what the tests have built is used again.
fn from_git(shell: &Shell, root: &Path) -> Result<PathBuf> {
    let url = format!("file://{}", shell.current_dir().display());
    cmd!(shell, "cargo install --locked --debug --git {url} batchfit-cli --root {root}").run()?;
    Ok(root.join("bin/batchfit"))
}

/// Also runs the README's example, in a new crate that adds the packaged library.
fn from_crates(shell: &Shell, root: &Path) -> Result<PathBuf> {
    let packages = tools::target(shell).join("package");
    shell.remove_path(&packages)?;
    let unpublished = ["xtask", "custom-backend", "batchfit-python"].map(|name| format!("--exclude={name}"));
    // The lockfile holds only with this workspace's patch of burn-tch, which a package cannot carry.
    cmd!(shell, "cargo package --workspace {unpublished...} --no-verify --exclude-lockfile").run()?;
    // Until they are published, the crates find each other through a patch.
    let mut patches = String::from("[patch.crates-io]\n");
    for archive in shell.read_dir(&packages)?.iter().filter(|path| path.extension().is_some_and(|end| end == "crate")) {
        let stem = archive.file_stem().and_then(|stem| stem.to_str()).context("a package has no name")?;
        let name = stem.rsplit_once('-').map_or(stem, |(name, _version)| name);
        let unpacked = shell.create_dir(root.join(name))?;
        cmd!(shell, "tar --extract --file {archive} --strip-components 1 --directory {unpacked}").run()?;
        patches += &format!("{name} = {{ path = {unpacked:?} }}\n");
    }
    let workspace = shell.read_file("Cargo.toml")?;
    let profiles = workspace.find("[profile.dev]").map_or("", |start| &workspace[start..]);
    shell.write_file(root.join(".cargo/config.toml"), patches + profiles)?;
    let example = downstream::readme_example(shell, &shell.current_dir())?;
    shell.change_dir(root);
    cmd!(shell, "cargo new --vcs none readme-example").run()?;
    shell.change_dir("readme-example");
    cmd!(shell, "cargo add batchfit --features candle --path ../batchfit").run()?;
    shell.write_file("src/main.rs", example)?;
    cmd!(shell, "cargo run").run()?;
    shell.change_dir("../batchfit-cli");
    cmd!(shell, "cargo install --debug --path . --root {root}").run()?;
    Ok(root.join("bin/batchfit"))
}

fn from_wheel(shell: &Shell, root: &Path) -> Result<PathBuf> {
    with_pip(shell, root, tools::wheel(shell, tools::Profile::Dev)?.as_os_str())
}

fn from_git_with_pip(shell: &Shell, root: &Path) -> Result<PathBuf> {
    shell.set_var("MATURIN_PEP517_ARGS", "--profile dev");
    with_pip(shell, root, format!("git+file://{}", shell.current_dir().display()).as_ref())
}

/// The new environment borrows torch and transformers, which take minutes to install. Also searches from Python.
fn with_pip(shell: &Shell, root: &Path, package: &OsStr) -> Result<PathBuf> {
    const SEARCH: &str = "import batchfit, torch; \
        assert batchfit.find(lambda: torch.nn.Linear(64, 16384), (-1, 64), memory='2GiB', cache=False).confirmed";
    let python = tools::python_with(shell, "python")?;
    cmd!(shell, "{python} -m venv {root}").run()?;
    let (own, locate) = (root.join("bin/python"), "import site; print(site.getsitepackages()[0])");
    cmd!(shell, "{own} -m pip install --quiet {package}").run()?;
    let link = Path::new(&cmd!(shell, "{own} -c {locate}").read()?).join("borrowed.pth");
    shell.write_file(link, cmd!(shell, "{python} -c {locate}").read()?)?;
    shell.change_dir(root);
    cmd!(shell, "{own} -c {SEARCH}").run()?;
    Ok(root.join("bin/batchfit"))
}
