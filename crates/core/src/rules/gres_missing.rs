use crate::code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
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
Slurm's configuration promises a GPU that the node lacks.

**Cause.** gres.conf names a file that does not exist, or slurm.conf declares more GPUs than \
gres.conf or the driver has. slurmd then fails at its next start, or the node is drained.

**Evidence.** The missing files, or the two counts.

**Cure.** If the GPU should be there, find why the driver does not show it. Otherwise take it \
out of gres.conf and lower the node's `Gres=`.
";
