use super::mpi_variables_stale::CURE;
use crate::{
    checks::{geometry, ownership::Ownership, pmi::loads},
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Inquiry, symptom::Symptom},
    model::{
        facts::Facts,
        finding::Finding,
        mpi::{self, INSIDE_ORTE},
    },
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Launch,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(check),
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
Every task starts a launcher, and each launcher starts all the workers.

**Cause.** srun starts its command once for each task. torchrun, accelerate and DeepSpeed start \
a worker for each GPU themselves, so they want one task on each node, and `mpirun` wants no \
srun at all. The copies fight over one port, wait for each other, or run the same work several \
times. Open MPI 4's `mpirun` also exits, without a word, if it has the variables of a program that \
has started MPI.

**Evidence.** The tasks on the node, and the launcher's settings; or the MPI of `mpirun`'s caller.

**Cure.** Ask for `--ntasks-per-node=1`, and give that task the node's GPUs and CPUs. The \
message has the lines.
";

const EXAMPLE: &str = r#"{
    "/geometry/layout": {
        "is_in_batch_job": true, "nodes": 1, "job_nodes": 1, "tasks": 2, "tasks_here": 2,
        "gpus_here": 2, "gpus_of_task": 2
    },
    "/geometry/launcher": {
        "spelling": {"name": "torchrun", "script": "train.py"},
        "settings": {"least": 1, "most": 1, "workers": 2, "meeting": {"ranked": 0}, "port": 29500},
        "copies": {"here": 2, "are_identical": true, "share_settings": true, "do_same_work": true}
    }
}"#;

fn check(facts: &Facts, _: &Ownership) -> Option<Finding> {
    geometry::fault(facts.geometry.known()?)
}

/// Several launchers on a node can make one run on the CPU, but not on the same cards.
fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    if inquiry.symptom == Symptom::SilentMpirun {
        return inside_mpi(inquiry);
    }
    let geometry = inquiry.facts().geometry.known()?;
    let launcher = geometry.launcher.as_ref()?;
    let shares_cards = inquiry.symptom == Symptom::DuplicateGpu && !geometry.layout.is_bound();
    (shares_cards && launcher.copies.here > 1).then(|| geometry::nested(launcher, &geometry.layout))
}

fn inside_mpi(inquiry: &Inquiry) -> Option<Finding> {
    let facts = inquiry.failure.programs.first()?;
    let program = facts.program.known()?;
    let finding = Finding::new(
        Code::LauncherNested,
        "mpirun refuses to start with the variables of a program that has started MPI",
    );
    if let Some(launcher) = &program.launcher {
        let is_inside = facts
            .around_mpi
            .inherited
            .iter()
            .any(|it| it == INSIDE_ORTE);
        return (launcher.is_open_mpi && is_inside).then(|| {
            finding
                .evidence([format!("{INSIDE_ORTE} came from what submitted the job")])
                .help(format!("put `{CURE}` at the top of the script"))
        });
    }
    let caller = program.mpi.as_ref()?;
    let call = inquiry.failure.mpirun_call.as_ref()?;
    let is_inside = caller.family == mpi::Family::Orte && call.has_callers_variables;
    (is_inside && caller.module.is_some()).then(|| {
        finding.evidence([loads(caller)]).help(
            "give the call `env=dict(os.environ)`, which lacks what MPI_Init has added, or do not \
             import MPI there",
        )
    })
}
