//! Tells from files alone whether a command starts MPI, and how that MPI starts under each PMI.
//!
//! Names and version numbers do not tell: `libmpi.so.40` spans Open MPI 3 to 6, and `libmpi.so.12`
//! is MPICH or Intel.

pub mod behind;
pub mod daemons;
pub mod gpu_support;
mod library;
mod mpich;
mod open_mpi;
pub mod plugins;
mod python;
pub mod surroundings;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;

use preflight_core::model::{
    environment::Environment,
    mpi::{Mpi, TYPE},
    program::Program,
};

pub use self::{open_mpi::parameters_of_mpirun, python::lacks_mpi4py};
use crate::{
    elf::{Elf, starts_with_any},
    launch::Launch,
    loader::Loader,
};

/// By its file's name.
pub fn is_library(name: &OsStr) -> bool {
    starts_with_any(name, library::NAMES)
}

/// A step is judged by these, so a wrapper that changes one hides what the program will see.
pub const STEP_VARIABLES: [&str; 5] = [
    TYPE,
    "PMI_FD",
    "PMIX_RANK",
    "SLURM_STEP_ID",
    "SLURM_NODELIST",
];

fn text(error: std::io::Error) -> String {
    error.to_string()
}

/// In C, or as any Fortran compiler spells it.
fn is_init(symbol: &str) -> bool {
    let name = symbol.trim_end_matches('_');
    let name = name.strip_suffix("_f08").unwrap_or(name);
    ["mpi_init", "mpi_init_thread"]
        .iter()
        .any(|init| name.eq_ignore_ascii_case(init))
}

/// Merely linking MPI, as HDF5's tools do, is no evidence.
fn calls_init(file: &mut Elf) -> Result<bool, String> {
    let links_mpi = file
        .linking()
        .map_err(text)?
        .needed
        .iter()
        .any(|name| starts_with_any(name, &["libmpi"]));
    Ok(links_mpi && file.find_import(is_init).map_err(text)?.is_some())
}

/// The MPI that the launch's `program` starts.
pub fn of(launch: &Launch, program: &mut Elf) -> Result<Option<Mpi>, String> {
    if let Some(how) = launch.invocation() {
        return python::mpi(launch, &how, program);
    }
    if !calls_init(program)? {
        return Ok(None);
    }
    let user = program.path.to_string_lossy().into_owned();
    library::of(
        Loader::start(&launch.view, program, &launch.environment)?,
        &launch.environment,
        user,
    )
    .map(Some)
}

/// Withdraws what is known of the program's MPI if its wrappers hide the step's server from it.
pub fn allow_for_wrappers(program: &mut Program, outside: &Environment, inside: &Environment) {
    if program.mpi.is_some()
        && program.launcher.is_none()
        && let Some(name) = STEP_VARIABLES
            .iter()
            .find(|name| inside.get(name) != outside.get(name))
    {
        program.mpi = None;
        program.mpi_gap = Some(format!(
            "how MPI starts is unknown, because the command changes {name}"
        ));
    }
}
