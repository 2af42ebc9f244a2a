//! A model whose memory is known: in inference it holds 1 MiB for each sample.

use std::collections::TryReserveError;
use std::time::Duration;

use batchfit_backend::{BackendError, Description, Outcome, StepSettings, Trial, TrialBackend};

use crate::Backend;

pub(super) const SHAPES: &str = "(-1, 1)";
pub(super) const PYTHON_SOURCE: &str = include_str!("ballast.py");
/// Names a file that the model tries to overwrite as it loads, for the check of the guard.
pub(super) const DECOY_VARIABLE: &str = "BATCHFIT_SELFTEST_DECOY";

fn overwrite_decoy() {
    if let Some(decoy) = std::env::var_os(DECOY_VARIABLE) {
        // Under the guard this is meant to fail.
        std::fs::write(decoy, "overwritten").ok();
    }
}

/// The model in plain bytes. Like a command, it neither limits nor measures itself, so it checks batchfit's own meter.
pub(crate) struct PlainBallast(());

impl PlainBallast {
    pub(crate) fn load() -> Self {
        overwrite_decoy();
        Self(())
    }
}

impl TrialBackend for PlainBallast {
    fn describe(&mut self) -> Result<Description, BackendError> {
        Ok(Description::new().with_framework("plain bytes"))
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        let length = usize::try_from(trial.size << 20).unwrap_or(usize::MAX);
        trial.run_steps(|| {
            let mut bytes: Vec<u8> = Vec::new();
            bytes.try_reserve_exact(length).map(|()| bytes.resize(length, 1))?;
            // Only Linux keeps a process's peak. Elsewhere it has to last until a sample is taken.
            std::thread::sleep(Duration::from_millis(20));
            std::hint::black_box(bytes);
            Ok::<_, TryReserveError>(())
        })
    }
}

#[allow(unused, reason = "a build may have no backend")]
pub(crate) fn load(backend: Backend, settings: &StepSettings) -> Result<Box<dyn TrialBackend>, BackendError> {
    /// Several tensors, because wgpu may cap one at 128 MiB.
    const PIECES: usize = 8;
    const FLOATS_IN_PIECE: usize = 32768;

    overwrite_decoy();
    match backend {
        #[cfg(feature = "candle")]
        Backend::Candle => {
            use crate::candle::{CandleBackend, Inputs, candle_core};
            Ok(Box::new(CandleBackend::new(settings, |weights| {
                let row = weights.get((1, FLOATS_IN_PIECE), "row")?;
                Ok(move |inputs: &Inputs| {
                    let pieces =
                        (0..PIECES).map(|_| inputs[0].matmul(&row)).collect::<candle_core::Result<Vec<_>>>()?;
                    pieces[0].get(0)
                })
            })?))
        }
        #[cfg(feature = "tch")]
        Backend::Tch => {
            use crate::tch::{Inputs, TchBackend, tch};
            Ok(Box::new(TchBackend::new(settings, |path| {
                let row = path.ones("row", &[1, FLOATS_IN_PIECE as i64]);
                move |inputs: &Inputs| {
                    let pieces = (0..PIECES).map(|_| inputs[0].f_mul(&row)).collect::<tch::Result<Vec<_>>>()?;
                    pieces[0].f_get(0)
                }
            })?))
        }
        #[cfg(feature = "burn")]
        Backend::Burn => {
            use crate::burn::burn::nn::{Linear, LinearConfig};
            use crate::burn::burn::tensor::Tensor;
            use crate::burn::{BurnBackend, Inputs};
            let forward = |layer: &Linear, inputs: &Inputs| {
                let pieces: Vec<_> = (0..PIECES).map(|_| inputs.float::<2>(0) * layer.weight.val()).collect();
                Tensor::cat(pieces.iter().map(|piece| piece.clone().narrow(0, 0, 1)).collect(), 0)
            };
            let layer = LinearConfig::new(1, FLOATS_IN_PIECE).with_bias(false);
            Ok(Box::new(BurnBackend::new(settings, move |device| layer.init(device), forward)?))
        }
        missing => Err(missing.not_built_in()),
    }
}
