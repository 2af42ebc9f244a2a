//! Finds a model's files of weights, and gathers their headers.

use std::{panic, thread};

use super::contents::{Header, Metadata};
use super::format::is_index;
use super::tensor::{MAX_ELEMENTS, MAX_FILES, MAX_TENSORS, Tensor, too_many_tensors};
use super::{Format, Problem, Store, safetensors};
use crate::ModelError;
use crate::error::excerpt;

const MAX_TOTAL_HEADER_BYTES: u64 = 128 << 20;
const PARALLEL_REQUESTS: usize = 4;
const SHOWN_CHOICES: usize = 8;
const SINGLE_FILE: &str = "model.safetensors";
const INDEX_FILE: &str = "model.safetensors.index.json";

/// The headers of all of a model's files.
pub(crate) struct Checkpoint {
    pub(super) format: Format,
    /// That of the first file: later ones hold only their place in the split.
    pub(super) metadata: Metadata,
    pub(super) tensors: Vec<Tensor>,
    pub(super) warning: Option<String>,
    header_bytes: u64,
    elements: u64,
}

impl Checkpoint {
    pub(super) fn new(format: Format) -> Self {
        Self { format, metadata: Metadata::default(), tensors: Vec::new(), warning: None, header_bytes: 0, elements: 0 }
    }

    /// Reads a file of weights with the other parts of its split, or an index with its shards.
    pub(crate) fn read(store: &Store, file: &str, format: Format) -> Result<Self, ModelError> {
        Self::gather(store, &parts(store, file)?, format)
    }

    /// Reads the store's one model, if it has one and that has at most `max_files` files.
    pub(crate) fn find(model: &str, store: &Store, max_files: usize) -> Result<Option<Self>, ModelError> {
        let gather = |files: Vec<String>, format| {
            (files.len() <= max_files).then(|| Self::gather(store, &files, format)).transpose()
        };
        // In transformers' order. These two need no listing, which mirrors of the hub often lack.
        match Self::read(store, SINGLE_FILE, Format::Safetensors) {
            Err(error) if store.lacks(&error) => {}
            outcome => return outcome.map(Some),
        }
        match parts(store, INDEX_FILE) {
            Err(error) if store.lacks(&error) => {}
            outcome => return gather(outcome?, Format::Safetensors),
        }
        match &candidates(store)[..] {
            [] => Ok(None),
            [(file, format)] => gather(parts(store, file)?, *format),
            several => Err(ambiguity(model, store, several)),
        }
    }

    fn gather(store: &Store, files: &[String], format: Format) -> Result<Self, ModelError> {
        let read = |file: &String| match store.read_start(file, |input| format.read(input)) {
            Err(error) if files.len() > 1 && store.lacks(&error) => {
                Err(store.refuse(file, format!("is missing, and is one of the model's {} files", files.len())))
            }
            outcome => outcome,
        };
        let mut checkpoint = Self::new(format);
        for batch in files.chunks(if store.is_remote() { PARALLEL_REQUESTS } else { 1 }) {
            for (file, header) in batch.iter().zip(each_at_once(batch, read)) {
                checkpoint.add(&store.show(file), header?).map_err(|problem| store.refuse(file, problem))?;
            }
        }
        match checkpoint.metadata.whole("split.count") {
            Some(count) if count > files.len() as u64 => Err(store.refuse(
                &files[0],
                format!("is one of {count} parts, but its name does not end like `-00001-of-{count:05}.gguf`"),
            )),
            _ => Ok(checkpoint),
        }
    }

