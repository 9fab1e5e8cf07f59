//! What a command may start or load that its files do not show.

use preflight_core::model::software::Software;

use super::Launch;
use crate::{elf::Elf, shell};

/// With one of these, a program can run code that is in none of its own files.
const WAYS_OUT: [&str; 10] = [
    "dlopen",
    "execl",
    "execlp",
    "execv",
    "execve",
    "execvp",
    "popen",
    "posix_spawn",
    "posix_spawnp",
    "system",
];

#[derive(Clone)]
pub enum Unread {
    Imports,
    /// The program needs this one, which the loader does not find.
    Library(String),
    /// With the reason.
    Code(String),
}

impl Unread {
    /// `None` if the program's own files are all that there is to read.
    pub fn of(launch: &Launch, name: &str) -> Option<Self> {
        if let Some(library) = launch.first_missing_library() {
            return Some(Self::Library(library));
        }
        let reason = match &launch.executable {
            None => "leads to no program that can be read".to_owned(),
            Some(_) if launch.invocation().is_some() => return Some(Self::Imports),
            Some(file) if shell::is_shell(file) => "is run by a shell".to_owned(),
            Some(file) => match Elf::open_in(&launch.view, file)
                .and_then(|mut elf| elf.find_import(|name| WAYS_OUT.contains(&name)))
            {
                Ok(call) => format!("can start or load other code with {}", call?),
                Err(_) => "does not show what it calls".to_owned(),
            },
        };
        Some(Self::Code(format!(
            "{name} {reason}, so the software that it uses was not checked; give the program itself after `--`"
        )))
    }

    /// What `check` has to admit, given the software that was read.
    pub fn gap(self, software: Option<&Software>) -> Option<String> {
        let has_build =
            software.is_some_and(|it| it.in_use().next().is_some() || it.container.is_some());
        match self {
            Self::Library(name) => Some(format!(
                "the loader does not find {name} here, so the program cannot start, and its libraries were not all checked"
            )),
            _ if has_build => None,
            Self::Code(reason) => Some(reason),
            Self::Imports => {
                let installed = software?.builds.iter().map(ToString::to_string);
                let installed: Vec<String> = installed
                    .chain(software?.other_gpu_packages.clone())
                    .collect();
                (!installed.is_empty()).then(|| {
                    format!("what the script imports is not known, so {} went unchecked; `check -- python` checks every framework that is installed", installed.join(", "))
                })
            }
        }
    }
}
