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
    found_by: FoundBy::Check(checks::node::fabric),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A GPU on an NVSwitch board has not been set up by Fabric Manager.

**Cause.** `cuInit` waits 30 s for that, and then fails with error 802. After a registration \
that ended in an error it starts, but NVLink may not work. The service is stopped, still \
starting, or of another version than the driver.

**Evidence.** The GPU's registration with the fabric has failed, or has been seen to outlast \
those 30 s. Only Hopper and later cards report one.

**Cure.** This needs an admin: `systemctl status nvidia-fabricmanager`. Ordering slurmd after \
that service keeps jobs from arriving first.
";

const EXAMPLE: &str = r#"{
    "/health/gpus": [
        {"target": {"minor": 2, "address": "0000:20:00.0"}, "fabric": "has not started"}
    ]
}"#;
