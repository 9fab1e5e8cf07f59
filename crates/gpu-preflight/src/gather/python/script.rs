//! What Python was told to run, and which frameworks that names.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::Python;
use crate::{gather::root::Root, model::software::Kind};

/// A script that holds one of these may arrange its own libraries or devices, so only its process can tell.
const OWN_ARRANGEMENTS: [&str; 5] = ["CDLL(", "LoadLibrary(", "os.exec", "JAX_PLATFORM", "jax_platform"];

#[derive(Debug, Default, PartialEq)]
pub enum Source {
    #[default]
    Terminal,
    Script(PathBuf),
    Module(String),
    Text(String),
}

#[derive(Debug, Default)]
pub struct Invocation {
    pub source: Source,
    pub ignores_variables: bool,
    pub no_user_site: bool,
    pub no_site: bool,
    safe_path: bool,
}

impl Invocation {
    pub fn parse(arguments: &[OsString]) -> Self {
        let mut how = Self::default();
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let Some(letters) = text.strip_prefix('-') else {
                return Self { source: Source::Script(word.into()), ..how };
            };
            if letters.is_empty() {
                break;
            }
            for (at, letter) in letters.char_indices().take_while(|_| !letters.starts_with('-')) {
                how.ignores_variables |= matches!(letter, 'E' | 'I');
                how.no_user_site |= matches!(letter, 's' | 'I');
                how.safe_path |= matches!(letter, 'P' | 'I');
                how.no_site |= letter == 'S';
                if matches!(letter, 'c' | 'm' | 'W' | 'X') {
                    let value = match &letters[at + 1..] {
                        "" => words.next().map(|word| word.to_string_lossy().into_owned()).unwrap_or_default(),
                        joined => joined.to_owned(),
                    };
                    match letter {
                        'c' => return Self { source: Source::Text(value), ..how },
                        'm' => return Self { source: Source::Module(value), ..how },
                        _ => break,
                    }
                }
            }
        }
        how
    }

    /// What Python puts before the rest of its path.
    pub fn first_folder(&self) -> Option<PathBuf> {
        match &self.source {
            _ if self.safe_path => None,
            Source::Script(script) => script.parent().map(Path::to_owned),
            _ => Some(PathBuf::new()),
        }
    }

    /// It runs whatever a person will type.
    pub fn is_interactive(&self) -> bool {
        self.source == Source::Terminal || self.is_kernel()
    }

    pub fn is_kernel(&self) -> bool {
        matches!(&self.source, Source::Module(name) if name == "ipykernel" || name == "ipykernel_launcher")
    }

    /// The frameworks that it is sure to import. A module is looked for only if `python` is given.
    pub fn named(&self, root: &Root, python: Option<&Python>) -> Vec<Kind> {
        let read = |path: &Path| root.text(path).ok().flatten();
        let text = match &self.source {
            Source::Terminal => None,
            Source::Text(text) => Some(text.clone()),
            Source::Script(path) => read(path),
            Source::Module(name) if framework(name).is_some() => return framework(name).into_iter().collect(),
            Source::Module(name) => python.iter().flat_map(|python| &python.folders).find_map(|folder| {
                let path = folder.path.join(name.replace('.', "/"));
                read(&path.join("__main__.py")).or_else(|| read(&path.with_extension("py")))
            }),
        };
        text.filter(|text| !arranges_its_own(text)).as_deref().map(imports).unwrap_or_default()
    }
}

fn arranges_its_own(text: &str) -> bool {
    let hides_gpus = |line: &str| {
        let value = line.split_once("CUDA_VISIBLE_DEVICES").and_then(|(_, rest)| rest.split_once(['=', ',']));
        value.is_some_and(|(_, value)| ["\"\"", "''", "-1"].iter().any(|none| value.contains(none)))
    };
    OWN_ARRANGEMENTS.iter().any(|sign| text.contains(sign)) || text.lines().any(hides_gpus)
}

fn framework(module: &str) -> Option<Kind> {
    let package = module.trim().split(['.', ' ']).next()?;
    Kind::FRAMEWORKS.into_iter().find(|kind| kind.name() == package)
}

/// An indented import may never run, and one in a long string is no import.
fn imports(text: &str) -> Vec<Kind> {
    let mut kinds = Vec::new();
    let mut open_quote: Option<&str> = None;
    for line in text.lines() {
        let is_code = open_quote.is_none() && line.starts_with(|first: char| first.is_ascii_alphabetic());
        for quote in ["\"\"\"", "'''"].into_iter().filter(|quote| line.matches(quote).count() % 2 == 1) {
            open_quote = open_quote.map_or(Some(quote), |open| (open != quote).then_some(open));
        }
        let statements = line.split('#').next().filter(|_| is_code).into_iter().flat_map(|code| code.split(';'));
        for statement in statements.take_while(|statement| !statement.contains([':', '"', '\''])) {
            match statement.trim().split_once(' ') {
                Some(("import", modules)) => kinds.extend(modules.split(',').filter_map(framework)),
                Some(("from", rest)) => kinds.extend(framework(rest)),
                _ => {}
            }
        }
    }
    kinds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_import_that_is_sure_to_run_names_a_framework() {
        let named = |words: &[&str]| {
            Invocation::parse(&words.iter().map(OsString::from).collect::<Vec<_>>()).named(&Root::default(), None)
        };
        assert_eq!(named(&["-u", "-X", "dev", "-m", "torch.distributed.run"]), [Kind::Torch]);
        assert_eq!(named(&["-uc", "import os, jax.numpy as jnp; from cupy import x"]), [Kind::Jax, Kind::Cupy]);
        assert_eq!(named(&["-c", "'''a\n'''\r\nimport tensorflow as tf # it's\r\n"]), [Kind::Tensorflow]);
        for text in [
            "import torchvision, mytorch",
            "try:\n    import torch",
            "if a: b; import torch",
            "# import torch",
            "\"\"\"\nimport torch\n\"\"\"",
            "os.environ['CUDA_VISIBLE_DEVICES'] = '-1'\nimport torch",
            "ctypes.CDLL(mine)\nimport torch",
        ] {
            assert_eq!(named(&["-c", text]), [], "{text}");
        }
    }
}
