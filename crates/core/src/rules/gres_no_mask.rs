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
gres.conf's flags keep Slurm from setting `CUDA_VISIBLE_DEVICES`.

**Cause.** With `no_gpu_env`, or only another vendor's flag, a job keeps the mask of the shell \
that submitted it. Under a cgroup that often selects nothing, which jobs meet as \
`mask-mismatch`.

**Evidence.** The lines with the flags.

**Cure.** Use `Flags=nvidia_gpu_env`.
";
