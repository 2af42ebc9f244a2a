//! The flags for a size that lives in the command's config file.

use std::path::PathBuf;

use batchfit::{Command, Given};

use super::program::PROGRAMS;
use super::values::path_parser;

#[derive(clap::Args)]
pub(crate) struct ConfigFlags {
    /// Trials get a copy of this YAML, JSON or TOML file, in its place and as {config}
    #[arg(long = "config", id = "config", value_name = "FILE", value_parser = path_parser())]
    #[arg(requires = "command", conflicts_with = "worker", help_heading = PROGRAMS)]
    pub file: Option<PathBuf>,
    /// A key of the copy that is set to the size, such as train.batch_size
    #[arg(long, value_name = "PATH", requires = "config", help_heading = PROGRAMS)]
    key: Vec<String>,
    /// A key of the copy that is set to {tmp}, such as output_dir
    #[arg(long, value_name = "PATH", requires = "config", help_heading = PROGRAMS)]
    tmp_key: Vec<String>,
}

impl ConfigFlags {
    pub(crate) fn apply(&self, command: Command) -> Command {
        let command = self.key.iter().fold(command.given(self.file.as_ref(), Command::with_config), Command::with_key);
        self.tmp_key.iter().fold(command, Command::with_tmp_key)
    }
}
