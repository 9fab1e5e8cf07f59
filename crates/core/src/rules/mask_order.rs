use crate::code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Likely,
    audience: Audience::Admin,
    family: Family::Mask,
    repairs: Repairs::Never,
    found_by: FoundBy::CheckOf(Code::MaskMismatch),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
On a node without device cgroups, Slurm's mask leads CUDA to another card than the one \
allocated.

**Cause.** Slurm's numbers are positions in gres.conf. CUDA's are positions in PCI order, or by \
speed. They name different cards when the device files are not numbered in PCI order, or when \
gres.conf leaves one out. Jobs then run on cards of another type, or far from their cores.

**Evidence.** The card that Slurm allocated, and the card that the mask selects.

**Cure.** Set `ConstrainDevices=yes`, or list the files in gres.conf in PCI order, or use \
`AutoDetect=nvml`. There is no repair: while every job is shifted alike they do not collide, and \
moving some would make them.
";

const EXAMPLE: &str = r#"{
    "/devices/gpus/0/access": "reachable",
    "/devices/gpus/1/access": "reachable",
    "/devices/gpus/3/access": "reachable",
    "/setup/confined": false,
    "/variables/CUDA_VISIBLE_DEVICES": "2",
    "/cards/1/minor": 2,
    "/cards/2/minor": 1
}"#;
