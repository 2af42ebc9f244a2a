//! Profiles of made-up devices whose true limit is known at every length.

use batchfit_backend::{
    BackendError, DType, Description, Failure, Interrupt, Measurement, Outcome, Pool, Purpose, Signature, Trial,
    TrialBackend,
};
use batchfit_plan::Profile;
use batchfit_search::{Event, Search, SearchError, Stopped};

const DEVICES: usize = 10;
const CAPACITY: f64 = (16u64 << 30) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Readings {
    True,
    /// Flat while the optimizer's step dominates.
    Floor,
    Stepped,
    /// The device is full while they say 93%.
    Hidden,
    Noisy,
    Absent,
}

#[derive(Clone, Debug)]
struct Device {
    readings: Readings,
    fixed: f64,
    /// As shares of the memory: for an example, a source's token, a pair of them, a target's token, a pair of those.
    terms: [f64; 5],
    /// Whether the peak is the greater of the two sides' costs, and not their sum.
    in_turn: bool,
    /// What a fresh process needs beyond a warm one.
    drift: f64,
    signature: Option<Signature>,
    asked: Vec<Trial>,
}

impl Device {
    /// `longest` examples of 1024 tokens fit, and `square` of their cost is attention's.
    fn new(readings: Readings, fixed: f64, longest: f64, square: f64, target_weight: f64) -> Self {
        let each = (1.0 - fixed) / longest / (1.0 + target_weight);
        let (linear, square) = (each * (1.0 - square) / 1024.0, each * square / 1024.0 / 1024.0);
        let terms = [linear * 2.0, linear, square, linear * target_weight, square * target_weight];
        Self { readings, fixed, terms, in_turn: false, drift: 1.0, signature: None, asked: Vec::new() }
    }

    fn each(&self, source: u32, target: u32) -> f64 {
        let ([example, a, aa, b, bb], s, t) = (self.terms, f64::from(source), f64::from(target));
        let (encoder, decoder) = (a * s + aa * s * s, b * t + bb * t * t + bb * s * t);
        example + if self.in_turn { encoder.max(decoder) } else { encoder + decoder }
    }

    fn limit(&self, source: u32, target: u32) -> f64 {
        (1.0 - self.fixed) / self.each(source, target)
    }
}

impl TrialBackend for Device {
    fn describe(&mut self) -> Result<Description, BackendError> {
        let mut description = Description::new().with_pool(Pool::new("gpu", CAPACITY as u64));
        description.signature = self.signature.clone();
        Ok(description)
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        self.asked.push(trial.clone());
        let length = |at: usize| trial.inputs.get(at).map_or(0, |input| input.shape[1] as u32);
        let drift = if trial.purpose == Purpose::Confirm { self.drift } else { 1.0 };
        let share = self.fixed + drift * trial.size as f64 * self.each(length(0), length(1));
        let reading = match self.readings {
            _ if share > 1.0 => return Ok(Outcome::OutOfMemory(Failure::new("full"))),
            Readings::True => share,
            Readings::Floor => share.max(self.fixed + (1.0 - self.fixed) * 0.4),
            Readings::Stepped => (share * 64.0).ceil() / 64.0,
            Readings::Hidden => share * 0.93,
            Readings::Noisy => (share + (fastrand::Rng::with_seed(share.to_bits()).f64() - 0.5) * 0.008).min(1.0),
            Readings::Absent => return Ok(Outcome::Fits(Measurement::new())),
        };
        Ok(Outcome::Fits(Measurement::new().with_peak("gpu", (reading * CAPACITY) as u64)))
    }
}

fn plain() -> Device {
    Device::new(Readings::True, 0.2, 10.0, 0.3, 0.0)
}

/// The planned batch as a share of the true limit, over lengths between those measured too.
fn fill(device: &Device, profile: &Profile) -> Vec<f64> {
    let lengths = [1, 8, 20, 50, 130, 300, 600, 1024];
    let targets = if profile.target_len.is_some() { &lengths[..] } else { &[0] };
    let pairs = lengths.iter().flat_map(|&source| targets.iter().map(move |&target| (source, target)));
    let share = |(source, target)| {
        profile.batch_size(source, target, Profile::DEFAULT_THRESHOLD) as f64 / device.limit(source, target).floor()
    };
    pairs.map(share).collect()
}

#[test]
fn no_planned_batch_is_too_large_and_few_are_much_too_small() {
    use Readings::{Absent, Floor, Hidden, Noisy, Stepped, True};
    let mut rng = fastrand::Rng::with_seed(7);
    for (readings, has_target) in
        [True, Floor, Stepped, Hidden, Noisy, Absent].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let (mut medians, mut trials) = (Vec::new(), 0);
        for _ in 0..DEVICES {
            let target_weight = if has_target { 0.3 + 3.0 * rng.f64() } else { 0.0 };
            let (fixed, longest, square) = (0.05 + 0.7 * rng.f64(), 2.0 * 200_f64.powf(rng.f64()), 0.9 * rng.f64());
            let mut device = Device::new(readings, fixed, longest, square, target_weight);
            let search = if has_target { Search::new().with_fixed("target_len", 1024) } else { Search::new() };
            let profile = search.profile(&mut device).unwrap();
            assert!(device.asked.len() <= 25 && profile.trials.len() == device.asked.len() && profile.confirmed);
            let mut shares = fill(&device, &profile);
            shares.sort_by(f64::total_cmp);
            assert!(shares[shares.len() - 1] <= 1.0, "{shares:?}\n{}", profile.to_json());
            medians.push(shares[shares.len() / 2]);
            trials += profile.trials.len();
        }
        let mean = medians.iter().sum::<f64>() / medians.len() as f64;
        let worst = medians.iter().copied().fold(1.0, f64::min);
        println!(
            "{readings:?}, target {has_target}: fills {mean:.2}, at worst {worst:.2}, in {:.1} trials",
            trials as f64 / DEVICES as f64
        );
        assert!(mean >= if readings == Absent { 0.5 } else { 0.75 }, "{readings:?} fills {mean:.2}");
    }
}

