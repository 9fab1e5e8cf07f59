//! plugstack.conf, which has a syntax of its own.
#![forbid(unsafe_code)]

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use preflight_core::model::audit::change::Place;
use wire::{arguments::Arguments, conf::Conf, file::read_text, option::Mode, step::Step};

use crate::slurm::Files;

const DEEPEST_INCLUDE: usize = 8;
const LARGEST_FILE: u64 = 1 << 20;

pub fn path(slurm: &Conf, slurm_conf: &Path) -> PathBuf {
    slurm_conf
        .with_file_name("")
        .join(slurm.get("PlugStackConfig").unwrap_or("plugstack.conf"))
}

/// The plugins' lines in Slurm's order, without comments.
pub fn lines(path: &Path) -> Result<Vec<Place>, String> {
    let mut lines = Vec::new();
    append(path, 0, &mut lines)?;
    Ok(lines)
}

/// A file that is not there is empty. An include is a pattern, relative to the file that has it.
fn append(path: &Path, depth: usize, lines: &mut Vec<Place>) -> Result<(), String> {
    if depth > DEEPEST_INCLUDE {
        return Err(format!("{} includes itself", path.display()));
    }
    let text = match read_text(path, LARGEST_FILE) {
        Err(error) if error.kind() == ErrorKind::NotFound || path.is_dir() => return Ok(()),
        text => text.map_err(|error| format!("{}: {error}", path.display()))?,
    };
    for (line, number) in text.lines().zip(1..) {
        let place = Place::new(
            path.display(),
            number,
            line.split('#').next().unwrap_or_default(),
        );
        match place.text.split(' ').collect::<Vec<_>>()[..] {
            [""] => {}
            [word, pattern, ..] if word.starts_with("include") => {
                for included in matching(&path.with_file_name("").join(pattern).to_string_lossy()) {
                    append(included.as_ref(), depth + 1, lines)?;
                }
            }
            _ => lines.push(place),
        }
    }
    Ok(())
}

/// The paths that glob(3) gives.
pub fn matching(pattern: &str) -> Vec<String> {
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    glob::glob_with(pattern, options)
        .into_iter()
        .flatten()
        .flatten()
        .map(|path| path.display().to_string())
        .collect()
}

pub fn is_our_library(path: &str) -> bool {
    path.rsplit('/')
        .next()
        .is_some_and(|name| name.replace('-', "_").contains("gpu_preflight"))
}

/// `step` with the mode and config of the plugin's line, where it has none of its own. That line is
/// how an admin rolls out and backs out, so the scripts obey it too.
pub fn applied_to(step: Step) -> Step {
    let Ok(files) = Files::read(&step.slurm_conf) else {
        return step;
    };
    for line in lines(&path(&files.slurm, &step.slurm_conf)).unwrap_or_default() {
        let words: Vec<&str> = line.text.split(' ').collect();
        if !words.iter().take(2).any(|word| is_our_library(word)) {
            continue;
        }
        let (mode, config) = match Arguments::parse(words.get(2..).unwrap_or_default()) {
            Ok(Arguments {
                disabled: false,
                mode,
                config,
                ..
            }) => (mode, config),
            _ => (Some(Mode::Off), None),
        };
        return Step {
            site_mode: step.site_mode.or(mode),
            config: step.config.or(config),
            ..step
        };
    }
    step
}
