//! The conformance suite catches the mistakes that it is there for.

use batchfit_backend::conformance::Suite;
use batchfit_backend::{BackendError, Description, Failure, Measurement, Outcome, Pool, Trial, TrialBackend};

#[derive(Default)]
struct Flawed {
    flaw: &'static str,
    highest: u64,
    broken: bool,
}

impl TrialBackend for Flawed {
    fn describe(&mut self) -> Result<Description, BackendError> {
        let description = Description::new().with_device("gpu").with_pool(Pool::new("gpu", 1000));
        Ok(if self.flaw == "nameless" { description } else { description.with_framework("flawed") })
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        let full = Ok(Outcome::OutOfMemory(Failure::new("full")));
        if trial.inputs[0].shape[1] != 4 {
            return if self.flaw == "blames memory" { full } else { Err(BackendError::workload("wrong width")) };
        }
        if trial.size > 1000 || self.broken {
            assert_ne!(self.flaw, "panics");
            self.broken = self.flaw == "stays broken";
            return if self.flaw == "fails" { Err(BackendError::workload("full")) } else { full };
        }
        self.highest = if self.flaw == "never resets" { self.highest.max(trial.size) } else { trial.size };
        let pool = if self.flaw == "wrong pool" { "tpu" } else { "gpu" };
        Ok(Outcome::Fits(Measurement::new().with_peak(pool, self.highest)))
    }
}

#[test]
fn each_flaw_breaks_its_rule() {
    let suite = Suite::new().with_shapes("(-1, 4)".parse().unwrap()).with_wrong_shapes("(-1, 5)".parse().unwrap());
    let check = |flaw| suite.clone().with_too_large(5000).run(&mut Flawed { flaw, ..Flawed::default() });
    assert_eq!(check("none"), Ok(()));
    for (flaw, rule) in [
        ("nameless", "name its framework"),
        ("blames memory", "a model's bug as an error"),
        ("panics", "not panic"),
        ("stays broken", "recover"),
        ("fails", "too large a size as an outcome"),
        ("never resets", "each trial's own peak"),
        ("wrong pool", "pools that it described"),
    ] {
        let violation = check(flaw).unwrap_err().to_string();
        assert!(violation.contains(rule), "{flaw}: {violation}");
    }
}
