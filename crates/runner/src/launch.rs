//! A program to start, with its arguments and environment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use batchfit_backend::BackendError;
use batchfit_backend::command_line::script_of;

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub unset: Vec<&'static str>,
    /// Whether the user wrote the arguments, and not batchfit.
    pub is_users: bool,
}

impl Launch {
    pub(crate) fn new(program: impl Into<OsString>, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self { program: program.into(), args, env: Vec::new(), unset: Vec::new(), is_users: true }
    }

    /// Completes `command`, which so far names only the program.
    pub(crate) fn command(&self, mut command: Command) -> Command {
        // Python holds back what it writes to a pipe, and a verdict or an ok-pattern would come late or never.
        command.env("PYTHONUNBUFFERED", "1").args(&self.args).envs(self.env.iter().cloned());
        for name in &self.unset {
            command.env_remove(name);
        }
        command
    }

    pub(crate) fn holds(&self, placeholder: &str) -> bool {
        self.is_users && self.args.iter().filter_map(|arg| arg.to_str()).any(|arg| arg.contains(placeholder))
    }

    pub(crate) fn fill(&mut self, placeholder: &str, value: &str) {
        self.rewrite(|arg| arg.replace(placeholder, value));
    }

    /// Replaces each absolute path in the program and its arguments for which `stand_in` has another.
    pub(crate) fn rename_paths(&mut self, stand_in: impl Fn(&Path) -> Option<PathBuf>) {
        let renamed =
            |text: &str| Some(stand_in(Some(Path::new(text)).filter(|path| path.is_absolute())?)?.to_str()?.to_owned());
        let ends_name = |letter: char| letter.is_whitespace() || "=,;'\"".contains(letter);
        let piece = |piece: &str| {
            let name = piece.trim_end_matches(ends_name);
            renamed(name).map_or_else(|| piece.to_owned(), |new| new + &piece[name.len()..])
        };
        // A path may hold spaces, so a whole argument is tried before its pieces.
        self.rewrite(|arg| renamed(arg).unwrap_or_else(|| arg.split_inclusive(ends_name).map(piece).collect()));
        if let Some(program) = self.program.to_str().and_then(renamed) {
            self.program = program.into();
        }
    }

    fn rewrite(&mut self, change: impl Fn(&str) -> String) {
        for arg in self.args.iter_mut().filter(|_| self.is_users) {
            if let Some(text) = arg.to_str() {
                *arg = change(text).into();
            }
        }
    }

    /// Puts `folder` at the head of the search path in the variable `name`.
    pub(crate) fn put_first(&mut self, name: &str, folder: &Path) {
        let rest = self.variable(name).filter(|rest| !rest.is_empty());
        let folders = [folder.to_owned()].into_iter().chain(rest.iter().flat_map(env::split_paths));
        self.env.extend(env::join_paths(folders).map(|path| (name.into(), path)));
    }

    /// An environment variable as the program will find it.
    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        let set_here = self.env.iter().rfind(|(candidate, _)| candidate == name);
        set_here.map(|(_, value)| value.clone()).or_else(|| env::var_os(name))
    }

    /// The program and its script, and on a second line all that tells one launch from another. Any other argument may
    /// be a secret, and so stays off the first.
    pub(crate) fn identity(&self) -> String {
        let script = script_of(&self.args).map(|script| format!(" {}", script.display()));
        format!("{}{}\n{self:?} in {:?}", self.program.display(), script.unwrap_or_default(), env::current_dir().ok())
    }

    pub(crate) fn cannot_start(&self, error: &io::Error) -> BackendError {
        let program = self.program.display();
        let next_step = match error.kind() {
            io::ErrorKind::NotFound if program.to_string().contains(' ') => {
                "no shell reads the command, so give the program and each argument as a word of its own"
            }
            io::ErrorKind::NotFound => "check its name, and that it is on the PATH",
            _ => "check that it is an executable, or name its interpreter first",
        };
        BackendError::usage(format!("cannot start `{program}`: {error}; {next_step}"))
    }
}
