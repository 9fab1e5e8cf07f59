//! One thing that the checks may know, or know that they do not.

use serde::{Deserialize, Serialize};

/// Saved as its value, as `null`, or as `{"unknown_because": "…"}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Fact<T> {
    /// No check needed it, or there was nothing to ask about.
    #[default]
    NotAsked,
    /// It was needed and could not be established, so the verdict cannot be `ok`.
    Unknown {
        unknown_because: String,
    },
    Known(T),
}

impl<T> Fact<T> {
    pub fn unknown(cause: impl Into<String>) -> Self {
        Self::Unknown {
            unknown_because: cause.into(),
        }
    }

    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            _ => None,
        }
    }

    pub fn known_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Known(value) => Some(value),
            _ => None,
        }
    }

    pub fn why_unknown(&self) -> Option<&str> {
        match self {
            Self::Unknown { unknown_because } => Some(unknown_because),
            _ => None,
        }
    }

    /// For a fact that only a report shows, so that failing to get it clouds no verdict.
    pub fn if_obtained(self) -> Self {
        match self {
            Self::Known(value) => Self::Known(value),
            _ => Self::NotAsked,
        }
    }
}

impl<T> From<Result<T, String>> for Fact<T> {
    fn from(result: Result<T, String>) -> Self {
        result.map_or_else(Self::unknown, Self::Known)
    }
}

impl<T> From<Option<T>> for Fact<T> {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::NotAsked, Self::Known)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::setup::Setup;

    #[test]
    fn each_state_is_read_back_as_itself_although_every_field_has_a_default() {
        let read = |text| serde_json::from_str::<Fact<Setup>>(text).unwrap();
        assert!(matches!(read("null"), Fact::NotAsked));
        assert!(read(r#"{"confined": true}"#).known().unwrap().confined);
        let saved = serde_json::to_string(&Fact::<Setup>::unknown("it hung")).unwrap();
        assert_eq!(read(&saved).why_unknown(), Some("it hung"));
    }
}
