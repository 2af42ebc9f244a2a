//! The tool's own training command, for a probe on a machine where that tool is installed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use batchfit_backend::{Mode, Run};
use batchfit_config::{Document, Key, Program, Trainer};
use batchfit_model::ModelConfig;
use batchfit_runner::Command;

use super::sizing::{Sizing, WantedBatch};
use crate::{Backend, Given};

/// The second step is the first that has the optimizer's state.
const STEPS: u32 = 2;
/// The script goes in a variable, because a command's arguments have their braces filled in.
const TRL_SCRIPT: (&str, &str) = ("BATCHFIT_TRL_STEP", include_str!("trl_step.py"));
const RUN_TRL_SCRIPT: &str = "import os; exec(os.environ.pop('BATCHFIT_TRL_STEP'))";
/// A mere folder of that name, such as a checkout, has no origin.
const FIND_PACKAGE: &str =
    "import importlib.util as u, sys; sys.exit(not getattr(u.find_spec(sys.argv[1]), 'origin', None))";

/// A config of a known tool.
pub(super) struct ToolsFile {
    pub path: PathBuf,
    pub document: Document,
    /// Those that are `auto`, which the tool cannot read.
    pub size_keys: Vec<Key>,
}

pub(super) struct ToolsStep {
    pub command: Command,
    /// Whether its first steps take as much as any later one.
    pub has_full_rows: bool,
}

impl Sizing<'_> {
    /// `None` unless the tool is installed, and the file alone describes the run that is wanted.
    pub(super) fn tools_step(&self, wanted: &WantedBatch) -> Option<ToolsStep> {
        let (resolver, probe) = (self.resolver, &self.resolver.probe);
        let (file, program) = self.file.as_ref().zip(self.reading.program.as_ref())?;
        let is_trl = matches!(program, Program::Trl(_));
        // TRL's rows are made up, and so can have any length.
        let overridden = Run { gpus: None, seq_len: resolver.run.seq_len.filter(|_| !is_trl), ..resolver.run.clone() };
        let is_the_files_run = wanted.run.mode() == Mode::Train && overridden == Run::new() && resolver.model.is_none();
        let is_open = probe.program.is_none() && probe.from_python.is_none() && probe.shapes.is_none();
        let may_run = probe.backend.is_none_or(|backend| backend == Backend::PyTorch)
            && (probe.trust_remote_code || !self.reading.trusts_remote_code)
            && file.size_keys.iter().all(|key| file.document.require(key).is_ok())
            && self.reading.model.as_deref().is_some_and(has_weights);
        if !(is_the_files_run && is_open && may_run) {
            return None;
        }

        let python = batchfit_backend_pytorch::interpreter(probe.python.clone());
        let step = match *program {
            Program::Trl(trainer) => self.trl_step(python, trainer, wanted)?,
            // With another accumulation than the file's, it would generate another number of sequences.
            Program::Module { .. }
                if self.reading.method.generation.is_some() && resolver.effective_batch.is_some() =>
            {
                return None;
            }
            Program::Module { name, arguments, environment, output_key, has_full_rows } => {
                let package = name.split('.').next().unwrap_or(name);
                let command = is_installed(&python, package)
                    .then(|| Command::new(python, [&["-m", name], arguments].concat()))?;
                let command = environment.iter().fold(command, |command, (name, value)| command.with_env(name, value));
                let output = Some(output_key).filter(|key| file.document.require(&Key::new(key)).is_ok());
                ToolsStep { command: command.given(output, Command::with_tmp_key), has_full_rows }
            }
        };
        let command = step.command.with_config(&file.path).with_ok_steps(STEPS).with_unguarded(probe.unguarded);
        let command = file.size_keys.iter().map(Key::to_string).fold(command, Command::with_key);
        let command =
            probe.writable.iter().fold(probe.empty.iter().fold(command, Command::with_empty), Command::with_writable);
        Some(ToolsStep { command, ..step })
    }

    /// One process, on made-up rows of text.
    fn trl_step(&self, python: OsString, trainer: Trainer, wanted: &WantedBatch) -> Option<ToolsStep> {
        let run = &wanted.run;
        let is_plain = run.gpus() == 1 && run.master_weights != Some(true) && run.images.unwrap_or(0) == 0;
        if !is_plain || !is_installed(&python, "trl") {
            return None;
        }
        let numbers = [run.seq_len?, wanted.allowed.effective_batch.unwrap_or(0)].map(|number| number.to_string());
        let arguments =
            ["-c", RUN_TRL_SCRIPT, &trainer.to_string(), "{config}", "{tmp}", "{batch}", &numbers[0], &numbers[1]];
        let command = Command::new(python, arguments).with_env(TRL_SCRIPT.0, TRL_SCRIPT.1);
        Some(ToolsStep { command, has_full_rows: true })
    }
}

/// A preset, a lone config or a folder without weights can be built with random ones, which no tool does.
fn has_weights(source: &str) -> bool {
    let is_weights = |path: PathBuf| path.extension().is_some_and(|ending| ending == "safetensors" || ending == "bin");
    match Path::new(source).read_dir() {
        Ok(folder) => folder.flatten().any(|entry| is_weights(entry.path())),
        Err(_) => !Path::new(source).exists() && !ModelConfig::presets().contains(&source),
    }
}

fn is_installed(python: &OsString, package: &str) -> bool {
    let mut search = std::process::Command::new(python);
    search.args(["-c", FIND_PACKAGE, package]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    search.status().is_ok_and(|status| status.success())
}
