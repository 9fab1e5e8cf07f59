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
    found_by: FoundBy::Check(checks::devices::missing),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A GPU's device node is absent from this process's `/dev`.

**Cause.** CUDA reaches a GPU through `/dev/nvidiaN` and `/dev/nvidiactl`. A service with a \
private `/dev` (systemd's `PrivateDevices=yes`, which JupyterHub units often have) or a \
container hides them, while the driver still lists the GPU. So the same code works in a shell \
and finds no device in a notebook. On a node's own `/dev`, the nodes may not have been made \
since the driver was loaded.

**Evidence.** The missing paths, how many GPUs the driver lists, and whether `/dev` is the one \
that the rest of the machine has.

**Cure.** This needs an admin. Take `PrivateDevices` off the unit, or `isolate_devices` off the \
spawner; `DeviceAllow` alone does not bring nodes back. On a node's own `/dev`, `nvidia-smi` run \
as root makes them.
";

const EXAMPLE: &str = r#"{"/devices/control/access": "missing"}"#;
