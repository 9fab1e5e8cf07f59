use crate::{
    checks,
    code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity},
};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Node,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(checks::node::busy),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A process that belongs to no job holds one of the job's GPUs.

**Cause.** Usually the workers of a cancelled job have survived it, or somebody has started a \
program outside Slurm. The job then runs out of memory at once, or shares its GPU's time. \
Monitoring, the display, MPS, jobs that share the card or are suspended, and neighbours on other \
MIG instances are not counted.

**Evidence.** How much memory is held. The process's pid, name and owner are in the admin's log \
only.

**Cure.** An admin ends the process. `ProctrackType=proctrack/cgroup` lets Slurm find all of a \
job's processes. gpu-preflight kills nothing.
";

const EXAMPLE: &str = r#"{
    "/health/gpus": [
        {
            "target": {"minor": 2, "address": "0000:20:00.0"},
            "holders": [{"role": "stranger", "bytes": 1073741824}]
        }
    ]
}"#;
