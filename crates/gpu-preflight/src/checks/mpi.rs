//! What else keeps MPI from starting: a shell's leftovers, another MPI's `mpirun`, and the memlock limit.

use wire::{code::Code, step::StepId};

use super::{
    ownership::Ownership,
    pmi::{is_under_mpirun, loads, unset},
};
use crate::model::{
    facts::Facts,
    finding::Finding,
    mpi::{Family, Shell, Start},
};

/// systemd's defaults are 64 KiB and 8 MiB. No site that has tuned the limit stops this low.
const SMALL_MEMLOCK: u64 = 64 << 20;

pub fn in_shell(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let task = facts.task.as_ref().filter(|task| task.tasks == 1 && !is_under_mpirun(facts))?;
    let program = facts.program.as_ref();
    if program.is_some_and(|program| program.launcher.is_some()) {
        return None;
    }
    if let Some(mpi) = program.and_then(|program| program.mpi.as_ref()) {
        // In a step of srun's the fault is a `pmi-mismatch`. The other steps have no server at all.
        let aborts = mpi.family == Family::Orte && !matches!(task.step, StepId::Srun(_));
        let id = facts.variable("SLURM_STEP_ID").filter(|_| aborts)?;
        let message = format!("SLURM_STEP_ID={id} makes {} look for a PMI server that this step lacks", mpi.name);
        let finding = Finding::new(Code::PmiInShell, message).evidence([loads(mpi)]);
        return Some(finding.help("start it with gpu-preflight run --").repaired_by([("SLURM_STEP_ID", None)]));
    }
    let shell = facts.around_mpi.shell?;
    let edits =
        unset(facts, if facts.around_mpi.needs_server { &["SLURM_STEP_ID"] } else { &["SLURM_STEP_ID", "PMI_FD"] });
    let names: Vec<&str> = edits.iter().map(|(name, _)| *name).collect();
    let place = match shell {
        Shell::Terminal => "terminal",
        Shell::Notebook => "notebook",
        Shell::BatchScript | Shell::BatchCommand => "batch script",
    };
    let message = format!("with {} set, MPI started directly from this {place} can abort", names.join(" and "));
    let finding = Finding::new(Code::PmiInShell, message).help(format!("unset {}", names.join(" ")));
    (!edits.is_empty()).then(|| Finding { needs_opt_in: shell == Shell::BatchScript, ..finding.repaired_by(edits) })
}

pub fn launcher(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let program = facts.program.as_ref()?;
    let (launcher, mpi) = (program.launcher.as_ref()?, program.mpi.as_ref()?);
    let is_foreign = match mpi.family {
        Family::Orte | Family::OpenMpi => !launcher.is_open_mpi,
        // An MPICH that speaks PMIx does start under Open MPI's launcher.
        Family::Mpich | Family::Intel => {
            launcher.is_open_mpi && (matches!(mpi.pmix, Start::Solo | Start::Aborts) || mpi.needs_plain_pmix)
        }
        Family::Other => false,
    };
    let maker = if launcher.is_open_mpi { "Open MPI" } else { "the MPICH family" };
    let message = format!(
        "{} belongs to {maker} and the program to {}, so its ranks will not find each other",
        launcher.path, mpi.name
    );
    let finding = Finding::new(Code::MpiLauncherMismatch, message)
        .evidence([loads(mpi)])
        .help("use the mpirun of the MPI that the program was built with");
    (is_foreign && launcher.ranks != Some(1)).then_some(Finding { provisional: mpi.module.is_some(), ..finding })
}

pub fn memlock(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let memlock = facts.around_mpi.memlock.as_ref().filter(|memlock| memlock.bytes <= SMALL_MEMLOCK)?;
    let message =
        format!("only {} KiB of memory can be locked, which is too little for MPI over RDMA", memlock.bytes >> 10);
    let help = if memlock.is_inherited {
        "the limit comes from the submitting shell: give --propagate=NONE, or have an admin set \
         PropagateResourceLimitsExcept=MEMLOCK"
    } else {
        "have an admin set LimitMEMLOCK=infinity for slurmd"
    };
    Some(Finding::new(Code::MemlockLow, message).evidence([format!("the node has {}", memlock.device)]).help(help))
}
