use crate::{
    checks::{
        geometry::{correction::request, counted},
        ownership::Ownership,
    },
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Inquiry, symptom::Symptom},
    model::{facts::Facts, finding::Finding, geometry::Kind},
};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Launch,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(check),
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A launcher has more ranks than the job has slots or CPUs for.

**Cause.** Open MPI's `mpirun` counts the job's tasks as its slots, and not its CPUs. The \
workers of torchrun, accelerate and DeepSpeed share the CPUs of one task, which is one CPU \
unless `--cpus-per-task` says more.

**Evidence.** `mpirun`'s refusal or its caller's report of it, and the job's tasks and CPUs; or \
the CPUs that a running launcher is confined to.

**Cure.** For `mpirun`, ask for `--ntasks`. For the others, ask for `--cpus-per-task`, and \
repeat it on srun's line: Slurm 22.05 to 23.02 do not pass it on.
";

const EXAMPLE: &str = r#"{
    "/output": "There are not enough slots available in the system to satisfy the 4",
    "/geometry/layout": {
        "is_in_batch_job": true, "nodes": 1, "job_nodes": 1, "tasks": 1, "tasks_here": 1,
        "gpus_here": 0, "gpus_of_task": 0, "is_batch_step": true, "slots": 1, "cpus_here": 4
    }
}"#;

fn check(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let geometry = facts.geometry.known()?;
    let (launcher, layout) = (geometry.launcher.as_ref()?, &geometry.layout);
    let (workers, cpus) = (
        launcher.settings.workers.or(launcher.visible_gpus)?,
        launcher.allowed_cpus?,
    );
    let starts_workers = !matches!(launcher.kind, Kind::Mpirun | Kind::Ray);
    let is_slurms_limit = layout.cpus_here / layout.tasks_here.max(1) < workers;
    if !starts_workers || workers <= cpus || !is_slurms_limit || layout.node_index > 0 {
        return None;
    }
    let name = launcher.kind.name();
    let place = if layout.is_batch_step {
        "the job"
    } else {
        "the job and its srun"
    };
    Some(
        Finding::new(
            Code::RanksExceedCpus,
            format!(
                "{name}'s {workers} workers take turns on {}",
                counted(cpus, "CPU")
            ),
        )
        .evidence([format!(
            "they share the CPUs of the one task that starts {name}"
        )])
        .help(format!(
            "give {place} `--cpus-per-task={workers}`, or more for data loaders"
        )),
    )
}

fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let geometry = inquiry.facts().geometry.known()?;
    let layout = &geometry.layout;
    let mpirun = geometry
        .launcher
        .as_ref()
        .filter(|it| it.kind == Kind::Mpirun);
    let ranks = match inquiry.symptom {
        Symptom::Slots => {
            let refused = inquiry.line.number_after("to satisfy the");
            refused.or(mpirun.and_then(|it| it.settings.workers))
        }
        _ => Some(inquiry.failure.mpirun_call.as_ref()?.ranks?),
    };
    let cpus = layout.cpus_here.saturating_mul(layout.job_nodes);
    let wanted = ranks.unwrap_or(cpus);
    if layout.slots == 0 || wanted <= layout.slots {
        return None;
    }
    let of_ranks = ranks.map_or("its ranks".to_owned(), |it| counted(it, "rank"));
    let message = format!(
        "mpirun needs a slot for each of {of_ranks}, and the job has {}",
        counted(layout.slots, "task")
    );
    let cpus_are_no_slots =
        format!("its {cpus} CPUs do not count, since --cpus-per-task makes no slots");
    Some(
        Finding::new(Code::RanksExceedCpus, message)
            .evidence((cpus > layout.slots).then_some(cpus_are_no_slots))
            .help(request(
                layout,
                &format!(
                    "--ntasks={wanted} --cpus-per-task={}",
                    (cpus / wanted).max(1)
                ),
            )),
    )
}
