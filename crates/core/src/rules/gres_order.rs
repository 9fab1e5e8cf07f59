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
Without device cgroups, gres.conf lists the GPUs in another order than CUDA's.

**Cause.** Slurm's mask holds positions in gres.conf, and CUDA reads them as positions on the \
PCI bus. Jobs run on other cards than they were given, which the logs show as `mask-order`.

**Evidence.** The device files in both orders.

**Cure.** Confine the devices, which makes the order harmless, or list the files in PCI order.
";
