//! What an MPI program finds around it: the kind of task, Slurm's plugins, and the limit on locked memory.

use std::{fs, os::unix::process::parent_id, path::Path};

use nix::sys::resource::{Resource, getrlimit};
use wire::step::{Step, StepId};

use super::{plugins, starts_with_any};
use crate::{
    gather::{Subject, command, elf::Elf, slurm::Files, step},
    model::{
        environment::Environment,
        facts::Facts,
        mpi::{INTEL_LIBRARY, Memlock, Pmi, Shell, Start, Surroundings, TYPE},
        program::Program,
    },
};

pub fn surroundings(subject: &Subject, facts: &Facts) -> Surroundings {
    let Some(mpi) = facts.program.as_ref().and_then(|program| program.mpi.as_ref()) else {
        let shell = subject.step.and_then(|step| shell(step, subject, facts.program.as_ref()));
        let needs_server = shell.is_some() && facts.variable("PMI_FD").is_some() && needs_server(subject.environment);
        return Surroundings { shell, needs_server, ..Surroundings::default() };
    };
    let needs_advice = subject.thorough || mpi.under(facts.variable(TYPE).unwrap_or("none")) != Start::Works;
    Surroundings {
        installed: needs_advice.then(|| installed(subject)).flatten(),
        memlock: subject.step.and_then(|_| memlock(subject.environment)),
        ..Surroundings::default()
    }
}

fn shell(step: &Step, subject: &Subject, program: Option<&Program>) -> Option<Shell> {
    let is_script = |name| Path::new(name).ends_with("slurm_script");
    match step.id {
        _ if step.container || program.is_some_and(|program| program.mpi_gap.is_some()) => None,
        _ if program.is_some_and(|program| program.is_notebook) => Some(Shell::Notebook),
        StepId::Interactive => Some(Shell::Terminal),
        // A TaskProlog is not told the program, which may be one that needs the server.
        StepId::Srun(_) if subject.command.is_empty() && !subject.thorough => None,
        // The sruns inside a terminal inherit the variable, and get no terminal.
        StepId::Srun(_) => {
            (subject.environment.get("SLURM_PTY_PORT").is_some() && task_has_terminal()).then_some(Shell::Terminal)
        }
        StepId::Batch if subject.command.first().is_none_or(is_script) => Some(Shell::BatchScript),
        StepId::Batch => Some(Shell::BatchCommand),
    }
}

/// The MPI that the shell comes with talks through Slurm's `libpmi2`, which cannot start alone.
fn needs_server(environment: &Environment) -> bool {
    let folders = environment.get("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths);
    let files =
        folders.flat_map(|folder| ["libmpi.so", "libmpi.so.12", "libmpich.so.12"].map(|name| folder.join(name)));
    let linking = files.flat_map(|file| Elf::open(&file)?.linking()).next().unwrap_or_default();
    linking.needed.iter().any(|name| starts_with_any(name, &["libpmi2"]))
        || environment.get(INTEL_LIBRARY).is_some_and(|library| library.to_string_lossy().contains("libpmi2"))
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
