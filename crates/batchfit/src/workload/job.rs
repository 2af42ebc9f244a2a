//! What a worker is asked to run, and which backend can.

use std::ffi::OsString;
use std::path::PathBuf;

use batchfit_backend::{BackendError, StepSettings, TrialBackend};
use batchfit_estimate::TracePlan;
use batchfit_model::{ModelConfig, Stored};
use batchfit_run::{Device, ESTIMATE_SEQ_LEN, IMAGE_SIZE, KvDtype, Mode, Run, Sharding, TRIAL_SEQ_LEN, Task};
use batchfit_runner::Worker;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Backend, Given};

/// The PyTorch worker's twin.py reads it.
const STORED_VARIABLE: &str = "BATCHFIT_STORED";

/// Kept apart from `Workload`, so that what is sent to a worker is not a format to keep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub model: Model,
    pub backend: Option<Backend>,
    pub device: Device,
    pub run: Run,
    #[serde(skip)]
    pub python: Option<OsString>,
    pub trust_remote_code: bool,
    /// What the Python package adds for the worker, such as pickled callables.
    #[serde(skip)]
    pub from_python: Option<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Model {
    Config(ModelConfig),
    TorchScript(PathBuf),
    Gguf(PathBuf),
    /// `file.py:name`.
    Factory(String),
    /// An object that the Python package sends.
    Pickled,
    /// The self-test's model of known size.
    Ballast,
}

impl Job {
    pub(crate) fn backend(&self) -> Backend {
        let device = self.device;
        match (self.backend, &self.model) {
            (Some(backend), _) => backend,
            (None, Model::Factory(_) | Model::Pickled) => Backend::PyTorch,
            (None, Model::Gguf(_)) => Backend::Candle,
            (None, _) if self.what_needs_pytorch().is_some() => Backend::PyTorch,
            (None, Model::Config(config)) if self.run.mode() == Mode::Generate => {
                let is_able = Backend::Candle.is_built_for(device) && candle_generates(config);
                if is_able { Backend::Candle } else { Backend::PyTorch }
            }
            (None, Model::TorchScript(_)) if self.run.mode() == Mode::Generate => Backend::PyTorch,
            (None, Model::Config(config)) if config.is_only_for_pytorch(self.run.mode() == Mode::Train) => {
                Backend::PyTorch
            }
            (None, _) if Backend::built_in().next().is_none() && device != Device::Wgpu => Backend::PyTorch,
            (None, Model::TorchScript(_)) => Backend::Tch,
            (None, _) if device == Device::Wgpu => Backend::Burn,
            (None, _) => {
                let able = Backend::built_in().find(|backend| backend.is_built_for(device));
                able.or_else(|| Backend::built_in().next()).unwrap_or(Backend::PyTorch)
            }
        }
    }

