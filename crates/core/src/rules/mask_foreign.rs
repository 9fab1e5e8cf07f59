use crate::{
    checks::ownership::Ownership,
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    model::{facts::Facts, finding::Finding},
};

pub const RULE: Rule = Rule {
    severity: Severity::Note,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Mask,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::Check(check),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
`ROCR_VISIBLE_DEVICES`, AMD's mask, is set on a node that has only NVIDIA GPUs.

**Cause.** Without vendor flags in gres.conf, Slurm sets every vendor's variable. Some \
frameworks take this one as a sign of an AMD node, or refuse to start when both masks are set.

**Evidence.** The variable's value.

**Cure.** In `fix` and `strict` it is unset, without a message. An admin removes the cause with \
`Flags=nvidia_gpu_env` in gres.conf.
";

const EXAMPLE: &str = r#"{"/variables/ROCR_VISIBLE_DEVICES": "0"}"#;

fn check(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    const AMD_MASK: &str = "ROCR_VISIBLE_DEVICES";
    let value = facts.variable(AMD_MASK)?;
    let only_nvidia = facts.devices.has_nvidia() && !facts.devices.other_vendor;
    (only_nvidia && *ownership != Ownership::NoGpus).then(|| {
        Finding::new(
            Code::MaskForeign,
            format!("{AMD_MASK}={value} is set on a node that has only NVIDIA GPUs"),
        )
        .help("unset it; an admin can add Flags=nvidia_gpu_env to gres.conf")
        .repaired_by([(AMD_MASK, None)])
    })
}
