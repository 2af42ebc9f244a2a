//! The sizes that both the caller and the tool accept.

use batchfit_backend::Accumulation;
use batchfit_config::Rule;

/// A rule's sizes repeat within so many, so a longer run of sizes that are refused never ends.
const LONGEST_GAP: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Allowed {
    pub min: u64,
    pub max: Option<u64>,
    pub multiple_of: u64,
    /// A batch on all GPUs, which a size has to make by accumulating.
    pub effective_batch: Option<u64>,
    /// The accumulation where there is no effective batch.
    pub accumulation: u64,
    /// The GPUs that get samples of their own.
    pub gpus: u64,
    pub rules: Vec<Rule>,
}

impl Allowed {
    pub(super) fn up_to(self, most: u64) -> Self {
        Self { max: Some(self.max.map_or(most, |max| max.min(most))), ..self }
    }

    pub(super) fn accumulation_at(&self, size: u64) -> Option<u64> {
        match self.effective_batch {
            Some(batch) => Accumulation::reaching(batch, size, self.gpus).map(|way| way.steps),
            None => Some(self.accumulation),
        }
    }

    pub(super) fn accepts(&self, size: u64) -> bool {
        let obeys_rules = |steps| self.rules.iter().all(|rule| rule.accepts(size, steps, self.gpus));
        (self.min..=self.max.unwrap_or(u64::MAX)).contains(&size)
            && size.is_multiple_of(self.multiple_of)
            && self.accumulation_at(size).is_some_and(obeys_rules)
    }

    pub(super) fn largest_up_to(&self, limit: u64) -> Option<u64> {
        let limit = limit.min(self.max.unwrap_or(limit));
        match self.divisors() {
            Some(sizes) => sizes.into_iter().find(|&size| size <= limit && self.accepts(size)),
            None => self.first_accepted((1..=limit / self.multiple_of).rev()),
        }
    }

    pub(super) fn smallest(&self) -> Option<u64> {
        match self.divisors() {
            Some(sizes) => sizes.into_iter().rfind(|&size| self.accepts(size)),
            None => self.first_accepted(self.min.div_ceil(self.multiple_of)..=u64::MAX / self.multiple_of),
        }
    }

    /// The step from one size to the next, where the sizes do not have to divide anything.
    pub(super) fn spacing(&self) -> u64 {
        let rules = self.rules.iter().filter(|rule| rule.is_periodic()).cloned().collect();
        let first = Self { min: 1, max: None, rules, ..self.clone() }.smallest();
        first.filter(|_| self.total().is_none()).unwrap_or(self.multiple_of)
    }

    /// A number that every size divides.
    pub(super) fn total(&self) -> Option<u64> {
        self.effective_batch.or_else(|| self.rules.iter().find_map(Rule::total))
    }

    /// The largest first.
    fn divisors(&self) -> Option<Vec<u64>> {
        Some(Accumulation::ways_to(self.total()?, 1).into_iter().map(|way| way.micro_batch).collect())
    }

    fn first_accepted(&self, multiples: impl Iterator<Item = u64>) -> Option<u64> {
        multiples.take(LONGEST_GAP).map(|times| times * self.multiple_of).find(|&size| self.accepts(size))
    }
}

#[cfg(test)]
mod tests {
    use batchfit_config::{Demand, Samples};

    use super::*;

    fn allowed(demand: Demand, accumulation: u64, gpus: u64) -> Allowed {
        let rules = vec![Rule { key: "key".into(), demand }];
        Allowed { min: 1, max: None, multiple_of: 1, effective_batch: None, accumulation, gpus, rules }
    }

    #[test]
    fn groups_are_made_of_the_batch_the_accumulation_and_the_gpus() {
        let sizes = |allowed: Allowed| (allowed.smallest(), allowed.largest_up_to(23), allowed.spacing());
        let groups = Demand::Groups(Samples::OfAStep, 8);
        assert_eq!(sizes(allowed(groups, 1, 1)), (Some(8), Some(16), 8));
        assert_eq!(sizes(allowed(groups, 2, 2)), (Some(2), Some(22), 2));
        assert_eq!(sizes(allowed(Demand::GroupsOnEachGpu(Samples::OfAStep, 8), 2, 2)), (Some(4), Some(20), 4));
        assert_eq!(sizes(Allowed { multiple_of: 3, ..allowed(groups, 4, 1) }), (Some(6), Some(18), 6));
        assert_eq!(sizes(Allowed { effective_batch: Some(40), ..allowed(groups, 1, 1) }), (Some(1), Some(20), 1));
        assert_eq!(Allowed { effective_batch: Some(12), ..allowed(groups, 1, 1) }.smallest(), None);
    }

    #[test]
    fn a_fixed_total_leaves_only_its_divisors() {
        assert_eq!(allowed(Demand::Divides(48), 1, 2).largest_up_to(23), Some(12));
        assert_eq!(allowed(Demand::StepOf(48), 4, 2).largest_up_to(23), Some(6));
        assert_eq!(allowed(Demand::Exactly(4), 1, 1).largest_up_to(3), None);
        assert_eq!(allowed(Demand::Accumulation(2), 1, 1).smallest(), None);
    }
}
