//! The flags of an estimate that runs the model's own code.

use std::path::PathBuf;

use batchfit::{Cache, Given, PyTorchSettings, Resolver, Search, ShapeSpec, Tracer, Workload};

use super::files::{FileFlags, with_files};
use super::values::{parse_budget, path_parser};
use crate::context::Context;
use crate::error::Error;

const TRACE: &str = "Tracing and checking, which need PyTorch";

#[derive(clap::Args)]
#[group(id = "tracing")]
pub(crate) struct TraceFlags {
    /// Run the model's own code, on tensors that take no memory [default: only for a model that is not known exactly]
    #[arg(long, conflicts_with = "rough", help_heading = TRACE)]
    trace: bool,
    /// The inputs to trace, such as '(-1, 3, 224, 224)'; see `batchfit shapes`
    #[arg(long, value_name = "SPEC", conflicts_with_all = ["seq_len", "target_len", "rough"], help_heading = TRACE)]
    shapes: Option<String>,
    /// Then measure the same run in real trials, with the device's size as the budget, and show both
    #[arg(long, conflicts_with_all = ["list_gpus", "rough"], help_heading = TRACE)]
    pub check: bool,
    /// The interpreter that has torch [default: $BATCHFIT_PYTHON, or python3]
    #[arg(long, value_name = "PATH", value_parser = path_parser(), help_heading = TRACE)]
    python: Option<PathBuf>,
    /// Run the code that the model's repository brings
    #[arg(long, help_heading = TRACE)]
    trust_remote_code: bool,
    /// What tracing may take of this machine [default: 80% of what is available]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, help_heading = TRACE)]
    host_memory: Option<u64>,
    /// Do not use or keep remembered traces and searches
    #[arg(long, help_heading = TRACE)]
    no_cache: bool,
    #[command(flatten)]
    pub files: FileFlags,
}

impl TraceFlags {
    pub(crate) fn is_asked_for(&self) -> bool {
        self.trace || self.shapes.is_some()
    }

    /// Those without which an estimate would be of something else.
    pub(crate) fn flags(&self) -> Vec<String> {
        let switches = [("--trace", self.trace), ("--trust-remote-code", self.trust_remote_code)];
        let switches = switches.into_iter().filter(|&(_, is_on)| is_on).map(|(name, _)| name.to_owned());
        switches.chain(self.shapes.iter().flat_map(|shapes| ["--shapes".to_owned(), shapes.clone()])).collect()
    }

    pub(crate) fn applied_to(&self, resolver: Resolver, context: &Context<'_>) -> Resolver {
        with_files!(resolver, self.files)
            .given(self.python.as_ref(), Resolver::with_python)
            .with_trust_remote_code(self.trust_remote_code)
            .given(self.host_memory, Resolver::with_host_memory)
            .with_cache(self.cache())
            .with_search(Search::new().with_interrupt(context.interrupt.clone()))
    }

    pub(crate) fn shapes(&self) -> Result<Option<ShapeSpec>, Error> {
        Ok(self.shapes.as_deref().map(ShapeSpec::parse).transpose()?)
    }

    pub(crate) fn cache(&self) -> Cache {
        if self.no_cache { Cache::disabled() } else { Cache::new() }
    }

    /// The model that `source` names, or the Python package's own, in PyTorch.
    pub(crate) fn workload(&self, source: Option<&str>, context: &Context<'_>) -> Result<Workload, Error> {
        let workload = match (source.map(Workload::load).transpose()?, context.model.clone()) {
            (named, Some(parts)) => Workload::from_python(named, parts),
            (Some(named), None) => named.with_backend(batchfit::Backend::PyTorch),
            (None, None) => return Err(Error::bad_input("there is no model to run; name one")),
        };
        let settings = PyTorchSettings::new().given(self.python.as_ref(), PyTorchSettings::with_python);
        Ok(workload.with_pytorch(settings.with_trust_remote_code(self.trust_remote_code)))
    }

    pub(crate) fn tracer(&self, workload: Workload, context: &Context<'_>) -> Result<Tracer, Error> {
        let tracer = Tracer::new(workload)
            .with_cache(self.cache())
            .with_interrupt(context.interrupt.clone())
            .given(self.shapes()?, Tracer::with_shapes)
            .given(self.host_memory, Tracer::with_host_memory);
        Ok(with_files!(tracer, self.files))
    }
}
