use crate::{
    checks,
    code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity},
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::Check(checks::pmi::start),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The program's MPI library will abort in `MPI_Init` under this step's `--mpi`.

**Cause.** srun tells ranks about each other through a process management interface: PMIx, PMI-2 \
or none, chosen by `--mpi`, `SLURM_MPI_TYPE` or the site's `MpiDefault`. The library speaks only \
those that it was built for. Open MPI 4 as packaged needs PMIx, and blames its own build when it \
gets another; recent MPICH aborts when it is given PMIx.

**Evidence.** The library that the loader will pick, and the step's interface.

**Cure.** Give srun the `--mpi` value that the message names. `srun --mpi=list` shows those that \
the site has installed. In `fix` and `strict`, srun chooses that value itself if you chose none, \
and a step of one task is started without the variables that lead its MPI to the wrong server.
";

const EXAMPLE: &str = r#"{
    "/program/mpi": {
        "name": "Open MPI 4 or older",
        "family": "orte",
        "library": "/usr/lib/libmpi.so",
        "user": "./solver",
        "none": "aborts",
        "pmi2": "aborts",
        "pmix": "works"
    },
    "/task/tasks": 4,
    "/variables/SLURM_STEP_ID": "0"
}"#;
