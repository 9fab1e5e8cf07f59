use crate::{
    checks::ownership::Ownership,
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    model::{facts::Facts, finding::Finding, mpi::OF_RUNNING_MPI},
};

pub const RULE: Rule = Rule {
    severity: Severity::Note,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::Check(check),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The batch job has the variables of an MPI process that submitted it.

**Cause.** A program that has called `MPI_Init`, as Python does when it imports mpi4py, has \
variables that lead to its own launcher. So has a step under `--mpi=pmix`. sbatch passes them on. \
The job's `mpirun` then exits or hangs, or its MPI calls a server that is gone.

**Evidence.** The batch script has `OMPI_MCA_orte_launch`, `HYDI_CONTROL_FD` or `PMIX_NAMESPACE`.

**Cure.** Start the script with the line in the message. In `fix` and `strict` the variables are \
unset for you, and your own `OMPI_MCA_*` settings stay.
";

const EXAMPLE: &str = r#"{"/around_mpi/inherited": ["OMPI_MCA_ess", "PMIX_NAMESPACE"]}"#;

/// Their names would fill a screen. It spares the user's own parameters.
pub(super) const CURE: &str = "unset $(env | grep -oE '^(HYDI_|OMPI_MCA_(ess|orte|pmix)|OMPI_UNIV|ORTE_|PRTE_L|PMIX_[^M])[^=]*')";

fn check(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let inherited = &facts.around_mpi.inherited;
    let names = OF_RUNNING_MPI.into_iter();
    let edits = names.filter(|name| inherited.iter().any(|it| it == name));
    let message = "the job has the variables of an MPI process that submitted it, on which its own \
                   MPI can fail";
    Some(
        Finding::new(Code::MpiVariablesStale, message)
            .evidence([format!("{} is set", inherited.first()?)])
            .help(format!("put `{CURE}` at the top of the script"))
            .repaired_by(edits.map(|name| (name, None))),
    )
}
