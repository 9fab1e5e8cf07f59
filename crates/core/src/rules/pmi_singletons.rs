use crate::{
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Inquiry, symptom::Symptom},
    model::finding::Finding,
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::OptIn,
    found_by: FoundBy::CheckOf(Code::PmiMismatch),
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The program will run as several separate copies, each of them rank 0 of 1.

**Cause.** The MPI library does not speak the process management interface that this step \
offers, and concludes that it was started alone. Every copy does the whole job, they overwrite \
each other's output, and the step exits 0. MPICH does this without PMI-2, and Open MPI 5 without \
PMIx. So does a Python program that can do without mpi4py, and lacks it.

**Evidence.** The library that the loader will pick, the step's interface, and the number of \
tasks; or last words about mpi4py, and the Python's packages.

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

fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let facts = inquiry.failure.programs.first()?;
    let program = facts.program.known()?;
    if inquiry.symptom != Symptom::NoMpi4py || !facts.around_mpi.lacks_mpi4py {
        return None;
    }
    let layout = &inquiry.facts().geometry.known()?.layout;
    let ranks = match &program.launcher {
        Some(mpirun) => mpirun.ranks.unwrap_or(layout.slots),
        None => layout.tasks,
    };
    let message = format!("without mpi4py, the program's {ranks} ranks ran as separate copies");
    (ranks > 1).then(|| {
        Finding::new(Code::PmiSingletons, message)
            .evidence([format!("{} has no mpi4py", program.path)])
            .help(format!("run `{} -m pip install mpi4py`", program.path))
    })
}
