use crate::{
    checks::geometry::{
        correction::{request, tasks_on_each_node},
        counted,
    },
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::Inquiry,
    model::finding::Finding,
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Launch,
    repairs: Repairs::Never,
    found_by: FoundBy::Outcome,
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
GROMACS cannot share its threads or ranks out evenly among the job's GPUs.

**Cause.** Left to itself, mdrun starts a rank for each GPU, and each rank needs the same number \
of threads. It refuses a total that does not divide, such as the job's CPUs given to `-nt`. It also \
refuses `OMP_NUM_THREADS` or `-ntomp` without `-ntmpi`, and MPI ranks that are no multiple of the \
GPUs.

**Evidence.** mdrun's refusal, and the job's GPUs, tasks and CPUs on the node.

**Cure.** Give mdrun the counts in the message, or ask for a task for each GPU.
";

const EXAMPLE: &str = r#"{
    "/output": "thread-MPI ranks requested (3)",
    "/geometry/layout": {
        "is_in_batch_job": true, "nodes": 1, "job_nodes": 1, "tasks": 1, "tasks_here": 1,
        "gpus_here": 3, "gpus_of_task": 3, "cpus_here": 20
    }
}"#;

fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let (line, layout) = (inquiry.line, &inquiry.facts().geometry.known()?.layout);
    let gpus = Some(layout.gpus_of_task).filter(|it| *it > 0)?;
    let of_job = counted(gpus, "GPU");
    if let Some(tasks) = line.number_after("There were") {
        let message = format!("mdrun has {tasks} GPU tasks on a node, where the job has {of_job}");
        let help = request(layout, &tasks_on_each_node(layout, gpus));
        // With one task, the ranks are mdrun's own threads.
        let is_slurms_count =
            tasks == layout.tasks_here || tasks.saturating_mul(layout.job_nodes) == layout.slots;
        return (is_slurms_count && tasks % gpus != 0)
            .then(|| Finding::new(Code::RanksUneven, message).help(help));
    }
    let message = match line.number_after("ranks requested") {
        Some(ranks) if ranks != gpus => return None,
        Some(_) => format!("mdrun has a rank for each of {of_job}, and -nt is no multiple of that"),
        None => {
            format!("mdrun has {of_job} and a count of threads, and was given no count of ranks")
        }
    };
    let threads = (layout.cpus_here / layout.tasks_here.max(1) / gpus).max(1);
    Some(
        Finding::new(Code::RanksUneven, message)
            .evidence([format!(
                "it has {} on this node",
                counted(layout.cpus_here, "CPU")
            )])
            .help(format!(
                "give mdrun `-ntmpi {gpus} -ntomp {threads}`, with no -nt and no other \
                 OMP_NUM_THREADS"
            )),
    )
}
