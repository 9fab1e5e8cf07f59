//! The shape of a launch: what Slurm granted, and what a launcher makes of it.

use serde::{Deserialize, Serialize};

use super::network::Network;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Geometry {
    pub layout: Layout,
    pub launcher: Option<Launcher>,
    /// The tasks that srun's own command line asked for, where the step has more.
    pub tasks_asked: Option<u32>,
    /// What a running process that no launcher started was seen to do.
    pub lone_rank: Option<LoneRank>,
    /// So many ranks were seen to work on one GPU, while the step's others idled.
    pub piled_ranks: Option<u32>,
    pub network: Option<Network>,
    /// The ranks' `WORLD_SIZE`, where it is needed.
    pub world_size: Option<u32>,
}

/// What Slurm granted. A batch step is one task on one node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub is_batch_step: bool,
    pub is_in_batch_job: bool,
    pub nodes: u32,
    /// This node's position among the step's.
    pub node_index: u32,
    pub tasks: u32,
    pub tasks_here: u32,
    pub job_nodes: u32,
    /// `SLURM_TASKS_PER_NODE`, added up: what Open MPI takes for its slots.
    pub slots: u32,
    pub cpus_here: u32,
    /// The step's on this node, and those of them that one task has. Both are 0 for shards and MPS.
    pub gpus_here: u32,
    pub gpus_of_task: u32,
    pub tasks_per_gpu: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Torchrun,
    Accelerate,
    Deepspeed,
    Ray,
    Mpirun,
}

/// A program that starts the workers of one node, or for `mpirun` those of all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launcher {
    pub kind: Kind,
    pub spelling: Spelling,
    pub settings: Settings,
    pub copies: Copies,
    /// The GPUs that its workers can choose from, where its mask tells.
    pub visible_gpus: Option<u32>,
    /// The CPUs that it may run on, where those are not all of the node's.
    pub allowed_cpus: Option<u32>,
    /// Another program listens at its port.
    pub is_port_taken: bool,
    pub wait: Option<Wait>,
}

/// What a corrected line needs of the user's. Their other options and arguments are not kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spelling {
    /// Such as `python -m torch.distributed.launch`.
    pub name: String,
    /// The script, after an option such as `-m` that says what it is.
    pub script: String,
    /// accelerate's.
    pub config_file: Option<String>,
    pub has_other_words: bool,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// It is the step's command.
    #[default]
    Command,
    /// It follows `uv run`, a container's image or the like.
    Wrapper,
    /// A shell or another program starts it.
    Script,
}

/// What its options, its variables and its file say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The fewest and the most launchers that make up the run.
    pub least: u32,
    pub most: u32,
    /// `None` for one on each GPU, and where it is not known.
    pub workers: Option<u32>,
    pub meeting: Meeting,
    pub host: Host,
    /// It was given an empty address, or a list of nodes.
    pub has_no_address: bool,
    /// 0 for any that is free.
    pub port: u16,
    pub names_port: bool,
    /// It restarts its workers, so a launcher that waits may be a spare.
    pub restarts: bool,
    /// It starts a single process, whatever number of machines it is given.
    pub stays_single: bool,
    /// It was given nodes to start workers on, and no list of them.
    pub lacks_hosts: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Meeting {
    /// It meets no other launcher.
    #[default]
    Alone,
    /// Each launcher is given its rank, and rank 0 listens.
    Ranked(u32),
    /// The launchers take ranks as they come, and the one that is named listens.
    Dynamic,
    /// It starts the workers of the other nodes itself.
    Remote,
}

/// Where an address leads, as far as names and this node's interfaces tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Host {
    #[default]
    Loopback,
    ThisNode,
    OtherNodeOfJob,
    /// An address that is not this node's.
    OtherAddress,
    /// A name that is not known to be a node's of the job. It may still be an alias.
    OtherName,
}

/// How the step's tasks repeat a launcher.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Copies {
    /// The tasks on this node that start it with the same settings.
    pub here: u32,
    /// Every task has the very same words, node rank included.
    pub are_identical: bool,
    /// The node rank aside, every task that starts it gives it the same settings.
    pub share_settings: bool,
    /// Nothing that they run looks at its task's number.
    pub do_same_work: bool,
    /// The task's own script asks for its node's name.
    pub ask_own_name: bool,
    /// That script draws a random port, or a random id for the run.
    pub draw_meeting: bool,
}

/// It has finished loading, has started no worker, and is idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    pub seconds: u64,
    /// It has a connection at its port, and one with another node.
    pub is_connected: bool,
    pub has_peer: bool,
    /// The job runs nothing else that could start another launcher.
    pub is_alone: bool,
    /// This is the job's first node, which is the one that scripts name.
    pub is_on_first_node: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LoneRank {
    /// Lightning, in a batch script, listens for so many tasks.
    AwaitsTasks(u32),
    /// Lightning has begun a run of one rank, and was meant for so many devices.
    TrainsAlone(u32),
    /// Every task has come to its store, and it waits for more.
    AwaitsRanks,
    /// Its number is `WORLD_SIZE`, so no group has a place for it.
    IsLeftOver,
    /// It is not on the first node, and has a group that no other node is in.
    RunsApart,
    /// It listens as rank 0 does, and has gone to another node's store.
    RepeatsRankZero,
    /// Each of a node's tasks has started all that node's ranks, with `mp.spawn`.
    SpawnedByEveryTask,
    /// torchrun has started it after all, and it takes `SLURM_PROCID` for its rank.
    TakesTasksNumber,
    /// Its `MASTER_ADDR` is a list of nodes.
    CallsList,
    /// As `CallsLoopback`, where its script or its arguments have the address.
    NamesLoopback,
    /// It is not on the first node, and keeps trying a `MASTER_ADDR` that is a loopback.
    CallsLoopback,
}

impl Layout {
    pub fn is_bound(&self) -> bool {
        self.gpus_of_task < self.gpus_here
    }

    /// The nodes that a corrected launch is for.
    pub fn nodes_to_use(&self) -> u32 {
        if self.is_batch_step {
            self.job_nodes
        } else {
            self.nodes
        }
    }
}

impl Settings {
    /// Those of a launcher that is the only one.
    pub fn single() -> Self {
        Self {
            least: 1,
            most: 1,
            ..Self::default()
        }
    }
}

impl Copies {
    /// Where nothing is known of other tasks.
    pub fn single() -> Self {
        Self {
            here: 1,
            ..Self::default()
        }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Torchrun => "torchrun",
            Self::Accelerate => "accelerate",
            Self::Deepspeed => "deepspeed",
            Self::Ray => "ray",
            Self::Mpirun => "mpirun",
        }
    }
}

impl Launcher {
    /// How many the step starts, if its other nodes do as this one does.
    pub fn count_in(&self, layout: &Layout) -> u32 {
        if self.copies.here >= layout.tasks_here && self.copies.share_settings {
            layout.tasks
        } else {
            self.copies.here.saturating_mul(layout.nodes)
        }
    }
}
