//! Follows a command through `PATH`, shebangs and wrappers to the executable that will really run.

mod wrappers;

use std::{
    ffi::{OsStr, OsString},
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access};
use wire::file::open_regular;

use crate::model::environment::Environment;

const MOST_HOPS: usize = 12;
/// The kernel reads no more of a shebang.
const LONGEST_SHEBANG: u64 = 256;

#[derive(Debug)]
pub struct Launch {
    pub executable: PathBuf,
    pub arguments: Vec<OsString>,
    pub environment: Environment,
}

/// `None` if the command does not lead to an ELF file that can be read, or does so in a way that is not certain.
pub fn resolve(command: &[OsString], environment: &Environment) -> Option<Launch> {
    let mut environment = environment.clone();
    let (name, arguments) = command.split_first()?;
    // What is not on the `PATH`, Slurm looks for in the working folder.
    let (mut executable, mut arguments) =
        (find(name, &environment).unwrap_or_else(|| Path::new(".").join(name)), arguments.to_vec());
    for _ in 0..MOST_HOPS {
        let mut start = Vec::new();
        open_regular(&executable).ok()?.take(LONGEST_SHEBANG).read_to_end(&mut start).ok()?;
        if let Some((interpreter, argument)) = shebang(&start) {
            arguments = argument.into_iter().chain([executable.into()]).chain(arguments).collect();
            executable = interpreter;
        } else if !start.starts_with(b"\x7fELF") {
            return None;
        } else if executable.ends_with("env") {
            arguments = through_env(arguments, &mut environment)?;
            executable = find_runnable(&arguments.remove(0), &environment)?;
        } else if let Some((name, rest)) = wrappers::wrapped(&executable, &arguments).and_then(<[_]>::split_first) {
            (executable, arguments) = (find_runnable(name, &environment)?, rest.to_vec());
        } else {
            return Some(Launch { executable, arguments, environment });
        }
    }
    None
}

/// The first match in `PATH` that is not a folder, which is Slurm's rule.
pub fn find(name: &OsStr, environment: &Environment) -> Option<PathBuf> {
    search(name, environment, |_| true)
}

/// The first that may be executed, which is the rule of `execvp`.
fn find_runnable(name: &OsStr, environment: &Environment) -> Option<PathBuf> {
    search(name, environment, |file| access(file, AccessFlags::X_OK).is_ok())
}

fn search(name: &OsStr, environment: &Environment, will_do: fn(&Path) -> bool) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let path = environment.get("PATH").unwrap_or(OsStr::new("/bin:/usr/bin"));
    std::env::split_paths(path)
        .map(|folder| folder.join(name))
        .find(|file| file.metadata().is_ok_and(|status| !status.is_dir()) && will_do(file))
}

/// The interpreter, and the one argument that the rest of the line makes.
fn shebang(start: &[u8]) -> Option<(PathBuf, Option<OsString>)> {
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let line = &line[line.iter().position(|byte| !is_blank(byte))?..=line.iter().rposition(|byte| !is_blank(byte))?];
    let (interpreter, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    let argument = rest.iter().position(|byte| !is_blank(byte)).map(|at| OsStr::from_bytes(&rest[at..]).to_owned());
    Some((Path::new(OsStr::from_bytes(interpreter)).to_owned(), argument))
}

/// Applies `env`'s arguments, and gives the command that follows them, which is never empty.
fn through_env(mut words: Vec<OsString>, environment: &mut Environment) -> Option<Vec<OsString>> {
    words.reverse();
    let mut takes_options = true;
    loop {
        let word = words.pop()?;
        let bytes = word.as_bytes();
        if takes_options && bytes.starts_with(b"-") {
            let mut value = |short: &[u8], long: &[u8]| match bytes.strip_prefix(short).or(bytes.strip_prefix(long))? {
                [] => words.pop(),
                joined => Some(OsStr::from_bytes(joined).to_owned()),
            };
            if let Some(name) = value(b"-u", b"--unset=") {
                environment.edit(name, None);
            } else if let Some(line) = value(b"-S", b"--split-string=") {
                let line = line.to_str().filter(|line| !line.contains(['"', '\'', '\\', '$', '#']))?;
                words.extend(line.split_whitespace().rev().map(OsString::from));
            } else if matches!(bytes, b"-" | b"-i" | b"--ignore-environment") {
                *environment = Environment::default();
            } else if bytes == b"--" {
                takes_options = false;
            } else {
                return None;
            }
        } else if let Some(at) = bytes.iter().position(|byte| *byte == b'=') {
            takes_options = false;
            environment.edit(OsStr::from_bytes(&bytes[..at]), Some(OsStr::from_bytes(&bytes[at + 1..])));
        } else {
            return Some([word].into_iter().chain(words.into_iter().rev()).collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    /// The executable's name, and its variable A.
    fn outcome(folder: &Path, command: &[&str]) -> Option<(String, Option<String>)> {
        let environment = Environment::new([format!("PATH=/nowhere:{}:/usr/bin:/bin", folder.display()), "A=1".into()]);
        let launch = resolve(&command.iter().map(OsString::from).collect::<Vec<_>>(), &environment)?;
        Some((launch.executable.file_name()?.to_str()?.to_owned(), launch.environment.text("A")))
    }

    #[test]
    fn shebangs_and_env_lead_to_the_real_program() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        for (name, text) in [
            ("plain", "#! /bin/sh -e \n".to_owned()),
            ("by-env", "#!/usr/bin/env bash\n".to_owned()),
            ("split", "#!/usr/bin/env -S A=2 cat -n\n".to_owned()),
            ("nested", format!("#!{}/split\n", folder.display())),
            ("loop", format!("#!{}/loop\n", folder.display())),
            ("windows", "#!/bin/sh\r\n".to_owned()),
            ("text", "0 ./a\n1 ./b\n".to_owned()),
        ] {
            fs::write(folder.join(name), text).unwrap();
            fs::set_permissions(folder.join(name), PermissionsExt::from_mode(0o755)).unwrap();
        }
        fs::write(folder.join("cat"), "#!/bin/sh\n").unwrap();
        let ran = |name: &str, a: Option<&str>| Some((name.to_owned(), a.map(str::to_owned)));
        assert_eq!(outcome(folder, &["plain"]), ran("sh", Some("1")));
        assert_eq!(outcome(folder, &["by-env"]), ran("bash", Some("1")));
        assert_eq!(outcome(folder, &["nested"]), ran("cat", Some("2")));
        assert_eq!(outcome(folder, &["env", "-u", "A", "env", "B=1", "plain"]), ran("sh", None));
        assert_eq!(outcome(folder, &["env", "-i", "--", "cat", "A=3"]), ran("cat", None));
        for unknown in [&["loop"][..], &["windows"], &["text"], &["absent"], &["env"], &["env", "-C", "/", "cat"]] {
            assert_eq!(outcome(folder, unknown), None, "{unknown:?}");
        }
    }
}
