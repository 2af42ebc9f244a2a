//! A conversation, as chat templates take it.

use serde_json::{Map, Value, json};

/// The keys beside a conversation that are given to its template, as TRL's data sets have them.
pub(crate) const TOOLS: &str = "tools";
pub(crate) const TEMPLATE_VARIABLES: &str = "chat_template_kwargs";

#[derive(Clone)]
#[cfg_attr(not(feature = "tokenizer"), expect(dead_code, reason = "only a template reads it"))]
pub(crate) struct Chat {
    pub turns: Vec<Value>,
    /// Whether the template is to begin the assistant's turn, as it does after a prompt.
    pub awaits_reply: bool,
    /// What else the template is given.
    pub variables: Map<String, Value>,
}

impl Chat {
    /// Whether a list's `first` item is a turn.
    pub(crate) fn starts_with(first: &Value) -> bool {
        unquoted(first).is_object()
    }

    /// `example` is the row that holds the `turns`.
    pub(crate) fn new(turns: &[Value], is_prompt: bool, example: &Map<String, Value>) -> Result<Self, String> {
        let turns: Vec<_> = turns.iter().map(turn).collect::<Result<_, _>>()?;
        let field = |name| example.get(name).map(|value| without_nulls(unquoted(value)));
        let mut variables = field(TEMPLATE_VARIABLES).and_then(|it| it.as_object().cloned()).unwrap_or_default();
        if let Some(Value::Array(tools)) = field(TOOLS) {
            variables.insert(TOOLS.into(), tools.iter().map(unquoted).collect());
        }
        let awaits_reply = is_prompt && turns.last().is_some_and(|last| last["role"] != "assistant");
        Ok(Self { turns, awaits_reply, variables })
    }

    /// This conversation as it goes on from `start`, which it may repeat.
    pub(crate) fn after(mut self, start: &Self) -> Self {
        if !self.turns.starts_with(&start.turns) {
            self.turns.splice(..0, start.turns.iter().cloned());
        }
        self
    }

    pub(crate) fn after_system(mut self, parts: &[String]) -> Self {
        if !parts.is_empty() {
            self.turns.insert(0, json!({ "role": "system", "content": parts.join("\n") }));
        }
        self
    }
}

fn turn(written: &Value) -> Result<Value, String> {
    let mut turn = without_nulls(unquoted(written));
    // ShareGPT's names, which trainers translate in this way.
    if let (None, Some(speaker), Some(content)) = (turn.get("role"), turn["from"].as_str(), turn.get("value")) {
        let role = match speaker {
            "human" => "user",
            "gpt" => "assistant",
            other => other,
        };
        turn = json!({ "role": role, "content": content });
    }
    if !turn["role"].is_string() || (turn["content"].is_null() && turn["tool_calls"].is_null()) {
        return Err("a message lacks the `role` or the `content` that a chat template reads; fill it in".into());
    }
    let mut kinds = turn["content"].as_array().into_iter().flatten().filter_map(|part| part["type"].as_str());
    if kinds.any(|kind| kind != "text") {
        return Err(
            "a message holds more than text, and only the model's processor knows how many tokens that takes; \
                    give the lengths of its `input_ids`"
                .into(),
        );
    }
    Ok(turn)
}

/// A column has one type, so `datasets` stores values whose fields differ as JSON in a string.
fn unquoted(value: &Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}

/// For the same reason it gives each object the fields of all, which a template would take for present.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(name, it)| (name, without_nulls(it)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}
