//! The words after the plugin's path in plugstack.conf.
#![forbid(unsafe_code)]

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{option::Mode, text};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
/// srun gives up on tasks that take 600 s to start.
const LONGEST_TIMEOUT_MS: u64 = 500_000;

#[derive(Debug, PartialEq)]
pub struct Arguments {
    pub config: Option<PathBuf>,
    pub checker: Option<PathBuf>,
    pub mode: Option<Mode>,
    pub timeout: Duration,
    pub prolog: bool,
    pub disabled: bool,
}

impl Arguments {
    pub fn parse(words: &[impl AsRef<str>]) -> Result<Self, String> {
        let mut arguments = Self {
            config: None,
            checker: None,
            mode: None,
            timeout: DEFAULT_TIMEOUT,
            prolog: true,
            disabled: false,
        };
        // It is the admin's way out, so it works whatever else is on the line.
        if words.iter().any(|word| word.as_ref() == "disabled") {
            return Ok(Self {
                disabled: true,
                ..arguments
            });
        }
        for word in words.iter().map(AsRef::as_ref) {
            match word.split_once('=') {
                Some(("config", path)) => arguments.config = Some(absolute(word, path)?),
                Some(("checker", path)) => arguments.checker = Some(absolute(word, path)?),
                Some(("mode", mode)) => arguments.mode = Some(mode.parse()?),
                Some(("timeout_ms", number)) => arguments.timeout = milliseconds(word, number)?,
                Some(("prolog", switch @ ("on" | "off"))) => arguments.prolog = switch == "on",
                _ => {
                    let valid = [
                        "config=PATH",
                        "checker=PATH",
                        "mode=MODE",
                        "timeout_ms=N",
                        "prolog=off",
                        "disabled",
                    ];
                    return Err(text::not_one_of("argument", word, &valid));
                }
            }
        }
        Ok(arguments)
    }
}

/// The binary beside `plugin`, as in a build folder, or else in the `bin` of the same prefix. Only
/// the folder that Slurm has just loaded the plugin from is looked at.
pub fn checker_of(plugin: &Path) -> PathBuf {
    let beside = plugin.with_file_name("gpu-preflight");
    if beside.is_absolute() && beside.is_file() {
        return beside;
    }
    let lib = plugin
        .ancestors()
        .find(|folder| folder.ends_with("lib") || folder.ends_with("lib64"));
    lib.and_then(Path::parent)
        .unwrap_or(Path::new("/usr"))
        .join("bin/gpu-preflight")
}

fn absolute(word: &str, path: &str) -> Result<PathBuf, String> {
    if path.starts_with('/') {
        Ok(path.into())
    } else {
        Err(format!("`{word}` needs an absolute path"))
    }
}

fn milliseconds(word: &str, number: &str) -> Result<Duration, String> {
    match number.parse() {
        Ok(number @ 1..=LONGEST_TIMEOUT_MS) => Ok(Duration::from_millis(number)),
        _ => Err(format!(
            "`{word}` needs a number of milliseconds from 1 to {LONGEST_TIMEOUT_MS}"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_argument_is_read() {
        let arguments = Arguments::parse(&[
            "config=/a",
            "checker=/b",
            "mode=log",
            "timeout_ms=50",
            "prolog=off",
        ]);
        let expected = Arguments {
            config: Some("/a".into()),
            checker: Some("/b".into()),
            mode: Some(Mode::Log),
            timeout: Duration::from_millis(50),
            prolog: false,
            disabled: false,
        };
        assert_eq!(arguments, Ok(expected));
    }

    #[test]
    fn mistakes_are_named_unless_disabled() {
        for (word, cause) in [
            ("mode=lgo", "not a valid mode"),
            ("timeout=5", "did you mean `timeout_ms=N`?"),
            ("timeout_ms=0", "from 1 to"),
            ("checker=bin/x", "absolute path"),
        ] {
            assert!(
                Arguments::parse(&[word]).unwrap_err().contains(cause),
                "{word}"
            );
            assert!(Arguments::parse(&[word, "disabled"]).unwrap().disabled);
        }
    }
}
