//! Gives every rank the same number of steps, without repeating or dropping an example.

use std::collections::BinaryHeap;

use crate::PlanError;
use crate::mix::ranges;

/// Halves the largest batches until `world_size` divides their number. Halves keep to `multiple_of` where they can.
pub(crate) fn equalise(sizes: Vec<usize>, world_size: usize, multiple_of: usize) -> Result<Vec<usize>, PlanError> {
    let (batches, examples) = (sizes.len(), sizes.iter().sum::<usize>());
    let needed = batches.next_multiple_of(world_size);
    if needed == batches {
        return Ok(sizes);
    }
    if needed > examples {
        return Err(PlanError::Settings(format!(
            "{world_size} ranks need {needed} batches for equal step counts, but there are only {examples} examples; \
             use fewer ranks, or change the number of examples"
        )));
    }
    let mut largest: BinaryHeap<_> = ranges(&sizes).map(|range| (range.len(), range.start)).collect();
    while largest.len() < needed
        && let Some((size, start)) = largest.pop()
    {
        let half = if size > multiple_of { (size / 2).next_multiple_of(multiple_of) } else { size / 2 };
        largest.extend([(half, start), (size - half, start + half)]);
    }
    let mut batches = largest.into_vec();
    batches.sort_unstable_by_key(|&(_, start)| start);
    Ok(batches.into_iter().map(|(size, _)| size).collect())
}
