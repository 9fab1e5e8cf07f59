use crate::{
    checks::gpus,
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::Inquiry,
    model::{facts::Allocation, finding::Finding},
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Device,
    repairs: Repairs::Never,
    found_by: FoundBy::Outcome,
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The program ran out of GPU memory on a card that it does not have to itself.

**Cause.** Several processes of the job work on one card, or the job has only a share of it. A \
program that is simply too large for its GPU is not reported.

**Evidence.** How many processes or tasks there were, and how many GPUs.

**Cure.** Ask for a GPU for each process, or start fewer.
";

const EXAMPLE: &str = r#"{
    "/output": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
    "/failure/gpu_processes": 4
}"#;

fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let facts = inquiry.facts();
    let (_, count) = facts.gpu_counts()?;
    let finding = Finding::new(
        Code::GpuOutOfMemory,
        "the program ran out of memory on a GPU that it shares",
    );
    // torch says who else is on the card. A mere share is no cause without that.
    if facts.allocation() == Some(&Allocation::Shared) && inquiry.line.contains(". Process ") {
        return Some(
            finding
                .evidence(["the job has a share of a GPU, and other jobs use its memory"])
                .help("ask for a whole GPU with --gres=gpu:1"),
        );
    }
    let processes = inquiry.failure.gpu_processes;
    if processes <= count {
        return None;
    }
    Some(
        finding
            .evidence([format!("{processes} of the job's processes worked on its {} at once", gpus(count))])
            .help(format!("ask for --gpus-per-node={processes} and give each process its own, or start only {count}")),
    )
}
