use crate::code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Note,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::CheckOf(Code::PmiUsedUp),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
`PMI_FD` names a connection that this process does not have, so MPICH, MVAPICH and Intel MPI \
fail in `MPI_Init`.

**Cause.** The variable was inherited without its socket. That happens to a job or a step that \
is started from a terminal under `--mpi=pmi2`, and to a program whose parent closes its \
descriptors.

**Evidence.** No socket is open under that number, or the step has no PMI-2 server.

**Cure.** `unset PMI_FD`. In `fix` and `strict` this is done for a batch script and for any step \
of one task. With several tasks it can turn the failure into separate copies, so it is done only \
for an MPI that is known to run as meant without it. Give any other such step `--mpi=pmi2`.
";

const EXAMPLE: &str = r#"{"/around_mpi/connection": "closed", "/variables/PMI_FD": "9"}"#;