    pub(super) fn add(&mut self, file: &str, header: Header) -> Result<(), Problem> {
        if self.header_bytes == 0 {
            self.metadata = header.metadata;
        }
        self.header_bytes += header.length;
        self.elements = header.tensors.iter().map(Tensor::elements).fold(self.elements, u64::saturating_add);
        if self.header_bytes > MAX_TOTAL_HEADER_BYTES {
            return Err(format!("brings the model's headers to more than {} MiB", MAX_TOTAL_HEADER_BYTES >> 20));
        }
        if self.elements > MAX_ELEMENTS {
            return Err(format!("brings the model to more than {MAX_ELEMENTS} values"));
        }
        if self.tensors.len() + header.tensors.len() > MAX_TENSORS {
            return Err(too_many_tensors());
        }
        self.tensors.extend(header.tensors);
        if !header.is_whole && self.warning.is_none() {
            self.warning = Some(format!(
                "{file} is cut short: it lacks weights that its header lists. The figures are for all of them"
            ));
        }
        Ok(())
    }
}

fn each_at_once<T: Send>(files: &[String], read: impl Fn(&String) -> T + Sync) -> Vec<T> {
    if let [file] = files {
        return vec![read(file)];
    }
    thread::scope(|scope| {
        let threads: Vec<_> = files.iter().map(|file| scope.spawn(|| read(file))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    })
}

/// The files that make one model with `file`.
fn parts(store: &Store, file: &str) -> Result<Vec<String>, ModelError> {
    if is_index(file) {
        let folder = file.rfind('/').map_or("", |slash| &file[..=slash]);
        let shards = store.read_start(file, safetensors::read_index)?;
        return Ok(shards.iter().map(|shard| format!("{folder}{shard}")).collect());
    }
    match Split::parse(file) {
        None => Ok(vec![file.to_owned()]),
        Some(split) if split.count > MAX_FILES => Err(store.refuse(file, format!("has more than {MAX_FILES} parts"))),
        Some(split) => Ok((1..=split.count).map(|number| split.part(number)).collect()),
    }
}

/// One name for each model in the store.
fn candidates(store: &Store) -> Vec<(String, Format)> {
    // Hidden files, vision projectors, importance matrices and adapters only accompany a model.
    let is_companion = |file: &str| {
        let name = file.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        name.starts_with('.') || name.starts_with("imatrix") || name.contains("mmproj") || name.starts_with("adapter_")
    };
    let mut files = store.list();
    files.retain(|file| !is_companion(file) && Format::from_name(file).is_some());
    if files.iter().any(|file| is_index(file)) {
        files.retain(|file| is_index(file) || Format::from_name(file) == Some(Format::Gguf));
    }
    let mut firsts: Vec<_> = files.iter().map(|file| Split::parse(file).map_or(file.clone(), |s| s.part(1))).collect();
    firsts.dedup();
    firsts.into_iter().filter_map(|file| Format::from_name(&file).map(|format| (file, format))).collect()
}

fn ambiguity(model: &str, store: &Store, several: &[(String, Format)]) -> ModelError {
    let mut names: Vec<_> = several.iter().take(SHOWN_CHOICES).map(|(file, _)| excerpt(file)).collect();
    if several.len() > SHOWN_CHOICES {
        names.push(format!("and {} more", several.len() - SHOWN_CHOICES));
    }
    let example = store.show(&several[0].0).replace(char::is_control, "");
    let problem = format!("it holds several models ({}). Name one, as in `{example}`", names.join(", "));
    ModelError::Source { model: model.to_owned(), problem }
}

/// A name such as `model-00002-of-00004.gguf`.
struct Split<'a> {
    stem: &'a str,
    digits: usize,
    count: usize,
    /// What follows `-of-`.
    tail: &'a str,
}

impl<'a> Split<'a> {
    fn parse(file: &'a str) -> Option<Self> {
        let (head, tail) = file.rsplit_once("-of-")?;
        let (stem, number) = head.rsplit_once('-')?;
        let count = tail.split_once('.')?.0.parse().ok()?;
        (1..=count).contains(&number.parse().ok()?).then_some(Self { stem, digits: number.len(), count, tail })
    }

    fn part(&self, number: usize) -> String {
        let Self { stem, digits, tail, .. } = *self;
        format!("{stem}-{number:0digits$}-of-{tail}")
    }
}
