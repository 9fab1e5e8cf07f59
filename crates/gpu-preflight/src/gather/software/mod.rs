//! The software of a command or of a running process, read from its files. Nothing is imported or run.

mod code;
mod container;
mod libcuda;
mod libraries;
mod reading;
mod runtime;

use std::{
    ffi::{OsStr, OsString},
    fmt,
    path::{Path, PathBuf},
};

use self::reading::Reading;
use super::{
    command,
    process::Process,
    python::{
        self, Python,
        script::{Invocation, Source},
    },
    root::Root,
};
use crate::model::{
    environment::Environment,
    software::{Container, Kind, Software, Usage},
};

/// What was learned, and what could not be.
pub type Found = (Software, Vec<String>);

/// What to read the software of.
#[derive(Clone)]
pub enum Target {
    Command(Vec<OsString>, Scope),
    Process(Box<Process>, Scope),
}

impl Target {
    pub fn scope(&self) -> Scope {
        let (Self::Command(_, scope) | Self::Process(_, scope)) = self;
        *scope
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = match self {
            Self::Command(command, _) => command.first().map_or(OsStr::new("python"), OsString::as_os_str),
            Self::Process(process, _) => process.executable.as_os_str(),
        };
        write!(f, "the software of {}", name.display())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// What it is sure to use.
    Used,
    /// Also all that a Jupyter kernel has installed.
    Kernels,
    /// Also all that any interpreter has installed, if nothing tells what it will use.
    All,
}

/// Where libraries are looked for.
pub struct Scene {
    root: Root,
    executable: PathBuf,
    environment: Environment,
    /// The CUDA libraries that the process has already, by soname.
    loaded: Vec<(String, PathBuf)>,
}

impl Scene {
    fn mapped(&self, soname: &str) -> Option<&Path> {
        self.loaded.iter().find(|(name, _)| name == soname).map(|(_, path)| path.as_path())
    }
}

/// It can block, so it needs a deadline. A process has its own environment, and `environment` is for a command.
pub fn read(target: &Target, environment: &Environment) -> Result<Option<Found>, String> {
    match target {
        Target::Command(command, scope) if command.is_empty() && *scope == Scope::All => of_shell(environment),
        Target::Command(command, scope) => of_command(command, environment, *scope),
        Target::Process(process, scope) => of_process(process, *scope).map(Some),
    }
}

/// The Python that the shell would start, or else the one that R would.
fn of_shell(environment: &Environment) -> Result<Option<Found>, String> {
    let for_r = ["TENSORFLOW_PYTHON", "RETICULATE_PYTHON"].into_iter().filter_map(|name| environment.get(name));
    let mut first = None;
    for name in ["python", "python3"].into_iter().map(OsStr::new).chain(for_r) {
        match of_command(&[name.to_owned()], environment, Scope::All)? {
            Some(found) if !found.0.builds.is_empty() => return Ok(Some(found)),
            found => first = first.or(found),
        }
    }
    Ok(first)
}

fn of_command(command: &[OsString], environment: &Environment, scope: Scope) -> Result<Option<Found>, String> {
    let Some(launch) = command::resolve(command, environment) else { return Ok(None) };
    if let Some(container) = container::without_driver(&launch) {
        return Ok(Some((Software { container: Some(container), ..Software::default() }, Vec::new())));
    }
    let through_r = python::r::python_of(&launch);
    let scene = Scene {
        root: Root::default(),
        executable: through_r.as_ref().map_or(launch.executable, |(python, _)| python.clone()),
        environment: launch.environment,
        loaded: Vec::new(),
    };
    let mut reading = Reading::new(&scene);
    if !python::is_python(&scene.executable) {
        return Ok(reading.program(Usage::Named)?.then(|| reading.finish()));
    }

    let how = Invocation::parse(if through_r.is_some() { &[] } else { &launch.arguments });
    let mut named = through_r.map_or_else(|| how.named(&scene.root, None), |(_, named)| named);
    let may_list = scope == Scope::All || (scope == Scope::Kernels && how.is_kernel());
    if named.is_empty() && !may_list && !matches!(how.source, Source::Module(_)) {
        return Ok(None);
    }
    let python = Python::of(&scene.root, &scene.executable, &how, &scene.environment)?;
    if named.is_empty() {
        named = how.named(&scene.root, Some(&python));
    }
    reading.software.listing = may_list && named.is_empty() && how.is_interactive();
    reading.software.interpreter = Some(scene.executable.display().to_string());
    reading.frameworks(&python, &named, Usage::Named);
    if may_list {
        reading.driver_library();
    }
    Ok(Some(reading.finish()))
}

fn of_process(process: &Process, scope: Scope) -> Result<Found, String> {
    let root = &process.root;
    let scene = Scene {
        root: root.clone(),
        executable: process.executable.clone(),
        environment: process.environment.clone().unwrap_or_default(),
        loaded: process.cuda_libraries(),
    };
    let mut reading = Reading::new(&scene);
    let loaded = process.frameworks();
    let how = Invocation::parse(process.command.get(1..).unwrap_or_default());
    let interpreter = process.interpreter();
    let python = interpreter.as_ref().and_then(|path| Python::of(root, path, &how, &scene.environment).ok());
    if let Some(mut python) = python.or_else(|| Some(Python::embedded(root, &loaded.first()?.1))) {
        // Wherever Python should have found a framework, it is where it was loaded from.
        loaded.iter().for_each(|(kind, site)| python.prefer(*kind, site));
        let kinds: Vec<Kind> = loaded.iter().map(|(kind, _)| *kind).collect();
        reading.software.listing = scope != Scope::Used && kinds.is_empty();
        reading.software.interpreter = interpreter.map(|path| path.display().to_string());
        reading.frameworks(&python, &kinds, Usage::Loaded);
    } else {
        reading.program(Usage::Loaded)?;
    }
    if !scene.loaded.is_empty() {
        reading.driver_library();
    }
    let (mut software, mut gaps) = reading.finish();
    software.container = process.is_contained.then_some(Container::Running);
    software.holds_gpu = process.holds_gpu;
    if process.environment.is_none() && software.forget_search_results(scene.mapped(libcuda::SONAME).is_some()) {
        gaps.push(format!("{} has overwritten its environment", process.executable.display()));
    }
    Ok((software, gaps))
}
