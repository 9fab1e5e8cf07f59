use crate::{
    checks,
    code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity},
};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::Check(checks::mpi::dead_connection),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
An MPI program has used up this task's one PMI connection, so the next one dies or hangs in \
`MPI_Init`.

**Cause.** Under `--mpi=pmi2` a task gets one socket to Slurm, in `PMI_FD`, and every program \
that its shell starts shares it. It serves the first `MPI_Init`. After that program's \
`MPI_Finalize`, the next dies of SIGPIPE with status 141, or in Python with `PMI2_Init` code 14. \
If the first was killed, the next hangs. The variable cannot be unset beforehand, because an MPI \
on Slurm's `libpmi2` never starts without it.

**Evidence.** The socket is shut down, or the terminal's watcher saw a program use it.

**Cure.** `unset PMI_FD`, after which MPICH, MVAPICH and Intel MPI start any number of times. In \
a step of one task, `gpu-preflight run --` does that for one command. With an MPI on `libpmi2`, \
start each program with `srun --overlap --mpi=pmi2 -n1`, which gives it a new connection.
";

const EXAMPLE: &str = r#"{"/around_mpi/connection": "used-up", "/variables/PMI_FD": "9"}"#;
