//! The dict form: a JSON object of named inputs.
//!
//! The object is walked here, and only its strings are left to `serde_json`, because a map would lose repeated keys
//! and the place of each value.

use std::collections::HashSet;

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::error::{SpecError, quoted, suggest};
use crate::expr::Span;
use crate::grammar::{Piece, is_space};
use crate::spec::{Rule, Tensor};

pub(crate) const RULES_KEY: &str = "#constraints";
const HELP: &str = r##"write JSON, with double quotes: {"x": "(b, 64), float", "#constraints": "b=-1"}"##;

pub(crate) fn parse(text: &str) -> Result<(Vec<Tensor>, Vec<Rule>), SpecError> {
    let mut json = Cursor { text, at: 0 };
    let (mut tensors, mut rules, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
    json.expect('{', "`{`")?;
    while !json.eat('}') {
        let (key, key_place) = json.string("a name in double quotes")?;
        check_key(&key, keys.insert(key.clone())).map_err(|error| error.at(&key_place))?;
        json.expect(':', "`:`")?;
        let (value, place) = json.string_or_array()?;
        let piece = Piece { text: &value, place };
        if key == RULES_KEY {
            rules = piece.rules()?;
        } else {
            tensors.push(Tensor { name: Some(key), ..piece.entry()? });
        }
        if !json.eat(',') {
            json.expect('}', "`,` or `}`")?;
            break;
        }
    }
    match json.peek() {
        None => Ok((tensors, rules)),
        Some(_) => Err(json.expected("nothing after the closing `}`")),
    }
}

fn check_key(key: &str, is_new: bool) -> Result<(), SpecError> {
    if !is_new {
        Err(SpecError::new(format!("{} appears twice", quoted(key)), "remove or rename one of them"))
    } else if key != RULES_KEY && (key.starts_with('#') || key == &RULES_KEY[1..]) {
        let help = suggest(key, [RULES_KEY], "name an input of the model");
        Err(SpecError::new(format!("{} is not a known key", quoted(key)), help))
    } else if key.trim().is_empty() || key.contains(char::is_control) {
        Err(SpecError::new(format!("{} cannot name an input", quoted(key)), "use the name of the model's argument"))
    } else {
        Ok(())
    }
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl Cursor<'_> {
    fn peek(&mut self) -> Option<char> {
        let rest = self.text[self.at..].trim_start_matches(is_space);
        self.at = self.text.len() - rest.len();
        rest.chars().next()
    }

    fn eat(&mut self, token: char) -> bool {
        let matched = self.peek() == Some(token);
        if matched {
            self.at += token.len_utf8();
        }
        matched
    }

    fn expect(&mut self, token: char, what: &str) -> Result<(), SpecError> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(what)) }
    }

    fn expected(&mut self, what: &str) -> SpecError {
        let length = self.peek().map_or(0, char::len_utf8);
        SpecError::new(format!("expected {what}"), HELP).at(&(self.at..self.at + length))
    }

    /// A string, and the place of what is between its quotes.
    fn string(&mut self, what: &str) -> Result<(String, Span), SpecError> {
        if self.peek() != Some('"') {
            return Err(self.expected(what));
        }
        let (string, place) = self.value("a closed string, on one line and with valid escapes")?;
        Ok((string, place.start + 1..place.end - 1))
    }

    /// An array such as `[-1, 3]` is already a shape as it stands.
    fn string_or_array(&mut self) -> Result<(String, Span), SpecError> {
        if self.peek() != Some('[') {
            return self.string("text in double quotes");
        }
        let (IgnoredAny, place) = self.value("an array of numbers")?;
        Ok((self.text[place.clone()].to_owned(), place))
    }

    fn value<T: DeserializeOwned>(&mut self, what: &str) -> Result<(T, Span), SpecError> {
        let start = self.at;
        let mut values = serde_json::Deserializer::from_str(&self.text[start..]).into_iter();
        let value = values.next().and_then(Result::ok).ok_or_else(|| self.expected(what))?;
        self.at += values.byte_offset();
        Ok((value, start..self.at))
    }
}
