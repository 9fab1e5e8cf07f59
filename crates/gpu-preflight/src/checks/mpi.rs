//! What else keeps MPI from starting: a shell's leftovers, another MPI's `mpirun`, and the memlock limit.

use wire::{code::Code, pmi, step::StepId};

use super::{
    ownership::Ownership,
    pmi::{WITH_NEW_CONNECTION, is_under_mpirun, loads, unset},
};
use crate::model::{
    facts::Facts,
    finding::Finding,
    mpi::{Connection, Family, Mpi, Pmi, Shell, Start, TYPE},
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
    // A kernel starts MPI once, which a PMIx server can serve.
    let is_served = shell == Shell::Kernel && facts.variable("PMIX_RANK").is_some();
    let mut edits = Vec::new();
    if !is_served && !facts.around_mpi.lacks_ssh {
        edits.extend(unset(facts, &["SLURM_STEP_ID"]));
    }
    // Jupyter closes the socket for all that it starts. Anywhere else it may serve an MPI that cannot do without.
    if shell == Shell::Notebook {
        edits.extend(unset(facts, &[pmi::VARIABLE]));
    }
    let names: Vec<&str> = edits.iter().map(|(name, _)| *name).collect();
    let place = match shell {
        Shell::Terminal => "terminal",
        Shell::Notebook | Shell::Kernel => "notebook",
        Shell::BatchScript | Shell::BatchCommand => "batch script",
    };
    let message = format!("with {} set, MPI started directly from this {place} can abort", names.join(" and "));
    let finding = Finding::new(Code::PmiInShell, message).help(format!("unset {}", names.join(" ")));
    // A script, or a command that is not known to start MPI, may name its files by the step's id.
    let needs_opt_in = matches!(shell, Shell::BatchScript | Shell::BatchCommand);
    (!edits.is_empty()).then(|| Finding { needs_opt_in, ..finding.repaired_by(edits) })
}

/// A `PMI_FD` that can serve no program, so that unsetting it breaks none.
pub fn dead_connection(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let number = facts.variable(pmi::VARIABLE)?;
    let program = facts.program.as_ref();
    if is_under_mpirun(facts) || program.is_some_and(|program| program.launcher.is_some()) {
        return None;
    }
    let finding = match facts.around_mpi.connection? {
        Connection::Open => return None,
        Connection::UsedUp => Finding::new(
            Code::PmiUsedUp,
            format!("an earlier MPI program has used up PMI_FD={number}, so another would die or hang in MPI_Init"),
        ),
        Connection::Closed => {
            Finding::new(Code::PmiFdStale, format!("PMI_FD={number} names no connection, so MPI can fail on it"))
        }
    };
    let mpi = program.and_then(|program| program.mpi.as_ref());
    if facts.task.as_ref()?.tasks > 1 {
        return among_ranks(finding, mpi?, facts);
    }
    let Some(mpi) = mpi else {
        let help = format!("run `unset PMI_FD`; if your MPI is on Slurm's libpmi2, {WITH_NEW_CONNECTION}");
        return Some(finding.help(help).repaired_by([(pmi::VARIABLE, None)]));
    };
    let finding = finding.evidence([loads(mpi)]);
    match (mpi.family, mpi.none, mpi.pmi2) {
        // Without SLURM_STEP_ID it looks for no server.
        (Family::Orte, ..) if facts.variable("SLURM_STEP_ID").is_none() => None,
        (_, Start::Solo, Start::Works) => Some(finding.help("run `unset PMI_FD`").repaired_by([(pmi::VARIABLE, None)])),
        (_, Start::Aborts, Start::Works) => Some(finding.help(WITH_NEW_CONNECTION)),
        // It does not use the socket, or that is not known.
        _ => None,
    }
}

/// Ranks that lose `PMI_FD` can run as separate copies. So it is taken only from those of a step that is meant to do
/// without, which have it from the terminal that started them.
fn among_ranks(finding: Finding, mpi: &Mpi, facts: &Facts) -> Option<Finding> {
    if !matches!(mpi.family, Family::Mpich | Family::Intel) || mpi.none == Start::Works {
        return None;
    }
    let finding = finding.evidence([loads(mpi)]).help("start each MPI program with an srun --mpi=pmi2 of its own");
    let kind = facts.variable(TYPE).unwrap_or("none");
    match (Pmi::of_type(kind)?, mpi.under(kind)) {
        // Separate copies that nobody asked for are a finding too, which keeps the repair from being applied.
        (Pmi::Pmix, Start::Works) | (Pmi::None, Start::Solo) => Some(finding.repaired_by([(pmi::VARIABLE, None)])),
        _ => Some(finding),
    }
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
