//! Ranks that Slurm is to start, with no launcher between: Lightning's, and torch's `env://`.

use super::{
    correction::{FIRST_NODE, request, tasks_on_each_node},
    counted,
};
use crate::{
    code::{Code, Grade},
    model::{
        finding::Finding,
        geometry::{Geometry, Layout, LoneRank},
    },
};

/// The help for ranks whose world size is not the step's count of tasks.
fn size_from_slurm(tasks: u32, has_variable: bool) -> String {
    if has_variable {
        format!("put `export WORLD_SIZE={tasks}` before srun, in place of the present value")
    } else {
        format!(
            "give init_process_group a world size of {tasks}, which each task has in SLURM_NTASKS"
        )
    }
}

pub fn fault(rank: LoneRank, geometry: &Geometry) -> Finding {
    let layout = &geometry.layout;
    match rank {
        LoneRank::IsLeftOver => small_world(layout, geometry.world_size.unwrap_or(0), true),
        LoneRank::RunsApart => Finding::new(
            Code::LauncherMismatch,
            format!("each of the step's {} runs the same work by itself", counted(layout.nodes, "node")),
        )
        .graded(Grade::Likely)
        .evidence(["this node's process group has no connection to another, and the script never \
             asks which task it is"])
        .help("count the ranks of all nodes in its world size, add SLURM_NODEID times a node's \
             ranks to each rank, and meet at the job's first node"),
        LoneRank::RepeatsRankZero => Finding::new(
            Code::LauncherMismatch,
            "several nodes have a rank 0, and wait for the other ranks",
        )
        .evidence([
            "a process listens as rank 0 does, and meets at another node",
            "in the batch script, SLURM_PROCID and SLURM_NODEID are always 0",
        ])
        .help("have each task work out its rank: in the program, or in a script that srun starts"),
        LoneRank::SpawnedByEveryTask => Finding::new(
            Code::LauncherNested,
            "every task starts all the node's ranks, with multiprocessing's spawn",
        )
        .graded(Grade::Likely)
        .evidence([format!("the step has {} on this node, and the script never asks which it is", counted(layout.tasks_here, "task"))])
        .help(request(layout, &format!("{} --cpus-per-task={}", tasks_on_each_node(layout, 1), layout.cpus_here.max(1)))),
        LoneRank::TakesTasksNumber => Finding::new(
            Code::LauncherMismatch,
            "torchrun's workers take SLURM_PROCID for their rank, and all of a node's have the same",
        )
        .graded(Grade::Likely)
        .help("have the script read RANK and WORLD_SIZE, or start it with srun in place of torchrun"),
        LoneRank::CallsList => Finding::new(
            Code::RendezvousUnreachable,
            "the ranks cannot meet, since MASTER_ADDR is a list of nodes",
        )
        .help(meet_at_first_node()),
        LoneRank::NamesLoopback => at_localhost(layout, "the script or its arguments name")
            .graded(Grade::Likely)
            .help(format!("give it {FIRST_NODE} from the batch script, in place of that address")),
        LoneRank::AwaitsRanks => awaits_ranks(layout, geometry.world_size),
        LoneRank::AwaitsTasks(tasks) => Finding::new(
            Code::LauncherMismatch,
            "Lightning waits for ranks that nothing will start, because it was run without srun",
        )
        .evidence([
            format!("SLURM_NTASKS={tasks}, so it leaves the other ranks to Slurm"),
            "it is the batch script's only rank, and listens for them".to_owned(),
        ])
        .help("put `srun` before the command that runs it"),
        LoneRank::TrainsAlone(devices) => Finding::new(
            Code::LauncherMismatch,
            format!(
                "Lightning runs 1 rank, although it has {}",
                counted(devices, "device")
            ),
        )
        .graded(Grade::Likely)
        .evidence(["SLURM_NTASKS=1, so it leaves the other ranks to Slurm, which starts none"])
        .help(format!(
            "{}, and run it with `srun`",
            request(layout, &tasks_on_each_node(layout, devices))
        )),
        LoneRank::CallsLoopback => at_localhost(layout, "MASTER_ADDR is").help(meet_at_first_node()),
    }
}

fn meet_at_first_node() -> String {
    format!("put `export MASTER_ADDR={FIRST_NODE}` before srun, in place of the present value")
}

fn at_localhost(layout: &Layout, source: &str) -> Finding {
    let message = format!(
        "the ranks of {} cannot meet at localhost",
        counted(layout.nodes, "node")
    );
    Finding::new(Code::RendezvousUnreachable, message).evidence([
        &format!("{source} a loopback address, which is another machine on each node"),
        "this node's ranks are idle, and have no connection to another node",
    ])
}

fn awaits_ranks(layout: &Layout, world_size: Option<u32>) -> Finding {
    let world_size = world_size.filter(|size| *size > layout.tasks);
    let (started, help) = if layout.is_batch_step {
        let help = "start it with `srun`, in a job that has a task for each rank";
        ("it was run without srun".to_owned(), help.to_owned())
    } else {
        let help = match world_size {
            Some(size) if size <= layout.slots => format!("give srun `--ntasks={size}`"),
            Some(size) if size == layout.nodes.saturating_mul(layout.gpus_here) => {
                request(layout, &tasks_on_each_node(layout, layout.gpus_here))
            }
            _ => size_from_slurm(layout.tasks, world_size.is_some()),
        };
        (
            format!("the step has {}", counted(layout.tasks, "task")),
            help,
        )
    };
    let message = format!("torch waits for ranks that nothing will start, since {started}");
    Finding::new(Code::LauncherMismatch, message)
        .evidence(world_size.map(|size| format!("WORLD_SIZE={size}")))
        .evidence(["rank 0 has a connection from each task, is idle, and has no process group"])
        .help(help)
}

pub fn small_world(layout: &Layout, size: u32, has_variable: bool) -> Finding {
    let tasks = layout.tasks;
    let message = format!("the step has {tasks} tasks, and its ranks have a world size of {size}");
    Finding::new(Code::LauncherMismatch, message)
        .evidence(has_variable.then(|| format!("WORLD_SIZE={size}")))
        .help(size_from_slurm(tasks, has_variable))
}
