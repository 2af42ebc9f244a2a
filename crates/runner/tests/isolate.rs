//! Isolation of a backend in a copy of the test binary, with real allocations.

use batchfit_backend::{BackendError, Description, ErrorKind, Outcome, Pool, Purpose, Trial, TrialBackend};
use batchfit_runner::{Budget, Worker, isolate_in_test};

const MIB: u64 = 1 << 20;

/// Holds a mebibyte for each sample, and names its process as the model.
struct Hog {
    device: &'static str,
}

impl TrialBackend for Hog {
    fn describe(&mut self) -> Result<Description, BackendError> {
        Ok(Description::new().with_device(self.device).with_model(std::process::id().to_string()))
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        assert!(trial.size != 13, "an unlucky size");
        trial.run_steps(|| {
            std::hint::black_box(vec![1_u8; (trial.size * MIB) as usize]);
            Ok::<_, String>(())
        })
    }
}

fn hog(device: &'static str) -> Worker {
    isolate_in_test("hog", || Ok(Hog { device })).with_budget(Budget::new().with_memory(128 * MIB))
}

fn process(worker: &mut Worker) -> Option<String> {
    worker.describe().unwrap().model
}

#[test]
fn a_worker_stays_warm_and_is_restarted_after_it_dies() {
    let mut worker = hog("cpu");
    let first = process(&mut worker);
    assert_eq!(worker.run(&Trial::new(8)).unwrap().name(), "fits");
    assert_eq!(process(&mut worker), first);

    let outcome = worker.run(&Trial::new(2048)).unwrap();
    assert_eq!(outcome.name(), "out_of_memory");
    if cfg!(target_os = "linux") {
        assert_eq!(outcome.failure().unwrap().message, "memory allocation of 2147483648 bytes failed");
    }
    assert_eq!(worker.run(&Trial::new(8)).unwrap().name(), "fits");
    assert_ne!(process(&mut worker), first);
}

#[test]
fn the_watchdog_keeps_the_budget_where_no_limit_is_set() {
    let outcome = hog("elsewhere").run(&Trial::new(1024)).unwrap();
    assert!(outcome.failure().unwrap().message.contains("over the budget of 128.0 MiB"), "{outcome:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn each_trial_has_its_own_peak() {
    let mut worker = hog("cpu");
    let mut peak = |size| worker.run(&Trial::new(size)).unwrap().measurement().unwrap().peak_bytes(Pool::HOST).unwrap();
    let (large, small) = (peak(80), peak(16));
    assert!((62 * MIB..66 * MIB).contains(&(large - small)), "{large} and {small}");
}

#[test]
fn a_confirmation_runs_in_a_process_of_its_own() {
    let mut worker = hog("cpu");
    let first = process(&mut worker);
    assert_eq!(worker.run(&Trial::new(8).with_purpose(Purpose::Confirm)).unwrap().name(), "fits");
    assert_ne!(process(&mut worker), first);
}

#[test]
fn a_panic_is_an_error_in_the_models_words() {
    let error = hog("cpu").run(&Trial::new(13)).unwrap_err();
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Workload, "an unlucky size"));
}

#[test]
fn weights_beyond_the_budget_are_told_from_a_trial_beyond_it() {
    let worker = isolate_in_test("heavy", || {
        std::hint::black_box(vec![1_u8; 1 << 30]).leak();
        Ok(Hog { device: "cpu" })
    });
    let error = worker.with_budget(Budget::new().with_memory(128 * MIB)).describe().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WeightsTooLarge);
}

#[test]
fn a_worker_cannot_start_workers() {
    let early = isolate_in_test("early", || Ok(Hog { device: "cpu" }));
    // In the copy for `hog`, this line comes before the call that would have served.
    early.with_budget(Budget::new().with_memory(128 * MIB)).describe().unwrap();
    let error = hog("cpu").describe().unwrap_err().to_string();
    assert!(error.contains("the worker `hog` began a search of its own"), "{error}");
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_confirmation_that_runs_out_names_the_allocator_setting() {
    let worker = hog("cpu");
    let names_it = |mut worker: Worker, purpose| {
        let outcome = worker.run(&Trial::new(512).with_purpose(purpose)).unwrap();
        outcome.failure().unwrap().message.contains("MALLOC_MMAP_THRESHOLD_=131072")
    };
    assert_eq!(names_it(worker.clone(), Purpose::Confirm), std::env::var_os("MALLOC_MMAP_THRESHOLD_").is_none());
    assert!(!names_it(worker.clone(), Purpose::Search));
    assert!(!names_it(worker.with_env("MALLOC_MMAP_THRESHOLD_", "65536"), Purpose::Confirm));
}
