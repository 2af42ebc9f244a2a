//! A program to start, with its arguments and environment.

use std::ffi::OsString;
use std::io;

use batchfit_backend::BackendError;

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
}

impl Launch {
    pub(crate) fn new(program: impl Into<OsString>, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { program: program.into(), args: args.into_iter().map(Into::into).collect(), env: Vec::new() }
    }

    pub(crate) fn command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        // Python holds back what it writes to a pipe, and a verdict or an ok-pattern would come late or never.
        command.env("PYTHONUNBUFFERED", "1").args(&self.args).envs(self.env.iter().cloned());
        command
    }

    /// An environment variable as the program will find it.
    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        let set_here = self.env.iter().rfind(|(candidate, _)| candidate == name);
        set_here.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
    }

    /// The program and its script, and on a second line all that tells one launch from another. Any other argument may
    /// be a secret, and so stays off the first.
    pub(crate) fn identity(&self) -> String {
        let is_script = |arg: &&OsString| std::path::Path::new(arg).is_file();
        let script = self.args.iter().find(is_script).map(|script| format!(" {}", script.display()));
        format!(
            "{}{}\n{self:?} in {:?}",
            self.program.display(),
            script.unwrap_or_default(),
            std::env::current_dir().ok()
        )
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
