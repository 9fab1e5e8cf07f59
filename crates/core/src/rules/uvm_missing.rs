use crate::{
    checks,
    code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity},
};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Node,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(checks::node::uvm),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
There is no `/dev/nvidia-uvm`, and nothing that could make it.

**Cause.** CUDA needs this node, and nvidia-smi does not, so the GPUs look fine while `cuInit` \
fails with error 999. It is not made at boot unless something asks for it. CUDA can ask through \
a setuid `nvidia-modprobe`, which this node lacks.

**Evidence.** The node is absent, and `/usr/bin/nvidia-modprobe` is absent or not setuid.

**Cure.** This needs an admin: run `nvidia-modprobe -u -c 0` as root, and have a udev rule or a \
service do so at boot.
";

const EXAMPLE: &str = r#"{"/devices/uvm/access": "missing"}"#;
