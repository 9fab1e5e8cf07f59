//! A command with its wrappers peeled off: the program that will really run, and its environment.
//!
//! Every check reads a command through here, so that all of them judge the same launch.

mod entry_point;
mod env;
pub mod launchers;
mod mpirun;
mod path;
mod unread;
mod wrappers;

use std::{
    ffi::{OsStr, OsString},
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use preflight_core::model::{environment::Environment, mpi::Launcher};

pub use self::{env::Changes, mpirun::is_named as is_mpirun, path::find, unread::Unread};
use self::{mpirun::Mpirun, path::find_runnable};
use crate::{
    elf::Elf,
    loader::Loader,
    python::{self, Python, invocation::Invocation},
    view::View,
};

const MOST_HOPS: usize = 12;
/// The kernel reads no more of a shebang.
const LONGEST_SHEBANG: usize = 256;

pub struct Launch {
    pub view: View,
    /// What the wrappers do to the environment that the command is started with.
    pub changes: Changes,
    /// That environment, as the program gets it.
    pub environment: Environment,
    /// The `mpirun` among the wrappers.
    pub launcher: Option<Launcher>,
    /// `None` if the command does not lead to an ELF file that can be read. Slurm or the shell
    /// will say so if it cannot run.
    pub executable: Option<PathBuf>,
    pub arguments: Vec<OsString>,
    /// Why it is not known what a launcher will start.
    pub doubt: Option<String>,
    python: OnceLock<Result<Python, String>>,
}

/// What one file of the chain turns out to be.
enum Hop {
    Program,
    /// It starts this file with these arguments.
    Starts(PathBuf, Vec<OsString>),
    DeadEnd,
}

impl Launch {
    pub fn read(view: &View, command: &[OsString], environment: &Environment) -> Self {
        let mut launch = Self {
            view: view.clone(),
            changes: Changes::default(),
            environment: environment.clone(),
            launcher: None,
            executable: None,
            arguments: Vec::new(),
            doubt: None,
            python: OnceLock::new(),
        };
        let Some((name, arguments)) = command.split_first() else {
            return launch;
        };
        let mut file = launch.find_here_too(name);
        let mut arguments = arguments.to_vec();
        for _ in 0..MOST_HOPS {
            match launch.hop(&file, &arguments) {
                Hop::Starts(next, its_arguments) => (file, arguments) = (next, its_arguments),
                Hop::DeadEnd => break,
                Hop::Program => {
                    return Self {
                        executable: Some(file),
                        arguments,
                        ..launch
                    };
                }
            }
        }
        launch
    }

    /// How the interpreter is started, if the program is Python.
    pub fn invocation(&self) -> Option<Invocation> {
        python::is_python(self.executable.as_ref()?).then(|| Invocation::parse(&self.arguments))
    }

    /// Where that interpreter will find its modules. It is worked out once.
    pub fn python(&self) -> Result<&Python, String> {
        let work_out = || match (&self.executable, self.invocation()) {
            (Some(executable), Some(how)) => {
                Python::of(&self.view, executable, &how, &self.environment)
            }
            _ => Err("the program is not Python".to_owned()),
        };
        self.python
            .get_or_init(work_out)
            .as_ref()
            .map_err(Clone::clone)
    }

    /// `None` also where that cannot be told.
    pub fn first_missing_library(&self) -> Option<String> {
        let program = Elf::open_in(&self.view, self.executable.as_ref()?).ok()?;
        let mut loader = Loader::start(&self.view, &program, &self.environment).ok()?;
        loader.load_until(|_| false).ok()?;
        Some(loader.missing.first()?.to_string_lossy().into_owned())
    }

    /// What is not on the `PATH`, Slurm and mpirun look for in the working folder.
    fn find_here_too(&self, name: &OsStr) -> PathBuf {
        find(&self.view, name, &self.environment).unwrap_or_else(|| Path::new(".").join(name))
    }

    fn hop(&mut self, file: &Path, arguments: &[OsString]) -> Hop {
        let mut start = Vec::with_capacity(entry_point::LONGEST_HEAD);
        if self
            .view
            .open(file)
            .and_then(|file| {
                file.take(entry_point::LONGEST_HEAD as u64)
                    .read_to_end(&mut start)
            })
            .is_err()
        {
            return Hop::DeadEnd;
        }
        if self.launcher.is_none() {
            match mpirun::read(&self.view, file, arguments) {
                Ok(Some(mpirun)) => return self.through_mpirun(mpirun),
                Ok(None) => {}
                Err(doubt) => {
                    self.doubt = Some(doubt);
                    return Hop::DeadEnd;
                }
            }
        }
        let of_entry_point = entry_point::python_of(&self.view, file, &start).map(|it| (it, None));
        start.truncate(LONGEST_SHEBANG);
        if let Some((interpreter, argument)) = of_entry_point.or_else(|| shebang(&start)) {
            let words = argument
                .into_iter()
                .chain([file.into()])
                .chain(arguments.iter().cloned());
            return Hop::Starts(interpreter, words.collect());
        }
        if !start.starts_with(b"\x7fELF") {
            return Hop::DeadEnd;
        }
        if file.ends_with("env") {
            let Some((changes, command)) = env::read(arguments) else {
                return Hop::DeadEnd;
            };
            self.change(changes);
            return self.exec(&command);
        }
        if wrappers::is_run(file, arguments) && !self.changes.is_empty() {
            // `run` will see those changes and repair what is wrong with them, which we could not.
            self.changes = Changes::default();
            return Hop::DeadEnd;
        }
        wrappers::wrapped(file, arguments).map_or(Hop::Program, |command| self.exec(command))
    }

    fn through_mpirun(
        &mut self,
        Mpirun {
            launcher,
            changes,
            command,
        }: Mpirun,
    ) -> Hop {
        self.launcher = Some(launcher);
        self.change(changes);
        match command.split_first() {
            Some((name, arguments)) => Hop::Starts(self.find_here_too(name), arguments.to_vec()),
            None => Hop::DeadEnd,
        }
    }

    fn change(&mut self, changes: Changes) {
        self.environment = changes.applied_to(&self.environment);
        self.changes.append(changes);
    }

    fn exec(&self, command: &[OsString]) -> Hop {
        let Some((name, arguments)) = command.split_first() else {
            return Hop::DeadEnd;
        };
        match find_runnable(&self.view, name, &self.environment) {
            Some(file) => Hop::Starts(file, arguments.to_vec()),
            None => Hop::DeadEnd,
        }
    }
}

/// The command behind `env`, `numactl` or `gpu-preflight run`, told by their names alone.
pub fn behind_plain_wrapper(words: &[OsString]) -> Option<(Changes, Vec<OsString>)> {
    let (name, arguments) = words.split_first()?;
    if Path::new(name).ends_with("env") {
        return env::read(arguments);
    }
    let command = wrappers::wrapped(name.as_ref(), arguments)?;
    Some((Changes::default(), command.to_vec()))
}

/// The interpreter, and the one argument that the rest of the line makes.
fn shebang(start: &[u8]) -> Option<(PathBuf, Option<OsString>)> {
    let line = start
        .strip_prefix(b"#!")?
        .split(|byte| *byte == b'\n')
        .next()?;
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let line = &line[line.iter().position(|byte| !is_blank(byte))?
        ..=line.iter().rposition(|byte| !is_blank(byte))?];
    let (interpreter, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    let argument = rest
        .iter()
        .position(|byte| !is_blank(byte))
        .map(|at| OsStr::from_bytes(&rest[at..]).to_owned());
    Some((
        Path::new(OsStr::from_bytes(interpreter)).to_owned(),
        argument,
    ))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;
    use crate::testing::Workshop;

    /// The executable's name, and its variable A.
    fn outcome(shop: &Workshop, line: &str) -> (Option<String>, Option<String>) {
        let environment =
            Environment::new([shop.fill("PATH=/nowhere:@:/usr/bin:/bin"), "A=1".into()]);
        let launch = Launch::read(&View::default(), &shop.words(line), &environment);
        let name = launch
            .executable
            .map(|path| path.file_name().unwrap().to_str().unwrap().to_owned());
        (name, launch.changes.applied_to(&environment).text("A"))
    }

    fn ran(name: &str, a: Option<&str>) -> (Option<String>, Option<String>) {
        (Some(name.to_owned()), a.map(str::to_owned))
    }

    #[test]
    fn shebangs_and_env_lead_to_the_real_program() {
        let shop = Workshop::new();
        for (name, text) in [
            ("plain", "#! /bin/sh -e \n"),
            ("by-env", "#!/usr/bin/env bash\n"),
            ("split", "#!/usr/bin/env -S A=2 cat -n\n"),
            ("nested", "#!@/split\n"),
            ("loop", "#!@/loop\n"),
            ("windows", "#!/bin/sh\r\n"),
            ("text", "0 ./a\n1 ./b\n"),
        ] {
            fs::set_permissions(
                shop.write(name, shop.fill(text)),
                PermissionsExt::from_mode(0o755),
            )
            .unwrap();
        }
        shop.write("cat", "#!/bin/sh\n");
        assert_eq!(outcome(&shop, "plain"), ran("sh", Some("1")));
        assert_eq!(outcome(&shop, "by-env"), ran("bash", Some("1")));
        assert_eq!(outcome(&shop, "nested"), ran("cat", Some("2")));
        assert_eq!(outcome(&shop, "env -u A env B=1 plain"), ran("sh", None));
        assert_eq!(outcome(&shop, "env -i -- cat A=3"), ran("cat", None));
        for unknown in ["loop", "windows", "text", "absent", "env", "env -C / cat"] {
            assert_eq!(outcome(&shop, unknown).0, None, "{unknown}");
        }
    }

    #[test]
    fn what_env_sets_before_run_is_left_to_run() {
        let shop = Workshop::new();
        shop.build("gpu-preflight", "int main() {}", "");
        assert_eq!(
            outcome(&shop, "gpu-preflight run -- env A=2 cat"),
            ran("cat", Some("2"))
        );
        assert_eq!(
            outcome(&shop, "env A=2 gpu-preflight run -- cat"),
            (None, Some("1".into()))
        );
    }
}
