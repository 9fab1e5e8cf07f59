use crate::{
    checks::geometry::{
        correction::{Correction, request, tasks_on_each_node},
        counted, small_world,
    },
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Inquiry, quote::Quote, symptom::Symptom},
    model::{
        finding::Finding,
        geometry::{Geometry, Layout},
    },
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Launch,
    repairs: Repairs::Never,
    found_by: FoundBy::CheckOf(Code::LauncherNested),
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A launcher's nodes or ranks are not the step's.

**Cause.** torchrun, accelerate and DeepSpeed read no `SLURM_*` variable. With too many nodes, \
or one node rank on every node, they wait in silence for 10 to 15 minutes. With too few, each \
node trains its own model and the job succeeds. Lightning does the reverse: once `SLURM_NTASKS` \
is set it starts no rank, and needs srun and a task for each device. Ranks that srun \
starts need a world size that is its count of tasks.

**Evidence.** The launcher's options or its config file, the step's nodes and tasks, and how \
long it has been idle.

**Cure.** Run the line in the message. A sweep of separate runs is left alone if its arguments \
differ, or if it reads `SLURM_PROCID`. For launchers of several jobs that make one run, add \
`--gpu-preflight=ignore=launcher-mismatch`.
";

const EXAMPLE: &str = r#"{
    "/geometry/layout": {
        "is_in_batch_job": true, "nodes": 2, "job_nodes": 2, "tasks": 2, "tasks_here": 1,
        "gpus_here": 2, "gpus_of_task": 2
    },
    "/geometry/launcher": {
        "spelling": {"name": "torchrun", "script": "train.py"},
        "settings": {"least": 1, "most": 1, "workers": 2},
        "copies": {"here": 1, "are_identical": true, "share_settings": true, "do_same_work": true}
    }
}"#;

fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let geometry = inquiry.facts().geometry.known()?;
    let layout = &geometry.layout;
    match inquiry.symptom {
        Symptom::TaskCount => return of_lightning(inquiry, layout),
        Symptom::RankRange | Symptom::NcclArgument => return of_small_world(inquiry, geometry),
        _ if geometry.launcher.is_none() => return of_small_world(inquiry, geometry),
        _ => {}
    }
    let launcher = geometry.launcher.as_ref()?;
    let (wanted, started) = (launcher.settings.least, launcher.count_in(layout));
    (wanted > started).then(|| {
        let message = format!(
            "{} waited for {}, and the others never came",
            launcher.kind.name(),
            counted(wanted, "node")
        );
        Finding::new(Code::LauncherMismatch, message)
            .evidence([format!(
                "the step starts it on {}",
                counted(layout.nodes, "node")
            )])
            .help(Correction::of(launcher, layout).help())
    })
}

/// Its own hints bend the script to the job, which often leaves GPUs idle.
fn of_lightning(inquiry: &Inquiry, layout: &Layout) -> Option<Finding> {
    let finding = Finding::new(
        Code::LauncherMismatch,
        "Lightning needs a task for each of its devices, and as many nodes as the job has",
    );
    let mut wanted = layout.clone();
    let on_each = layout.slots / layout.nodes_to_use().max(1);
    let (evidence, tasks) = if let Some(devices) = inquiry.line.number_after("You set `devices=") {
        (
            format!(
                "it has devices={devices}, and the job has {} on each node",
                counted(on_each, "task")
            ),
            devices,
        )
    } else if let Some(nodes) = inquiry.line.number_after("You set `num_nodes=") {
        (wanted.nodes, wanted.job_nodes) = (nodes, nodes);
        (
            format!(
                "it has num_nodes={nodes}, and the job has {}",
                counted(layout.nodes_to_use(), "node")
            ),
            on_each,
        )
    } else {
        (
            "the job counts its tasks with --ntasks, which Lightning refuses".to_owned(),
            on_each,
        )
    };
    let options = tasks_on_each_node(&wanted, tasks.max(1));
    let in_script = if wanted.nodes < layout.nodes {
        format!("set num_nodes={}; or ", layout.nodes)
    } else {
        String::new()
    };
    Some(finding.evidence([evidence]).help(format!(
        "{in_script}{}, and run it with `srun`",
        request(layout, &options)
    )))
}

/// NCCL says only "invalid argument" unless it is asked for its warnings, and a rank that comes after
/// the others have gone finds nobody to meet.
fn of_small_world(inquiry: &Inquiry, geometry: &Geometry) -> Option<Finding> {
    let size = match inquiry.symptom {
        Symptom::RankRange => size_in(inquiry.line)?,
        _ => geometry.world_size?,
    };
    let layout = &geometry.layout;
    (geometry.launcher.is_none() && size < layout.tasks)
        .then(|| small_world(layout, size, geometry.world_size == Some(size)))
}

/// The line ends in the size, or in a range up to the last rank.
fn size_in(line: &Quote) -> Option<u32> {
    let text = line.for_lookup().trim_end();
    let last: u32 = text
        .trim_end_matches(']')
        .rsplit([' ', '/'])
        .next()?
        .parse()
        .ok()?;
    last.checked_add(text.ends_with(']').into())
}
