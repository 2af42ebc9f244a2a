//! A tokenizer's chat template, in the Jinja that transformers sets up for it.

use std::fmt::Write as _;
use std::io;

use batchfit_model::file_beside_tokenizer;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter};
use serde_json::{Map, Serializer, Value};

use crate::chat::{Chat, TOOLS};
use crate::text::LONGEST_LINE;

const DEFAULT: &str = "default";
/// The name of the template that some tokenizers keep for conversations with tools.
const WITH_TOOLS: &str = "tool_use";
/// Ends a template that never would. Real ones take some hundred instructions a message.
const MOST_INSTRUCTIONS: u64 = 20_000_000;

pub(crate) struct Template {
    environment: Environment<'static>,
    /// Such as `bos_token`.
    special_tokens: Map<String, Value>,
}

impl Template {
    /// That of the tokenizer at `source`.
    pub(crate) fn load(source: &str) -> Result<Self, String> {
        let json = |name: &str| -> Result<Value, String> {
            let text = file_beside_tokenizer(source, name).map_err(|error| error.to_string())?;
            let parsed = text.map(|text| serde_json::from_str(&text)).transpose();
            parsed
                .map(Option::unwrap_or_default)
                .map_err(|error| format!("{name} is not JSON ({error}); fetch it again"))
        };
        let config = json("tokenizer_config.json")?;
        let templates = match (file_beside_tokenizer(source, "chat_template.jinja"), &config["chat_template"]) {
            (Ok(Some(text)), _) => vec![(DEFAULT.to_owned(), text)],
            (_, Value::String(text)) => vec![(DEFAULT.to_owned(), text.clone())],
            (_, Value::Array(named)) => named.iter().filter_map(name_and_text).collect(),
            (Err(error), _) => return Err(error.to_string()),
            (Ok(None), _) => {
                return Err(format!(
                    "{source} has no chat template; give the tokenizer of the model as it is tuned to chat"
                ));
            }
        };
        let mut environment = environment().map_err(failure)?;
        for (name, text) in templates {
            environment.add_template_owned(name, without_generation_tags(&text)).map_err(failure)?;
        }
        let mut special_tokens = special_tokens_in(&config);
        if special_tokens.is_empty() {
            special_tokens = special_tokens_in(&json("special_tokens_map.json")?);
        }
        Ok(Self { environment, special_tokens })
    }

    pub(crate) fn render(&self, chat: &Chat) -> Result<String, String> {
        let mut variables = self.special_tokens.clone();
        variables.extend([TOOLS, "documents"].map(|name| (name.to_owned(), Value::Null)));
        variables.extend(chat.variables.clone());
        variables.insert("messages".into(), chat.turns.clone().into());
        variables.insert("add_generation_prompt".into(), chat.awaits_reply.into());
        let for_tools = self.environment.get_template(WITH_TOOLS).ok().filter(|_| chat.variables.contains_key(TOOLS));
        let template = for_tools.map_or_else(|| self.environment.get_template(DEFAULT), Ok).map_err(failure)?;
        let text = template.render(Serde(&variables)).map_err(failure)?;
        if text.len() > LONGEST_LINE {
            return Err(format!("the chat template makes more than {} MiB of it; shorten it", LONGEST_LINE >> 20));
        }
        Ok(text)
    }
}

fn failure(error: Error) -> String {
    format!(
        "the chat template failed ({error}); correct the messages, or apply the template yourself and give the text"
    )
}

fn name_and_text(entry: &Value) -> Option<(String, String)> {
    Some((entry["name"].as_str()?.to_owned(), entry["template"].as_str()?.to_owned()))
}

/// Each is a text, or an object that has it as its `content`.
fn special_tokens_in(config: &Value) -> Map<String, Value> {
    let tokens = config.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token"));
    let texts = tokens.map(|(name, token)| (name.clone(), token.get("content").unwrap_or(token).clone()));
    texts.filter(|(_, text)| text.is_string()).collect()
}

/// transformers' own tags mark the assistant's text, and write nothing.
fn without_generation_tags(template: &str) -> String {
    let with_plain_tags = |piece: &str| {
        let (tag, rest) = piece.split_at(piece.find("%}")?);
        match tag.trim_matches(['-', '+']).trim() {
            "generation" => Some(tag.replace("generation", "if true") + rest),
            "endgeneration" => Some(tag.replace("endgeneration", "endif") + rest),
            _ => None,
        }
    };
    let pieces = template.split("{%").map(|piece| with_plain_tags(piece).unwrap_or_else(|| piece.to_owned()));
    pieces.collect::<Vec<_>>().join("{%")
}

fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MOST_INSTRUCTIONS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", to_json);
    // In Python `None` is not, and templates ask that of `tools`.
    environment.add_test("iterable", |value: &minijinja::Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_function("raise_exception", |message: String| Err::<String, _>(invalid(message)));
    environment.add_function("strftime_now", |format: String| {
        let mut now = String::new();
        write!(now, "{}", chrono::Utc::now().format(&format)).map(|()| now).map_err(invalid)
    });
    Ok(environment)
}

fn invalid(problem: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.to_string())
}

/// As Python's `json.dumps` writes it, because its spaces are tokens too.
fn to_json(value: minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let separators = options.get::<Option<Vec<String>>>("separators")?.unwrap_or_default();
    let written = match options.get::<Option<u8>>("indent")? {
        Some(width) => {
            let indent = vec![b' '; width.into()];
            value.serialize(&mut Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(&indent)))
        }
        None => {
            let [items, keys] = separators.try_into().unwrap_or([", ", ": "].map(str::to_owned));
            value.serialize(&mut Serializer::with_formatter(&mut bytes, Separators { items, keys }))
        }
    };
    written.map_err(invalid)?;
    let text = String::from_utf8_lossy(&bytes);
    if options.get::<Option<bool>>("ensure_ascii")? != Some(true) {
        return Ok(text.into_owned());
    }
    let escaped = |unit: u16| if unit < 0x80 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    Ok(text.encode_utf16().map(escaped).collect())
}

struct Separators {
    items: String,
    keys: String,
}

impl Formatter for Separators {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        if is_first { Ok(()) } else { writer.write_all(self.items.as_bytes()) }
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        self.begin_array_value(writer, is_first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(self.keys.as_bytes())
    }
}
