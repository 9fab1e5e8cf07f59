use crate::code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Note,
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
Slurm sets `ROCR_VISIBLE_DEVICES` on a node that has only NVIDIA GPUs.

**Cause.** Without a vendor flag or `AutoDetect`, Slurm sets every vendor's variable. Some \
frameworks then pick ROCm or refuse to start, unless `mask-foreign` is repaired in each job.

**Evidence.** The line that decides the flags.

**Cure.** Use `Flags=nvidia_gpu_env`.
";