    /// The first setting that only PyTorch can honour.
    fn what_needs_pytorch(&self) -> Option<&'static str> {
        // Every field is named, so that a new setting does not compile until it is honoured or refused here.
        #[rustfmt::skip]
        let Run {
            // Every backend takes these.
            mode: _, seq_len: _, target_len: _, image_size: _, precision: _, optimizer: _, unpadded: _,
            accumulation: _, gpus: _,
            // Candle generates too.
            new_tokens: _,
            // `check` refuses these for all.
            prefill_chunk: _, kv_dtype: _, quantize_experts: _, master_weights: _, offload_optimizer: _,
            attention, task, checkpointing, keep_outputs, lora_rank, lora_targets, lora_dropout, no_upcast, sharding,
            checkpoint_every, expandable_segments, dora, modules_to_save, images, fused_loss, mixed_precision,
        } = &self.run;
        let settings = [
            (*lora_rank > Some(0) || lora_targets.as_ref().is_some_and(|targets| !targets.is_empty()), "LoRA"),
            (*lora_dropout > Some(0.0) || *no_upcast == Some(true), "setting of peft"),
            (*dora == Some(true) || modules_to_save.as_ref().is_some_and(|names| !names.is_empty()), "setting of peft"),
            (*checkpointing == Some(true) || checkpoint_every.is_some(), "checkpointing"),
            (*expandable_segments == Some(true), "choice of allocator"),
            (keep_outputs.is_some(), "choice of what backward holds"),
            (task.is_some_and(|task| task != Task::Auto), "choice of task"),
            (*images > Some(0), "images"),
            (*fused_loss == Some(true), "fused loss"),
            (*mixed_precision == Some(true), "autocast over narrow weights"),
            (attention.is_some(), "choice of attention"),
            (sharding.is_some_and(|sharding| sharding != Sharding::Ddp), "sharding"),
            (self.trust_remote_code || self.python.is_some(), "Python"),
        ];
        settings.into_iter().find_map(|(is_set, name)| is_set.then_some(name))
    }

    /// Refuses a run that the backend's trials would not be.
    pub(crate) fn check(&self) -> Result<(), BackendError> {
        let (run, backend, is_gguf) = (&self.run, self.backend(), matches!(self.model, Model::Gguf(_)));
        let problem = match self.what_needs_pytorch() {
            _ if run.prefill_chunk.is_some() || run.kv_dtype.is_some_and(|dtype| dtype != KvDtype::Auto) => {
                "trials read a prompt whole, and keep the cache in the model's type; prefill-chunk and kv-dtype can only \
                 be estimated"
                    .to_owned()
            }
            _ if run.quantize_experts == Some(true) => {
                "trials leave experts in 16 bits, as transformers 5 does; quantize-experts can only be estimated".to_owned()
            }
            _ if run.master_weights == Some(true) || run.offload_optimizer == Some(true) => {
                "trials use PyTorch's own optimizers, on the device; master-weights and offload-optimizer can only be \
                 estimated, or measured by searching your script as a command"
                    .to_owned()
            }
            Some(setting) if is_gguf => format!("Candle runs a GGUF file, and its trials have no {setting}; leave that out"),
            None if is_gguf && backend != Backend::Candle => {
                format!("{backend} cannot run a GGUF file; use the candle backend")
            }
            None if run.new_tokens.is_some() && run.mode() != Mode::Generate && backend != Backend::PyTorch => {
                "new-tokens counts only in generation; give --mode generate".to_owned()
            }
            Some(setting) if backend != Backend::PyTorch => {
                format!("{backend} trials have no {setting}; use the pytorch backend")
            }
            Some("LoRA") if run.lora_rank.unwrap_or(0) == 0 => "LoRA's targets need a LoRA rank too".to_owned(),
            _ if run.lora_rank.unwrap_or(0) == 0 && (run.dora == Some(true) || run.modules_to_save.is_some()) => {
                "dora and modules-to-save need a LoRA rank too".to_owned()
            }
            _ if [run.gpus, run.accumulation, run.checkpoint_every].contains(&Some(0)) => {
                "gpus, accumulation and checkpoint-every start at 1".to_owned()
            }
            _ => return Ok(()),
        };
        Err(BackendError::usage(problem))
    }

    /// The defaults of trials, without those that this model or backend decides for itself.
    pub(crate) fn known_defaults(&self) -> Run {
        let (defaults, is_from_config) = (Run::trial_defaults(), matches!(self.model, Model::Config(_)));
        Run {
            precision: defaults.precision.filter(|_| is_from_config),
            optimizer: defaults.optimizer.filter(|_| self.from_python.is_none()),
            keep_outputs: defaults.keep_outputs.filter(|_| self.backend() == Backend::PyTorch),
            ..defaults
        }
    }

    /// The name of the GPU that the user must have meant, if they left the device open on a machine that has one.
    pub(crate) fn meant_gpu(&self) -> Option<String> {
        (self.device == Device::Auto).then(|| self.nvidia_gpu())?
    }

    /// The name of the first GPU that NVIDIA's driver shows. Trials on the CPU do not start the driver.
    fn nvidia_gpu(&self) -> Option<String> {
        (self.device != Device::Cpu).then(batchfit_memory::gpus)?.into_iter().next().map(|gpu| gpu.name)
    }

    /// The fields of `Job` in the PyTorch worker's job.py. What the search says of the run comes first.
    pub(crate) fn for_pytorch(&self, searched: &Run) -> Value {
        let mut fields = match &self.model {
            Model::Config(config) => json!({ "source": config.name(), "config": config.to_json() }),
            Model::TorchScript(path) => json!({ "source": path.to_string_lossy(), "is_script": true }),
            Model::Factory(source) => json!({ "source": source }),
            Model::Gguf(_) | Model::Pickled | Model::Ballast => json!({}),
        };
        let run = searched.clone().or(self.run.clone()).or(Run::trial_defaults());
        let lengths = json!({ "seq_len": TRIAL_SEQ_LEN, "image_size": IMAGE_SIZE });
        let own = json!({
            "device": self.device,
            "nvidia_gpu": self.nvidia_gpu(),
            "trust_remote_code": self.trust_remote_code,
            "default_lengths": lengths,
        });
        for (name, value) in [json!(run), own, json!(self.from_python)].iter().filter_map(Value::as_object).flatten() {
            fields[name] = value.clone();
        }
        fields
    }

    pub(crate) fn pytorch_worker(&self) -> Worker {
        self.worker_with(|_| {})
    }

    /// A worker that runs the step of `plan` on tensors that take no memory.
    pub(crate) fn tracing_worker(&self, plan: &TracePlan) -> Result<Worker, BackendError> {
        if matches!(self.model, Model::Gguf(_)) {
            return Err(BackendError::usage("PyTorch cannot trace a GGUF file; give the model that it was made from"));
        }
        let trace = json!(plan);
        let worker = Self { run: plan.run.clone(), device: Device::Cpu, ..self.clone() }.worker_with(move |fields| {
            fields["trace"] = trace.clone();
            fields["default_lengths"]["seq_len"] = ESTIMATE_SEQ_LEN.into();
        });
        // A factory that looks for a GPU must not take any of it.
        Ok(worker.with_env("CUDA_VISIBLE_DEVICES", "").watched_loosely())
    }

    /// How the config says that the weights are stored, if the model is built from one.
    pub(crate) fn stored(&self) -> Option<Stored> {
        if let Model::Config(config) = &self.model { Some(config.stored()) } else { None }
    }

    pub(crate) fn has_vision_tower(&self) -> bool {
        matches!(&self.model, Model::Config(config) if config.has_vision_tower())
    }

    pub(crate) fn runs_users_code(&self) -> bool {
        !matches!(self.model, Model::Config(_)) || self.trust_remote_code || self.from_python.is_some()
    }

    /// `amend` changes the fields of the worker's job.
    fn worker_with(&self, amend: impl Fn(&mut Value) + Send + Sync + 'static) -> Worker {
        let mut job = self.clone();
        let stored = job.from_python.as_mut().and_then(Value::as_object_mut).and_then(|fields| fields.remove("stored"));
        let worker = batchfit_backend_pytorch::worker(self.python.clone(), move |run| {
            let mut fields = job.for_pytorch(run);
            amend(&mut fields);
            fields
        });
        // The file of the caller's tensors has another name in each search, which must not keep the cache from knowing it.
        let worker = worker
            .given(stored.as_ref().and_then(Value::as_str), |it, path| it.with_passing_env(STORED_VARIABLE, path));
        worker.with_unguarded(!self.runs_users_code())
    }

    /// Builds the backend of a Rust framework, in the worker.
    pub(crate) fn load(&self) -> Result<Box<dyn TrialBackend>, BackendError> {
        let mode = self.run.mode();
        let settings = &StepSettings::new().with_device(self.device).with_run(&self.run);
        let generates = mode == Mode::Generate && self.backend() == Backend::Candle;
        if !(generates || matches!(mode, Mode::Train | Mode::Infer)) {
            return Err(BackendError::usage(format!(
                "{} trials cannot {mode}; use the mode train or infer, or the pytorch backend",
                self.backend()
            )));
        }
        let backend = self.backend();
        if let Some(gpu) = backend.is_built_for_a_gpu().then(|| self.meant_gpu()).flatten()
            && backend.devices() == [Device::Cpu]
        {
            return Err(backend.misses(&gpu));
        }
        match (backend, &self.model) {
            (_, Model::Ballast) => crate::selftest::load_ballast(backend, settings),
            #[cfg(feature = "candle")]
            (Backend::Candle, Model::Config(config)) => {
                Ok(Box::new(crate::candle::CandleBackend::from_config(config, settings, mode)?))
            }
            #[cfg(feature = "candle")]
            (Backend::Candle, Model::Gguf(path)) => {
                Ok(Box::new(crate::candle::CandleBackend::from_gguf(path, settings, mode)?))
            }
            #[cfg(feature = "tch")]
            (Backend::Tch, Model::Config(config)) => {
                Ok(Box::new(crate::tch::TchBackend::from_config(config, settings, mode)?))
            }
            #[cfg(feature = "tch")]
            (Backend::Tch, Model::TorchScript(path)) => {
                Ok(Box::new(crate::tch::TchBackend::from_torchscript(path, settings, mode)?))
            }
            #[cfg(feature = "burn")]
            (Backend::Burn, Model::Config(config)) => {
                Ok(Box::new(crate::burn::BurnBackend::from_config(config, settings, mode)?))
            }
            (backend @ (Backend::Candle | Backend::Burn), Model::TorchScript(path)) => {
                Err(BackendError::usage(format!(
                    "{} is a PyTorch file, which {backend} cannot run; use the tch or pytorch backend",
                    path.display()
                )))
            }
            (backend, Model::Factory(source)) => Err(BackendError::usage(format!(
                "{source} is Python, which {backend} cannot run; use the pytorch backend"
            ))),
            (missing, _) => Err(missing.not_built_in()),
        }
    }
}

#[cfg(feature = "candle")]
fn candle_generates(config: &ModelConfig) -> bool {
    crate::candle::CandleBackend::can_generate(config)
}

#[cfg(not(feature = "candle"))]
fn candle_generates(_: &ModelConfig) -> bool {
    false
}
