//! A Python package's command that starts as a shell script. pip writes one where the interpreter's
//! path is too long for a shebang, as it is while conda builds a package, and uv in a venv that can
//! be moved.

use std::path::{Path, PathBuf};

use crate::{python, view::View};

pub const LONGEST_HEAD: usize = 1024;
const OPENING: &[u8] = b"#!/bin/sh\n'''exec' ";
const OWN_FOLDER: &str = r#""$(dirname -- "$(realpath -- "$0")")"/"#;

/// The interpreter that `file`, which starts with `head`, hands itself to.
pub fn python_of(view: &View, file: &Path, head: &[u8]) -> Option<PathBuf> {
    let line = String::from_utf8_lossy(head.strip_prefix(OPENING)?);
    let (word, _) = line.lines().next()?.split_once(r#" "$0" "$@""#)?;
    let (folder, word) = match word.strip_prefix(OWN_FOLDER) {
        Some(name) => (view.real(file).ok()?.parent()?.to_owned(), name),
        None => (PathBuf::new(), word),
    };
    let [name] = <[String; 1]>::try_from(shlex::split(word)?).ok()?;
    Some(folder.join(&name))
        .filter(|it| it.is_absolute() && !name.contains('$') && python::is_python(it))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Workshop;

    #[test]
    fn the_python_is_found_as_pip_conda_and_uv_spell_it() {
        let shop = Workshop::new();
        let file = shop.write("tool", "");
        let python = |word: &str| {
            let head = format!("#!/bin/sh\n'''exec' {word} \"$0\" \"$@\"\n' '''\n");
            python_of(&View::default(), &file, head.as_bytes())
        };
        assert_eq!(python("/env/bin/python"), Some("/env/bin/python".into()));
        assert_eq!(
            python("\"/my env/bin/python3.12\""),
            Some("/my env/bin/python3.12".into())
        );
        assert_eq!(
            python(&format!("{OWN_FOLDER}'python'")),
            Some(shop.path("python"))
        );
        for other in ["\"$HOME/bin/python\"", "/usr/bin/perl", "env python"] {
            assert_eq!(python(other), None, "{other}");
        }
    }
}
