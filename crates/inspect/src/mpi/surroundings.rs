//! What an MPI program finds around it: the kind of task, its connection, and the limit on locked
//! memory.

use std::{ffi::OsString, fs, path::Path};

use nix::sys::resource::{Resource, getrlimit};
use preflight_core::{
    model::{
        environment::Environment,
        mpi::{Connection, INSIDE_HYDRA, INSIDE_ORTE, Memlock, OF_RUNNING_MPI, Pmi, Shell, TYPE},
        program::Program,
    },
    moment::Moment,
};
use wire::{
    observation::Observation,
    pmi,
    step::{Step, StepId},
};

use crate::{engine::Subject, shell::is_shell};

/// The sruns inside a terminal inherit the variable, and get no terminal.
pub fn is_terminal(environment: &Environment, observation: &Observation) -> bool {
    environment.get("SLURM_PTY_PORT").is_some() && observation.has_terminal
}

/// Whether `command` is a shell that only reads what is typed.
pub fn is_bare_shell(command: &[OsString]) -> bool {
    let Some((name, options)) = command.split_first() else {
        return false;
    };
    let is_harmless = |word: &OsString| {
        ["-i", "-l", "-il", "-li", "--login"]
            .iter()
            .any(|it| word == it)
    };
    is_shell(name.as_ref()) && options.iter().all(is_harmless)
}

/// The kind of a task from which MPI programs may be started later.
pub fn shell(
    step: &Step,
    moment: Moment,
    command: &[OsString],
    program: Option<&Program>,
    in_terminal: bool,
) -> Option<Shell> {
    match program {
        _ if step.container => return None,
        Some(Program {
            mpi_gap: Some(_), ..
        }) => return None,
        Some(Program {
            is_kernel: true, ..
        }) => return Some(Shell::Kernel),
        Some(Program {
            is_notebook: true, ..
        }) => return Some(Shell::Notebook),
        _ => {}
    }
    let is_script = command
        .first()
        .is_none_or(|name| Path::new(name).ends_with("slurm_script"));
    match step.id {
        StepId::Interactive => Some(Shell::Terminal),
        // A TaskProlog is not told the program, which may be one that needs the server.
        StepId::Srun(_) if matches!(moment, Moment::TaskProlog | Moment::Running) => None,
        StepId::Srun(_) => in_terminal.then_some(Shell::Terminal),
        StepId::Extern => None,
        StepId::Batch if is_script => Some(Shell::BatchScript),
        StepId::Batch => Some(Shell::BatchCommand),
    }
}

/// `None` if `PMI_FD` is not set, or what it names cannot be seen at this moment.
pub fn connection(
    step: &Step,
    moment: Moment,
    environment: &Environment,
    observation: &Observation,
) -> Option<Connection> {
    environment.get(pmi::VARIABLE)?;
    if matches!(moment, Moment::Run(_) | Moment::Check) {
        return observation.connection;
    }
    let kind = environment.text(TYPE).unwrap_or("none".to_owned());
    match (step.id, Pmi::of_type(&kind)) {
        (StepId::Batch | StepId::Interactive | StepId::Extern, _) => Some(Connection::Closed),
        // Slurm has just made it.
        (StepId::Srun(_), Some(Pmi::Pmi2)) => Some(Connection::Open),
        (StepId::Srun(_), Some(_)) if moment == Moment::TaskStart => observation.connection,
        // Neither a TaskProlog nor the watcher has the descriptors of a program.
        (StepId::Srun(_), _) => None,
    }
}

/// Nothing serves a batch script, so such variables are its submitter's. What the script starts may
/// have them from an `mpirun` of its own.
pub fn inherited(step: &Step, moment: Moment, environment: &Environment) -> Vec<String> {
    let is_set = |name: &&str| environment.get(name).is_some();
    let is_script = step.id == StepId::Batch
        && matches!(moment, Moment::TaskStart | Moment::TaskProlog | Moment::End);
    if !is_script
        || ![INSIDE_HYDRA, INSIDE_ORTE, "PMIX_NAMESPACE"]
            .iter()
            .any(is_set)
    {
        return Vec::new();
    }
    // Under another MPI or none, Open MPI's parameters are the user's own.
    let is_stale = |name: &&str| is_set(&INSIDE_ORTE) || !name.starts_with("OMPI_MCA_");
    let names = OF_RUNNING_MPI.into_iter().filter(is_set).filter(is_stale);
    names.map(str::to_owned).collect()
}

/// Ranks on one node seldom need RDMA, so there only a failure calls for the limit.
pub fn memlock(subject: &Subject) -> Option<Memlock> {
    let environment = subject.environment;
    let nodes = environment.number("SLURM_STEP_NUM_NODES");
    if nodes.or(environment.number("SLURM_JOB_NUM_NODES")) < Some(2)
        && subject.moment != Moment::End
    {
        return None;
    }
    let files = fs::read_dir("/dev/infiniband").ok()?.flatten();
    let devices = files.filter(|file| file.file_name().to_string_lossy().starts_with("uverbs"));
    let device = devices
        .map(|file| file.path())
        .min()?
        .to_string_lossy()
        .into_owned();
    let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    // Slurm applies the submitter's limit after the check, and then drops the variable. U marks one
    // that was asked for.
    let passed_on = environment.text("SLURM_RLIMIT_MEMLOCK").unwrap_or_default();
    let bytes = passed_on
        .trim_start_matches('U')
        .parse::<u64>()
        .map_or(soft, |limit| limit.min(hard));
    (bytes != libc::RLIM_INFINITY).then_some(Memlock {
        device,
        bytes,
        is_inherited: bytes < hard,
    })
}
