//! How a rank of torch's that no launcher has started forms its process group.
//!
//! Rank 0 starts a store, which holds it until all the ranks have connected. Then the group forms:
//! gloo's listens at a port of its own, and NCCL's starts threads.

use host::procfs;
use preflight_core::model::geometry::LoneRank;

use super::{
    Scene,
    process::{self, Running},
};
use crate::geometry::{
    batch, hosts, signs,
    sockets::{self, Socket},
    starts_tasks_alike,
};

/// How the names of torch's threads start. Releases that name the first also name the second.
const STORE_THREAD: &str = "pt_tcpstore";
const NCCLS_THREADS: &str = "pt_nccl";
pub const INIT: &str = "init_process_group";
/// A group that goes wrong has come to rest by then.
const MOST_LOOKS_AT_GROUP: u32 = 10;

#[derive(Clone, Default)]
pub struct Forming {
    /// Those at which it had a group.
    looks_at_group: u32,
    /// Its sockets at the last look. The kernel's table is slow to read, so that waits for a change.
    inodes: Vec<u64>,
    listeners: usize,
}

/// One look at a rank.
struct Look<'a> {
    process: &'a Running,
    scene: &'a Scene,
    script: String,
}

impl Forming {
    /// The first tasks of two nodes, and the first that is too many, stand for a step of any size.
    pub fn of(process: &Running, scene: &Scene) -> Option<Self> {
        let (environment, layout) = (&process.environment, &scene.layout);
        let has_peers = layout.tasks > 1 || environment.number("WORLD_SIZE") > Some(1);
        let is_first = layout.node_index <= 1 && environment.number("SLURM_LOCALID") == Some(0);
        (has_peers && (is_first || is_first_too_many(process, scene))).then(Self::default)
    }

    pub fn is_settled(&self) -> bool {
        self.looks_at_group >= MOST_LOOKS_AT_GROUP
    }

    fn count_listeners(&mut self, pid: u32) -> usize {
        let inodes = sockets::inodes_of(pid);
        if inodes != self.inodes {
            let own = sockets::of_process(pid);
            self.listeners = own.iter().filter(|it| it.listens()).count();
            self.inodes = inodes;
        }
        self.listeners
    }

    pub fn look(&mut self, process: &Running, scene: &Scene, is_idle: bool) -> Option<LoneRank> {
        let has_store = process::has_thread(process.pid, STORE_THREAD);
        let has_group = self.looks_at_group > 0
            || self.count_listeners(process.pid) > usize::from(has_store)
            || process::has_thread(process.pid, NCCLS_THREADS);
        self.looks_at_group += u32::from(has_group);
        let may_be_apart = has_store && self.looks_at_group == 2 && scene.layout.node_index == 1;
        // One that has spawned the ranks only waits for them.
        let may_be_rank = !has_group && !scene.parents.values().any(|it| *it == process.pid);
        let may_be_stuck = is_idle && (has_store || may_be_rank);
        if !may_be_apart && !may_be_stuck {
            return None;
        }
        let look = Look::at(process, scene)?;
        let own = sockets::of_process(process.pid);
        if may_be_apart && look.runs_apart(&own) {
            Some(LoneRank::RunsApart)
        } else if !may_be_stuck {
            None
        } else if has_store && has_unused_store(&own) {
            Some(LoneRank::RepeatsRankZero)
        } else if has_group {
            None
        } else if look.calls_a_list() {
            Some(LoneRank::CallsList)
        } else if has_store {
            look.awaits_ranks(&own).then_some(LoneRank::AwaitsRanks)
        } else if look.is_left_over() {
            Some(LoneRank::IsLeftOver)
        } else {
            look.names_loopback(&own).then_some(LoneRank::NamesLoopback)
        }
    }
}

impl<'a> Look<'a> {
    /// `None` without torch, and for tasks that make a store of their own, which may need no group.
    fn at(process: &'a Running, scene: &'a Scene) -> Option<Self> {
        if !procfs::maps(process.pid).contains("/torch/") {
            return None;
        }
        let script = if is_spawned(process) && scene.starts_python() {
            process::script_of(&scene.command, &scene.view)
        } else {
            process.script()
        };
        (!script.contains("TCPStore")).then_some(Self {
            process,
            scene,
            script,
        })
    }

    fn runs_apart(&self, own: &[Socket]) -> bool {
        let scene = self.scene;
        scene.starts_python()
            && starts_tasks_alike(&scene.step, &scene.environment)
            && self.script.contains(INIT)
            && signs::is_text_blind_to_task(&self.script)
            && !self.script.contains("SLURMD_NODENAME")
            && !own.iter().any(|it| it.leaves_node)
    }

