use crate::{
    checks::ownership::Ownership,
    code::{Audience, Code, Family, FoundBy, Repairs, Rule, Severity},
    model::{facts::Facts, finding::Finding},
};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    audience: Audience::User,
    family: Family::Device,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(check),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A step that seems to want a GPU was given none.

**Cause.** Choosing a GPU node by partition, constraint or name allocates no GPU. This is \
reported when the program calls CUDA or carries GPU code and runs on a GPU node, or when a job \
without GPUs gives a bare `--gpu-preflight` or `deep`.

**Evidence.** The program, and what shows that it uses CUDA.

**Cure.** Ask for a GPU with `--gres=gpu:1` or `--gpus=1`. No mask is invented, since the GPUs \
belong to other jobs. If the program is meant to run on the CPU, give \
`--gpu-preflight=ignore=gpu-not-requested`.
";

const EXAMPLE: &str = r#"{
    "/task/allocation": "none",
    "/program": {"path": "./train", "needs_cuda": "it calls cuInit"}
}"#;

fn check(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let task = facts
        .task
        .as_ref()
        .filter(|_| *ownership == Ownership::NoGpus)?;
    // `--gres=none` inside a GPU job is a choice.
    if task.job_has_gpus {
        return None;
    }
    // With counts only, Slurm does not tell a job that it has GPUs.
    let has_any = facts.devices.has_nvidia() || facts.devices.other_vendor;
    if has_any && !facts.setup.known()?.gres.is_managed() {
        return None;
    }
    let finding = match facts
        .program
        .known()
        .and_then(|program| Some((&program.path, program.needs_cuda.as_ref()?)))
    {
        Some((path, sign)) => Finding::new(
            Code::GpuNotRequested,
            "the program uses CUDA, and this step asked for no GPU",
        )
        .evidence([format!("{path}: {sign}")]),
        None if task.expects_gpus => Finding::new(
            Code::GpuNotRequested,
            "--gpu-preflight was given, and this step has no GPU",
        ),
        None => return None,
    };
    Some(finding.help("ask for one with --gres=gpu:1; choosing a GPU node does not"))
}
