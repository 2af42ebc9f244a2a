//! What the checks need from the operating system, installed with apt where that needs no password.

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

pub(crate) const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

pub(crate) struct Dependency {
    name: &'static str,
    apt_packages: &'static str,
    is_present: fn(&Shell) -> bool,
}

/// Looked for as the browser tests look for it.
pub(crate) const CHROMIUM: Dependency = Dependency {
    name: "Chromium",
    apt_packages: "chromium",
    is_present: |shell| {
        shell.var_os("CHROMIUM").is_some()
            || ["chromium", "google-chrome"].iter().any(|browser| succeeds(cmd!(shell, "{browser} --version")))
    },
};

/// Mesa's lavapipe gives wgpu an adapter on a machine without a GPU. macOS and Windows bring their own.
pub(crate) const VULKAN: Dependency = Dependency {
    name: "a Vulkan driver",
    apt_packages: "libvulkan1 mesa-vulkan-drivers",
    is_present: |shell| {
        let has_files = |folder| shell.read_dir(folder).is_ok_and(|files| !files.is_empty());
        !cfg!(target_os = "linux")
            || shell.var_os("VK_DRIVER_FILES").is_some()
            || ["/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d"].into_iter().any(has_files)
    },
};

pub(crate) const CPP_COMPILER: Dependency = Dependency {
    name: "a C++ compiler",
    apt_packages: "g++",
    is_present: |shell| cfg!(windows) || shell.var_os("CXX").is_some() || succeeds(cmd!(shell, "c++ --version")),
};

pub(crate) const MPI: Dependency = Dependency {
    name: "MPICH",
    apt_packages: "mpich",
    is_present: |shell| succeeds(cmd!(shell, "mpirun.mpich --version")),
};

pub(crate) const SLURM: Dependency = Dependency {
    name: "Slurm",
    apt_packages: "slurm-wlm iproute2",
    is_present: |shell| succeeds(cmd!(shell, "slurmd -V")) && succeeds(cmd!(shell, "ip -V")),
};

/// Debian packages this apart from Python.
pub(crate) const VENV: Dependency = Dependency {
    name: "Python with its venv module",
    apt_packages: "python3-venv",
    is_present: |shell| succeeds(cmd!(shell, "{PYTHON} -c 'import ensurepip'")),
};

impl Dependency {
    /// Installs it if it is missing. The error has the line for the user to run.
    pub(crate) fn provide(&self, shell: &Shell) -> Result<()> {
        if (self.is_present)(shell) {
            return Ok(());
        }
        let Self { name, apt_packages, .. } = self;
        let advice = format!("needs {name}; on Debian or Ubuntu, run `sudo apt-get install {apt_packages}`");
        let is_root = cmd!(shell, "id -u").read().is_ok_and(|id| id == "0");
        let sudo: &[&str] = if is_root { &[] } else { &["sudo", "--non-interactive"] };
        let apt = || cmd!(shell, "env {sudo...} env DEBIAN_FRONTEND=noninteractive apt-get -qq");
        ensure!(succeeds(apt().arg("--version")), "{advice}");
        // One unreachable source fails the update, although the others may have the packages.
        apt().arg("update").ignore_status().run()?;
        let install = apt().args(["install", "--no-install-recommends"]).args(apt_packages.split(' '));
        install.run().context(advice.clone())?;
        ensure!((self.is_present)(shell), "{advice}");
        Ok(())
    }
}

fn succeeds(command: Cmd<'_>) -> bool {
    command.quiet().ignore_stdout().ignore_stderr().run().is_ok()
}
