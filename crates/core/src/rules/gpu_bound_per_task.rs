use crate::{
    checks::{gpus, ownership::Ownership},
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::Inquiry,
    model::{
        facts::{Allocation, Facts},
        finding::Finding,
    },
};

pub const RULE: Rule = Rule {
    severity: Severity::Note,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Device,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(check),
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
Each task can open only its own GPUs, and not those of the other tasks on the node.

**Cause.** `--gpus-per-task` and `--gpu-bind` put each task in a device cgroup of its own. That \
is harmless for independent tasks, but NCCL's peer-to-peer transport and CUDA IPC need to open \
the peers' GPUs, and fail or slow down.

**Evidence.** How many of the step's GPUs on this node the task can open.

**Cure.** If the tasks talk to each other through their GPUs, add \
`--gres-flags=allow-task-sharing` (Slurm 23.11 and later), or use `--gpus-per-node` and pick a \
device by `SLURM_LOCALID`.
";

const EXAMPLE: &str = r#"{
    "/task/allocation/gpus": {"task": [2], "step": [1, 2], "step_count": 2}
}"#;

fn check(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let (
        Some(Allocation::Gpus {
            task, step_count, ..
        }),
        Ownership::Own { step, .. },
    ) = (facts.allocation(), ownership)
    else {
        return None;
    };
    (task.len() < *step_count && step.len() < *step_count && !facts.is_unconfined()).then(|| {
        let message = format!(
            "this task can open {} of the step's {} on the node",
            step.len(),
            gpus(*step_count)
        );
        Finding::new(Code::GpuBoundPerTask, message)
            .help("for NCCL or CUDA IPC between tasks, add --gres-flags=allow-task-sharing")
    })
}

fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let facts = inquiry.facts();
    let finding = check(facts, &crate::checks::ownership::of(facts))?;
    let (_, count) = facts.gpu_counts()?;
    Some(
        Finding::new(Code::GpuBoundPerTask, "the tasks cannot open each other's GPUs, so their transfers failed")
            .evidence([finding.message])
            .help(format!("ask for --gpus-per-node={count} in place of --gpus-per-task or --gpu-bind, and choose the device by SLURM_LOCALID")),
    )
}
