//! Text that came from a user, made safe to show.
#![forbid(unsafe_code)]

/// `text` on one line, with nothing that a terminal or a log reader would act on, in at most
/// `limit` bytes. Applying it twice changes nothing more.
pub fn printable(text: &str, limit: usize) -> String {
    const CUT: &str = "...";
    let mut safe = String::new();
    for character in text.chars() {
        let reorders_or_breaks = matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders_or_breaks {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
        if safe.len() > limit {
            let end =
                (0..=limit.saturating_sub(CUT.len())).rfind(|end| safe.is_char_boundary(*end));
            safe.truncate(end.unwrap_or(0));
            return safe + CUT;
        }
    }
    safe
}

/// The one of `valid` that `given` is most likely a misspelling of.
pub fn nearest<'a>(given: &str, valid: &[&'a str]) -> Option<&'a str> {
    let likeness = |name: &str| strsim::jaro(&given.to_lowercase(), &name.to_lowercase());
    valid
        .iter()
        .copied()
        .filter(|name| likeness(name) > 0.75)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// The error for a word that is not among `valid`.
pub fn not_one_of(what: &str, given: &str, valid: &[&str]) -> String {
    let given = printable(given, 80);
    let guess =
        nearest(&given, valid).map_or(".".to_owned(), |name| format!("; did you mean `{name}`?"));
    format!(
        "`{given}` is not a valid {what}{guess} Valid: {}",
        valid.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text() {
        let safe = printable("a\n\u{1b}[2J\u{202e}é", 100);
        assert_eq!(safe, r"a\n\u{1b}[2J\u{202e}é");
        assert_eq!(printable(&safe, 100), safe);
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(printable("ééééé", 8), "éé...");
        assert_eq!(printable("éééé", 8), "éééé");
    }
}
