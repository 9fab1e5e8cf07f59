//! Text from a job's output. It may be shown to the job's user, and must never be recorded.
//!
//! The type has no `Display`. Its only way into a finding is [`Finding::quoting`], whose lines are
//! left out of every record.

use serde::Deserialize;
use wire::text::printable;

use crate::model::finding::Finding;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Quote(String);

const AROUND_WORDS: [char; 9] = [' ', '\t', '\'', '"', '`', ':', ',', '(', ')'];

impl Quote {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// For finding the file that it names.
    pub fn for_lookup(&self) -> &str {
        &self.0
    }

    pub fn contains(&self, text: &str) -> bool {
        self.0.contains(text)
    }

    pub fn is_any_of(&self, words: &[&str]) -> bool {
        words.contains(&self.0.as_str())
    }

    pub fn word_after(&self, text: &str) -> Option<Self> {
        let (_, rest) = self.0.split_once(text)?;
        let mut words = rest.split(AROUND_WORDS);
        words.find(|word| !word.is_empty()).map(Self::new)
    }

    pub fn word_before(&self, text: &str) -> Option<Self> {
        let (start, _) = self.0.split_once(text)?;
        let mut words = start.rsplit(AROUND_WORDS);
        words.find(|word| !word.is_empty()).map(Self::new)
    }

    pub fn number_after(&self, text: &str) -> Option<u32> {
        self.word_after(text)?.0.parse().ok()
    }
}

impl Finding {
    /// Adds a line of evidence for the user alone. Each `{}` in `template` takes a quote.
    pub fn quoting(mut self, template: &str, quotes: &[&Quote]) -> Self {
        let mut quotes = quotes.iter();
        let mut line = String::new();
        for piece in template.split("{}") {
            line += piece;
            line.extend(quotes.next().map(|quote| printable(&quote.0, 300)));
        }
        self.private_evidence.push(line);
        self
    }
}
