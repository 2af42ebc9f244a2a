//! The flags that say what bounds a planned batch.

use std::path::PathBuf;

use batchfit::{Estimator, Lengths, Limit, Mode, Model, Profile, ProfileFile, Run};

use super::estimator::CardFlags;
use super::run::RunFlags;
use super::values::{parse_whole, path_parser};
use crate::error::Error;

pub(crate) const LIMIT: &str = "The limit (one of the first four; the run and the device are for --model)";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limit").required(true))]
pub(crate) struct LimitFlags {
    /// A file that `batchfit profile` wrote
    #[arg(long, value_name = "FILE", value_parser = path_parser(), group = "limit", conflicts_with = "card", help_heading = LIMIT)]
    pub profile: Option<PathBuf>,
    /// So many of the longest examples fit
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, group = "limit", conflicts_with = "card", help_heading = LIMIT)]
    base_batch: Option<u64>,
    /// The most tokens in a batch: with padding, and sources and targets together
    #[arg(long, value_name = "N", value_parser = parse_whole::<u64>, group = "limit", conflicts_with = "card", help_heading = LIMIT)]
    max_tokens: Option<u64>,
    /// Estimate the limit for this preset, config.json, folder or hub id
    #[arg(long, group = "limit", help_heading = LIMIT)]
    model: Option<String>,
    #[command(flatten)]
    card: CardFlags,
    #[command(flatten)]
    pub run: RunFlags,
}

/// A limit that is checked as far as it can be before the lengths are read, which may take long.
pub(crate) enum Choice {
    Ready(Box<Limit>),
    Estimated(Box<(Estimator, Model)>),
}

impl LimitFlags {
    /// `profile` stands in for the file. The plan is for so many `ranks`, and `accumulates` if a step may take several batches.
    pub(crate) fn choose(
        &self,
        profile: Option<Profile>,
        ranks: usize,
        accumulates: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Choice, Error> {
        if self.run.run().target_len.is_some() {
            return Err(Error::bad_input("a plan takes each target's length from the examples; drop --target-len"));
        }
        if let Some(model) = &self.model {
            let model = Model::load(model)?;
            warnings.extend_from_slice(model.warnings());
            let mut run = Run { seq_len: None, ..self.run.run() };
            // Ranks that train hold buckets for their gradients; in the other modes each works alone.
            if run.mode() == Mode::Train {
                run.gpus = run.gpus.max(Some(ranks as u64));
                run.accumulation = run.accumulation.max(accumulates.then_some(2));
            }
            return Ok(Choice::Estimated(Box::new((self.card.estimator(run), model))));
        }
        let with_any_limit: &[&str] = if self.profile.is_some() { &["seq_len", "accumulation"] } else { &["seq_len"] };
        if let Some(flag) = self.run.first_besides(with_any_limit) {
            return Err(Error::bad_input(format!("{flag} is for a limit that is estimated; give --model, or drop it")));
        }
        Ok(Choice::Ready(Box::new(match (&self.profile, self.base_batch) {
            (Some(path), _) => Limit::profile(&profile.map_or_else(|| ProfileFile::new(path).load(), Ok)?),
            (_, Some(count)) => Limit::base_batch(count),
            _ => Limit::max_tokens(self.max_tokens.unwrap_or_default()),
        })))
    }
}

impl Choice {
    pub(crate) fn for_lengths(self, lengths: &Lengths) -> Result<Limit, Error> {
        match self {
            Self::Ready(limit) => Ok(*limit),
            Self::Estimated(estimated) => Ok(batchfit::estimated_limit(&estimated.0, &estimated.1, lengths)?),
        }
    }
}
