use crate::code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::OptIn,
    found_by: FoundBy::CheckOf(Code::PmiMismatch),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The program will run as several separate copies, each of them rank 0 of 1.

**Cause.** The MPI library does not speak the process management interface that this step \
offers, and concludes that it was started alone. Every copy does the whole job, they overwrite \
each other's output, and the step exits 0. MPICH does this without PMI-2, and Open MPI 5 without \
PMIx.

**Evidence.** The library that the loader will pick, the step's interface, and the number of \
tasks.

**Cure.** Give srun the `--mpi` value that the message names. If independent copies are what you \
want, give `--mpi=none` or `--gpu-preflight=ignore=pmi-singletons`. Where the site has opted in, \
srun chooses the value itself if you chose none, and Intel MPI is given an `I_MPI_PMI_LIBRARY` \
that works.
";

const EXAMPLE: &str = r#"{
    "/program/mpi": {
        "name": "MPICH",
        "family": "mpich",
        "library": "/usr/lib/libmpi.so",
        "user": "./solver",
        "none": "solo",
        "pmi2": "works",
        "pmix": "solo"
    },
    "/task/tasks": 4
}"#;
