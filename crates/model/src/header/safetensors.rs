//! The header of a safetensors file, and the index of a sharded checkpoint.
//!
//! Both are JSON. They are checked entry by entry, so that nonsense is refused before it fills memory.

use std::collections::BTreeSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::contents::Header;
use super::tensor::{
    Encoding, MAX_FILES, MAX_NAME_BYTES, MAX_RANK, MAX_TENSORS, Tensor, name_too_long, too_many_tensors,
};
use super::{Input, Problem};
use crate::error::excerpt;
use crate::json::check_depth;

/// Each type's name, and how many values take how many bytes.
const DTYPES: [(&str, u64, u64); 22] = [
    ("BF16", 1, 2),
    ("F16", 1, 2),
    ("F32", 1, 4),
    ("F64", 1, 8),
    ("C64", 1, 8),
    ("F8_E4M3", 1, 1),
    ("F8_E4M3FNUZ", 1, 1),
    ("F8_E5M2", 1, 1),
    ("F8_E5M2FNUZ", 1, 1),
    ("F8_E8M0", 1, 1),
    ("F6_E2M3", 4, 3),
    ("F6_E3M2", 4, 3),
    ("F4", 2, 1),
    ("BOOL", 1, 1),
    ("I8", 1, 1),
    ("U8", 1, 1),
    ("I16", 1, 2),
    ("U16", 1, 2),
    ("I32", 1, 4),
    ("U32", 1, 4),
    ("I64", 1, 8),
    ("U64", 1, 8),
];

pub(super) fn read(input: &mut Input) -> Result<Header, Problem> {
    let length = u64::from_le_bytes(input.opening()?);
    let text = input.bytes(length)?;
    check_depth(&text)?;
    let (mut tensors, mut data_bytes, mut used_bytes) = (Vec::new(), 0, 0_u64);
    let mut problem = None;
    let add = |name, entry: Entry| {
        if tensors.len() == MAX_TENSORS {
            return Err(too_many_tensors());
        }
        data_bytes = entry.data_offsets[1].max(data_bytes);
        let tensor = entry.into_tensor(name)?;
        used_bytes = used_bytes.saturating_add(tensor.bytes());
        tensors.push(tensor);
        Ok(())
    };
    let mut json = serde_json::Deserializer::from_slice(&text);
    if let Err(error) = json.deserialize_map(Entries { add, problem: &mut problem }).and_then(|()| json.end()) {
        return Err(problem.unwrap_or_else(|| format!("has no safetensors header ({})", excerpt(&error.to_string()))));
    }
    if used_bytes > data_bytes {
        return Err("has tensors that overlap".into());
    }
    let is_whole = input.position().saturating_add(data_bytes) <= input.size();
    Ok(Header { metadata: Default::default(), tensors, length: input.position(), is_whole })
}

/// The names of the shards, each of which lies in the index's folder or below it.
pub(super) fn read_index(input: &mut Input) -> Result<Vec<String>, Problem> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: Shards,
    }

    let bytes = input.whole()?;
    let text = batchfit_files::decode(&bytes).ok_or("is not UTF-8 text")?;
    check_depth(text.as_bytes())?;
    let Index { weight_map: Shards(shards) } =
        serde_json::from_str(&text).map_err(|error| format!("is not an index ({})", excerpt(&error.to_string())))?;
    if shards.is_empty() {
        return Err("names no shards".into());
    }
    let stays_inside = |shard: &str| {
        !shard.contains(['\\', ':'])
            && !shard.contains(char::is_control)
            && shard.split('/').all(|part| !part.is_empty() && part != "..")
    };
    match shards.iter().find(|shard| !stays_inside(shard)) {
        Some(shard) => Err(format!("names the shard `{}`, which is not in its folder", excerpt(shard))),
        None => Ok(shards.into_iter().collect()),
    }
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Shape,
    data_offsets: [u64; 2],
}

impl Entry {
    fn into_tensor(self, name: String) -> Result<Tensor, Problem> {
        if name.len() > MAX_NAME_BYTES {
            return Err(name_too_long());
        }
        let Some(&(dtype, block, bytes)) = DTYPES.iter().find(|(dtype, ..)| *dtype == self.dtype) else {
            return Err(format!("stores `{}` as `{}`, which is unknown here", excerpt(&name), excerpt(&self.dtype)));
        };
        let tensor = Tensor::new(name, self.shape.0, Encoding { name: dtype, block, bytes })?;
        let [start, end] = self.data_offsets;
        if end.checked_sub(start) != Some(tensor.bytes()) {
            let (name, bytes) = (excerpt(&tensor.name), tensor.bytes());
            return Err(format!("puts `{name}` at {start}..{end}, but its shape takes {bytes} bytes"));
        }
        Ok(tensor)
    }
}

/// Hands each entry to `add`, and keeps the problem that stopped it.
struct Entries<'a, F> {
    add: F,
    problem: &'a mut Option<Problem>,
}

impl<'de, F: FnMut(String, Entry) -> Result<(), Problem>> Visitor<'de> for Entries<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
            } else if let Err(problem) = (self.add)(name, map.next_value()?) {
                return Err(Error::custom(self.problem.insert(problem)));
            }
        }
        Ok(())
    }
}

struct Shape(Vec<u64>);

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a shape")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut lengths: A) -> Result<Self, A::Error> {
        while let Some(length) = lengths.next_element()? {
            if self.0.len() == MAX_RANK {
                return Err(Error::custom(format!("more than {MAX_RANK} dimensions")));
            }
            self.0.push(length);
        }
        Ok(self)
    }
}

/// The distinct values of a map from tensors to files.
struct Shards(BTreeSet<String>);

impl<'de> Deserialize<'de> for Shards {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeSet::new()))
    }
}

impl<'de> Visitor<'de> for Shards {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of files")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((IgnoredAny, shard)) = map.next_entry::<_, String>()? {
            if shard.len() > MAX_NAME_BYTES {
                return Err(Error::custom(name_too_long()));
            }
            if self.0.insert(shard) && self.0.len() > MAX_FILES {
                return Err(Error::custom(format!("more than {MAX_FILES} shards")));
            }
        }
        Ok(self)
    }
}
