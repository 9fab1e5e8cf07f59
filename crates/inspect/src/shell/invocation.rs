//! What a shell's command line tells it to run.

use std::{ffi::OsString, path::Path};

use crate::launch::Launch;

const SHELLS: [&str; 5] = ["bash", "sh", "dash", "zsh", "ksh"];

/// A shell that is given a script.
pub struct Invocation {
    pub text: String,
    pub arguments: Vec<OsString>,
    pub is_bash: bool,
    pub is_login: bool,
}

impl Invocation {
    pub fn of(launch: &Launch) -> Option<Self> {
        let shell = launch.executable.as_ref().filter(|it| is_shell(it))?;
        let is_option = |word: &&OsString| word.as_encoded_bytes().starts_with(b"-");
        let (options, rest) = launch
            .arguments
            .split_at(launch.arguments.iter().take_while(is_option).count());
        let has = |letter: char| {
            let mut words = options.iter().map(|word| word.to_string_lossy());
            words.any(|word| !word.starts_with("--") && word.contains(letter))
        };
        let (source, arguments) = rest.split_first()?;
        let (text, arguments) = if has('c') {
            (
                source.to_string_lossy().into_owned(),
                arguments.get(1..).unwrap_or_default(),
            )
        } else {
            (launch.view.text_or_empty(source.as_ref()), arguments)
        };
        Some(Self {
            text,
            arguments: arguments.to_vec(),
            is_bash: shell.ends_with("bash"),
            is_login: has('l') || options.iter().any(|word| word == "--login"),
        })
    }
}

pub fn is_shell(executable: &Path) -> bool {
    SHELLS.iter().any(|shell| executable.ends_with(shell))
}
