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
pub fn size_from_slurm(tasks: u32, has_variable: bool) -> String {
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
        LoneRank::CallsLoopback => Finding::new(
            Code::RendezvousUnreachable,
            format!(
                "the ranks of {} cannot meet at localhost",
                counted(layout.nodes, "node")
            ),
        )
        .evidence([
            "MASTER_ADDR is a loopback address, which is another machine on each node",
            "this node's ranks are idle, and have no connection to another node",
        ])
        .help(format!(
            "put `export MASTER_ADDR={FIRST_NODE}` before srun, in place of the present value"
        )),
    }
}

fn awaits_ranks(layout: &Layout, world_size: Option<u32>) -> Finding {
    let world_size = world_size.filter(|size| *size > layout.tasks);
    let (started, help) = if layout.is_batch_step {
        let help = "start it with `srun`, in a job that has a task for each rank";
        ("it was run without srun".to_owned(), help.to_owned())
    } else {
        let help = size_from_slurm(layout.tasks, world_size.is_some());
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
