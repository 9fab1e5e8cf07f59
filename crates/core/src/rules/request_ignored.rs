use crate::{
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{IgnoredRequest, Inquiry},
    model::finding::Finding,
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
The job asks for a GPU in a place where Slurm does not look.

**Cause.** sbatch reads `#SBATCH` lines only at the start of a line, and only up to the script's \
first command. What follows the script's name on its command line, or the program's on srun's, \
is an argument of that. Slurm says nothing of any of this.

**Evidence.** The numbers of the lines.

**Cure.** Put every `#SBATCH` line above the first command, and every option before the script's \
name.
";

const EXAMPLE: &str = r#"{
    "/output": "CUDA error: no CUDA-capable device is detected",
    "/task/allocation": "none",
    "/failure/ignored_requests": [{"after-command": {"line": 3, "first_command": 2}}]
}"#;

/// It is tested whenever `gpu-not-requested` is confirmed.
fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    if inquiry.facts().task.as_ref()?.job_has_gpus {
        return None;
    }
    let finding = |reason: &str| {
        Finding::new(
            Code::RequestIgnored,
            format!("the job has no GPU, because {reason}"),
        )
    };
    Some(match inquiry.failure.ignored_requests.first()? {
        IgnoredRequest::AfterCommand { line, first_command } => finding("sbatch ignored the #SBATCH line that asks for one")
            .evidence([format!("line {line} comes after the command on line {first_command}, where sbatch stops reading")])
            .help(format!("move every #SBATCH line above line {first_command}")),
        IgnoredRequest::Misspelt { line } => finding("sbatch ignored the line that asks for one")
            .evidence([format!("line {line} does not start with exactly #SBATCH")])
            .help(format!("start line {line} with #SBATCH, with no space before or within it")),
        IgnoredRequest::AmongArguments => finding("the option that asks for one went to the script or program")
            .evidence(["Slurm takes no option after that name"])
            .help("give --gres or --gpus before the name of the script or program"),
    })
}
