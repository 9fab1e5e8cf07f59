use crate::{
    checks,
    code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity},
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Node,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(checks::node::driver),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
NVIDIA's kernel module is not loaded on a node whose GPUs are NVIDIA's.

**Cause.** Most often the kernel was upgraded and the module was not rebuilt for it, or Secure \
Boot refused the module, or nouveau took the cards first.

**Evidence.** `/sys/module/nvidia` and `/proc/driver/nvidia` are absent, or NVML says that no \
driver is loaded.

**Cure.** This needs an admin: `modprobe nvidia` and `dmesg` say why it does not load. Meanwhile \
submit with `--exclude` for the node.
";

const EXAMPLE: &str = r#"{"/health/driver": "missing"}"#;
