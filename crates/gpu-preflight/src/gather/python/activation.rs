//! What `conda activate` would set, read from an environment's files. Nothing is run.

use std::{collections::BTreeMap, ffi::OsStr, path::Path};

use serde::Deserialize;

use crate::{gather::root::Root, model::environment::Environment};

pub struct Setting {
    pub name: String,
    /// As the file has it.
    pub value: String,
    pub file: String,
}

impl Setting {
    pub fn bears_on_cuda(&self) -> bool {
        ["LD_", "CUDA", "CUDNN", "XLA_"].iter().any(|start| self.name.starts_with(start))
    }

    /// The value is shown only where it bears on CUDA, since these files also hold tokens.
    pub fn describe(&self) -> String {
        let value = if self.bears_on_cuda() { format!("={}", self.value) } else { String::new() };
        format!("activation would set {}{value} ({})", self.name, self.file)
    }
}

#[derive(Deserialize)]
struct State {
    env_vars: BTreeMap<String, String>,
}

pub fn is_active(root: &Root, prefix: &Path, environment: &Environment) -> bool {
    let active = environment.get("CONDA_PREFIX").and_then(|active| root.real(Path::new(active)).ok());
    active.is_some() && active == root.real(prefix).ok()
}

/// Those of `conda env config vars`, then the exports in activate.d.
pub fn settings(root: &Root, prefix: &Path) -> Vec<Setting> {
    let read = |path: &Path| root.text(path).ok().flatten().unwrap_or_default();
    let setting = |name: &str, value: &str, file: &Path| Setting {
        name: name.to_owned(),
        value: value.to_owned(),
        file: file.display().to_string(),
    };
    let state = prefix.join("conda-meta/state");
    let variables = serde_json::from_str::<State>(&read(&state)).into_iter().flat_map(|state| state.env_vars);
    let mut settings: Vec<Setting> = variables.map(|(name, value)| setting(&name, &value, &state)).collect();
    let folder = prefix.join("etc/conda/activate.d");
    for file in root.names(&folder).iter().filter(|name| name.ends_with(".sh")).map(|name| folder.join(name)) {
        let text = read(&file);
        let exports = text.lines().filter_map(|line| line.trim().strip_prefix("export ")?.split_once('='));
        settings.extend(exports.map(|(name, value)| setting(name.trim(), value, &file)));
    }
    settings
}

/// Changes `environment` as activation does. An error means that only a shell can tell the library path.
pub fn activate(prefix: &Path, environment: &mut Environment) -> Result<(), String> {
    let path = [prefix.join("bin").as_os_str(), environment.get("PATH").unwrap_or_default()].join(OsStr::new(":"));
    environment.edit("PATH", Some(&path));
    environment.edit("CONDA_PREFIX", Some(prefix.as_os_str()));
    let mut outcome = Ok(());
    for Setting { name, value, file } in settings(&Root::default(), prefix) {
        let lookup = |used: &str| environment.text(used).or((used == name).then(String::new));
        let value = substitute(&value.replace('"', ""), lookup);
        if !value.contains(['$', '`', '\'', ' ', ';', '\\']) {
            environment.edit(&name, Some(OsStr::new(&value)));
        } else if name.starts_with("LD_") {
            outcome = Err(format!("only a shell can tell what {file} sets {name} to"));
        }
    }
    outcome
}

/// Replaces `$NAME` and `${NAME}`. A name that `lookup` does not know stays as it is.
pub fn substitute(text: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let bare =
            piece.split_at(piece.find(|at: char| !at.is_ascii_alphanumeric() && at != '_').unwrap_or(piece.len()));
        let (name, rest) = piece.strip_prefix('{').and_then(|inner| inner.split_once('}')).unwrap_or(bare);
        result += &lookup(name).map_or_else(|| format!("${piece}"), |value| value + rest);
    }
    result
}
