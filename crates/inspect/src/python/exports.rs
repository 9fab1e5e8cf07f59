//! The variables that a shell script exports, as far as its text tells without a shell.

/// A variable's name, and its value unless only a shell can tell that. The value may refer to other
/// variables.
pub type Export = (String, Option<String>);

pub fn of_script(script: &str) -> Vec<Export> {
    script
        .replace("\\\n", "")
        .lines()
        .flat_map(of_line)
        .collect()
}

fn of_line(line: &str) -> Vec<Export> {
    // shlex knows no operators, so they are made words. One inside quotes leaves a space in its
    // value, which is then not plain.
    let spaced = line
        .replace(';', " ; ")
        .replace('&', " & ")
        .replace('|', " | ");
    let (words, mut is_certain) = match shlex::split(&spaced) {
        Some(words) => (words, true),
        // A quote stays open until a later line.
        None => (
            spaced.split_whitespace().map(str::to_owned).collect(),
            false,
        ),
    };
    // The words no longer show which dollar signs were quoted.
    let may_quote_dollars = line.contains(['\'', '\\']);

    let mut exports = Vec::new();
    for command in words.split(|word| matches!(word.as_str(), ";" | "&" | "|")) {
        let Some(first) = command.first() else {
            continue;
        };
        // Any other command may decide whether the rest of the line runs.
        is_certain &= first == "export";
        for word in command.iter().skip_while(|word| *word != "export") {
            if let Some((name, value)) = word.split_once('=')
                && is_name(name)
            {
                let is_known =
                    is_certain && is_plain(value) && !(may_quote_dollars && value.contains('$'));
                exports.push((name.to_owned(), is_known.then(|| value.to_owned())));
            }
            // The words that follow may be the arguments of a command inside this one.
            is_certain &= !word.contains(['(', '`']);
        }
    }
    exports
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// It holds nothing but the characters of paths and lists, `$NAME` and `${NAME}`.
fn is_plain(value: &str) -> bool {
    let is_literal = |text: &str| {
        text.chars()
            .all(|character| character.is_alphanumeric() || "/._-:+,@=$".contains(character))
    };
    let mut pieces = value.split("${");
    pieces.next().is_some_and(is_literal)
        && pieces.all(|piece| {
            piece
                .split_once('}')
                .is_some_and(|(name, rest)| is_name(name) && is_literal(rest))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values_of_a(script: &str) -> Vec<Option<String>> {
        of_script(script)
            .into_iter()
            .filter(|(name, _)| name == "A")
            .map(|(_, value)| value)
            .collect()
    }

    #[test]
    fn a_value_ends_where_the_shell_ends_it() {
        for script in [
            "export A=$B/lib:${A}",
            "  export A=\"$B/lib:${A}\" TOKEN=secret",
            "export TOKEN='a secret'\nexport A=$B/lib:${A};export TOKEN=secret\r\n",
            "export TOKEN=secret A=$B/lib:${A}&&log-in secret",
            "export TOKEN=secret && export A=$B/lib:${A} # a secret",
            "export TOKEN=secret \\\n  A=$B/lib:\\\n${A}\n# export A=secret",
        ] {
            assert_eq!(
                values_of_a(script),
                [Some("$B/lib:${A}".to_owned())],
                "{script}"
            );
        }
    }

    #[test]
    fn what_only_a_shell_can_tell_has_no_value() {
        for script in [
            "export A=$(fetch --token secret)/lib",
            "export A=\"`fetch secret`\"",
            "export A=${B:-secret}",
            "export A='$B'",
            "export A=\"/lib;secret\"",
            "export A=\"/lib\nsecret\"",
            "export B=$(fetch A=secret -v)",
            "[ -d /lib ] && export A=/lib",
        ] {
            assert_eq!(values_of_a(script), [None], "{script}");
        }
    }
}
