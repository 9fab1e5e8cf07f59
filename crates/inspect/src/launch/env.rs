//! What `env` does to an environment, and the command that it then runs.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use preflight_core::model::environment::Environment;

#[derive(Clone, Debug, Default)]
pub struct Changes {
    starts_empty: bool,
    /// Variables to set, or to unset.
    edits: Vec<(OsString, Option<OsString>)>,
}

impl Changes {
    /// Those of the `env` words that lead `command`. It reads no file, and so serves when they
    /// hang.
    pub fn spelt_out_in(command: &[OsString]) -> Self {
        let mut all = Self::default();
        let mut command = command.to_vec();
        while let [name, arguments @ ..] = command.as_slice()
            && Path::new(name).ends_with("env")
            && let Some((changes, rest)) = read(arguments)
        {
            all.append(changes);
            command = rest;
        }
        all
    }

    pub fn is_empty(&self) -> bool {
        !self.starts_empty && self.edits.is_empty()
    }

    pub fn edit(&mut self, name: impl Into<OsString>, value: Option<&OsStr>) {
        self.edits.push((name.into(), value.map(OsStr::to_owned)));
    }

    pub fn append(&mut self, later: Self) {
        if later.starts_empty {
            *self = later;
        } else {
            self.edits.extend(later.edits);
        }
    }

    pub fn applied_to(&self, environment: &Environment) -> Environment {
        let mut environment = if self.starts_empty {
            Environment::default()
        } else {
            environment.clone()
        };
        for (name, value) in &self.edits {
            environment.edit(name, value.as_deref());
        }
        environment
    }
}

/// `None` for an option that we do not know, and if there is no command.
pub fn read(arguments: &[OsString]) -> Option<(Changes, Vec<OsString>)> {
    let mut changes = Changes::default();
    // The next word is the last, so that `-S` can put words in its place.
    let mut words: Vec<OsString> = arguments.iter().rev().cloned().collect();
    let mut takes_options = true;
    loop {
        let word = words.pop()?;
        let bytes = word.as_bytes();
        if takes_options && bytes.starts_with(b"-") {
            let mut value = |short: &[u8], long: &[u8]| match bytes
                .strip_prefix(short)
                .or(bytes.strip_prefix(long))?
            {
                [] => words.pop(),
                joined => Some(OsStr::from_bytes(joined).to_owned()),
            };
            if let Some(name) = value(b"-u", b"--unset=") {
                changes.edit(name, None);
            } else if let Some(line) = value(b"-S", b"--split-string=") {
                let line = line
                    .to_str()
                    .filter(|line| !line.contains(['"', '\'', '\\', '$', '#']))?;
                words.extend(line.split_whitespace().rev().map(OsString::from));
            } else if matches!(bytes, b"-" | b"-i" | b"--ignore-environment") {
                changes.starts_empty = true;
            } else if bytes == b"--" {
                takes_options = false;
            } else {
                return None;
            }
        } else if let Some(at) = bytes.iter().position(|byte| *byte == b'=') {
            takes_options = false;
            changes.edit(
                OsStr::from_bytes(&bytes[..at]),
                Some(OsStr::from_bytes(&bytes[at + 1..])),
            );
        } else {
            words.push(word);
            words.reverse();
            return Some((changes, words));
        }
    }
}
