//! The header of a GGUF file: metadata, then a list of tensors.

use super::contents::{Header, Metadata, Value};
use super::tensor::{MAX_NAME_BYTES, MAX_RANK, MAX_TENSORS, Tensor, name_too_long, too_many_tensors};
use super::{Input, Problem, ggml};
use crate::error::excerpt;

pub(super) const MAGIC: &[u8; 4] = b"GGUF";
const MAX_KEYS: u64 = 16_384;
const MAX_DEPTH: usize = 4;
/// A longer list is not one value for each layer, so only its length is read.
const MAX_READ_LIST: u64 = 1024;
const DEFAULT_ALIGNMENT: u64 = 32;

const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub(super) fn read(input: &mut Input) -> Result<Header, Problem> {
    check_version(input.opening()?)?;
    let (tensor_count, key_count) = (long(input)?, long(input)?);
    if tensor_count > MAX_TENSORS as u64 {
        return Err(too_many_tensors());
    }
    if key_count > MAX_KEYS {
        return Err(format!("lists more than {MAX_KEYS} settings"));
    }
    let mut metadata = Metadata::default();
    for _ in 0..key_count {
        let (key, kind) = (name(input)?, word(input)?);
        metadata.0.insert(key, value(input, kind, 0)?);
    }
    let (mut tensors, mut data_bytes) = (Vec::new(), 0);
    for _ in 0..tensor_count {
        let tensor = tensor(input)?;
        let end = long(input)?.checked_add(tensor.bytes());
        let end = end.ok_or_else(|| format!("puts `{}` at an impossible offset", excerpt(&tensor.name)))?;
        data_bytes = end.max(data_bytes);
        tensors.push(tensor);
    }
    let alignment = metadata.whole("general.alignment").unwrap_or(DEFAULT_ALIGNMENT);
    if !alignment.is_power_of_two() {
        return Err(format!("has an alignment of {alignment}, which is no power of two"));
    }
    let end = input.position().next_multiple_of(alignment).saturating_add(data_bytes);
    let is_whole = tensors.is_empty() || end <= input.size();
    Ok(Header { metadata, tensors, length: input.position(), is_whole })
}

fn check_version(opening: [u8; 8]) -> Result<(), Problem> {
    match opening.strip_prefix(MAGIC) {
        Some([2 | 3, 0, 0, 0]) => Ok(()),
        Some([0, 0, 0, 2 | 3]) => Err("is big-endian GGUF, and only little-endian can be read".into()),
        Some(&[a, b, c, d]) => {
            Err(format!("is GGUF version {}, and only 2 and 3 can be read", u32::from_le_bytes([a, b, c, d])))
        }
        _ => Err("is not a GGUF file".into()),
    }
}

fn tensor(input: &mut Input) -> Result<Tensor, Problem> {
    let (name, rank) = (name(input)?, word(input)?);
    if rank as usize > MAX_RANK {
        return Err(format!("gives `{}` {rank} dimensions", excerpt(&name)));
    }
    let mut shape = (0..rank).map(|_| long(input)).collect::<Result<Vec<_>, _>>()?;
    shape.reverse();
    let number = word(input)?;
    let encoding = ggml::encoding(number)
        .ok_or_else(|| format!("stores `{}` as ggml type {number}, which is unknown here", excerpt(&name)))?;
    if !shape.last().unwrap_or(&1).is_multiple_of(encoding.block) {
        return Err(format!("has rows in `{}` that are not whole blocks of {}", excerpt(&name), encoding.name));
    }
    Tensor::new(name, shape, encoding)
}

fn value(input: &mut Input, kind: u32, depth: usize) -> Result<Value, Problem> {
    let signed = |number: i64| number.try_into().map_or(Value::Unused, Value::Whole);
    Ok(match kind {
        0 | 7 => Value::Whole(u8::from_le_bytes(input.array()?).into()),
        1 => signed(i8::from_le_bytes(input.array()?).into()),
        2 => Value::Whole(u16::from_le_bytes(input.array()?).into()),
        3 => signed(i16::from_le_bytes(input.array()?).into()),
        4 => Value::Whole(word(input)?.into()),
        5 => signed(i32::from_le_bytes(input.array()?).into()),
        6 => Value::Real(f32::from_le_bytes(input.array()?).into()),
        STRING => short_text(input)?.map_or(Value::Unused, Value::Text),
        ARRAY => list(input, depth + 1)?,
        10 => Value::Whole(long(input)?),
        11 => signed(i64::from_le_bytes(input.array()?)),
        12 => Value::Real(f64::from_le_bytes(input.array()?)),
        _ => return Err(unknown_kind(kind)),
    })
}

fn list(input: &mut Input, depth: usize) -> Result<Value, Problem> {
    if depth > MAX_DEPTH {
        return Err(format!("nests lists more than {MAX_DEPTH} levels deep"));
    }
    let (kind, length) = (word(input)?, long(input)?);
    let least_bytes = length.saturating_mul(least_size(kind)?);
    input.expect(least_bytes)?;
    let mut numbers = Vec::new();
    if kind == STRING {
        for _ in 0..length {
            let bytes = long(input)?;
            input.skip(bytes)?;
        }
    } else if kind == ARRAY || length <= MAX_READ_LIST {
        for _ in 0..length {
            if let Value::Whole(number) = value(input, kind, depth)? {
                numbers.push(number);
            }
        }
    } else {
        input.skip(least_bytes)?;
    }
    Ok(Value::List { length, numbers })
}

/// The size of a number, or that of an empty text or list.
fn least_size(kind: u32) -> Result<u64, Problem> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        STRING | 10..=12 => Ok(8),
        ARRAY => Ok(12),
        _ => Err(unknown_kind(kind)),
    }
}

fn unknown_kind(kind: u32) -> Problem {
    format!("has a setting of the unknown type {kind}")
}

fn name(input: &mut Input) -> Result<String, Problem> {
    short_text(input)?.ok_or_else(name_too_long)
}

/// Skips a text that is longer than a name.
fn short_text(input: &mut Input) -> Result<Option<String>, Problem> {
    let length = long(input)?;
    if length > MAX_NAME_BYTES as u64 {
        return input.skip(length).map(|()| None);
    }
    Ok(Some(String::from_utf8_lossy(&input.bytes(length)?).into_owned()))
}

fn word(input: &mut Input) -> Result<u32, Problem> {
    input.array().map(u32::from_le_bytes)
}

#[inline]
fn long(input: &mut Input) -> Result<u64, Problem> {
    input.array().map(u64::from_le_bytes)
}
