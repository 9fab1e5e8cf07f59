use crate::{
    checks,
    code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity},
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Device,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(checks::devices::denied),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The job's GPU, `/dev/nvidiactl` or `/dev/nvidia-uvm` exists, but this process may not open it.

**Cause.** Either the file's mode and group leave the user out, or a device cgroup does. The \
kernel gives a different error for each, so the message says which. CUDA reports both as \"no \
device\".

**Evidence.** The path, and its mode, owner and group where those are the cause.

**Cure.** This needs an admin. For a mode, make the nodes 0666 (the driver's \
`NVreg_DeviceFileMode`, or a udev rule) and let Slurm's cgroups do the confining, or add the \
user to the group. For a cgroup, look for a `DevicePolicy` on the service that started the \
process, and for a gres.conf that changed after slurmd started.
";

const EXAMPLE: &str = r#"{"/devices/control/access": "denied-by-cgroup"}"#;
