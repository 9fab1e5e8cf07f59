//! Tells from files alone whether a command starts MPI, and how that MPI starts under each of Slurm's PMIs.
//!
//! Names and version numbers do not tell: `libmpi.so.40` spans Open MPI 3 to 6, and `libmpi.so.12` is MPICH or Intel.

mod around;
pub mod connection;
mod launcher;
mod library;
mod mpich;
mod open_mpi;
pub mod plugins;
mod python;
#[cfg(test)]
mod tests;

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

pub use self::around::{is_terminal, surroundings};
use super::{
    command::{self, Launch},
    elf::Elf,
    loader::Loader,
    python::script::Invocation,
};
use crate::model::{
    environment::Environment,
    mpi::{Mpi, TYPE},
    program::Program,
};

/// A step is judged by these, so a wrapper that changes one hides what the program will see.
const STEP_VARIABLES: [&str; 5] = [TYPE, "PMI_FD", "PMIX_RANK", "SLURM_STEP_ID", "SLURM_NODELIST"];

fn text(error: std::io::Error) -> String {
    error.to_string()
}

fn starts_with_any(name: &OsStr, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
}

/// In C, or as any Fortran compiler spells it.
fn is_init(symbol: &str) -> bool {
    let name = symbol.trim_end_matches('_');
    let name = name.strip_suffix("_f08").unwrap_or(name);
    ["mpi_init", "mpi_init_thread"].iter().any(|init| name.eq_ignore_ascii_case(init))
}

/// Merely linking MPI, as HDF5's tools do, is no evidence.
fn calls_init(file: &mut Elf, needed: &[OsString]) -> Result<bool, String> {
    Ok(needed.iter().any(|name| starts_with_any(name, &["libmpi"]))
        && file.find_import(is_init).map_err(text)?.is_some())
}

/// What `Program` says of MPI. `outside` is the environment before any wrapper.
pub fn examine(launch: &Launch, program: &mut Elf, needed: &[OsString], outside: &Environment) -> Program {
    let is_notebook = python::is_notebook(launch);
    let is_kernel = is_notebook && Invocation::parse(&launch.arguments).is_kernel();
    let mut found = Program { is_notebook, is_kernel, ..Program::default() };
    let mpi = match launcher::of(launch, program, needed) {
        Ok(Some((launcher, ranks))) => {
            found.launcher = Some(launcher);
            of_launch(&ranks)
        }
        Ok(None) => of(launch, program, needed).and_then(|mpi| {
            match STEP_VARIABLES.iter().find(|name| launch.environment.get(name) != outside.get(name)) {
                Some(name) if mpi.is_some() => {
                    Err(format!("how MPI starts is unknown, because the command changes {name}"))
                }
                _ => Ok(mpi),
            }
        }),
        Err(gap) => Err(gap),
    };
    match mpi {
        Ok(mpi) => Program { mpi, ..found },
        Err(gap) => Program { mpi_gap: Some(gap), ..found },
    }
}

/// The MPI that `command` is sure to start by itself, with the step's server.
pub fn started_by(command: &[OsString], environment: &Environment) -> Option<Mpi> {
    // srun has yet to set these. With a value, it shows whether a wrapper would take them away.
    let mut environment = environment.clone();
    STEP_VARIABLES.iter().for_each(|name| environment.edit(name, Some("to come".as_ref())));
    let launch = command::resolve(command, &environment)?;
    let mut program = Elf::open(&launch.executable).ok()?;
    let needed = program.linking().ok()?.needed;
    let found = examine(&launch, &mut program, &needed, &environment);
    found.mpi.filter(|_| found.launcher.is_none())
}

fn of_launch(launch: &Launch) -> Result<Option<Mpi>, String> {
    let mut program = Elf::open(&launch.executable).map_err(text)?;
    let needed = program.linking().map_err(text)?.needed;
    of(launch, &mut program, &needed)
}

fn of(launch: &Launch, program: &mut Elf, needed: &[OsString]) -> Result<Option<Mpi>, String> {
    if python::is_interpreter(launch) {
        return python::mpi(launch, program);
    }
    if !calls_init(program, needed)? {
        return Ok(None);
    }
    let user = program.path.to_string_lossy().into_owned();
    library::of(Loader::start(program, &launch.environment)?, &launch.environment, user).map(Some)
}
