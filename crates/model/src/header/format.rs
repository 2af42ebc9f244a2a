//! The formats of files of weights.

use super::contents::Header;
use super::{Input, Problem, gguf, safetensors};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Safetensors,
    Gguf,
}

impl Format {
    pub(crate) fn from_name(file: &str) -> Option<Self> {
        let file = file.to_ascii_lowercase();
        if file.ends_with(".safetensors") || is_index(&file) {
            return Some(Self::Safetensors);
        }
        file.ends_with(".gguf").then_some(Self::Gguf)
    }

    pub(super) fn read(self, input: &mut Input) -> Result<Header, Problem> {
        match self {
            Self::Safetensors => safetensors::read(input),
            Self::Gguf => gguf::read(input),
        }
    }
}

pub(super) fn is_index(file: &str) -> bool {
    let file = file.to_ascii_lowercase();
    file.contains(".safetensors.index.") && file.ends_with(".json")
}
