//! A `PMI_FD` that an earlier program has used up, or that came without its socket.

use wire::pmi;

use super::{
    ownership::Ownership,
    pmi::{WITH_NEW_CONNECTION, is_under_mpirun, loads},
};
use crate::{
    code::Code,
    model::{
        facts::Facts,
        finding::Finding,
        mpi::{Connection, Family, Mpi, Pmi, Start, TYPE},
    },
};

/// A `PMI_FD` that can serve no program, so that unsetting it breaks none.
pub fn dead_connection(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let number = facts.variable(pmi::VARIABLE)?;
    let program = facts.program.known();
    if is_under_mpirun(facts) || program.is_some_and(|program| program.launcher.is_some()) {
        return None;
    }
    let finding = match facts.around_mpi.connection? {
        Connection::Open => return None,
        Connection::UsedUp => Finding::new(
            Code::PmiUsedUp,
            format!(
                "an earlier MPI program has used up PMI_FD={number}, so another would die or hang \
                 in MPI_Init"
            ),
        ),
        Connection::Closed => Finding::new(
            Code::PmiFdStale,
            format!("PMI_FD={number} names no connection, so MPI can fail on it"),
        ),
    };
    let mpi = program.and_then(|program| program.mpi.as_ref());
    if facts.task.as_ref()?.tasks > 1 {
        return among_ranks(finding, mpi?, facts);
    }
    let Some(mpi) = mpi else {
        let help =
            format!("run `unset PMI_FD`; if your MPI is on Slurm's libpmi2, {WITH_NEW_CONNECTION}");
        return Some(finding.help(help).repaired_by([(pmi::VARIABLE, None)]));
    };
    let finding = finding.evidence([loads(mpi)]);
    match (mpi.family, mpi.none, mpi.pmi2) {
        // Without SLURM_STEP_ID it looks for no server.
        (Family::Orte, ..) if facts.variable("SLURM_STEP_ID").is_none() => None,
        (_, Start::Solo, Start::Works) => Some(
            finding
                .help("run `unset PMI_FD`")
                .repaired_by([(pmi::VARIABLE, None)]),
        ),
        (_, Start::Aborts, Start::Works) => Some(finding.help(WITH_NEW_CONNECTION)),
        // It does not use the socket, or that is not known.
        _ => None,
    }
}

/// Ranks that lose `PMI_FD` can run as separate copies. So it is taken only from those of a step
/// that is meant to do without, which have it from the terminal that started them.
fn among_ranks(finding: Finding, mpi: &Mpi, facts: &Facts) -> Option<Finding> {
    if !matches!(mpi.family, Family::Mpich | Family::Intel) || mpi.none == Start::Works {
        return None;
    }
    let finding = finding
        .evidence([loads(mpi)])
        .help("start each MPI program with an srun --mpi=pmi2 of its own");
    let kind = facts.variable(TYPE).unwrap_or("none");
    match (Pmi::of_type(kind)?, mpi.under(kind)) {
        // Separate copies that nobody asked for are a finding too, which keeps the repair from
        // being applied.
        (Pmi::Pmix, Start::Works) | (Pmi::None, Start::Solo) => {
            Some(finding.repaired_by([(pmi::VARIABLE, None)]))
        }
        _ => Some(finding),
    }
}
