//! `auto` in a user's own config struct. It stands here because the library's own tests need Candle.

use batchfit::{
    BackendError, BatchSize, Cache, Description, Failure, Measurement, Outcome, Purpose, Resolution, Resolver,
    Strategy, Trial, TrialBackend,
};

#[derive(serde::Deserialize)]
struct Training {
    batch_size: BatchSize,
    #[serde(default)]
    strategy: Strategy,
}

struct FullAt(u64);

impl TrialBackend for FullAt {
    fn describe(&mut self) -> Result<Description, BackendError> {
        Ok(Description::new())
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        Ok(if trial.size < self.0 {
            Outcome::Fits(Measurement::new())
        } else {
            Outcome::OutOfMemory(Failure::new("full"))
        })
    }
}

#[test]
fn one_call_resolves_a_struct_with_a_model_of_ones_own() {
    let worker = batchfit::isolate_in_test("full", || Ok(FullAt(41)));
    let folder = tempfile::tempdir().unwrap();
    let resolver = Resolver::new().with_worker(worker).with_memory(1 << 30).with_cache(Cache::in_folder(&folder));
    let resolve = |json: &str| -> Resolution {
        let training: Training = serde_json::from_str(json).unwrap();
        resolver.clone().with_strategy(training.strategy).resolve(training.batch_size).unwrap()
    };
    let (first, second) =
        (resolve(r#"{"batch_size": "auto"}"#), resolve(r#"{"batch_size": "auto", "strategy": "probe"}"#));
    assert_eq!((first.batch_size, first.strategy, second.batch_size), (Some(36), Some(Strategy::Probe), Some(36)));
    // The two bounds, and the failure once more where the readings, which are all noise here, do not explain it.
    let tried: Vec<_> =
        second.report.unwrap().trials.into_iter().filter(|trial| trial.purpose == Purpose::Search).collect();
    assert!(tried.iter().all(|trial| [40, 41].contains(&trial.size)), "{tried:?}");
    let fixed = resolve(r#"{"batch_size": 500, "strategy": "static"}"#);
    assert_eq!((fixed.batch_size, fixed.strategy), (Some(500), None));
}

/// Settings and results can be kept in a `static`, or sent to another thread.
const _: () = {
    use batchfit::*;
    const fn shared<T: Send + Sync>() {}
    shared::<(Launcher, Worker, Command, Search, Resolver, Cache, Workload, Estimator, Planner, LengthsReader)>();
    shared::<(Report, Estimate, Profile, Plan, ResolvedConfig, SearchError, ResolveError, PlanError, HtmlReportError)>(
    );
};

#[test]
#[cfg(unix)]
fn a_searchs_gpus_reach_the_pytorch_worker() {
    use std::os::unix::fs::PermissionsExt;

    use batchfit::{Budget, Launcher, PyTorchSettings, Search, Workload};

    let launcher = Launcher::register_in_test();
    // An interpreter that only tells what job it was sent.
    let folder = tempfile::tempdir().unwrap();
    let python = folder.path().join("python");
    let tell = r#"#!/usr/bin/env python3
import json
print("@batchfit", json.dumps({"type": "failed", "outcome": "usage", "message": f"{json.loads(input())['job']['gpus']} gpus"}))
"#;
    std::fs::write(&python, tell).unwrap();
    std::fs::set_permissions(&python, std::fs::Permissions::from_mode(0o755)).unwrap();
    let workload = Workload::load("tiny-gpt2").unwrap().with_pytorch(PyTorchSettings::new().with_python(python));
    let mut worker = launcher.worker(&workload, Budget::new().with_memory(1 << 30)).unwrap();
    assert!(Search::new().with_gpus(8).run(&mut worker).unwrap_err().to_string().contains("8 gpus"));
}
