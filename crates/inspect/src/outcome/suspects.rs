//! The programs that may be the one that failed.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Instant,
};

use host::deadline;
use preflight_core::{
    model::{facts::Facts, mask, software::Kind},
    moment::Moment,
};
use serde::{Deserialize, Serialize};
use wire::step::StepId;

use super::FirstTask;
use crate::{
    engine::{Engine, Subject},
    launch::Launch,
    mpi::behind,
    python::{
        self,
        invocation::{Invocation, Source},
    },
    shell::{Script, Started},
};

/// Of a script's programs, only so many of the last are read.
const MOST_READ: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Suspect {
    /// What a traceback or the shell would call it.
    pub name: String,
    pub executable: Option<PathBuf>,
    pub facts: Facts,
}

/// The file's name of the Python script, or else of the program.
pub fn name_of(words: &[OsString]) -> String {
    let script = words.iter().find(
        |word| matches!(word.as_encoded_bytes(), [first, .., b'.', b'p', b'y'] if *first != b'-'),
    );
    let name = script
        .or(words.first())
        .and_then(|word| Path::new(word).file_name());
    name.unwrap_or_default().to_string_lossy().into_owned()
}

/// The last first.
pub fn of_script(
    engine: &mut Engine,
    task: &FirstTask,
    script: &Script,
    end: Instant,
) -> Vec<Suspect> {
    let is_srun = matches!(engine.step.id, StepId::Srun(_)) && !engine.step.container;
    let wrapped = is_srun.then(|| wrapped_mpi(task, script, end)).flatten();
    let last = script.programs.iter().rev().take(MOST_READ);
    wrapped
        .iter()
        .chain(last)
        .map(|started| read(engine, task, started, end))
        .collect()
}

/// The MPI program among the arguments of the step's command, unless that changes its libraries.
fn wrapped_mpi(task: &FirstTask, script: &Script, end: Instant) -> Option<Started> {
    if task.command.len() < 2 || script.sets_paths || script.starts_container {
        return None;
    }
    let started = Started {
        words: task.command.clone(),
        environment: task.environment.clone(),
        view: task.view.clone(),
        knows_libraries: true,
    };
    let search = move || {
        let words = behind::wrapped_command(&started.view, &started.words, &started.environment);
        Ok(words
            .map(<[_]>::to_vec)
            .map(|words| Started { words, ..started }))
    };
    deadline::until(end, "reading the command", search).ok()?
}

/// A traceback through `PREFIX/lib/pythonX.Y/site-packages/torch` shows which Python ran, whatever
/// the script did to find it.
pub fn of_traceback(
    engine: &mut Engine,
    task: &FirstTask,
    words: &str,
    end: Instant,
) -> Option<Suspect> {
    let (prefix, version, kind) = words.lines().rev().find_map(|line| {
        let (_, path) = line.split_once("File \"")?;
        let (site, inside) = path.split_once("/site-packages/")?;
        let (prefix, version) = site.rsplit_once("/lib/").or(site.rsplit_once("/lib64/"))?;
        let package = inside.split('/').next()?;
        Some((
            prefix,
            version,
            Kind::FRAMEWORKS
                .into_iter()
                .find(|kind| kind.name() == package)?,
        ))
    })?;
    let interpreter = Path::new(prefix).join("bin").join(version);
    let started = Started {
        words: vec![
            interpreter.into(),
            "-Ic".into(),
            format!("import {}", kind.name()).into(),
        ],
        environment: task.environment.clone(),
        view: task.view.clone(),
        knows_libraries: false,
    };
    Some(read(engine, task, &started, end))
        .filter(|suspect| suspect.facts.software.known().is_some())
}

pub fn read(engine: &mut Engine, task: &FirstTask, started: &Started, end: Instant) -> Suspect {
    let mut environment = started.environment.clone();
    if let Some(value) = own_mask(started, end) {
        environment.edit(mask::VARIABLE, Some(value.as_ref()));
    }
    let mut facts = engine.facts_of(&Subject {
        moment: Moment::End,
        command: &started.words,
        process: None,
        environment: &environment,
        observation: &task.observation,
        view: started.view.clone(),
        first_on_node: true,
        for_report: false,
        trial: None,
        deadline: end,
    });
    if let Some(software) = facts
        .software
        .known_mut()
        .filter(|_| !started.knows_libraries)
    {
        software.forget_search_results(false);
    }
    if let Some(program) = facts
        .program
        .known_mut()
        .filter(|_| !started.knows_libraries)
    {
        (program.mpi, program.steered, facts.around_mpi.without_gpu) = (None, None, None);
        facts.around_mpi.lacks_mpi4py = false;
    }
    Suspect {
        name: name_of(&started.words),
        executable: facts
            .program
            .known()
            .map(|program| started.view.absolute(program.path.as_ref())),
        facts,
    }
}

/// The mask that a Python script gives itself.
fn own_mask(started: &Started, end: Instant) -> Option<String> {
    let Started {
        words,
        environment,
        view,
        ..
    } = started.clone();
    let read = move || {
        let text = match Launch::read(&view, &words, &environment).invocation() {
            Some(Invocation {
                source: Source::Script(file),
                ..
            }) => view.text_or_empty(&file),
            Some(Invocation {
                source: Source::Text(text),
                ..
            }) => text,
            _ => return Ok(None),
        };
        Ok(python::script::own_mask(&text))
    };
    deadline::until(end, "reading the script", read).ok()?
}

pub fn is_named_in(words: &str, name: &str) -> bool {
    !name.is_empty()
        && words
            .split([' ', '/', '"', ':', '\n'])
            .any(|word| word == name)
}

pub fn has_traceback(words: &str) -> bool {
    words.contains("Traceback (")
}
