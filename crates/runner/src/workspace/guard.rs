//! Has the kernel refuse the writes of a process and its descendants outside a few folders: Landlock on Linux, and
//! `sandbox-exec` on macOS. Neither needs privileges.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

#[derive(Debug)]
pub(crate) struct Guard {
    open: Vec<PathBuf>,
}

/// Why this system has no guard, if it has none.
pub(super) fn why_unavailable() -> Option<String> {
    let (is_there, why) = match std::env::consts::OS {
        "linux" => (landlock::is_there(), "this kernel does not offer Landlock, which came with Linux 5.13"),
        "macos" => (Path::new(SANDBOX_EXEC).exists(), "this system has no sandbox-exec"),
        _ => (false, "this system has no guard on files"),
    };
    (!is_there).then(|| why.to_owned())
}

impl Guard {
    /// A guard that allows writes only under the places that are `open`.
    pub(super) fn new(open: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { open: open.into_iter().filter_map(|place| place.canonicalize().ok()).collect() }
    }

    /// Whether it allows a write at `path`, which holds no link.
    pub(super) fn allows(&self, path: &Path) -> bool {
        self.open.iter().any(|place| path.starts_with(place))
    }

    /// The command for [`spawn`](Self::spawn) that runs `program`.
    pub(super) fn command(&self, program: &OsStr) -> Command {
        if cfg!(target_os = "macos") {
            let mut command = Command::new(SANDBOX_EXEC);
            command.args(self.sandbox_arguments()).arg(program);
            return command;
        }
        Command::new(program)
    }

    pub(crate) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        // Landlock binds the thread that asks and what that starts, so this process itself stays free.
        let spawn = || landlock::bind_this_thread(&self.open).and_then(|()| command.spawn());
        let joined =
            std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, spawn).map(|it| it.join()));
        joined?.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Paths are passed as parameters, so that none is read as part of the profile.
    fn sandbox_arguments(&self) -> Vec<OsString> {
        let places: String = (0..self.open.len()).map(|index| format!(" (subpath (param \"OPEN{index}\"))")).collect();
        let profile = format!("(version 1) (allow default) (deny file-write*) (allow file-write*{places})");
        let parameter = |(index, place): (usize, &PathBuf)| {
            ["-D".into(), OsString::from_iter([format!("OPEN{index}=").as_ref(), place.as_os_str()])]
        };
        self.open.iter().enumerate().flat_map(parameter).chain(["-p".into(), profile.into()]).collect()
    }
}

#[cfg(target_os = "linux")]
mod landlock {
    use std::io;
    use std::path::PathBuf;

    use landlock::{
        ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError,
        path_beneath_rules,
    };

    /// The last version that adds a way to change a file. Later ones would restrict devices and sockets.
    const EVERY_WRITE: ABI = ABI::V3;

    fn ruleset() -> Result<RulesetCreated, RulesetError> {
        let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let required = required.handle_access(AccessFs::from_write(ABI::V1))?;
        required.set_compatibility(CompatLevel::BestEffort).handle_access(AccessFs::from_write(EVERY_WRITE))?.create()
    }

    pub(super) fn is_there() -> bool {
        ruleset().is_ok()
    }

    pub(super) fn bind_this_thread(open: &[PathBuf]) -> io::Result<()> {
        let rules = path_beneath_rules(open, AccessFs::from_write(EVERY_WRITE));
        let bound = ruleset().and_then(|ruleset| ruleset.add_rules(rules)?.restrict_self());
        bound.map(drop).map_err(|error| io::Error::other(format!("the guard on files could not be set: {error}")))
    }
}

#[cfg(not(target_os = "linux"))]
mod landlock {
    pub(super) fn is_there() -> bool {
        false
    }

    pub(super) fn bind_this_thread(_open: &[std::path::PathBuf]) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_never_part_of_the_sandbox_profile() {
        let guard = Guard { open: vec!["/dev".into(), "/tmp/a\")) (allow default".into()] };
        let profile = "(version 1) (allow default) (deny file-write*) \
                       (allow file-write* (subpath (param \"OPEN0\")) (subpath (param \"OPEN1\")))";
        assert_eq!(
            guard.sandbox_arguments(),
            ["-D", "OPEN0=/dev", "-D", "OPEN1=/tmp/a\")) (allow default", "-p", profile]
        );
    }
}
