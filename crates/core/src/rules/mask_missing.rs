use crate::code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Mask,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::CheckOf(Code::MaskMismatch),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
`CUDA_VISIBLE_DEVICES` is not set, and the task can open GPUs that are not its own.

**Cause.** The flags in gres.conf keep Slurm from setting the variable, and no cgroup hides the \
other GPUs. CUDA then starts on the first card that it finds, which may be another job's.

**Evidence.** The GPUs that the task can open, and which are its own.

**Cure.** In `fix` and `strict` the mask is set to the task's GPUs. An admin removes the cause \
with `Flags=nvidia_gpu_env` in gres.conf and `ConstrainDevices=yes` in cgroup.conf.
";

const EXAMPLE: &str = r#"{
    "/devices/gpus/0/access": "reachable",
    "/devices/gpus/1/access": "reachable",
    "/devices/gpus/3/access": "reachable",
    "/setup/confined": false,
    "/variables": {}
}"#;
