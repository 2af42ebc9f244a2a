//! Saved profiles, and plans made from them.

use batchfit_plan::{Lengths, Limit, Planner, Profile};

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
    assert!(beyond.warnings()[0].contains("extrapolated"));
    profile.target_len = None;
    let joined = plan(&profile, Lengths::pairs(vec![30], vec![12]).unwrap()).unwrap().epoch(0);
    assert_eq!(joined.batches().map(|batch| (batch.seq_len, batch.target_len)).collect::<Vec<_>>(), [(42, 0)]);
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
