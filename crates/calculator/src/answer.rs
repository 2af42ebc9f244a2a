//! From the form's fields to a result.
//!
//! The fields become a command line, which `batchfit estimate`'s own parser reads. So the figures, the defaults and the
//! messages are the command's, and the line that the page shows is the one that was run.

use std::collections::{BTreeMap, HashMap};
use std::error::Error as _;
use std::num::ParseFloatError;
use std::sync::{Mutex, PoisonError};

use batchfit_estimate::{EstimateError, Estimator};
use batchfit_model::{Model, ModelConfig, ModelError};
use batchfit_report::calculator;
use clap::error::{ContextKind, ErrorKind};
use maud::Markup;
use serde::Deserialize;

use crate::fields::{self, Control};

const MAX_VALUE_LENGTH: usize = 256;
const MAX_REMEMBERED_MODELS: usize = 64;

#[derive(Deserialize)]
pub(super) struct Form {
    fields: BTreeMap<String, String>,
    /// The text of the file that the field `config` names. The server never opens that name.
    #[serde(default)]
    config: String,
}

/// A message for each bad field.
pub(super) type Errors = BTreeMap<String, String>;

/// Which of the hub's models a request may read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Access {
    /// It has the key, and so the use of the hub token and the caches.
    Owner,
    Public,
}

#[derive(Default)]
pub(super) struct Calculator {
    /// So that the hub is asked once for a model, and not at every keystroke.
    models: Mutex<HashMap<(Access, String), Model>>,
}

/// The flags of `batchfit estimate`.
pub trait CommandLine: clap::Parser {
    /// The model. `load` reads one that was given by name.
    fn model(&self, load: impl FnOnce(&str) -> Result<Model, ModelError>) -> Result<Model, ModelError>;

    /// The run and the device.
    fn estimator(&self) -> Estimator;
}

/// A field that was filled in.
#[derive(Clone, Copy)]
struct Entry<'a> {
    name: &'static str,
    control: Control,
    value: &'a str,
}

impl Calculator {
    pub(super) fn answer<Flags: CommandLine>(&self, form: &Form, access: Access) -> Result<Markup, Errors> {
        let entries = entries::<Flags>(&form.fields)?;
        let words = words(&entries);
        let args = parse::<Flags>(&words).map_err(|error| one(missing_field(&error), message(&error)))?;
        let model = args.model(|name| match entries[0].control {
            Control::File => Model::from_config(&ModelConfig::from_json(name, &form.config)?),
            _ => self.named(name, access),
        });
        let model = model.map_err(|error| match (&error, access) {
            (ModelError::Unreachable { .. }, Access::Public) => {
                one("model", format!("{error}. To use your own caches, open the link that `batchfit serve` printed"))
            }
            _ => one(field_of_model::<Flags>(&entries), error),
        })?;

        let estimator = args.estimator();
        let beside_its_field = |error: EstimateError| one(error.setting(), &error);
        let estimate = estimator.run(&model).map_err(beside_its_field)?;
        Ok(calculator::result(&estimate, &estimator.compare_cards(&model).map_err(beside_its_field)?, &words))
    }

    fn named(&self, name: &str, access: Access) -> Result<Model, ModelError> {
        let models = || self.models.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = (access, name.to_owned());
        if let Some(model) = models().get(&entry) {
            return Ok(model.clone());
        }
        let model = match access {
            Access::Owner => Model::from_name(name)?,
            Access::Public => Model::from_public_name(name)?,
        };
        let mut models = models();
        if models.len() >= MAX_REMEMBERED_MODELS {
            models.clear();
        }
        models.insert(entry, model.clone());
        Ok(model)
    }
}

/// The fields that count, with the model's first. Each is checked alone, so that every bad one gets its message.
fn entries<Flags: CommandLine>(given: &BTreeMap<String, String>) -> Result<Vec<Entry<'_>>, Errors> {
    if let Some(unknown) = given.keys().find(|name| fields::all().all(|field| field.name != *name)) {
        return Err(one(unknown, "there is no such field"));
    }
    let (mut entries, mut errors) = (Vec::new(), Errors::new());
    for field in fields::all().filter(|field| field.control != Control::Presets) {
        let Some(value) = given.get(field.name) else { continue };
        let entry = Entry { name: field.name, control: field.control, value: value.trim() };
        if let Some(problem) = entry.problem::<Flags>() {
            errors.insert(entry.name.to_owned(), problem);
        } else if !entry.value.is_empty() || entry.control == Control::Check {
            entries.push(entry);
        }
    }
    if errors.is_empty() { Ok(entries) } else { Err(errors) }
}

impl Entry<'_> {
    fn problem<Flags: CommandLine>(self) -> Option<String> {
        let problem = match (self.name, self.value) {
            ("model", "") => "type a hub id, such as Qwen/Qwen3-8B",
            ("config", "") => "choose a file",
            ("params", "") => "write a count such as 7B, 1.5B or 125M",
            (_, "") => return None,
            // These would go on to a terminal, in the command that the user copies.
            (_, value) if value.contains(char::is_control) => "remove the control characters",
            (_, value) if value.len() > MAX_VALUE_LENGTH => "this is too long",
            _ => {
                let error =
                    parse::<Flags>(&words(&[self])).err().filter(|error| error.kind() == ErrorKind::ValueValidation)?;
                return Some(message(&error));
            }
        };
        Some(problem.to_owned())
    }

    fn words(self) -> Vec<String> {
        let Self { name, control, value } = self;
        match (name, value.starts_with('-')) {
            ("model" | "config", true) => vec![format!("./{value}")],
            ("model" | "config", false) => vec![value.to_owned()],
            _ if control == Control::Check => vec![format!("--{name}")],
            (_, true) => vec![format!("--{name}={value}")],
            (_, false) => vec![format!("--{name}"), value.to_owned()],
        }
    }
}

fn words(entries: &[Entry]) -> Vec<String> {
    ["batchfit", "estimate"]
        .map(str::to_owned)
        .into_iter()
        .chain(entries.iter().flat_map(|entry| entry.words()))
        .collect()
}

fn parse<Flags: CommandLine>(words: &[String]) -> Result<Flags, clap::Error> {
    Flags::try_parse_from(&words[1..])
}

/// The cause alone: the usage that clap adds is for a terminal.
fn message(error: &clap::Error) -> String {
    let Some(cause) = error.source() else {
        let missing = error.kind() == ErrorKind::MissingRequiredArgument;
        return if missing { "this is needed too" } else { "give the model in one way only" }.to_owned();
    };
    if cause.is::<ParseFloatError>() { "write a number such as 1e-4".to_owned() } else { cause.to_string() }
}

/// clap names it as in its usage: `--base-batch <N>`, or `<MODEL>`.
fn missing_field(error: &clap::Error) -> String {
    let usage = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    usage.strip_prefix("--").and_then(|flag| flag.split(' ').next()).unwrap_or("model").to_owned()
}

/// Of a parameter count and its dimensions, the first with which there is no model.
fn field_of_model<Flags: CommandLine>(entries: &[Entry]) -> &'static str {
    let fails = |&count: &usize| {
        parse::<Flags>(&words(&entries[..count])).is_ok_and(|args| args.model(Model::from_public_name).is_err())
    };
    let count = if entries[0].name == "params" { (1..=entries.len()).find(fails) } else { None };
    entries[count.unwrap_or(1) - 1].name
}

fn one(field: impl Into<String>, message: impl ToString) -> Errors {
    Errors::from([(field.into(), message.to_string())])
}
