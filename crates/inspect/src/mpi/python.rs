//! The MPI that a Python script starts by importing mpi4py, or another extension that calls
//! `MPI_Init`.

use std::{
    collections::{HashMap, VecDeque},
    path::{Path, PathBuf},
};

use preflight_core::model::{environment::Environment, mpi::Mpi};

use super::{calls_init, library};
use crate::{
    elf::Elf,
    launch::Launch,
    loader::Loader,
    python::{
        Python,
        imports::{self, Statement},
        invocation::{Invocation, Source},
    },
};

const MPI4PY: &str = "mpi4py.MPI";
/// Their import imports mpi4py's `MPI`.
const THROUGH_MPI4PY: [&str; 4] = ["dolfinx", "firedrake", "mpi4py.bench", "mpi4py.futures"];
/// So that a large project costs no more than a small one.
const MOST_MODULES: usize = 100;

/// From such a statement on, the source has a say in how MPI starts.
fn steers_mpi(statement: &Statement) -> bool {
    const EDITS: [&str; 6] = [
        "environ[",
        "environ.pop",
        "environ.setdefault",
        "environ.update",
        "putenv",
        "unsetenv",
    ];
    let edits_environment = EDITS.iter().any(|sign| statement.code.contains(sign));
    statement.code.contains("initialize")
        || (edits_environment
            && ["MPI", "PMI", "SLURM_STEP"]
                .iter()
                .any(|sign| statement.line.contains(sign)))
}

pub fn mpi(launch: &Launch, how: &Invocation, interpreter: &Elf) -> Result<Option<Mpi>, String> {
    let (view, environment) = (&launch.view, &launch.environment);
    let (user, names, own_folder) = match &how.source {
        Source::Script(path) => {
            let folder = view
                .real(path)
                .ok()
                .and_then(|real| Some(real.parent()?.to_owned()));
            (
                path.to_string_lossy().into_owned(),
                imports::certain(&view.text_or_empty(path), steers_mpi),
                folder,
            )
        }
        Source::Module(name) => (
            format!("python -m {name}"),
            vec![name.clone()],
            view.real(Path::new(".")).ok(),
        ),
        Source::Text(code) => (
            "python -c".to_owned(),
            imports::certain(code, steers_mpi),
            view.real(Path::new(".")).ok(),
        ),
        Source::Terminal | Source::Nothing => return Ok(None),
    };
    if names.is_empty() || environment.get("MPI4PY_RC_INITIALIZE").is_some() {
        return Ok(None);
    }
    let Ok(python) = launch.python() else {
        return Ok(None);
    };
    let is_own = |file: &Path, name: &str| {
        let stem = own_folder
            .clone()
            .unwrap_or_default()
            .join(name.replace('.', "/"));
        file == stem.with_extension("py") || file == stem.join("__init__.py")
    };

    let mut waiting = VecDeque::from(names);
    // Each name that has been looked up, and whether it can hold modules.
    let mut seen: HashMap<String, bool> = HashMap::new();
    while seen.len() < MOST_MODULES
        && let Some(name) = waiting.pop_front()
    {
        // Importing a.b.c imports a and a.b first.
        for name in name
            .match_indices('.')
            .map(|(at, _)| &name[..at])
            .chain([name.as_str()])
        {
            let parent = name
                .rsplit_once('.')
                .map(|(parent, _)| parent)
                .filter(|parent| *parent != "mpi4py");
            if seen.contains_key(name)
                || parent.is_some_and(|parent| seen.get(parent) != Some(&true))
            {
                continue;
            }
            let file = python.module(name);
            seen.insert(
                name.to_owned(),
                file.as_ref()
                    .is_some_and(|file| file.ends_with("__init__.py")),
            );
            let loader = match file {
                Some(file) if is_own(&file, name) => {
                    let source = view.text_or_empty(&file);
                    if source.contains("mpi4py") && source.contains("initialize") {
                        return Ok(None);
                    }
                    waiting.extend(imports::certain(&source, steers_mpi));
                    continue;
                }
                _ if name == MPI4PY || THROUGH_MPI4PY.contains(&name) => {
                    with_mpi4py(python, interpreter, environment)?
                }
                Some(file) if is_starting_extension(python, &file)? => {
                    with_extension(python, &file, interpreter, environment)?
                }
                _ => continue,
            };
            return Ok(Some(Mpi {
                module: Some(name.to_owned()),
                ..library::of(loader, environment, user)?
            }));
        }
    }
    Ok(None)
}

/// False unless the launch is of a Python whose packages are known.
pub fn lacks_mpi4py(launch: &Launch) -> bool {
    launch.invocation().is_some()
        && launch
            .python()
            .is_ok_and(|it| it.module("mpi4py").is_none())
}

fn is_starting_extension(python: &Python, file: &Path) -> Result<bool, String> {
    if file.extension() != Some("so".as_ref()) {
        return Ok(false);
    }
    Elf::open_in(&python.view, file).map_or(Ok(false), |mut extension| calls_init(&mut extension))
}

fn with_extension(
    python: &Python,
    file: &Path,
    interpreter: &Elf,
    environment: &Environment,
) -> Result<Loader, String> {
    let mut loader = Loader::start(&python.view, interpreter, environment)?;
    loader.load(file.as_os_str(), 0)?;
    Ok(loader)
}

/// A build for one MPI links it. The wheel has an extension for each, and first looks for a
/// library.
fn with_mpi4py(
    python: &Python,
    interpreter: &Elf,
    environment: &Environment,
) -> Result<Loader, String> {
    if let Some(file) = python.module(MPI4PY) {
        return with_extension(python, &file, interpreter, environment);
    }
    let unknown = || {
        format!(
            "which MPI the mpi4py of {} loads is unknown",
            interpreter.path.display()
        )
    };
    let package = python.module("mpi4py").ok_or_else(unknown)?;
    if let Some(family) = environment.text("MPI4PY_MPIABI") {
        let file = python.file(
            &package.with_file_name(format!("MPI.{family}")),
            &["abi3.so"],
        );
        return with_extension(python, &file.ok_or_else(unknown)?, interpreter, environment);
    }
    let places: Vec<PathBuf> = match environment.get("MPI4PY_LIBMPI") {
        Some(list) if list.to_string_lossy().contains(['$', '~']) => return Err(unknown()),
        Some(list) => std::env::split_paths(list).collect(),
        None => {
            let own = python
                .prefixes
                .iter()
                .filter(|prefix| *prefix != "/usr")
                .map(|prefix| prefix.join("lib"));
            own.chain([PathBuf::new()]).collect()
        }
    };
    let mut loader = Loader::start(&python.view, interpreter, environment)?;
    for place in places {
        let is_folder = place == Path::new("")
            || python
                .view
                .status(&place)
                .is_ok_and(|status| status.is_dir());
        let names = ["libmpi.so", "libmpi.so.12", "libmpi.so.40"].map(|name| place.join(name));
        for name in if is_folder { names.into() } else { vec![place] } {
            // Wheels hold no links, so their libmpi.so is a linker script, which mpi4py passes
            // over.
            if name.is_absolute() && Elf::open_in(&python.view, &name).is_err() {
                continue;
            }
            let Some(library) = loader.load(name.as_os_str(), 0)? else {
                continue;
            };
            // The extensions ask for these two names.
            let fits = ["libmpi.so.12", "libmpi.so.40"]
                .iter()
                .any(|name| loader.objects[library].is_called(name.as_ref()));
            return if fits { Ok(loader) } else { Err(unknown()) };
        }
    }
    Err(unknown())
}
