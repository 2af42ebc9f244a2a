//! What would make something fit, where nothing does.

use batchfit_run::{Mode, Run, Tweak};

use super::variants::Breadth;
use super::{Allow, Place, Ranking, Remedy, Subject, TunedOption};
use crate::Card;

const MOST_GPUS: u64 = 1024;
/// Where estimates are slow, so many changes are tried.
const FEW: usize = 3;

impl<S: Subject> Ranking<'_, S> {
    pub(super) fn remedies(&mut self, allowed: &[Allow], run: &Run) -> Result<Vec<Remedy>, S::Error> {
        // On other hardware the user's own concessions stand: the greatest of those takes the least memory.
        let conceded = self.variants.concessions(allowed).pop().map(|(_, variant)| variant).unwrap_or_default();
        let remedies = [self.least_change(allowed)?, self.smallest_card(&conceded)?, self.fewest_gpus(&conceded, run)?];
        Ok(remedies.into_iter().flatten().collect())
    }

    fn least_change(&mut self, allowed: &[Allow]) -> Result<Option<Remedy>, S::Error> {
        let mut concessions = self.variants.concessions(&Allow::ALL);
        concessions.retain(|(needed, _)| !needed.iter().all(|allow| allowed.contains(allow)));
        // The least change is then the one that needs the least beyond what is allowed already.
        concessions.sort_by_key(|(needed, _)| !allowed.iter().all(|allow| needed.contains(allow)));
        for (needed, concession) in concessions.into_iter().take(if self.is_slow { FEW } else { usize::MAX }) {
            if let Some(option) = self.fastest(&concession, Place::Given)? {
                let words: Vec<_> = concession.iter().map(Tweak::to_string).collect();
                let needed: Vec<_> = needed.iter().map(Allow::to_string).collect();
                let flags = vec!["--allow".to_owned(), needed.join(",")];
                return Ok(Some(Remedy { description: words.join(" and "), flags, option }));
            }
        }
        Ok(None)
    }

    fn smallest_card(&mut self, conceded: &[Tweak]) -> Result<Option<Remedy>, S::Error> {
        let (mut needed, mut capacity) = (u64::MAX, 0);
        for variant in self.variants.beside(conceded, Breadth::Leanest) {
            if let Some(estimate) = self.sized(&variant, Place::Given)?.map(|sized| sized.estimate) {
                let with_headroom = estimate.required_bytes as f64 / (1.0 - estimate.headroom.unwrap_or(0.0));
                (needed, capacity) = (needed.min(with_headroom as u64), estimate.capacity_bytes.unwrap_or(0));
            }
        }
        // Another card has other kernels, so its own estimate decides.
        let is_likely = |card: &&Card| !card.is_unified && card.usable_bytes >= needed.max(capacity);
        for &card in Card::all().iter().filter(is_likely).take(if self.is_slow { 1 } else { usize::MAX }) {
            if let Some(option) = self.fastest(conceded, Place::Card(card))? {
                let flags = vec!["--gpu".to_owned(), card.id()];
                return Ok(Some(Remedy { description: format!("a larger card: {}", card.name), flags, option }));
            }
        }
        Ok(None)
    }

    fn fewest_gpus(&mut self, conceded: &[Tweak], run: &Run) -> Result<Option<Remedy>, S::Error> {
        let counts = std::iter::successors(Some(run.gpus().max(2)), |gpus| Some(gpus * 2));
        for gpus in counts.take_while(|&gpus| gpus <= MOST_GPUS).take(if self.is_slow { FEW } else { usize::MAX }) {
            let Some(option) = self.fastest(conceded, Place::Gpus(gpus))? else { continue };
            let mut flags = vec!["--gpus".to_owned(), gpus.to_string()];
            if run.mode() != Mode::Train {
                return Ok(Some(Remedy { description: format!("{gpus} GPUs, tensor-parallel"), flags, option }));
            }
            flags.extend(["--sharding", "zero3"].map(str::to_owned));
            // Otherwise it would grow with the GPUs.
            let kept = self.subject.effective_batch();
            flags.extend(kept.into_iter().flat_map(|batch| ["--effective-batch".to_owned(), batch.to_string()]));
            return Ok(Some(Remedy { description: format!("{gpus} GPUs, with FSDP"), flags, option }));
        }
        Ok(None)
    }

    /// The leanest variants show quickly whether any fits.
    fn fastest(&mut self, concession: &[Tweak], place: Place) -> Result<Option<TunedOption>, S::Error> {
        let variants = |ranking: &Self, breadth| {
            let mut variants = ranking.variants.beside(concession, breadth);
            if matches!(place, Place::Gpus(_)) {
                // That place has a sharding of its own.
                variants.iter_mut().for_each(|variant| variant.retain(|tweak| !matches!(tweak, Tweak::Sharding(_))));
                variants.dedup();
            }
            variants
        };
        let leanest = self.options(&variants(self, Breadth::Leanest), place)?.into_iter().next();
        if leanest.is_none() || self.is_slow {
            return Ok(leanest);
        }
        Ok(self.options(&variants(self, Breadth::Trades), place)?.into_iter().next().or(leanest))
    }
}
