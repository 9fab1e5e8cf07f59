//! The srun with which `mpirun` starts its daemons. Inside another step, it waits for that one's
//! CPUs.

use std::{ffi::OsString, path::Path};

use preflight_core::model::{
    environment::Environment,
    mpi::{DAEMONS, OVERLAP},
};
use wire::step::{Step, StepId};

use crate::srun::Srun;

pub fn is_daemon(word: &OsString) -> bool {
    DAEMONS.iter().any(|it| Path::new(word).ends_with(it))
}

/// Whether srun's `words` start daemons, and ask for CPUs of their own. An srun with
/// `--external-launcher` does not, and cannot be parsed.
pub fn would_wait(words: &[OsString], environment: &Environment) -> bool {
    // The first test spares every other srun a second reading of its options.
    words.iter().any(is_daemon)
        && Srun::parse(words, environment).is_some_and(|srun| is_daemon(&srun.command[0]))
        && environment.get(OVERLAP).is_none()
        && !words.iter().any(|word| word == "--overlap")
}

/// Whether one `mpirun` in the step is what its author meant. Where each of several tasks starts
/// one, overlapping them would run the program that many times.
pub fn may_overlap(step: &Step, environment: &Environment) -> bool {
    // Only the first task gets the terminal.
    let is_terminal = environment.get("SLURM_PTY_PORT").is_some()
        && environment.number("SLURM_PROCID") == Some(0);
    matches!(step.id, StepId::Srun(_)) && (step.tasks == 1 || is_terminal)
}
