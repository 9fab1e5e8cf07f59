//! The frameworks that a Python command is sure to import.

use preflight_core::model::{mask, software::Kind};

use super::{
    Python, imports,
    invocation::{Invocation, Source},
};
use crate::view::View;

/// A script that holds one of these may arrange its own libraries or devices, so only its process
/// can tell.
const OWN_ARRANGEMENTS: [&str; 5] = [
    "CDLL(",
    "LoadLibrary(",
    "os.exec",
    "JAX_PLATFORM",
    "jax_platform",
];

/// A module is looked for only if `python` is given.
pub fn frameworks_named(how: &Invocation, view: &View, python: Option<&Python>) -> Vec<Kind> {
    let text = match (&how.source, python) {
        (Source::Text(text), _) => text.clone(),
        (Source::Script(path), _) => view.text_or_empty(path),
        (Source::Module(name), _) if framework(name).is_some() => {
            return Vec::from_iter(framework(name));
        }
        (Source::Module(name), Some(python)) => match python.main_of(name) {
            Some(file) => view.text_or_empty(&file),
            None => return Vec::new(),
        },
        _ => return Vec::new(),
    };
    if arranges_its_own(&text) {
        return Vec::new();
    }
    imports::certain(&text, |_| false)
        .iter()
        .filter_map(|name| framework(name))
        .collect()
}

fn arranges_its_own(text: &str) -> bool {
    let hides_gpus = |line: &str| {
        let value = line
            .split_once("CUDA_VISIBLE_DEVICES")
            .and_then(|(_, rest)| rest.split_once(['=', ',']));
        value.is_some_and(|(_, value)| ["\"\"", "''", "-1"].iter().any(|none| value.contains(none)))
    };
    OWN_ARRANGEMENTS.iter().any(|sign| text.contains(sign)) || text.lines().any(hides_gpus)
}

/// The value that the script's top level gives the mask, if that is its only mention of it.
pub fn own_mask(text: &str) -> Option<String> {
    let mut lines = text
        .lines()
        .filter(|line| line.contains(mask::VARIABLE) && !line.starts_with('#'));
    let line = lines.next().filter(|_| lines.next().is_none())?;
    let statement = line
        .split(';')
        .find(|statement| statement.contains(mask::VARIABLE))?;
    let code: String = statement
        .split('#')
        .next()?
        .replace('\'', "\"")
        .split_whitespace()
        .collect();
    let value = code
        .strip_prefix(&format!("os.environ[\"{}\"]=\"", mask::VARIABLE))?
        .strip_suffix('"')?;
    (!line.starts_with([' ', '\t']) && !value.contains('"')).then(|| value.to_owned())
}

fn framework(module: &str) -> Option<Kind> {
    let package = module.split('.').next()?;
    Kind::FRAMEWORKS
        .into_iter()
        .find(|kind| kind.name() == package)
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;

    #[test]
    fn only_an_import_that_is_sure_to_run_names_a_framework() {
        let named = |words: &[&str]| {
            let how = Invocation::parse(&words.iter().map(OsString::from).collect::<Vec<_>>());
            frameworks_named(&how, &View::default(), None)
        };
        assert_eq!(
            named(&["-u", "-X", "dev", "-m", "torch.distributed.run"]),
            [Kind::Torch]
        );
        assert_eq!(
            named(&["-m", "mpi4py", "-c", "sys.path.append('..')\nimport torch"]),
            [Kind::Torch]
        );
        assert_eq!(
            named(&["-uc", "import os, jax.numpy as jnp; from cupy import x"]),
            [Kind::Jax, Kind::Cupy]
        );
        assert_eq!(
            named(&["-c", "'''a\n'''\r\nimport tensorflow as tf # it's\r\n"]),
            [Kind::Tensorflow]
        );
        for text in [
            "import torchvision, mytorch",
            "try:\n    import torch",
            "if a: b; import torch",
            "# import torch",
            "\"\"\"\nimport torch\n\"\"\"",
            "os.environ['CUDA_VISIBLE_DEVICES'] = '-1'\nimport torch",
            "ctypes.CDLL(mine)\nimport torch",
            "sys.path.insert(0, mine)\nimport torch",
            "from sys import path\npath[:0] = [mine]\nimport torch",
        ] {
            assert_eq!(named(&["-c", text]), [], "{text}");
        }
    }
}
