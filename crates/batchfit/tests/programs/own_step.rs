//! `step` and `isolate_with`, with real allocations in a child process.

use std::collections::TryReserveError;
use std::convert::Infallible;

use batchfit::{
    Description, ErrorKind, Mode, Precision, Run, Search, Trial, TrialBackend, conformance, isolate_in_test,
    isolate_with_in_test, requested_run, step,
};

use crate::{MIB, within, written};

fn nothing() -> Result<(), Infallible> {
    Ok(())
}

fn reserve(mebibytes: u64) -> Result<Vec<u8>, TryReserveError> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(mebibytes.saturating_mul(MIB) as usize)?;
    bytes.resize(bytes.capacity(), 1);
    Ok(bytes)
}

fn allocate_and_fail_by(way: &str, mebibytes: u64) -> Result<Vec<u8>, String> {
    match way {
        "an error" => reserve(mebibytes).map_err(|error| error.to_string()),
        "a panic" => Ok(reserve(mebibytes).unwrap_or_else(|error| panic!("{error}"))),
        "a panic in another thread" => std::thread::spawn(move || allocate_and_fail_by("a panic", mebibytes))
            .join()
            .map_err(|_| "the loader's thread is gone".to_owned())?,
        _ => Ok(written(mebibytes * MIB)),
    }
}

#[test]
fn running_out_is_recognised_however_it_comes() {
    for way in ["an error", "a panic", "a panic in another thread", "an abort"] {
        let worker = isolate_with_in_test("step", way.to_owned(), |way| {
            step(nothing, move |_, trial| allocate_and_fail_by(&way, trial.size))
        });
        let mut worker = within(128, worker);
        let outcome = worker.run(&Trial::new(1 << 30)).unwrap();
        assert_eq!(outcome.name(), "out_of_memory", "{way}");
        assert!(outcome.failure().unwrap().message.contains("allocation"), "{way}: {outcome:?}");
        let report = Search::new().run(&mut worker).unwrap();
        assert!(report.confirmed && (80..128).contains(&report.largest.unwrap()), "{way}: {report:?}");
    }
}

#[test]
fn a_bug_in_either_closure_ends_the_search_in_its_own_words() {
    let mut unloadable = step(|| std::fs::read("no such weights"), |_, _| nothing());
    assert!(Search::new().run(&mut unloadable).unwrap_err().to_string().contains("os error 2"));
    let mut buggy = step(nothing, |_, _| Err::<(), _>("no layer 7"));
    assert_eq!(Search::new().run(&mut buggy).unwrap_err().to_string(), "no layer 7");
}

#[test]
fn the_state_is_loaded_once_and_lasts_from_step_to_step() {
    let (mut loads, mut last) = (0, 0);
    let load = || {
        loads += 1;
        Ok::<_, Infallible>(0)
    };
    let mut backend = step(load, |steps, _| {
        *steps += 1;
        last = *steps;
        nothing()
    });
    for steps in [2, 3] {
        backend.run(&Trial::new(1).with_steps(steps)).unwrap();
    }
    drop(backend);
    assert_eq!((loads, last), (1, 5));
}

#[test]
fn a_step_conforms() {
    let worker = isolate_in_test("step", || {
        let description = Description::new().with_framework("vectors").with_device("cpu");
        step(nothing, |_, trial| reserve(trial.size)).with_description(description)
    });
    conformance::Suite::new().with_too_large(1 << 30).run(&mut within(128, worker)).unwrap();
}

#[test]
fn one_program_searches_several_models() {
    let largest = [(0, 1), (60, 1), (0, 4)].map(|model: (u64, u64)| {
        let worker = isolate_with_in_test("model", model, |(weights, sample)| {
            step(move || reserve(weights), move |_, trial| reserve(trial.size * sample))
        });
        Search::new().with_tolerance(0.0).run(&mut within(128, worker)).unwrap().largest.unwrap()
    });
    let [light, heavy, wide] = largest;
    // Each process holds a mebibyte or two more or less of its own code.
    assert!((57..=63).contains(&(light - heavy)) && wide.abs_diff(light / 4) <= 1, "{largest:?}");
}

#[test]
fn a_value_may_come_later_and_be_larger_than_a_variable() {
    let worker = isolate_with_in_test("model", String::new(), |text| {
        step(nothing, |_, _| nothing()).with_description(Description::new().with_model(text))
    });
    let (worker, text) = (within(128, worker), "line\n".repeat(50_000));
    assert_eq!(worker.clone().with_value(&text).describe().unwrap().model, Some(text));
    assert_ne!(worker.clone().with_value(&"a").identity(), worker.clone().with_value(&"b").identity());
    let error = worker.with_value(&7).describe().unwrap_err();
    assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("String"), "{error}");
}

#[test]
fn the_run_reaches_the_load_and_each_trial() {
    let worker = isolate_in_test("step", || {
        step(requested_run, |at_load, trial| {
            Err::<(), _>(format!("{:?} then {:?} to {:?}", at_load.precision, trial.run.precision, trial.mode))
        })
    });
    let search = Search::new().with_run(Run::new().with_mode(Mode::Infer).with_precision(Precision::Bf16));
    let error = search.run(&mut within(128, worker)).unwrap_err();
    assert_eq!(error.to_string(), "Some(Bf16) then Some(Bf16) to Infer");
}
