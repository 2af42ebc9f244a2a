//! From the form's fields to a result.
//!
//! The fields become a command line, which `batchfit estimate`'s own parser reads. So the figures, the defaults and the
//! messages are the command's, and the line that the page shows is the one that was run.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::num::ParseFloatError;
use std::sync::{Mutex, PoisonError};

use batchfit_estimate::tune::Freedom;
use batchfit_estimate::{Estimate, EstimateError, Estimator, Tuning};
use batchfit_model::{Model, ModelConfig, ModelError};
use batchfit_report::calculator;
use batchfit_run::Mode;
use clap::error::{ContextKind, ErrorKind};
use maud::Markup;
use serde::Deserialize;

use crate::fields::{self, Control};
use crate::models::{Access, Models};
use crate::{typed, wording};

const MAX_VALUE_LENGTH: usize = 256;
/// A parsed value takes a hundred times the memory of its shortest text. ImageNet-21k's labels are a third of this.
const MAX_CONFIG_VALUES: usize = 200_000;

#[derive(Deserialize)]
pub(super) struct Form {
    fields: BTreeMap<String, String>,
    /// The text of the file that the field `config` names. The server never opens that name.
    #[serde(default)]
    config: String,
}

/// A message for each bad field.
pub(super) type Errors = BTreeMap<String, String>;
/// What to know of a field that is good.
pub(super) type Notes = BTreeMap<&'static str, String>;

#[derive(Default)]
pub(super) struct Calculator {
    models: Models,
    /// One answer is worked out at a time, which bounds the memory. A wait for the hub holds up no other.
    turn: Mutex<()>,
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
    pub(super) fn answer<Flags: CommandLine>(&self, form: &Form, access: Access) -> Result<(Markup, Notes), Errors> {
        let (mut given, mut notes) = (form.fields.clone(), Notes::new());
        for name in fields::all().map(|field| field.name) {
            if let Some(value) = form.fields.get(name).and_then(|value| typed::understood(name, value.trim())) {
                notes.insert(name, format!("Taken as {value}."));
                given.insert(name.to_owned(), value);
            }
        }
        let entries = entries::<Flags>(&given)?;
        let words = words(&entries);
        let args = parse::<Flags>(&words).map_err(|error| one(missing_field(&error), message(&error)))?;
        let model = self.model(&args, &entries, &form.config, access)?;

        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let estimator = args.estimator();
        let beside_its_field = |error: EstimateError| one(error.setting(), &error);
        let estimate = estimator.run(&model).map_err(beside_its_field)?;
        let cards = estimator.compare_cards(&model).map_err(beside_its_field)?;
        notes.extend(note_on_a_cap(&entries, &estimate).map(|note| ("batch", note)));
        Ok((calculator::result(&estimate, tuning::<Flags>(&entries, &model).as_ref(), &cards, &words), notes))
    }

    fn model<Flags: CommandLine>(
        &self,
        args: &Flags,
        entries: &[Entry],
        config: &str,
        access: Access,
    ) -> Result<Model, Errors> {
        if config.matches([',', '[', '{']).count() > MAX_CONFIG_VALUES {
            return Err(one(
                "config",
                format!("this file has over {MAX_CONFIG_VALUES} values; choose a model's config.json"),
            ));
        }
        let model = args.model(|name| match entries[0].control {
            Control::File => Model::from_config(&ModelConfig::from_json(name, config)?),
            _ => self.models.named(name, access),
        });
        model.map_err(|error| match (&error, access) {
            (ModelError::Unreachable { .. }, Access::Public) => {
                one("model", format!("{error}. To use your own caches, open the link that `batchfit serve` printed"))
            }
            _ => one(field_of_model::<Flags>(entries), error),
        })
    }
}

/// `None` for what `tune` does not take, such as serving.
fn tuning<Flags: CommandLine>(entries: &[Entry], model: &Model) -> Option<Tuning> {
    let tune =
        |entries: &[Entry]| parse::<Flags>(&words(entries)).ok()?.estimator().tune(model, &Freedom::default()).ok();
    let tuning = tune(entries)?;
    if !tuning.options.is_empty() || tuning.run.mode() == Mode::Train {
        return Some(tuning);
    }
    // In inference a smaller batch gives the same results.
    let at_any_batch: Vec<_> = entries.iter().copied().filter(|entry| entry.name != "batch").collect();
    tune(&at_any_batch).filter(|tuning| !tuning.options.is_empty()).or(Some(tuning))
}

fn note_on_a_cap(entries: &[Entry], estimate: &Estimate) -> Option<String> {
    let given = |name| entries.iter().find(|entry| entry.name == name);
    let typed = given("effective-batch").and(given("batch"))?.value;
    // The flag has taken it for a whole number, so all else in it only groups its digits.
    let cap: u64 = typed.replace(|it: char| !it.is_ascii_digit(), "").parse().ok()?;
    let is_capped = estimate.accumulation?.steps > 1 && estimate.max_batch? > cap;
    is_capped.then(|| "This caps the micro-batch. Clear it for the largest that fits.".to_owned())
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
            errors.extend(one(entry.name, problem));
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
    Errors::from([(field.into(), wording::for_the_page(&message.to_string()))])
}
