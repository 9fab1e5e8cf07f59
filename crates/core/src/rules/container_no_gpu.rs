use crate::code::{Audience, Code, Family, FoundBy, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::OptIn,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A container in a GPU step has no GPU driver.

**Cause.** An image does not hold the driver's libraries; the runtime brings them in, and only \
when asked. Without them the program runs on the CPU.

**Evidence.** The runtime's command, or the build that is running inside.

**Cure.** Give Apptainer `--nv`. For pyxis, set `NVIDIA_VISIBLE_DEVICES=all` and \
`NVIDIA_DRIVER_CAPABILITIES=compute,utility`. A site can turn on the repair, which sets \
`APPTAINER_NV=1` unless the command has `--no-nv`.
";

const EXAMPLE: &str = r#"{
    "/software/container/withoutdriver": {"runtime": "apptainer", "on_purpose": false}
}"#;
