//! The pages for a device that does not tell its size.

use batchfit_backend::{BackendError, Description, Failure, Measurement, Outcome, Pool, Trial, TrialBackend};
use batchfit_report::HtmlReport;
use batchfit_search::Search;

struct Device;

impl TrialBackend for Device {
    fn describe(&mut self) -> Result<Description, BackendError> {
        let signature = batchfit_model::ModelConfig::load("gpt2").unwrap().signature().unwrap();
        Ok(Description::new().with_pool(Pool::new("wgpu", Pool::UNKNOWN_CAPACITY)).with_signature(signature))
    }

    fn run(&mut self, trial: &Trial) -> Result<Outcome, BackendError> {
        Ok(match trial.inputs[0].elements().unwrap() << 13 {
            peak if peak <= 40 << 20 => Outcome::Fits(Measurement::new().with_peak("wgpu", peak)),
            _ => Outcome::OutOfMemory(Failure::new("full")),
        })
    }
}

#[test]
fn peaks_are_shown_without_a_capacity_or_a_share_of_it() {
    let search = Search::new().with_seq_len(128);
    let found = HtmlReport::search(&search.run(&mut Device).unwrap()).to_string();
    assert!(found.contains("peak 40 MiB") && found.contains("Peak in wgpu"), "{found}");
    for page in [found, HtmlReport::profile(&search.profile(&mut Device).unwrap()).to_string()] {
        for wrong in ["EiB", "PiB", "Capacity", "the capacity", ", 0%"] {
            assert!(!page.contains(wrong), "{wrong} is in {page}");
        }
    }
}
