//! Whether the program's MPI can start under the step's process management interface.

use wire::{code::Code, step::StepId};

use super::ownership::Ownership;
use crate::model::{
    facts::Facts,
    finding::Finding,
    program::{Pmi, Start},
};

/// The type and the server's variables must agree: either can be inherited from an outer step.
fn offered(facts: &Facts) -> Option<Pmi> {
    let has = |name: &str| facts.variable(name).is_some();
    match facts.variable("SLURM_MPI_TYPE").unwrap_or("none") {
        "none" if !has("PMI_FD") && !has("PMIX_RANK") => Some(Pmi::None),
        "pmi2" if has("PMI_FD") && !has("PMIX_RANK") => Some(Pmi::Pmi2),
        kind if kind.starts_with("pmix") && has("PMIX_RANK") => Some(Pmi::Pmix),
        _ => None,
    }
}

pub fn start(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let task = facts.task.as_ref().filter(|task| matches!(task.step, StepId::Srun(_)))?;
    let program = facts.program.as_ref()?;
    let mpi = program.mpi.as_ref()?;
    let Some(pmi) = offered(facts) else {
        return Some(Finding::incomplete("the step's PMI is of an unknown type, or mixed with an outer step's"));
    };
    // Where the site's default is another, `none` was asked for, and separate copies are what the user wants.
    let none_was_chosen = pmi == Pmi::None && facts.setup.as_ref().is_some_and(|setup| setup.mpi_default.is_some());
    let finding = match mpi.under(pmi) {
        Start::Works => return None,
        Start::Solo if task.tasks < 2 || none_was_chosen => return None,
        Start::Unknown => {
            return Some(Finding::incomplete(format!("how {} starts under --mpi={pmi} is unknown", mpi.library)));
        }
        Start::Aborts => {
            Finding::new(Code::PmiMismatch, format!("{} will abort in MPI_Init under --mpi={pmi}", mpi.name))
        }
        Start::Solo => Finding::new(
            Code::PmiSingletons,
            format!("under --mpi={pmi}, {} will run {} separate copies, each rank 0 of 1", mpi.name, task.tasks),
        ),
    };
    let help = match mpi.working().next() {
        Some(working) => format!("start it with srun --mpi={working}"),
        None => "this build speaks none of Slurm's interfaces: start it with its own mpirun".to_owned(),
    };
    Some(finding.evidence([format!("{} loads {}", program.path, mpi.library)]).help(help))
}
