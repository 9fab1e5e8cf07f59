use crate::{
    checks,
    code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity},
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Mask,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::Check(checks::mask::selection),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
`CUDA_VISIBLE_DEVICES` selects none of the task's GPUs, or one that is not its own.

**Cause.** CUDA numbers from 0 the GPUs that a process can open, and stops reading the mask at \
the first entry that is not valid. A number that is right for the whole node is therefore wrong \
inside a job's cgroup. Such masks come from the submitting shell, or from a script that copies \
`SLURM_JOB_GPUS`. Slurm's own mask is wrong too when gres.conf leaves a GPU out: Slurm never \
hides that card, so CUDA counts it unless it is broken.

**Evidence.** The mask, what it selects, and which GPUs are the task's own.

**Cure.** Do not set the variable in a job, or count from 0. In `fix` and `strict` the mask is \
replaced with one that selects the task's GPUs, along with `CUDA_DEVICE_ORDER=PCI_BUS_ID` if \
other cards can be reached. It stays where it is not known whether CUDA counts one of those. An \
empty mask, `-1`, and a choice among the task's own GPUs are left alone.
";

const EXAMPLE: &str = r#"{"/variables/CUDA_VISIBLE_DEVICES": "3"}"#;