#[test]
fn a_peak_that_no_sum_of_terms_describes_is_still_planned_safely() {
    for (square, target_weight) in [(0.2, 0.3), (0.9, 0.3), (0.5, 1.0), (0.9, 2.0)] {
        let mut device = Device { in_turn: true, ..Device::new(Readings::True, 0.6, 12.0, square, target_weight) };
        let profile = Search::new().with_fixed("target_len", 1024).profile(&mut device).unwrap();
        assert!(profile.confirmed && profile.warnings.is_empty(), "{}", profile.to_json());
        let shares = fill(&device, &profile);
        let mean = shares.iter().sum::<f64>() / shares.len() as f64;
        assert!(shares.iter().all(|&share| share <= 1.0) && mean > 0.6, "{shares:.2?}");
    }
}

#[test]
fn the_fit_finds_the_terms_and_is_checked_at_both_extremes() {
    let mut device = plain();
    let profile = Search::new().profile(&mut device).unwrap();
    let is_near = |found: f64, share: f64| (found / (share * CAPACITY) - 1.0).abs() < 0.15;
    let fit = profile.fit;
    assert!(is_near(fit.fixed, 0.2) && is_near(fit.source, device.terms[1]), "{fit:?}");
    assert!(is_near(fit.source_squared, device.terms[2]) && fit.target == 0.0, "{fit:?}");
    let checks = profile.trials.iter().filter(|trial| trial.purpose == Purpose::Confirm);
    assert_eq!(checks.map(|trial| (trial.seq_len, &*trial.outcome)).collect::<Vec<_>>(), [(1024, "fits"), (8, "fits")]);
}

#[test]
fn a_failed_check_lowers_the_fit() {
    let mut device = Device { drift: 1.4, ..plain() };
    let profile = Search::new().profile(&mut device).unwrap();
    assert!(profile.confirmed && profile.warnings[0].contains("fresh process failed"), "{}", profile.to_json());
    assert!(fill(&device, &profile).iter().all(|&share| share <= 1.0 / 1.4 + 0.02));
}

#[test]
fn lengths_at_which_nothing_fits_are_halved_and_stay_ruled_out() {
    let profile = Search::new().profile(&mut Device::new(Readings::True, 0.2, 0.2, 0.5, 0.0)).unwrap();
    assert_eq!((profile.seq_len, profile.batch_size(256, 0, 0.9), profile.batch_size(512, 0, 1.0)), (256, 1, 0));
    let error = Search::new().profile(&mut Device { fixed: 1.1, ..plain() }).unwrap_err();
    assert!(matches!(error, SearchError::NoProfile { stopped: Stopped::NothingFits, .. }), "{error}");
}

#[test]
fn no_trial_and_no_plan_goes_above_max() {
    let mut device = plain();
    let profile = Search::new().with_max(64).profile(&mut device).unwrap();
    assert!(device.asked.iter().all(|trial| trial.size <= 64));
    assert_eq!(profile.batch_size(8, 0, 0.9), 64);
    assert!((8..=9).contains(&profile.batch_size(1024, 0, 0.9)));
}

#[test]
fn lengths_come_from_the_signature_or_from_the_shapes() {
    let signature = Signature::new()
        .with_input("input_ids", DType::I64, ["batch_size", "seq_len"])
        .with_input("labels", DType::I64, ["batch_size", "target_len"])
        .with_limit("seq_len", 512)
        .with_limit("target_len", 4096);
    let profile = Search::new().profile(&mut Device { signature: Some(signature), ..plain() }).unwrap();
    assert_eq!((profile.seq_len, profile.target_len, profile.batch_size(513, 8, 1.0)), (512, Some(512), 0));

    let mut device = plain();
    let shapes = r#"{"input_ids": "(-1, 300)", "labels": "(-1, 100)", "attention_mask": "(-1, 300)"}"#.parse().unwrap();
    let profile = Search::new().with_shapes(shapes).profile(&mut device).unwrap();
    assert_eq!((profile.seq_len, profile.target_len), (300, Some(100)));
    assert!(device.asked.iter().all(|trial| trial.inputs[0].shape == trial.inputs[2].shape));

    let error = Search::new().with_shapes("(4, -1)".parse().unwrap()).profile(&mut plain()).unwrap_err();
    assert!(error.to_string().contains("second dimension"), "{error}");
}

#[test]
fn an_interrupt_leaves_no_half_made_profile() {
    let (interrupt, mut device) = (Interrupt::new(), plain());
    let raise = |event: Event<'_>| {
        if matches!(event, Event::Profiled(_)) {
            interrupt.raise();
        }
    };
    let error = Search::new().with_interrupt(interrupt.clone()).profile_with(&mut device, raise).unwrap_err();
    assert!(matches!(error, SearchError::NoProfile { stopped: Stopped::Interrupted, .. }) && device.asked.len() == 1);
}
