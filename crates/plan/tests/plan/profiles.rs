//! Saved profiles, and plans made from them.

use batchfit_plan::{Lengths, Limit, PlanError, Planner, Profile};
use batchfit_run::Run;

use crate::support::dialogue;

/// As the first release wrote it. It must open for good.
const SAVED: &str = include_str!("profile-v1.json");

#[test]
fn a_saved_profile_opens_and_bounds_every_batch() {
    let profile = Profile::from_json(SAVED).unwrap();
    assert_eq!(Profile::from_json(&format!("\u{feff}{}", profile.to_json())).unwrap().curve(), profile.curve());
    for threshold in [0.5, 1.0] {
        let planner = Planner::new(Limit::profile(&profile)).with_threshold(threshold);
        let epoch = planner.plan(&dialogue(2000)).unwrap().epoch(0);
        let share = |size: usize, source, target| size as f64 / profile.fit.examples(source, target);
        let fullest = epoch.batches().map(|it| share(it.rows.len(), it.seq_len, it.target_len)).fold(0.0, f64::max);
        assert!((threshold - 0.02..=threshold).contains(&fullest), "{fullest}");
    }
}

#[test]
fn lengths_must_suit_the_profile() {
    let mut profile = Profile::from_json(SAVED).unwrap();
    let plan = |profile: &Profile, lengths| Planner::new(Limit::profile(profile)).plan(&lengths);
    assert!(plan(&profile, Lengths::new(vec![5])).unwrap_err().to_string().contains("give the targets' too"));
    let beyond = plan(&profile, Lengths::pairs(vec![profile.seq_len + 1], vec![5]).unwrap()).unwrap();
    assert!(beyond.warnings()[0].contains("square of the length"));
    profile.target_len = None;
    let joined = plan(&profile, Lengths::pairs(vec![30], vec![12]).unwrap()).unwrap().epoch(0);
    assert_eq!(joined.batches().map(|batch| (batch.seq_len, batch.target_len)).collect::<Vec<_>>(), [(42, 0)]);
}

#[test]
fn beyond_the_measured_lengths_all_of_the_cost_is_quadratic() {
    let mut profile = Profile::from_json(SAVED).unwrap();
    (profile.max_seq_len, profile.max_target_len, profile.fit.capacity) = (None, None, 100.0 * profile.fit.capacity);
    let (source, target) = (profile.seq_len, profile.target_len.unwrap());
    let quarter = profile.batch_size(source, target, 1.0) / 4;
    assert!(quarter > 10);
    assert_eq!(
        [profile.batch_size(2 * source, target, 1.0), profile.batch_size(source, 2 * target, 1.0)],
        [quarter; 2]
    );
}

#[test]
fn gradients_that_the_trials_did_not_hold_get_room() {
    let mut profile = Profile::from_json(SAVED).unwrap();
    let room = profile.fit.capacity - profile.fit.fixed;
    (profile.run, profile.gradient_bytes) = (Some(Run::new()), Some((room / 4.0) as u64));
    let largest = |profile: &Profile, ranks, accumulation| {
        let planner = Planner::new(Limit::profile(profile)).with_world_size(ranks).with_accumulation(accumulation);
        let plan = planner.plan(&Lengths::pairs(vec![16; 50_000], vec![16; 50_000]).unwrap())?;
        Ok::<_, PlanError>(plan.epoch(0).batches().map(|batch| batch.rows.len()).max().unwrap() as f64)
    };
    let share = |profile: &Profile, ranks, accumulation| {
        (4.0 * largest(profile, ranks, accumulation).unwrap() / largest(profile, 1, 1).unwrap()).round()
    };
    assert_eq!([share(&profile, 2, 1), share(&profile, 1, 4), share(&profile, 2, 4)], [3.0, 3.0, 2.0]);
    profile.run = Some(Run::new().with_gpus(2).with_accumulation(2));
    assert_eq!(share(&profile, 2, 4), 4.0);
    (profile.run, profile.gradient_bytes) = (Some(Run::new()), Some(room as u64));
    assert!(largest(&profile, 2, 1).unwrap_err().to_string().contains("profile again"));
}

#[test]
fn what_is_no_profile_is_refused() {
    let cases = [
        (SAVED.replace("\"schema\": 1", "\"schema\": 2"), "Upgrade"),
        (SAVED.replace("\"source\": ", "\"source\": -"), "negative"),
        (SAVED[..200].to_owned(), "not a profile"),
        ("[".repeat(100_000), "not a profile"),
        (r#"{"schema": 1, "largest": 8}"#.to_owned(), "missing field"),
    ];
    for (text, words) in cases {
        let error = Profile::from_json(&text).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
