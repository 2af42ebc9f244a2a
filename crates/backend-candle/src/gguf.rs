//! Loads a quantised model from a GGUF file.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use batchfit_backend::{BackendError, ErrorKind, Mode, Precision, StepSettings};
use batchfit_model::Model;
use candle_core::quantized::gguf_file::Content;

use crate::elements::Widths;
use crate::stock::quantized::{ARCHITECTURES, Quantized};
use crate::{CandleBackend, device, message};

impl CandleBackend {
    /// The quantised model of candle-transformers for a GGUF file, with the file's weights, for trials in `mode`.
    ///
    /// It takes `input_ids`, and generates or infers as a decoder from [`from_config`](Self::from_config) does.
    ///
    /// # Errors
    ///
    /// When `mode` trains, the file cannot be read or has an architecture that Candle lacks (the message lists those
    /// that it has), or the weights cannot be allocated.
    pub fn from_gguf(path: impl AsRef<Path>, settings: &StepSettings, mode: Mode) -> Result<Self, BackendError> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        let refuse = |problem: String| BackendError::usage(format!("{name}: {problem}"));
        if mode == Mode::Train {
            return Err(refuse("a GGUF model cannot train; give --mode generate, or --mode infer".into()));
        }
        if settings.precision() != Precision::Fp32 {
            return Err(refuse("a GGUF file has its own types, and computes in fp32; leave --precision out".into()));
        }
        let unreadable = |error| refuse(format!("{error}. Trials need the weights, so give a file on this machine"));
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        // batchfit's reader goes first, because Candle's believes whatever sizes a damaged header gives.
        let model = Model::load(&name).map_err(BackendError::usage)?;
        let cannot_load =
            |error: &candle_core::Error| refuse(format!("Candle cannot load it: {}. {OTHERWISE}", message::of(error)));
        let content = Content::read(&mut file).map_err(|error| cannot_load(&error))?;
        let quantized = architecture_of(&content).map_err(refuse)?;
        let (signature, max_positions) = model
            .token_signature(quantized.max_positions.map(|limit| limit as u64))
            .ok_or_else(|| refuse(format!("it does not read token ids alone. {OTHERWISE}")))?;

        let device = device::open(settings.device())?;
        let forward = (quantized.load)(content, &mut file, &device).map_err(|error| {
            let failure = BackendError::loading(message::of(&error));
            if failure.kind() == ErrorKind::WeightsTooLarge { failure } else { cannot_load(&error) }
        })?;
        let mut backend = Self::from_vars(settings, [], &device, forward)?;
        backend.max_positions = Some(max_positions.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX));
        backend.max_batch = quantized.max_batch(&device);
        (backend.can_train, backend.can_generate) = (false, true);
        backend.widths = Widths::of(model.architecture());
        backend.description.parameters = Some(model.parameters());
        Ok(backend.with_model(name).with_signature(signature))
    }
}

const OTHERWISE: &str = "Predict it with `batchfit estimate`, or search the program that runs it as a command";

fn architecture_of(content: &Content) -> Result<&'static Quantized, String> {
    let named = content.metadata.get("general.architecture").and_then(|name| name.to_string().ok());
    let name = named.map_or("", String::as_str);
    ARCHITECTURES.iter().find(|known| known.architecture == name).ok_or_else(|| {
        let known: Vec<_> = ARCHITECTURES.iter().map(|known| known.architecture).collect();
        format!("Candle's trials run {}, and not `{}`. {OTHERWISE}", known.join(", "), name.escape_debug())
    })
}
