//! Reads what the hook in a PyTorch script tells of its optimizer steps. Each rank appends lines of JSON to one file,
//! because the script may send its own output anywhere.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use batchfit_backend::{Measurement, Peak};
use serde::Deserialize;

/// Names the file for the hook.
pub(super) const PROGRESS_VARIABLE: &str = "BATCHFIT_PROGRESS";

#[derive(Deserialize)]
struct Line {
    rank: u64,
    ranks: u64,
    /// 0 when the first forward pass begins.
    steps: u32,
    seconds: Option<f64>,
    batch: Option<u64>,
    memory: Vec<Peak>,
}

#[derive(Debug)]
pub(super) struct Steps {
    file: File,
    unread: Vec<u8>,
    by_rank: BTreeMap<u64, u32>,
    ranks: u64,
    /// The slowest rank's time for each step.
    seconds: BTreeMap<u32, f64>,
    batch: Option<u64>,
    peaks: BTreeMap<String, Peak>,
}

impl Steps {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let file = File::create_new(path)?;
        let (unread, by_rank, seconds, peaks) = Default::default();
        Ok(Self { file, unread, by_rank, ranks: 1, seconds, batch: None, peaks })
    }

    pub(super) fn read_on(&mut self) {
        let _ = self.file.read_to_end(&mut self.unread);
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let text: Vec<u8> = self.unread.drain(..whole).collect();
        for line in text.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Line>) {
            let steps = self.by_rank.entry(line.rank).or_default();
            *steps = line.steps.max(*steps);
            (self.ranks, self.batch) = (self.ranks.max(line.ranks), self.batch.max(line.batch));
            if let Some(seconds) = line.seconds {
                self.seconds
                    .entry(line.steps)
                    .and_modify(|slowest| *slowest = seconds.max(*slowest))
                    .or_insert(seconds);
            }
            for peak in line.memory {
                let kept = self.peaks.entry(peak.pool.clone()).or_insert(peak.clone());
                kept.peak_bytes = kept.peak_bytes.max(peak.peak_bytes);
            }
        }
    }

    /// Whether loading is over.
    pub(super) fn have_begun(&self) -> bool {
        !self.by_rank.is_empty()
    }

    pub(super) fn any_made(&self) -> bool {
        self.by_rank.values().any(|&steps| steps > 0)
    }

    /// How many steps every rank has made. Ranks on other machines are not heard, but wait for these in each step.
    pub(super) fn made(&self) -> u32 {
        let slowest = self.by_rank.values().copied().min().unwrap_or(0);
        let all_are_heard = self.by_rank.len() as u64 >= self.ranks;
        // One that is not heard has finished a step once the others have finished the next.
        if all_are_heard { slowest } else { slowest.saturating_sub(1) }
    }

    pub(super) fn add_to(&self, pass: &mut Measurement) {
        pass.step_times.extend(self.seconds.values());
        pass.memory.extend(self.peaks.values().cloned());
        pass.batch_seen = self.batch;
    }
}
