use crate::code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Certain,
    audience: Audience::Admin,
    family: Family::Own,
    repairs: Repairs::Never,
    found_by: FoundBy::Audit,
    confirm: None,
    explanation: EXPLANATION,
    example: None,
};

const EXPLANATION: &str = "\
Nothing keeps a job from opening GPUs that are not its own.

**Cause.** Slurm confines devices only with `task/cgroup` in `TaskPlugin` and \
`ConstrainDevices=yes` in cgroup.conf. Without both, even a job without GPUs sees them all, \
which the logs show as `gpu-unconfined`.

**Evidence.** The setting that is missing or off.

**Cure.** Set both, and restart slurmd.
";
