//! What Slurm granted, from the variables that it gave a step's first task on this node.

use preflight_core::model::{
    environment::Environment, facts::Allocation, geometry::Layout, mpi::OVERLAP,
};
use wire::step::{Step, StepId};

/// The runs of a list such as `4(x2),3`: each count, and how many nodes have it. Nothing is
/// expanded, so a step of any size costs the same.
fn runs(list: &str) -> impl Iterator<Item = (u32, u32)> {
    list.split(',').map_while(|run| {
        let (count, times) = run
            .trim_end_matches(')')
            .split_once("(x")
            .unwrap_or((run, "1"));
        Some((count.parse().ok()?, times.parse().ok()?))
    })
}

fn count_at(list: &str, index: u32) -> Option<u32> {
    let mut passed = 0_u32;
    runs(list).find_map(|(count, times)| {
        passed = passed.saturating_add(times);
        (index < passed).then_some(count)
    })
}

fn tasks_here(step: &Step, environment: &Environment) -> u32 {
    let list = environment
        .text("SLURM_STEP_TASKS_PER_NODE")
        .filter(|_| step.tasks > 1);
    list.and_then(|list| count_at(&list, node_index(step, environment)))
        .unwrap_or(1)
}

/// Only the variable numbers the nodes of a heterogeneous step across its parts.
fn node_index(step: &Step, environment: &Environment) -> u32 {
    let across_parts = step.leader.and_then(|_| environment.number("SLURM_NODEID"));
    across_parts.unwrap_or(step.node_index)
}

pub fn of(step: &Step, environment: &Environment) -> Layout {
    let number = |name| environment.number(name);
    let is_srun = matches!(step.id, StepId::Srun(_));
    let nodes = number("SLURM_STEP_NUM_NODES")
        .filter(|_| is_srun)
        .unwrap_or(1)
        .max(1);
    let (gpus_of_task, gpus_here) = match host::step::allocation(step, environment) {
        Allocation::Gpus {
            task, step_count, ..
        } => (task.len() as u32, step_count as u32),
        Allocation::Shared | Allocation::None => (0, 0),
    };
    let slots = environment.text("SLURM_TASKS_PER_NODE").unwrap_or_default();
    Layout {
        is_batch_step: step.id == StepId::Batch,
        is_in_batch_job: host::step::is_in_batch_job(step, environment),
        nodes,
        node_index: if is_srun {
            node_index(step, environment)
        } else {
            0
        },
        tasks: step.tasks,
        tasks_here: tasks_here(step, environment),
        job_nodes: number("SLURM_JOB_NUM_NODES").unwrap_or(1).max(nodes),
        slots: runs(&slots).fold(0, |sum, (count, times)| {
            count.saturating_mul(times).saturating_add(sum)
        }),
        cpus_here: number("SLURM_CPUS_ON_NODE").unwrap_or(0),
        gpus_here,
        gpus_of_task,
        tasks_per_gpu: number("SLURM_NTASKS_PER_GPU"),
    }
}

/// As far as this node can tell.
pub fn holds_all_cpus(step: &Step, environment: &Environment) -> bool {
    let layout = of(step, environment);
    let of_job = environment.text("SLURM_JOB_CPUS_PER_NODE");
    let of_job = of_job.and_then(|list| count_at(&list, layout.node_index));
    let has_all = layout.nodes == layout.job_nodes && of_job == Some(layout.cpus_here);
    let overlaps = step.overlaps || environment.get(OVERLAP).is_some();
    has_all && !overlaps && step.leader.is_none()
}

pub fn has_cpus_without_slots(step: &Step, environment: &Environment) -> bool {
    let layout = of(step, environment);
    layout.slots < layout.cpus_here
}

#[cfg(test)]
mod tests {
    use super::count_at;

    #[test]
    fn a_nodes_count_is_found_among_runs() {
        let at = |index| count_at("4(x4094),3,1", index);
        assert_eq!(
            [0, 4093, 4094, 4095, 4096].map(at),
            [Some(4), Some(4), Some(3), Some(1), None]
        );
    }
}
