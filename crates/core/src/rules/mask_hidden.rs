use crate::{
    checks::ownership::Ownership,
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::Inquiry,
    model::{
        facts::Facts,
        finding::Finding,
        mask::{Mask, VARIABLE},
    },
};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Suspected,
    audience: Audience::User,
    family: Family::Mask,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(check),
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
`CUDA_VISIBLE_DEVICES` hid the GPUs from a CUDA build, and nothing else in the job used them.

**Cause.** A mask that is empty, `-1`, or a word such as `none` or `cpu` hides every GPU. That \
is how a side process is kept on the CPU, so it is never repaired. It is told only if the whole \
job then leaves its GPUs idle, or fails for want of one.

**Evidence.** The value, and the build that ran under it.

**Cure.** Take the line that sets it out of the script or the program. A job that is meant for \
the CPU should ask for no GPU.
";

const EXAMPLE: &str = r#"{
    "/variables/CUDA_VISIBLE_DEVICES": "cpu",
    "/software/builds": [{"kind": "torch", "version": "2.5.1", "usage": "named", "backend": "cuda"}]
}"#;

fn check(facts: &Facts, _: &Ownership) -> Option<Finding> {
    if !facts.runs_cuda_build() {
        return None;
    }
    hiding(facts)
}

/// The program has shown that it wanted a GPU, so its files need not.
fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let mut candidates = inquiry.failure.programs.iter().chain([inquiry.facts()]);
    candidates.find_map(hiding)
}

fn hiding(facts: &Facts) -> Option<Finding> {
    if facts.task.is_none() || !facts.holds_nvidia_gpu() || facts.mask() != Some(Mask::Hidden) {
        return None;
    }
    let value = facts.variable(VARIABLE)?;
    let builds = facts
        .software
        .known()
        .into_iter()
        .flat_map(|software| software.in_use());
    Some(
        Finding::new(
            Code::MaskHidden,
            format!("{VARIABLE}=\"{value}\" hides the job's GPUs from the program"),
        )
        .evidence(builds.map(|build| format!("{build} runs under it")))
        .help(format!(
            "leave {VARIABLE} as Slurm sets it, or ask for no GPU"
        )),
    )
}
