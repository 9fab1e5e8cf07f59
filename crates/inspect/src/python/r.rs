//! The Python that an R script will get from reticulate, where the environment decides that.

use std::path::{Path, PathBuf};

use preflight_core::model::software::Kind;

use crate::launch::Launch;

/// A script that holds one of these chooses for itself, so only its process can tell.
const OWN_CHOICES: [&str; 4] = ["Sys.setenv", "use_python", "use_condaenv", "use_virtualenv"];

/// The interpreter, and the frameworks that the script names.
pub fn python_of(launch: &Launch, executable: &Path) -> Option<(PathBuf, Vec<Kind>)> {
    // R itself is a shell script.
    let is_r = launch
        .arguments
        .first()
        .is_some_and(|script| Path::new(script).ends_with("bin/R"));
    if !is_r && !executable.ends_with("Rscript") {
        return None;
    }
    let words = launch
        .arguments
        .iter()
        .filter_map(|word| word.to_str())
        .skip(usize::from(is_r));
    let is_script = |word: &&str| word.ends_with(".R") || word.ends_with(".r");
    let script = words
        .clone()
        .find(is_script)
        .map(|word| Path::new(word.trim_start_matches("--file=")));
    let text = script.and_then(|script| launch.view.text(script).ok()?);
    let text = text.unwrap_or_else(|| words.collect::<Vec<_>>().join("\n"));
    if OWN_CHOICES.iter().any(|sign| text.contains(sign)) {
        return None;
    }
    let lines = text
        .lines()
        .filter(|line| !line.starts_with([' ', '\t']))
        .filter_map(|line| line.split('#').next());
    let code = lines.collect::<String>().replace(['"', '\''], "");
    let attaches_tensorflow =
        code.contains("library(tensorflow)") || code.contains("library(keras)");
    let is_named = |kind: &Kind| {
        code.contains(&format!("import({})", kind.name()))
            || (*kind == Kind::Tensorflow && attaches_tensorflow)
    };
    // R's tensorflow package copies its variable over reticulate's.
    let first = launch
        .environment
        .get("TENSORFLOW_PYTHON")
        .filter(|_| attaches_tensorflow);
    let python = first
        .or(launch.environment.get("RETICULATE_PYTHON"))
        .map(Path::new)?;
    super::is_python(python).then(|| {
        (
            python.to_owned(),
            Kind::FRAMEWORKS.into_iter().filter(is_named).collect(),
        )
    })
}