    fn calls_a_list(&self) -> bool {
        let address = self.process.environment.text("MASTER_ADDR");
        address.is_some_and(|it| hosts::is_list(&it))
            && self.scene.layout.node_index == 0
            && self.script.contains(INIT)
            && !sets_address(&self.script)
            && !["tcp://", "file://"]
                .iter()
                .any(|url| self.script.contains(url))
    }

    fn awaits_ranks(&self, own: &[Socket]) -> bool {
        let (layout, tasks) = (&self.scene.layout, batch::at_work(&self.scene.parents));
        let has_only_tasks =
            tasks.len() == layout.tasks_here as usize && tasks.contains(&self.process.pid);
        let wants_more = self.process.environment.number("WORLD_SIZE") > Some(layout.tasks);
        let Some(store) = own.iter().find(|it| it.listens()) else {
            return false;
        };
        has_only_tasks
            && (wants_more || self.script.contains(INIT))
            && accepted_at(store.port, own) == layout.tasks as usize
            && self.scene.runs_only(&tasks)
    }

    fn is_left_over(&self) -> bool {
        let has_variable = self.process.environment.get("RANK").is_some();
        is_first_too_many(self.process, self.scene)
            && self.script.contains(INIT)
            && !["SLURM_NTASKS", "SLURM_NPROCS"]
                .iter()
                .any(|it| self.script.contains(it))
            && (has_variable || self.takes_slurms_rank())
    }

    /// An address that a branch chooses may be one for runs outside Slurm.
    fn names_loopback(&self, own: &[Socket]) -> bool {
        let is_local_url = |word: &str| {
            let host = word
                .split_once("tcp://")
                .and_then(|(_, rest)| rest.split(':').next());
            host.is_some_and(hosts::is_loopback)
        };
        let is_in_words = self
            .process
            .words
            .iter()
            .any(|it| is_local_url(&it.to_string_lossy()));
        let text = bare(&self.script);
        let mut values = text
            .split("[MASTER_ADDR]=")
            .skip(1)
            .map(|it| it.lines().next());
        let is_in_script = matches!(
            (values.next(), values.next()),
            (Some(Some("localhost" | "127.0.0.1")), None)
        );
        self.scene.layout.node_index == 1
            && self.script.matches(&format!("{INIT}(")).count() == 1
            && self.takes_slurms_rank()
            && !own.iter().any(|it| it.peer_port.is_some())
            && ((is_in_words && !self.script.contains("tcp://"))
                || (is_in_script && !self.sets_address_in_branch()))
    }

    /// Whether an `if` comes before that line in its function.
    fn sets_address_in_branch(&self) -> bool {
        let chooses = |line: &str| line.contains("if ") && !line.contains("__name__");
        let before = self.script.lines().take_while(|it| !sets_address(it));
        let before: Vec<&str> = before.collect();
        let function = before.iter().rev().take_while(|it| !it.starts_with("def "));
        function.copied().any(chooses)
    }

    /// A script that divides its task's number may be forming several groups.
    fn takes_slurms_rank(&self) -> bool {
        let divides = |line: &str| line.contains('%') && line.to_lowercase().contains("rank");
        self.script.contains("SLURM_PROCID") && !self.script.lines().any(divides)
    }
}

/// Its own script is then a line of `multiprocessing`'s.
pub fn is_spawned(process: &Running) -> bool {
    process
        .words
        .iter()
        .any(|word| word == "--multiprocessing-fork")
}

fn is_first_too_many(Running { environment, .. }: &Running, scene: &Scene) -> bool {
    let number = environment
        .number("RANK")
        .or(environment.number("SLURM_PROCID"));
    number.is_some_and(|it| (1..scene.layout.tasks).contains(&it))
        && number == environment.number("WORLD_SIZE")
}

fn accepted_at(port: u16, own: &[Socket]) -> usize {
    own.iter()
        .filter(|it| it.port == port && it.peer_port.is_some())
        .count()
}

/// It listens as rank 0 does, and has itself gone to that port on another node.
fn has_unused_store(own: &[Socket]) -> bool {
    let mut ports = own
        .iter()
        .filter(|it| it.leaves_node)
        .filter_map(|it| it.peer_port);
    ports.any(|port| own.iter().any(|it| it.listens_at(port)) && accepted_at(port, own) == 0)
}

pub fn sets_address(script: &str) -> bool {
    let text = bare(script);
    let ways = [
        "[MASTER_ADDR]=",
        "(MASTER_ADDR=",
        "{MASTER_ADDR:",
        "putenv(MASTER_ADDR",
    ];
    ways.iter().any(|way| text.contains(way))
}

/// Whether the process is a rank itself, as the parent of a data loader's workers is.
pub fn has_group(pid: u32) -> bool {
    sockets::of_process(pid).iter().any(|it| it.listens())
        || process::has_thread(pid, NCCLS_THREADS)
}

/// Without quotes and spaces, so that one pattern matches however a line is spelt.
pub fn bare(script: &str) -> String {
    script.replace(['"', '\'', ' '], "")
}
