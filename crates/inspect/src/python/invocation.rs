//! What Python's command line tells it to run.

use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
};

/// They take Python's own arguments again.
const RUNNERS: [&str; 2] = ["mpi4py", "mpi4py.run"];
const KERNELS: [&str; 2] = ["ipykernel", "ipykernel_launcher"];
const NOTEBOOK_SERVERS: [&str; 10] = [
    "batchspawner-singleuser",
    "jupyter-lab",
    "jupyter-labhub",
    "jupyter-nbclassic",
    "jupyter-notebook",
    "jupyter-server",
    "jupyter_server",
    "jupyterhub-singleuser",
    "jupyterlab",
    "notebook",
];

#[derive(Debug, Default, PartialEq)]
pub enum Source {
    #[default]
    Terminal,
    Script(PathBuf),
    Module(String),
    Text(String),
    /// It only answers a question, such as `--version`.
    Nothing,
}

#[derive(Debug, Default)]
pub struct Invocation {
    pub source: Source,
    /// The first argument of what it runs.
    first_argument: Option<OsString>,
    pub ignores_variables: bool,
    pub no_user_site: bool,
    pub no_site: bool,
    /// Nothing is put before the rest of its path.
    pub safe_path: bool,
}

impl Invocation {
    pub fn parse(arguments: &[OsString]) -> Self {
        let mut how = Self::default();
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let source = match text.strip_prefix('-') {
                None => Some(Source::Script(word.into())),
                Some("") => Some(Source::Terminal),
                Some("-") => None,
                Some(long) if long.starts_with('-') => Some(Source::Nothing),
                Some(letters) => how.take_options(letters, &mut words),
            };
            if let Some(source) = source {
                return Self {
                    source,
                    first_argument: words.next().cloned(),
                    ..how
                };
            }
        }
        how
    }

    /// Gives the source if one of the options names it.
    fn take_options<'a>(
        &mut self,
        letters: &str,
        words: &mut impl Iterator<Item = &'a OsString>,
    ) -> Option<Source> {
        for (at, letter) in letters.char_indices() {
            self.ignores_variables |= matches!(letter, 'E' | 'I');
            self.no_user_site |= matches!(letter, 's' | 'I');
            self.safe_path |= matches!(letter, 'P' | 'I');
            self.no_site |= letter == 'S';
            if matches!(letter, 'V' | 'h' | '?') {
                return Some(Source::Nothing);
            }
            if !matches!(letter, 'c' | 'm' | 'W' | 'X') {
                continue;
            }
            let value = match &letters[at + 1..] {
                "" => words
                    .next()
                    .map(|word| word.to_string_lossy().into_owned())
                    .unwrap_or_default(),
                joined => joined.to_owned(),
            };
            return match letter {
                'c' => Some(Source::Text(value)),
                'm' if !RUNNERS.contains(&value.as_str()) => Some(Source::Module(value)),
                _ => None,
            };
        }
        None
    }

    /// It runs whatever a person will type.
    pub fn is_interactive(&self) -> bool {
        self.source == Source::Terminal || self.is_kernel()
    }

    pub fn is_kernel(&self) -> bool {
        matches!(&self.source, Source::Module(name) if KERNELS.contains(&name.as_str()))
    }

    /// A Jupyter server or kernel.
    pub fn is_notebook(&self) -> bool {
        let name = match &self.source {
            Source::Module(name) => name,
            Source::Script(path) => path.file_name().and_then(OsStr::to_str).unwrap_or_default(),
            _ => return false,
        };
        match (name, &self.first_argument) {
            ("jupyter", Some(command)) => {
                NOTEBOOK_SERVERS.contains(&format!("jupyter-{}", command.display()).as_str())
            }
            _ => self.is_kernel() || NOTEBOOK_SERVERS.contains(&name),
        }
    }
}
