//! What bounds a batch.

use std::fmt;
use std::sync::Arc;

use batchfit_run::Run;

use crate::Profile;
use crate::capacity::Examples;
use crate::lengths::Shape;
use crate::table::Table;

/// How many examples fit in a batch, for the lengths that it is padded to.
#[derive(Clone)]
pub struct Limit {
    kind: Kind,
    /// Whether the model has a target apart from its source, where that is known.
    pub(crate) has_target: Option<bool>,
    pub(crate) run: Option<Run>,
}

#[derive(Clone)]
enum Kind {
    BaseBatch(u64),
    MaxTokens(u64),
    Profile(Arc<Profile>),
    Custom { name: String, examples: Examples },
}

impl Limit {
    /// `count` of the longest examples fit: on each side, a batch's count × longest stays within `count` × the data's
    /// longest. It is safe wherever memory grows at least in step with the length.
    pub fn base_batch(count: u64) -> Self {
        Self { kind: Kind::BaseBatch(count), has_target: None, run: None }
    }

    /// A batch holds at most so many tokens, counting its padding, and sources and targets together.
    pub fn max_tokens(tokens: u64) -> Self {
        Self { kind: Kind::MaxTokens(tokens), has_target: None, run: None }
    }

    /// What a profile measured, less the planner's [threshold](crate::Planner::with_threshold).
    pub fn profile(profile: &Profile) -> Self {
        Self {
            has_target: Some(profile.target_len.is_some()),
            run: profile.run.clone(),
            kind: Kind::Profile(Arc::new(profile.clone())),
        }
    }

    /// A cost of your own. `examples(seq_len, target_len)` says how many examples of those lengths fit, with any
    /// fraction; `target_len` is 0 without targets. It must not rise with either length, and it is called several times
    /// for each example. `name` stands for it in the summary.
    pub fn custom(name: impl Into<String>, examples: impl Fn(u32, u32) -> f64 + Send + Sync + 'static) -> Self {
        Self { kind: Kind::Custom { name: name.into(), examples: Arc::new(examples) }, has_target: None, run: None }
    }

    /// Like [`custom`](Self::custom), but calls `examples` only on a grid of lengths up to the longest, beyond which
    /// nothing fits. The cost of an example must be convex in each length.
    #[doc(hidden)]
    pub fn sampled(name: String, run: Run, seq_len: u32, target_len: u32, examples: &dyn Fn(u32, u32) -> f64) -> Self {
        let table = Table::new(seq_len, target_len, examples);
        Self { run: Some(run), ..Self::custom(name, move |source, target| table.examples(source, target)) }
    }

    /// Says that the model reads a source and its target as one sequence, as a decoder-only model does.
    #[must_use]
    pub fn for_one_sequence(self) -> Self {
        Self { has_target: Some(false), ..self }
    }

    pub(crate) fn as_profile(&self) -> Option<&Profile> {
        if let Kind::Profile(profile) = &self.kind { Some(profile) } else { None }
    }

    pub(crate) fn as_max_tokens(&self) -> Option<u64> {
        if let Kind::MaxTokens(tokens) = self.kind { Some(tokens) } else { None }
    }

    pub(crate) fn is_zero(&self) -> bool {
        matches!(self.kind, Kind::BaseBatch(0) | Kind::MaxTokens(0))
    }

    /// The limit for data whose longest source and longest target are `longest`.
    pub(crate) fn examples(&self, longest: Shape, threshold: f64) -> Examples {
        match self.kind.clone() {
            Kind::BaseBatch(count) => {
                let Shape { source, target } = longest.map(|length| length.max(1));
                let (sources, targets) = (count as f64 * f64::from(source), count as f64 * f64::from(target));
                Arc::new(move |source, target| (sources / f64::from(source)).min(targets / f64::from(target)))
            }
            Kind::MaxTokens(tokens) => {
                Arc::new(move |source, target| tokens as f64 / Shape { source, target }.tokens() as f64)
            }
            Kind::Profile(profile) => Arc::new(move |source, target| profile.examples(source, target, threshold)),
            Kind::Custom { examples, .. } => examples,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::BaseBatch(count) => write!(formatter, "{count} of the longest examples"),
            Kind::MaxTokens(tokens) => write!(formatter, "{tokens} tokens"),
            Kind::Profile(profile) => {
                formatter.write_str("the limit measured")?;
                let facts = [("for", &profile.model), ("with", &profile.framework), ("on", &profile.device)];
                facts
                    .iter()
                    .try_for_each(|(word, fact)| fact.iter().try_for_each(|it| write!(formatter, " {word} {it}")))
            }
            Kind::Custom { name, .. } => formatter.write_str(name),
        }
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Limit({self})")
    }
}
