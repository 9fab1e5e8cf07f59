//! The modules that Python source is sure to import: those named at its top level, outside any
//! block.

/// One statement of a source file.
pub struct Statement<'a> {
    /// Without comments and the contents of strings.
    pub code: &'a str,
    /// The whole line that it is on, as written.
    pub line: &'a str,
}

impl Statement<'_> {
    /// It may change what a later import finds. What is appended to the path hides nothing.
    fn steers_imports(&self) -> bool {
        const SIGNS: [&str; 5] = [
            "sys.path",
            "from sys import path",
            "sys.modules[",
            "sys.meta_path",
            "execv",
        ];
        let code = self
            .code
            .replace("sys.path.append", "")
            .replace("sys.path.extend", "");
        SIGNS.iter().any(|sign| code.contains(sign))
    }
}

/// Dotted names in order. `from a import b` gives `a.b`, whether or not that is a module.
/// The list ends where the source starts to steer what an import finds, or at a statement that
/// `ends_it` accepts.
pub fn certain(source: &str, ends_it: impl Fn(&Statement) -> bool) -> Vec<String> {
    let mut names = Vec::new();
    for line in logical_lines(source) {
        for statement in line.text.split(';') {
            let whole = Statement {
                code: statement,
                line: line.original,
            };
            if whole.steers_imports() || ends_it(&whole) {
                return names;
            }
            let mut words = statement
                .split([' ', '\t', '(', ')'])
                .filter(|word| !word.is_empty());
            let package = match words.next() {
                _ if line.original.starts_with([' ', '\t']) => continue,
                Some("import") => String::new(),
                Some("from") => match (words.next(), words.next()) {
                    (Some(package), Some("import")) if !package.starts_with('.') => {
                        format!("{package}.")
                    }
                    _ => continue,
                },
                // What follows on the line may be the body of an `if`.
                _ if statement.contains(':') => break,
                _ => continue,
            };
            let list = words.collect::<Vec<_>>().join(" ");
            let items = list
                .split(',')
                .filter_map(|item| item.split_whitespace().next());
            names.extend(items.map(|item| format!("{package}{item}")));
        }
    }
    names
}

struct Line<'a> {
    /// Without comments, the contents of strings, and line breaks.
    text: String,
    original: &'a str,
}

fn logical_lines(source: &str) -> impl Iterator<Item = Line<'_>> {
    let mut rest = source;
    std::iter::from_fn(move || {
        let start = Some(rest).filter(|rest| !rest.is_empty())?;
        let (mut text, mut depth) = (String::new(), 0_u32);
        while let Some(character) = rest.chars().next() {
            let here = rest;
            rest = &rest[character.len_utf8()..];
            match character {
                '\n' if depth == 0 => break,
                '#' => rest = &rest[rest.find('\n').unwrap_or(rest.len())..],
                '"' | '\'' => rest = past_string(here),
                '\\' => {
                    rest = rest
                        .trim_start_matches('\r')
                        .strip_prefix('\n')
                        .unwrap_or(rest)
                }
                '\n' | '\r' => text.push(' '),
                _ => {
                    depth += u32::from(matches!(character, '(' | '[' | '{'));
                    depth = depth.saturating_sub(u32::from(matches!(character, ')' | ']' | '}')));
                    text.push(character);
                }
            }
        }
        Some(Line {
            text,
            original: &start[..start.len() - rest.len()],
        })
    })
}

/// `text` starts with a quote.
fn past_string(text: &str) -> &str {
    let bytes = text.as_bytes();
    let quote = &bytes[..if bytes.starts_with(&[bytes[0]; 3]) {
        3
    } else {
        1
    }];
    let mut at = quote.len();
    while at < bytes.len() {
        if bytes[at..].starts_with(quote) {
            return &text[at + quote.len()..];
        }
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    ""
}

#[cfg(test)]
mod tests {
    fn certain(source: &str) -> Vec<String> {
        super::certain(source, |statement| statement.code.contains("initialize"))
    }

    #[test]
    fn every_form_of_import_is_read() {
        let source = "import a.b as c, d # import no\r\nfrom e import (f as g,\r\n  h,)\r\nx = \
                      '\\''; import i\nfrom j \\\r\n import k";
        assert_eq!(certain(source), ["a.b", "d", "e.f", "e.h", "i", "j.k"]);
    }

    #[test]
    fn what_may_not_run_is_left_out() {
        for source in [
            "try:\n    import a\nexcept ImportError: pass",
            "if x: pass; import a",
            "def f():\n\timport a",
            "'''\nimport a\n'''",
            "# import a",
            "from . import a",
            "mpi4py.rc.initialize = False\nimport a",
            "mpi4py.rc(initialize=False)\nimport a",
            "if x:\n  sys.path.insert(0, 'b')\nimport a",
            "\"unfinished \\é\nimport a",
        ] {
            assert_eq!(certain(source), [""; 0], "{source}");
        }
        assert_eq!(
            certain("os.environ['OMP_NUM_THREADS'] = '1'\nimport a"),
            ["a"]
        );
    }
}
