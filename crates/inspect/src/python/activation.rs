//! What `conda activate` would set, read from an environment's files. Nothing is run.

use std::{collections::BTreeMap, ffi::OsStr, path::Path};

use preflight_core::model::environment::{Environment, LOADER_VARIABLES, is_judged};
use serde::Deserialize;

use super::exports;
use crate::view::View;

pub struct Setting {
    pub name: String,
    /// As the file has it. `None` if only a shell can tell.
    value: Option<String>,
    file: String,
}

impl Setting {
    /// These files also hold tokens, so the value is shown only for a variable that the checks
    /// judge.
    pub fn describe(&self) -> String {
        match &self.value {
            Some(value) if is_judged(&self.name) => {
                format!("activation would set {}={value} ({})", self.name, self.file)
            }
            _ => format!("activation would set {} ({})", self.name, self.file),
        }
    }
}

#[derive(Deserialize)]
struct State {
    env_vars: BTreeMap<String, String>,
}

pub fn is_active(view: &View, prefix: &Path, environment: &Environment) -> bool {
    let active = environment
        .get("CONDA_PREFIX")
        .and_then(|active| view.real(Path::new(active)).ok());
    active.is_some() && active == view.real(prefix).ok()
}

/// Those of `conda env config vars`, then the exports in activate.d.
pub fn settings(view: &View, prefix: &Path) -> Vec<Setting> {
    let read = |path: &Path| view.text(path).ok().flatten().unwrap_or_default();
    let mut settings = Vec::new();
    let file = prefix.join("conda-meta/state");
    if let Ok(state) = serde_json::from_str::<State>(&read(&file)) {
        for (name, value) in state.env_vars {
            settings.push(Setting {
                name,
                value: Some(value),
                file: file.display().to_string(),
            });
        }
    }
    let folder = prefix.join("etc/conda/activate.d");
    for file in view
        .names(&folder)
        .iter()
        .filter(|name| name.ends_with(".sh"))
        .map(|name| folder.join(name))
    {
        for (name, value) in exports::of_script(&read(&file)) {
            settings.push(Setting {
                name,
                value,
                file: file.display().to_string(),
            });
        }
    }
    settings
}

/// Changes `environment` as activation does. An error means that only a shell can tell the library
/// path.
pub fn activate(prefix: &Path, environment: &mut Environment) -> Result<(), String> {
    let path = [
        prefix.join("bin").as_os_str(),
        environment.get("PATH").unwrap_or_default(),
    ]
    .join(OsStr::new(":"));
    environment.edit("PATH", Some(&path));
    environment.edit("CONDA_PREFIX", Some(prefix.as_os_str()));
    let mut outcome = Ok(());
    for Setting { name, value, file } in settings(&View::default(), prefix) {
        let lookup = |used: &str| environment.text(used).or((used == name).then(String::new));
        match value.map(|value| substitute(&value, lookup)) {
            Some(value) if !value.contains('$') => {
                environment.edit(&name, Some(OsStr::new(&value)))
            }
            _ if LOADER_VARIABLES.contains(&name.as_str()) => {
                outcome = Err(format!("only a shell can tell what {file} sets {name} to"));
            }
            _ => {}
        }
    }
    outcome
}

/// Replaces `$NAME` and `${NAME}`. A name that `lookup` does not know stays as it is.
pub fn substitute(text: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let bare = piece.split_at(
            piece
                .find(|at: char| !at.is_ascii_alphanumeric() && at != '_')
                .unwrap_or(piece.len()),
        );
        let (name, rest) = piece
            .strip_prefix('{')
            .and_then(|inner| inner.split_once('}'))
            .unwrap_or(bare);
        result += &lookup(name).map_or_else(|| format!("${piece}"), |value| value + rest);
    }
    result
}
