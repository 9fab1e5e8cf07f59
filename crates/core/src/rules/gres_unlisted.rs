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
The node has a GPU that Slurm does not hand out.

**Cause.** Slurm denies a job only the devices in its own list. A card that gres.conf or the \
node's `Gres=` leaves out stays open to every job, and CUDA counts it. If it is of the same \
model as a listed card and comes before it on the bus, mask `0` selects the wrong card, which \
jobs meet as `mask-mismatch`. Any other unlisted card, such as one for a display, is a note.

**Evidence.** The card's device file, model and PCI address.

**Cure.** List every GPU with its file, and declare as many in slurm.conf. Hide a card that is \
kept for other use with the driver's `NVreg_ExcludedGpus`.
";
