//! What an MPI program finds around it: the kind of task, its connection, Slurm's plugins, and the limit on locked memory.

use std::{fs, os::unix::process::parent_id, path::Path};

use nix::sys::resource::{Resource, getrlimit};
use wire::{
    pmi,
    step::{Step, StepId},
};

use super::{connection, plugins};
use crate::{
    gather::{Subject, command, deadline, slurm::Files, step},
    model::{
        environment::Environment,
        facts::Facts,
        mpi::{Connection, Memlock, Pmi, Shell, Start, Surroundings, TYPE},
        program::Program,
    },
};

pub fn surroundings(subject: &Subject, facts: &Facts) -> Surroundings {
    let connection = connection_of(subject);
    let Some(mpi) = facts.program.as_ref().and_then(|program| program.mpi.as_ref()) else {
        let shell = subject.step.and_then(|step| shell(step, subject, facts.program.as_ref()));
        let is_repairable = matches!(shell, Some(Shell::Terminal | Shell::Notebook | Shell::Kernel));
        let lacks_ssh = is_repairable && !has_ssh(subject);
        return Surroundings { shell, connection, lacks_ssh, ..Surroundings::default() };
    };
    let needs_advice = subject.thorough || mpi.under(facts.variable(TYPE).unwrap_or("none")) != Start::Works;
    Surroundings {
        connection,
        installed: needs_advice.then(|| installed(subject)).flatten(),
        memlock: subject.step.and_then(|_| memlock(subject.environment)),
        ..Surroundings::default()
    }
}

fn shell(step: &Step, subject: &Subject, program: Option<&Program>) -> Option<Shell> {
    let is_script = |name| Path::new(name).ends_with("slurm_script");
    match step.id {
        _ if step.container || program.is_some_and(|program| program.mpi_gap.is_some()) => None,
        _ if program.is_some_and(|program| program.is_kernel) => Some(Shell::Kernel),
        _ if program.is_some_and(|program| program.is_notebook) => Some(Shell::Notebook),
        StepId::Interactive => Some(Shell::Terminal),
        // A TaskProlog is not told the program, which may be one that needs the server.
        StepId::Srun(_) if subject.command.is_empty() && !subject.thorough => None,
        StepId::Srun(_) => is_terminal(subject.environment).then_some(Shell::Terminal),
        StepId::Batch if subject.command.first().is_none_or(is_script) => Some(Shell::BatchScript),
        StepId::Batch => Some(Shell::BatchCommand),
    }
}

fn connection_of(subject: &Subject) -> Option<Connection> {
    let step = subject.step?;
    subject.environment.get(pmi::VARIABLE)?;
    // Without a command, this is a TaskProlog or the watcher, neither of which has the descriptors of a program.
    let is_starting = subject.before_task_prolog || (subject.command.is_empty() && !subject.thorough);
    if !is_starting {
        return Some(connection::state());
    }
    let kind = subject.environment.text(TYPE).unwrap_or("none".to_owned());
    match (step.id, Pmi::of_type(&kind)) {
        (StepId::Batch | StepId::Interactive, _) => Some(Connection::Closed),
        // Slurm has just made it.
        (StepId::Srun(_), Some(Pmi::Pmi2)) => Some(Connection::Open),
        (StepId::Srun(_), Some(_)) if subject.before_task_prolog => Some(connection::state()),
        (StepId::Srun(_), _) => None,
    }
}

/// Open MPI 4 starts alone through a daemon, which gives up unless it finds a remote shell, although it uses none.
fn has_ssh(subject: &Subject) -> bool {
    if subject.environment.get("OMPI_MCA_plm_rsh_agent").is_some() {
        return true;
    }
    let environment = subject.environment.clone();
    let search = move || Ok(["ssh", "rsh"].iter().any(|name| command::find(name.as_ref(), &environment).is_some()));
    deadline::within(subject.patience / 4, "looking for ssh", search).unwrap_or(false)
}

/// The sruns inside a terminal inherit the variable, and get no terminal.
pub fn is_terminal(environment: &Environment) -> bool {
    environment.get("SLURM_PTY_PORT").is_some() && task_has_terminal()
}

/// The checker has a session of its own, and the task is its parent.
fn task_has_terminal() -> bool {
    let status = fs::read(format!("/proc/{}/stat", parent_id())).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let terminal = status.rsplit_once(')').and_then(|(_, fields)| fields.split_whitespace().nth(4));
    terminal.is_some_and(|device| device != "0")
}

fn installed(subject: &Subject) -> Option<Vec<Pmi>> {
    let conf = subject.step.map_or_else(|| step::slurm_conf(subject.environment), |step| step.slurm_conf.clone());
    let bin = subject.step.and_then(|step| step.slurm_bin.as_ref());
    let mut own = bin.into_iter().flat_map(|bin| [bin.join("srun"), bin.with_file_name("sbin/slurmstepd")]);
    let program = own.find(|file| file.is_file()).or_else(|| command::find("srun".as_ref(), subject.environment))?;
    plugins::installed(&Files::read(&conf).ok()?, &program, subject.environment)
}

fn memlock(environment: &Environment) -> Option<Memlock> {
    let devices = fs::read_dir("/dev/infiniband").ok()?.flatten();
    let device = devices
        .filter(|file| file.file_name().to_string_lossy().starts_with("uverbs"))
        .map(|file| file.path())
        .min()?;
    let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    // Slurm applies the submitter's limit after the check, and then drops the variable. U marks one that was asked for.
    let passed_on =
        environment.text("SLURM_RLIMIT_MEMLOCK").and_then(|limit| limit.trim_start_matches('U').parse::<u64>().ok());
    let bytes = passed_on.map_or(soft, |limit| limit.min(hard));
    let device = device.to_string_lossy().into_owned();
    (bytes != libc::RLIM_INFINITY).then_some(Memlock { device, bytes, is_inherited: bytes < hard })
}
