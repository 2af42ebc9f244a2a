//! The budget is for memory in use: not for idle stacks, once for mapped weights, and for every batch in flight.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Barrier;

use batchfit::{Mode, Pool, Search, Trial, TrialBackend, Worker, isolate_in_test, isolate_with_in_test, step};
use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};

use crate::{MIB, within, written};

fn largest(mebibytes: u64, worker: Worker) -> u64 {
    Search::new().with_tolerance(0.0).with_confirm(false).run(&mut within(mebibytes, worker)).unwrap().largest.unwrap()
}

#[test]
fn idle_threads_do_not_shrink_the_answer() {
    let worker = isolate_in_test("threads", || {
        let backend = step(
            || Tensor::ones((256, 256), DType::F32, &Device::Cpu),
            // The first product starts the thread pool, in mid-trial.
            |square, trial| square.matmul(square).map(|_| written(trial.size * MIB)),
        );
        backend.with_description(batchfit::Description::new().with_device("cpu"))
    });
    let [few, many] = ["1", "64"].map(|threads| largest(256, worker.clone().with_env("RAYON_NUM_THREADS", threads)));
    // Their stacks alone would be 128 MiB. The pages that they really use do count.
    assert!(many + 12 >= few && few > 200, "{few} with one thread, and {many} with 64");
}

#[test]
fn mapped_weights_count_once() {
    const WEIGHTS: u64 = 64;
    let worker = isolate_with_in_test("weights", (String::new(), PathBuf::new()), |(way, path)| {
        let load = move || {
            #[allow(unsafe_code)]
            // SAFETY: the test made the file, and leaves it alone.
            let file = unsafe { MmapedSafetensors::new(path)? };
            let copy = (way == "copied").then(|| file.load("weight", &Device::Cpu)).transpose()?;
            Ok::<_, candle_core::Error>((file, copy, way))
        };
        step(load, |(file, _, way), trial| {
            if way == "read in place" {
                std::hint::black_box(file.get("weight")?.data().iter().step_by(4096).max());
            }
            Ok::<_, candle_core::Error>(written(trial.size * MIB))
        })
    });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    let weight = Tensor::ones((WEIGHTS * MIB) as usize, DType::U8, &Device::Cpu).unwrap();
    candle_core::safetensors::save(&HashMap::from([("weight", weight)]), &path).unwrap();

    let answer = |way: &str| largest(256, worker.clone().with_value(&(way, &path)));
    let without = answer("unused");
    for way in ["copied", "read in place"] {
        let taken = without - answer(way);
        assert!(taken.abs_diff(WEIGHTS) <= 3, "{WEIGHTS} MiB of weights that are {way} took {taken} MiB");
    }
}

#[test]
fn two_batches_of_the_answer_for_two_fit_at_once() {
    let worker = isolate_with_in_test("service", 1_usize, |threads| {
        step(
            || Ok::<_, Infallible>(written(40 * MIB)),
            move |_, trial| {
                let all_at_their_peak = Barrier::new(threads);
                let request = || (written(trial.size * MIB), all_at_their_peak.wait());
                std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(request))));
                Ok::<_, Infallible>(())
            },
        )
    });
    let worker = within(256, worker);
    let search = |concurrency| Search::new().with_mode(Mode::Infer).with_concurrency(concurrency);
    let [one, two] = [1, 2].map(|concurrency| search(concurrency).run(&mut worker.clone()).unwrap());
    let (alone, each) = (one.recommended.unwrap(), two.recommended.unwrap());
    assert!((0.46..=0.52).contains(&(each as f64 / alone as f64)), "{each} beside {alone}");
    assert_eq!((one.concurrency, two.concurrency, two.confirmed), (1, 2, true));

    let outcome = worker.with_value(&2).run(&Trial::new(each)).unwrap();
    let peak = outcome.measurement().unwrap().peak_bytes(Pool::HOST).unwrap();
    assert!((200 * MIB..=256 * MIB).contains(&peak), "{peak}");
}

#[test]
fn a_profile_for_two_has_half_the_batch() {
    let worker = isolate_in_test("service", || {
        step(
            || Ok::<_, Infallible>(()),
            |_, trial| Ok::<_, Infallible>(written(trial.inputs[0].elements().unwrap() << 14)),
        )
    });
    let search = |concurrency| Search::new().with_mode(Mode::Infer).with_seq_len(64).with_concurrency(concurrency);
    let [one, two] = [1, 2].map(|concurrency| search(concurrency).profile(&mut within(256, worker.clone())).unwrap());
    let share = two.batch_size(32, 0, 1.0) as f64 / one.batch_size(32, 0, 1.0) as f64;
    assert!((0.45..=0.55).contains(&share) && two.concurrency == 2, "{share}");
}

#[test]
fn concurrency_is_refused_where_nothing_is_measured() {
    let mut unmeasured = step(|| Ok::<_, Infallible>(()), |_, _| Ok::<_, Infallible>(()));
    let error = Search::new().with_concurrency(2).with_max(8).run(&mut unmeasured).unwrap_err();
    assert!(error.to_string().contains("search it through `isolate`"), "{error}");
}
