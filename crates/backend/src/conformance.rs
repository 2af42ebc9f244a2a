//! What every backend must do for a search to be right. Run it from your backend's tests.
//!
//! ```no_run
//! # fn test(backend: &mut dyn batchfit_backend::TrialBackend) -> Result<(), Box<dyn std::error::Error>> {
//! use batchfit_backend::conformance::Suite;
//!
//! Suite::new()
//!     .with_shapes("(-1, 784)".parse()?)
//!     .with_wrong_shapes("(-1, 5)".parse()?)
//!     .with_too_large(1 << 40)
//!     .run(backend)?;
//! # Ok(())
//! # }
//! ```

use std::collections::BTreeSet;
use std::fmt::Display;

use batchfit_spec::ShapeSpec;

use crate::panics;
use crate::{BackendError, Description, Measurement, Mode, Outcome, Pool, Trial, TrialBackend};

/// A rule that a backend broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the backend must {rule}, but {found}")]
pub struct Violation {
    rule: &'static str,
    found: String,
}

/// The checks, and what they need to know about the backend's model.
#[derive(Clone, Debug)]
#[must_use]
pub struct Suite {
    shapes: Option<ShapeSpec>,
    wrong_shapes: Option<ShapeSpec>,
    sizes: (u64, u64),
    too_large: Option<u64>,
    modes: Vec<Mode>,
}

impl Default for Suite {
    fn default() -> Self {
        Self {
            shapes: None,
            wrong_shapes: None,
            sizes: (2, 32),
            too_large: None,
            modes: vec![Mode::Train, Mode::Infer],
        }
    }
}

impl Suite {
    /// Checks training and inference at the sizes 2 and 32.
    pub fn new() -> Self {
        Self::default()
    }

    /// The model's inputs, where its description has no signature.
    pub fn with_shapes(self, shapes: ShapeSpec) -> Self {
        Self { shapes: Some(shapes), ..self }
    }

    /// Inputs that the model cannot take. Checks that a bug is an error, and not an outcome.
    pub fn with_wrong_shapes(self, shapes: ShapeSpec) -> Self {
        Self { wrong_shapes: Some(shapes), ..self }
    }

    /// Two sizes that fit, far enough apart for their peaks to differ.
    pub fn with_sizes(self, small: u64, large: u64) -> Self {
        Self { sizes: (small, large), ..self }
    }

    /// A size that cannot fit. Checks that it is an outcome, and that the backend recovers. If the framework aborts
    /// when memory runs out, run the suite on the isolated backend.
    pub fn with_too_large(self, size: u64) -> Self {
        Self { too_large: Some(size), ..self }
    }

    /// The modes that the backend supports.
    pub fn with_modes(self, modes: impl IntoIterator<Item = Mode>) -> Self {
        Self { modes: modes.into_iter().collect(), ..self }
    }

    /// Runs the checks, and returns the first rule that is broken.
    pub fn run(&self, backend: &mut dyn TrialBackend) -> Result<(), Violation> {
        let description = backend.describe().map_err(broke("describe itself"))?;
        check_description(&description)?;
        let from_signature = || description.signature.as_ref().map(|signature| signature.search(None, &[])).transpose();
        let shapes = match &self.shapes {
            Some(shapes) => Some(shapes.clone()),
            None => from_signature().map_err(broke("declare a signature with a default for each axis"))?,
        };
        for &mode in &self.modes {
            self.check_mode(&mut Run { backend, description: &description, shapes: shapes.as_ref(), mode })?;
        }
        if let (Some(shapes), Some(&mode)) = (&self.wrong_shapes, self.modes.first()) {
            let result =
                Run { backend, description: &description, shapes: Some(shapes), mode }.try_size(self.sizes.0)?;
            let is_error = result.as_ref().is_err_and(|error| !error.to_string().is_empty());
            require(is_error, "report a model's bug as an error with a message", format_args!("it gave {result:?}"))?;
        }
        Ok(())
    }

    fn check_mode(&self, run: &mut Run<'_>) -> Result<(), Violation> {
        let (small, large) = self.sizes;
        let at_large = run.pass(large)?;
        let at_small = run.pass(small)?;
        let fell = |pool: &str, before: u64| at_small.peak_bytes(pool).is_some_and(|after| after < before);
        require(
            at_large.memory.is_empty() || at_large.memory.iter().any(|peak| fell(&peak.pool, peak.peak_bytes)),
            "measure each trial's own peak",
            format_args!("size {small} gave {:?} after size {large} gave {:?}", at_small.memory, at_large.memory),
        )?;

        let Some(too_large) = self.too_large else { return Ok(()) };
        let result = run.try_size(too_large)?;
        require(
            matches!(&result, Ok(Outcome::OutOfMemory(failure) | Outcome::SizeLimit(failure)) if !failure.message.is_empty()),
            "report too large a size as an outcome with a message",
            format_args!("size {too_large} gave {result:?}"),
        )?;
        if !run.backend.needs_restart() {
            run.pass(small)
                .map_err(|violation| Violation { rule: "recover, or say that it needs a restart", ..violation })?;
        }
        Ok(())
    }
}

struct Run<'a> {
    backend: &'a mut dyn TrialBackend,
    description: &'a Description,
    shapes: Option<&'a ShapeSpec>,
    mode: Mode,
}

impl Run<'_> {
    fn try_size(&mut self, size: u64) -> Result<Result<Outcome, BackendError>, Violation> {
        let inputs =
            self.shapes.map(|shapes| shapes.resolve(size)).transpose().map_err(broke("be given valid shapes"))?;
        let trial = Trial::new(size).with_mode(self.mode).with_inputs(inputs.unwrap_or_default());
        panics::catch(|| self.backend.run(&trial)).map_err(broke("not panic"))
    }

    fn pass(&mut self, size: u64) -> Result<Measurement, Violation> {
        let measurement = match self.try_size(size)? {
            Ok(Outcome::Fits(measurement)) => measurement,
            other => {
                return Err(broke("pass a size that fits")(format!("size {size} in {} gave {other:?}", self.mode)));
            }
        };
        for peak in &measurement.memory {
            let capacity = self.description.pool(&peak.pool).map(|pool| pool.capacity_bytes);
            require(
                capacity.map_or(peak.pool == Pool::HOST, |capacity| peak.peak_bytes <= capacity),
                "report peaks in the pools that it described, and within their capacity",
                format_args!("it reported {peak:?}"),
            )?;
        }
        let times = &measurement.step_times;
        let sensible = times.iter().all(|seconds| seconds.is_finite() && *seconds >= 0.0);
        require(sensible, "time its steps in seconds", format_args!("it reported {times:?}"))?;
        Ok(measurement)
    }
}

fn check_description(description: &Description) -> Result<(), Violation> {
    let found = format!("it said {description:?}");
    require(description.framework.is_some() && description.device.is_some(), "name its framework and device", &found)?;
    let usable = description.memory.iter().filter(|pool| pool.capacity_bytes > 0).map(|pool| &pool.name);
    let distinct = usable.collect::<BTreeSet<_>>().len();
    require(distinct == description.memory.len(), "describe each pool once, with a capacity", &found)
}

fn require(holds: bool, rule: &'static str, found: impl Display) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(broke(rule)(found)) }
}

fn broke<E: Display>(rule: &'static str) -> impl FnOnce(E) -> Violation {
    move |found| Violation { rule, found: found.to_string() }
}
