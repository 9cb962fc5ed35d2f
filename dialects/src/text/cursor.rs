//! The tokens of the text form.

use std::fmt;

use serde::de::DeserializeOwned;

use crate::{Diagnostic, Result, problem};

/// Shows a name bare if it is an identifier, and otherwise as a JSON string.
pub struct Name<'a>(pub &'a str);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let starts_well = self.0.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        match starts_well && self.0.chars().all(is_word_char) {
            true => f.write_str(self.0),
            false => write!(f, "{}", serde_json::Value::from(self.0)),
        }
    }
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.')
}

/// A position in a text. White space before a token is skipped.
#[derive(Clone)]
pub struct Cursor<'t> {
    text: &'t str,
    rest: &'t str,
}

impl<'t> Cursor<'t> {
    pub fn new(text: &'t str) -> Cursor<'t> {
        Cursor { text, rest: text.trim_start_matches('\u{feff}').trim_start() }
    }

    fn advance(&mut self, length: usize) -> &'t str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        taken
    }

    pub fn error(&self, expected: &str) -> Diagnostic {
        let before = &self.text[..self.text.len() - self.rest.len()];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        problem!(Invalid, "line {line}, column {column}: expected {expected}")
    }

    pub fn sees(&self, token: &str) -> bool {
        self.rest.starts_with(token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.sees(token) && !self.advance(token.len()).is_empty()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.error(&format!("`{token}`"))) }
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.error("the end")) }
    }

    pub fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'t str {
        self.advance(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()))
    }

    pub fn word(&mut self) -> &'t str {
        self.take_while(is_word_char)
    }

    pub fn integer(&mut self) -> Option<i64> {
        let digits = self.rest.strip_prefix('-').unwrap_or(self.rest);
        let length =
            self.rest.len() - digits.trim_start_matches(|c: char| c.is_ascii_digit()).len();
        let value = self.rest[..length].parse().ok()?;
        self.advance(length);
        Some(value)
    }

    pub fn name(&mut self) -> Result<String> {
        match self.word() {
            "" => self.json("a name"),
            word => Ok(word.to_owned()),
        }
    }

    pub fn json<T: DeserializeOwned>(&mut self, expected: &str) -> Result<T> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value =
            values.next().and_then(|value| value.ok()).ok_or_else(|| self.error(expected))?;
        self.advance(values.byte_offset());
        Ok(value)
    }

    /// One item or more, with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items between two brackets.
    pub fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let items = if self.sees(close) { vec![] } else { self.separated(item)? };
        self.expect(close)?;
        Ok(items)
    }
}
