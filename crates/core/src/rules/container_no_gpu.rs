use crate::{
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Inquiry, symptom::Symptom},
    model::finding::Finding,
};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Suspected,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::OptIn,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    confirm: Some(confirm),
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

/// The node has a driver for the job, and the program in a container finds none.
fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let facts = inquiry.facts();
    let lacks_driver = matches!(inquiry.symptom, Symptom::NoDriver | Symptom::Stub);
    if !lacks_driver || !inquiry.failure.uses_container || !facts.holds_nvidia_gpu() {
        return None;
    }
    let driver = facts.devices.driver.as_ref()?;
    Some(
        Finding::new(Code::ContainerNoGpu, "the container was not given the node's GPU driver")
            .evidence([format!("outside it, the job has a GPU and driver {driver}")])
            .help("start Apptainer with --nv; for pyxis, set NVIDIA_VISIBLE_DEVICES=all and NVIDIA_DRIVER_CAPABILITIES=compute,utility"),
    )
}
