//! Where the time of a trial goes.

/// One part of loading a workload or of running a trial.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PhaseTime {
    /// Such as `start`, `import`, `build` or `step 2`. The names are for people, and may change.
    pub name: String,
    /// Its wall time.
    pub seconds: f64,
}

impl PhaseTime {
    /// The phase called `name`, which took so many `seconds`.
    pub fn new(name: impl Into<String>, seconds: f64) -> Self {
        Self { name: name.into(), seconds }
    }
}
