//! The step and task that a process belongs to.

use std::path::PathBuf;

use nix::unistd::{Uid, User, gethostname, getuid};
use wire::{
    arguments::Arguments,
    conf,
    option::Mode,
    state::JobFolder,
    step::{Step, StepId},
};

use super::{Subject, audit::plugstack, driver, slurm, snapshot};
use crate::model::{
    environment::Environment,
    facts::{Allocation, Task},
    record::Record,
};

/// The step that this process runs in: as the plugin saved it, or else as far as the environment tells.
/// salloc's shell on a login node has a job, and is in no step.
pub fn current(environment: &Environment) -> Option<Step> {
    let (job, node) = (environment.number("SLURM_JOB_ID")?, environment.text("SLURMD_NODENAME")?);
    let id = match environment.text("SLURM_STEP_ID").or_else(|| environment.text("SLURM_STEPID")) {
        // Slurm 26.05 writes the special steps' ids as negative numbers.
        Some(id) => StepId::from_slurm(id.parse::<i64>().ok()? as u32)?,
        None => StepId::Batch,
    };
    let uid = getuid().as_raw();
    Some(JobFolder::of(job, uid).load_step(id).unwrap_or_else(|| Step {
        job,
        id,
        array: environment.number("SLURM_ARRAY_JOB_ID").zip(environment.number("SLURM_ARRAY_TASK_ID")),
        uid,
        node,
        node_index: environment.number("SLURM_NODEID").unwrap_or(0),
        tasks: environment.number("SLURM_STEP_NUM_TASKS").filter(|_| matches!(id, StepId::Srun(_))).unwrap_or(1),
        partition: environment.text("SLURM_JOB_PARTITION"),
        slurm_conf: slurm_conf(environment),
        ..Step::default()
    }))
}

/// `step` with the mode and config of the plugin's line, where it has none of its own. That line is how an admin
/// rolls out and backs out, so the scripts obey it too.
pub fn under_plugstack(step: Step) -> Step {
    let stack = slurm::Files::read(&step.slurm_conf).and_then(|files| plugstack::read(&files.slurm, &step.slurm_conf));
    let Some(line) = stack.ok().and_then(|stack| stack.ours.into_iter().next()) else { return step };
    let (mode, config) = match Arguments::parse(line.words.get(2..).unwrap_or_default()) {
        Ok(Arguments { disabled: false, mode, config, .. }) => (mode, config),
        _ => (Some(Mode::Off), None),
    };
    Step { site_mode: step.site_mode.or(mode), config: step.config.or(config), ..step }
}

/// What has been recorded of the job on this node.
pub fn records(step: &Step) -> Vec<Record> {
    let lines = std::fs::read_to_string(JobFolder::of(step.job, step.uid).records()).unwrap_or_default();
    lines.lines().flat_map(serde_json::from_str).collect()
}

pub fn slurm_conf(environment: &Environment) -> PathBuf {
    conf::locate(environment.get("SLURM_CONF").map(PathBuf::from))
}

pub fn task(step: &Step, subject: &Subject) -> Task {
    let is_het = subject.environment.get("SLURM_HET_SIZE").is_some();
    let asks_for_report = step.option.as_ref().is_some_and(|option| option.bare || option.deep);
    let allocation = allocation(step, subject.environment);
    Task {
        step: step.id,
        tasks: step.tasks,
        first_on_node: subject.first_on_node,
        job_has_gpus: allocation == Allocation::None && snapshot::age(step).is_some(),
        allocation,
        slurm_mask: step.mask.clone(),
        // Another step or component of the job may be the one with the GPUs.
        expects_gpus: asks_for_report && !step.option_inherited && !is_het,
        before_task_prolog: subject.before_task_prolog,
    }
}

fn allocation(step: &Step, environment: &Environment) -> Allocation {
    let indexes = |list: &str| list.split(',').map(|index| index.parse().ok()).collect::<Option<Vec<u32>>>();
    let of_step = step.gpus.as_deref().and_then(indexes);
    let of_task = environment.text(step.id.gpu_variable()).as_deref().and_then(indexes).or(of_step.clone());
    let is_set = |name: &str| environment.get(name).is_some();
    match of_task {
        _ if is_set("SLURM_SHARDS_ON_NODE") => Allocation::Shared,
        Some(_) if is_set("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") => Allocation::Shared,
        Some(task) => {
            let on_node = environment.number("SLURM_GPUS_ON_NODE").unwrap_or(0) as usize;
            let step_count = of_step.as_ref().map_or(on_node, Vec::len).max(task.len());
            Allocation::Gpus { step: of_step.unwrap_or_else(|| task.clone()), task, step_count }
        }
        None => Allocation::None,
    }
}

pub fn host_name() -> String {
    gethostname().unwrap_or_default().to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}

/// Who and where, for the records of `step`, or of this process if it is in none. Looking the user up can block.
pub fn heading(step: Option<&Step>, mode: Mode) -> Record {
    let heading = match step {
        Some(step) => Record { cluster: slurm::cluster(&step.slurm_conf), ..Record::heading(step, mode) },
        None => Record { node: host_name(), uid: getuid().as_raw(), mode, ..Record::default() },
    };
    let user = User::from_uid(Uid::from_raw(heading.uid)).ok().flatten().map(|user| user.name);
    Record { user, driver: driver::version(), ..heading }
}
