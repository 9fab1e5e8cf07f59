//! The MPI that a Python script starts by importing mpi4py, or another extension that calls `MPI_Init`.

mod imports;
mod search;

use std::{
    collections::{HashMap, VecDeque},
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};

use wire::file::read_text;

use self::search::Search;
use super::{calls_init, library, text};
use crate::{
    gather::{command::Launch, elf::Elf, loader::Loader},
    model::{environment::Environment, mpi::Mpi},
};

const MPI4PY: &str = "mpi4py.MPI";
/// Their import imports mpi4py's `MPI`.
const THROUGH_MPI4PY: [&str; 4] = ["dolfinx", "firedrake", "mpi4py.bench", "mpi4py.futures"];
const NOTEBOOKS: [&str; 12] = [
    "batchspawner-singleuser",
    "ipykernel",
    "ipykernel_launcher",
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
const LARGEST_SOURCE: u64 = 1 << 20;
/// So that a large project costs no more than a small one.
const MOST_MODULES: usize = 100;

enum Main<'a> {
    Script(&'a Path),
    Module(&'a str),
    Code(&'a str),
}

/// The interpreter's flags, what it runs, and the arguments of that.
fn invocation(mut words: &[OsString]) -> Option<(String, Main<'_>, &[OsString])> {
    let mut flags = String::new();
    loop {
        let word = words.split_off_first()?;
        let Some(letters) = word.to_str().and_then(|word| word.strip_prefix('-')) else {
            return Some((flags, Main::Script(word.as_ref()), words));
        };
        let (plain, rest) =
            letters.split_at(letters.find(|letter| !"BEIOPSbdqsuv".contains(letter)).unwrap_or(letters.len()));
        flags += plain;
        let Some((letter, joined)) = rest.split_at_checked(1) else {
            // A lone dash reads the script from stdin.
            (!letters.is_empty()).then_some(())?;
            continue;
        };
        let value = if joined.is_empty() { words.split_off_first()?.to_str()? } else { joined };
        match (letter, value) {
            // mpi4py's runner takes the same arguments again.
            ("m", "mpi4py" | "mpi4py.run") | ("W" | "X", _) => {}
            ("m", _) => return Some((flags, Main::Module(value), words)),
            ("c", _) => return Some((flags, Main::Code(value), words)),
            _ => return None,
        }
    }
}

pub fn is_interpreter(launch: &Launch) -> bool {
    let version = launch.executable.file_name().and_then(|name| name.to_str()?.strip_prefix("python"));
    version
        .is_some_and(|version| version.chars().all(|character| character.is_ascii_digit() || ".t".contains(character)))
}

pub fn is_notebook(launch: &Launch) -> bool {
    let (name, arguments) = match invocation(&launch.arguments).filter(|_| is_interpreter(launch)) {
        Some((_, Main::Module(name), arguments)) => (name, arguments),
        Some((_, Main::Script(path), arguments)) => (path.file_name().and_then(OsStr::to_str).unwrap_or(""), arguments),
        _ => return false,
    };
    match (name, arguments.first()) {
        ("jupyter", Some(command)) => NOTEBOOKS.contains(&format!("jupyter-{}", command.display()).as_str()),
        _ => NOTEBOOKS.contains(&name),
    }
}

pub fn mpi(launch: &Launch, interpreter: &Elf) -> Result<Option<Mpi>, String> {
    let environment = &launch.environment;
    let Some((flags, main, _)) = invocation(&launch.arguments) else { return Ok(None) };
    let in_file = |path: &Path| imports::certain(&read_text(path, LARGEST_SOURCE).unwrap_or_default());
    let (user, names, script) = match main {
        Main::Script(path) => (path.to_string_lossy().into_owned(), in_file(path), fs::canonicalize(path).ok()),
        Main::Module(name) => (format!("python -m {name}"), vec![name.to_owned()], None),
        Main::Code(code) => ("python -c".to_owned(), imports::certain(code), None),
    };
    if names.is_empty() || environment.get("MPI4PY_RC_INITIALIZE").is_some() {
        return Ok(None);
    }
    let folder = script.as_deref().and_then(Path::parent).unwrap_or(Path::new(".")).to_owned();
    let Some(search) = Search::new(&launch.executable, &flags, folder.clone(), environment) else { return Ok(None) };
    let is_own = |file: &Path, name: &str| {
        let stem = folder.join(name.replace('.', "/"));
        file == stem.with_extension("py") || file == stem.join("__init__.py")
    };

    // Each name that has been looked up, and whether it can hold modules.
    let (mut waiting, mut seen) = (VecDeque::from(names), HashMap::<String, bool>::new());
    while let Some(name) = waiting.pop_front().filter(|_| seen.len() < MOST_MODULES) {
        // Importing a.b.c imports a and a.b first.
        for name in name.match_indices('.').map(|(at, _)| &name[..at]).chain([name.as_str()]) {
            let parent = name.rsplit_once('.').map(|(parent, _)| parent).filter(|parent| *parent != "mpi4py");
            if seen.contains_key(name) || parent.is_some_and(|parent| seen.get(parent) != Some(&true)) {
                continue;
            }
            let file = search.module(name);
            seen.insert(name.to_owned(), file.as_ref().is_some_and(|file| file.ends_with("__init__.py")));
            let loader = match file {
                Some(file) if file.extension() == Some("py".as_ref()) && is_own(&file, name) => {
                    let source = read_text(&file, LARGEST_SOURCE).unwrap_or_default();
                    if source.contains("mpi4py") && source.contains("initialize") {
                        return Ok(None);
                    }
                    waiting.extend(imports::certain(&source));
                    continue;
                }
                _ if name == MPI4PY || THROUGH_MPI4PY.contains(&name) => {
                    with_mpi4py(&search, interpreter, environment)?
                }
                Some(file) if is_starting_extension(&file)? => with_extension(&file, interpreter, environment)?,
                _ => continue,
            };
            return Ok(Some(Mpi { module: Some(name.to_owned()), ..library::of(loader, environment, user)? }));
        }
    }
    Ok(None)
}

fn is_starting_extension(file: &Path) -> Result<bool, String> {
    let Some(mut extension) = (file.extension() == Some("so".as_ref())).then(|| Elf::open(file).ok()).flatten() else {
        return Ok(false);
    };
    let needed = extension.linking().map_err(text)?.needed;
    calls_init(&mut extension, &needed)
}

fn with_extension(file: &Path, interpreter: &Elf, environment: &Environment) -> Result<Loader, String> {
    let mut loader = Loader::start(interpreter, environment)?;
    loader.load(std::path::absolute(file).map_err(text)?.as_os_str(), 0)?;
    Ok(loader)
}

/// A build for one MPI links it. The wheel has an extension for each, and first looks for a library.
fn with_mpi4py(search: &Search, interpreter: &Elf, environment: &Environment) -> Result<Loader, String> {
    if let Some(file) = search.module(MPI4PY) {
        return with_extension(&file, interpreter, environment);
    }
    let unknown = || format!("which MPI the mpi4py of {} loads is unknown", interpreter.path.display());
    let package = search.module("mpi4py").ok_or_else(unknown)?;
    if let Some(family) = environment.text("MPI4PY_MPIABI") {
        let file = search.file(&package.with_file_name(format!("MPI.{family}")), &["abi3.so"]);
        return with_extension(&file.ok_or_else(unknown)?, interpreter, environment);
    }
    let places: Vec<PathBuf> = match environment.get("MPI4PY_LIBMPI") {
        Some(list) if list.to_string_lossy().contains(['$', '~']) => return Err(unknown()),
        Some(list) => std::env::split_paths(list).collect(),
        None => {
            let own = search.prefixes.iter().filter(|prefix| *prefix != "/usr").map(|prefix| prefix.join("lib"));
            own.chain([PathBuf::new()]).collect()
        }
    };
    let mut loader = Loader::start(interpreter, environment)?;
    for place in places {
        let is_folder = place == Path::new("") || place.is_dir();
        let names = ["libmpi.so", "libmpi.so.12", "libmpi.so.40"].map(|name| place.join(name));
        for name in if is_folder { names.into() } else { vec![place] } {
            // Wheels hold no links, so their libmpi.so is a linker script, which mpi4py passes over.
            if name.is_absolute() && Elf::open(&name).is_err() {
                continue;
            }
            if let Some(library) = loader.load(name.as_os_str(), 0)? {
                // The extensions ask for these two names.
                let fits = ["libmpi.so.12", "libmpi.so.40"]
                    .iter()
                    .any(|name| loader.objects[library].is_called(name.as_ref()));
                return if fits { Ok(loader) } else { Err(unknown()) };
            }
        }
    }
    Err(unknown())
}
