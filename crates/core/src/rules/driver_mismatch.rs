use crate::code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Node,
    repairs: Repairs::Never,
    found_by: FoundBy::CheckOf(Code::DriverMissing),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The loaded kernel module and the driver's libraries are of different versions.

**Cause.** The driver's packages were upgraded while the old module stayed loaded. nvidia-smi \
then fails with \"Driver/library version mismatch\", and so does NCCL. CUDA fails with error 803 \
or 804, except that newer libraries may still start on a data-centre card.

**Evidence.** NVML refuses to start, and the two versions.

**Cure.** This needs an admin: reboot the node, or reload the modules once nothing holds the \
GPUs. Meanwhile submit with `--exclude` for the node.
";

const EXAMPLE: &str = r#"{"/health/driver": {"mismatch": "535.183.01"}}"#;
