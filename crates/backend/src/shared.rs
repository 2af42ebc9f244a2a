//! What batchfit's own backends and its fallback have in common. It is not part of the API.

pub use crate::panics::panic_message;
use crate::{BackendError, Failure, Mode, Outcome, Trial};

/// The input of a built-in language model.
pub const IDS: &str = "input_ids";
/// Its optional mask.
pub const MASK: &str = "attention_mask";

/// Checks a trial for a built-in language model before any tensor is made. A sequence past `max_positions` is an outcome.
pub fn check_tokens(trial: &Trial, max_positions: usize) -> Result<Option<Outcome>, BackendError> {
    // Shapes that are written as tuples have no names of their own.
    let ids = trial.inputs.iter().find(|input| input.name == IDS).or(trial.inputs.first());
    match ids.map_or(&[][..], |ids| &ids.shape) {
        &[batch, prompt] if batch > 0 && prompt > 0 => {
            // The last new token is never fed back.
            let length = prompt.saturating_add(trial.new_tokens().saturating_sub(1));
            Ok((length > max_positions as u64).then(|| {
                let new = if length > prompt { ", with those that are generated," } else { "" };
                Outcome::SizeLimit(Failure::new(format!(
                    "a sequence of {length} tokens{new} is past the model's limit of {max_positions} positions"
                )))
            }))
        }
        shape => {
            Err(BackendError::usage(format!("the model takes token ids of shape (batch_size, seq_len), not {shape:?}")))
        }
    }
}

/// A trial's inputs as one framework's tensors.
#[derive(Debug)]
pub struct Tensors<T> {
    named: Vec<(String, T)>,
    /// The trial's size.
    pub size: u64,
    /// Whether its steps train.
    pub is_training: bool,
}

impl<T> Tensors<T> {
    /// Makes each input with `write`.
    pub fn of<E>(trial: &Trial, mut write: impl FnMut(&crate::Input) -> Result<T, E>) -> Result<Self, E> {
        let named = trial.inputs.iter().map(|input| Ok((input.name.clone(), write(input)?)));
        Ok(Self { named: named.collect::<Result<_, E>>()?, size: trial.size, is_training: trial.mode == Mode::Train })
    }

    /// Each with its name, in the trial's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.named.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The one called `name`, or a message that lists those that there are.
    pub fn called(&self, name: &str) -> Result<&T, String> {
        let found = self.iter().find_map(|(candidate, tensor)| (candidate == name).then_some(tensor));
        found.ok_or_else(|| format!("there is no input called `{name}`; {}", self.listing()))
    }

    /// Likewise by position.
    pub fn at(&self, position: usize) -> Result<&T, String> {
        let found = self.named.get(position).map(|(_, tensor)| tensor);
        found.ok_or_else(|| format!("there is no input at position {position}; {}", self.listing()))
    }

    fn listing(&self) -> String {
        let names: Vec<_> = self.iter().map(|(name, _)| format!("`{name}`")).collect();
        if names.is_empty() {
            "the trial has no inputs".to_owned()
        } else {
            format!("the inputs are {}", names.join(", "))
        }
    }
}
