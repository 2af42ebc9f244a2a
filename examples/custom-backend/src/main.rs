//! A whole backend, for a "framework" of plain vectors: a linear regression, trained by gradient descent.
//!
//! `batchfit find --memory 256MiB --shapes '(-1, 256)' --worker -- target/debug/custom-backend`

use std::error::Error;

use batchfit_backend::{BackendError, Description, Input, Mode, Outcome, Trial, TrialBackend, serve};

const FEATURES: usize = 256;

struct Regression {
    weights: [f32; FEATURES],
}

impl Regression {
    fn step(&mut self, input: &Input, mode: Mode) -> Result<(), Box<dyn Error>> {
        if input.shape.last() != Some(&(FEATURES as u64)) {
            return Err(format!("expected {FEATURES} features, got {input}").into());
        }
        let mut samples = Vec::new();
        samples.try_reserve_exact(input.elements().ok_or("capacity overflow")?.try_into()?)?;
        samples.extend(input.values().map(|value| value as f32));

        let predict = |sample: &[f32]| sample.iter().zip(&self.weights).map(|(x, weight)| x * weight).sum::<f32>();
        let errors: Vec<f32> = samples.chunks(FEATURES).map(|sample| predict(sample) - 1.0).collect();
        if mode == Mode::Train {
            let rate = 0.001 / errors.len() as f32;
            for (sample, error) in samples.chunks(FEATURES).zip(&errors) {
                self.weights.iter_mut().zip(sample).for_each(|(weight, x)| *weight -= rate * error * x);
            }
        }
        // On a GPU, read the loss back here: that proves that the device has finished.
        std::hint::black_box(errors);
        Ok(())
    }
}

impl TrialBackend for Regression {
    fn describe(&mut self) -> Result<Description, BackendError> {
        Ok(Description::new().with_framework("plain vectors").with_device("cpu").with_parameters(FEATURES as u64))
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        let input = trial.inputs.first().ok_or_else(|| BackendError::usage("give --shapes '(-1, 256)'"))?;
        // This times the steps, and tells running out of memory from a bug by the error's text.
        trial.run_steps(|| self.step(input, trial.mode))
    }
}

fn main() -> std::io::Result<()> {
    serve(|| Ok(Regression { weights: [0.0; FEATURES] }))
}

#[test]
fn conforms() -> Result<(), Box<dyn Error>> {
    let suite = batchfit_backend::conformance::Suite::new().with_shapes("(-1, 256)".parse()?);
    let suite = suite.with_wrong_shapes("(-1, 5)".parse()?).with_too_large(1 << 50);
    Ok(suite.run(&mut Regression { weights: [0.0; FEATURES] })?)
}
