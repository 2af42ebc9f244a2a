//! The flags that steer a search.

use std::time::Duration;

use batchfit::{Cache, Given, Objective, Search};

use super::values::{parse_duration, parse_share, parse_whole};

const SEARCH: &str = "The search";
const ANSWER: &str = "The answer";

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct SearchFlags {
    /// The smallest size to try [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = SEARCH)]
    pub min: Option<u64>,
    /// The largest size to try [default: 16777216]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = SEARCH)]
    pub max: Option<u64>,
    /// The first size to try [default: a small one, or an estimate]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = SEARCH)]
    start: Option<u64>,
    /// Multiply by this after a pass, when no readings guide the step [default: 4, and 16 while they are flat]
    #[arg(long, value_name = "X", help_heading = SEARCH)]
    factor_up: Option<f64>,
    /// Divide by this after a failure, while nothing has passed [default: 2]
    #[arg(long, value_name = "X", help_heading = SEARCH)]
    factor_down: Option<f64>,
    /// The most that one step may multiply by [default: 16 for guided steps]
    #[arg(long, value_name = "X", help_heading = SEARCH)]
    max_growth: Option<f64>,
    /// The share of memory that guided steps aim at first [default: 100%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = SEARCH)]
    memory_target: Option<f64>,
    /// Do not let measured peaks choose the next size
    #[arg(long, help_heading = SEARCH)]
    no_memory_guide: bool,
    /// Stop when the bounds are this close; 0 for the exact size [default: 2%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = SEARCH)]
    tolerance: Option<f64>,
    /// The most search trials to run [default: 64]
    #[arg(long, value_name = "N", value_parser = parse_whole::<usize>, help_heading = SEARCH)]
    max_trials: Option<usize>,
    /// End the whole search after this long, with the best size so far
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = SEARCH)]
    time_limit: Option<Duration>,
    /// For find_max_minibatch
    #[arg(long, hide = true)]
    time_limit_after_loading: bool,
    /// End a trial after this long, and count its size as too large
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = SEARCH)]
    trial_timeout: Option<Duration>,
    /// Wait this long between trials
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = SEARCH)]
    pause: Option<Duration>,
    /// Neither start from a remembered result, nor remember this one
    #[arg(long, help_heading = SEARCH)]
    no_cache: bool,

    /// size, or throughput: the smallest size within 5% of the best samples per second
    #[arg(long, default_value_t, help_heading = ANSWER)]
    objective: Objective,
    /// Count a size as too large if a step takes longer than this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = ANSWER)]
    max_step_time: Option<Duration>,
    /// Recommend a micro-batch and an accumulation that make exactly this batch
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = ANSWER)]
    pub effective_batch: Option<u64>,
    /// How far below the limit the recommended size lies [default: 10%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = ANSWER)]
    pub headroom: Option<f64>,
    /// Try and recommend only a multiple of this
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, help_heading = ANSWER)]
    pub multiple_of: Option<u64>,
    /// Do not run the recommended size in a fresh process; choose it among those that passed
    #[arg(long, help_heading = ANSWER)]
    no_confirm: bool,
    /// Steps in a confirmation [default: four times --steps; fewer once memory settles, more if it creeps up]
    #[arg(long, value_name = "N", value_parser = parse_whole::<u32>, help_heading = ANSWER)]
    confirm_steps: Option<u32>,
}

impl SearchFlags {
    pub(crate) fn cache(&self) -> Cache {
        if self.no_cache { Cache::disabled() } else { Cache::new() }
    }

    pub(crate) fn confirms(&self) -> bool {
        !self.no_confirm
    }

    pub(crate) fn needs_step_times(&self) -> bool {
        self.objective == Objective::Throughput || self.max_step_time.is_some()
    }

    pub(crate) fn apply(&self, search: Search) -> Search {
        search
            .given(self.min, Search::with_min)
            .given(self.max, Search::with_max)
            .given(self.start, Search::with_start)
            .given(self.factor_up, Search::with_factor_up)
            .given(self.factor_down, Search::with_factor_down)
            .given(self.max_growth, Search::with_max_growth)
            .given(self.memory_target, Search::with_memory_target)
            .with_memory_guide(!self.no_memory_guide)
            .given(self.tolerance, Search::with_tolerance)
            .given(self.max_trials, Search::with_max_trials)
            .given(self.time_limit, Search::with_time_limit)
            .with_time_limit_after_loading(self.time_limit_after_loading)
            .given(self.trial_timeout, Search::with_trial_timeout)
            .given(self.pause, Search::with_pause)
            .with_objective(self.objective)
            .given(self.max_step_time, Search::with_max_step_time)
            .given(self.effective_batch, Search::with_effective_batch)
            .given(self.headroom, Search::with_headroom)
            .given(self.multiple_of, Search::with_multiple_of)
            .with_confirm(!self.no_confirm)
            .given(self.confirm_steps, Search::with_confirm_steps)
    }
}
