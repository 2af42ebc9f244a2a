//! `Gate`, on a profile in which a token costs 1 and 1000 fit.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use batchfit::{Gate, GateBatch, GateError, Permit, Profile};
use serde_json::{Value, json};

fn gate_with(changes: Value) -> Gate {
    let mut profile = json!({
        "schema": 1, "mode": "infer", "pool": "cuda:0", "min_len": 1, "seq_len": 1000, "threshold": 1.0, "confirmed": true,
        "warnings": [], "trials": [], "curve": [],
        "fit": {
            "capacity": 1100.0, "fixed": 100.0, "per_example": 0.0, "source": 1.0, "source_squared": 0.0, "target": 1.0,
            "target_squared": 0.0, "source_target": 0.0,
        },
    });
    profile.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Gate::new(&Profile::from_json(&profile.to_string()).unwrap())
}

fn gate() -> Gate {
    gate_with(json!({}))
}

fn costing(gate: &Gate, tokens: u32) -> GateBatch {
    gate.cut(&[tokens]).unwrap().remove(0)
}

fn poll(waiting: std::pin::Pin<&mut impl Future<Output = Permit>>) -> Option<Permit> {
    match waiting.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(permit) => Some(permit),
        Poll::Pending => None,
    }
}

#[test]
fn a_request_is_cut_into_batches_that_fit_and_hold_each_row_once() {
    let (gate, mut random) = (gate(), fastrand::Rng::with_seed(1));
    for _ in 0..200 {
        let lengths: Vec<_> = (0..random.usize(0..60)).map(|_| random.u32(0..400)).collect();
        let batches = gate.cut(&lengths).unwrap();
        for batch in &batches {
            assert_eq!(batch.rows.iter().map(|&row| lengths[row]).max(), Some(batch.seq_len));
            assert!(batch.rows.len() as u32 * batch.seq_len <= 1000, "{batch:?}");
        }
        let mut rows: Vec<_> = batches.into_iter().flat_map(|batch| batch.rows).collect();
        rows.sort_unstable();
        assert_eq!(rows, (0..lengths.len()).collect::<Vec<_>>());
    }
    assert_eq!(gate.cut(&[10, 200, 30]).unwrap().len(), 1);
}

#[test]
fn an_example_that_cannot_fit_is_refused_with_the_length_that_would() {
    let error = gate().cut(&[5, 1500]).unwrap_err();
    assert!(matches!(error, GateError::TooLong { row: 1, seq_len: 1500, longest: 1000, .. }), "{error}");
    let error = gate_with(json!({"max_seq_len": 512})).cut(&[513]).unwrap_err();
    assert!(error.to_string().ends_with("cut it to 512 tokens"), "{error}");
}

#[test]
fn targets_count_too() {
    assert_eq!(gate().cut_pairs(&[(100, 96)]).unwrap()[0].seq_len, 196);
    let translator = gate_with(json!({"target_len": 400}));
    assert_eq!(translator.cut(&[100; 4]).unwrap().len(), 2);
    assert_eq!(translator.cut_pairs(&[(100, 100); 4]).unwrap().len(), 1);
}

#[test]
fn a_batch_is_admitted_when_it_fits_beside_those_in_flight() {
    let gate = gate();
    let first = gate.admit(&costing(&gate, 600));
    assert!(gate.try_admit(&costing(&gate, 401)).is_none());
    assert!(gate.try_admit(&costing(&gate, 399)).is_some());
    drop(first);
    assert!(gate.try_admit(&costing(&gate, 1000)).is_some());
}

#[test]
fn a_profile_for_two_admits_two_full_batches() {
    let gate = gate_with(json!({"concurrency": 2}));
    let admitted = [1000, 1000, 1].map(|tokens| gate.try_admit(&costing(&gate, tokens)));
    assert_eq!(admitted.map(|permit| permit.is_some()), [true, true, false]);
}

#[test]
fn small_batches_do_not_overtake_a_large_one() {
    let gate = gate();
    let first = gate.admit(&costing(&gate, 500));
    let (mut large, mut small) =
        (pin!(gate.admit_async(&costing(&gate, 1000))), pin!(gate.admit_async(&costing(&gate, 10))));
    assert!(poll(large.as_mut()).is_none() && poll(small.as_mut()).is_none());
    assert!(gate.try_admit(&costing(&gate, 10)).is_none());
    drop(first);
    assert!(poll(small.as_mut()).is_none());
    drop(poll(large).unwrap());
    assert!(poll(small).is_some());
}

#[test]
fn a_cancelled_request_and_a_panic_give_their_memory_back() {
    let gate = gate();
    let first = gate.admit(&costing(&gate, 500));
    let mut cancelled = Box::pin(gate.admit_async(&costing(&gate, 1000)));
    let mut behind = pin!(gate.admit_async(&costing(&gate, 400)));
    assert!(poll(cancelled.as_mut()).is_none() && poll(behind.as_mut()).is_none());
    drop(cancelled);
    assert!(poll(behind).is_some());

    let request = std::thread::spawn(move || {
        let _permit = first;
        panic!("the model has a bug");
    });
    assert!(request.join().is_err());
    assert!(gate.try_admit(&costing(&gate, 1000)).is_some());
}

#[test]
fn threads_never_hold_more_than_the_limit_between_them() {
    let (gate, held, most) = (&gate(), &AtomicU64::new(0), &AtomicU64::new(0));
    let client = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for tokens in (0..300).map(|_| random.u32(1..=1000)) {
            let _permit = gate.admit(&costing(gate, tokens));
            most.fetch_max(held.fetch_add(tokens.into(), Ordering::SeqCst) + u64::from(tokens), Ordering::SeqCst);
            std::thread::yield_now();
            held.fetch_sub(tokens.into(), Ordering::SeqCst);
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|seed| drop(scope.spawn(move || client(seed)))));
    assert!((990..=1000).contains(&most.load(Ordering::SeqCst)), "{most:?}");
}
