//! A process that may be a rank, and the faults that its variables make worth looking for.

use std::time::Instant;

use host::procfs;
use preflight_core::{
    checks::geometry::SHORT_WAIT,
    model::{
        geometry::{Geometry, LoneRank},
        network::Network,
    },
};

use super::{
    Scene,
    forming::{Forming, sets_address},
    process::{self, Idleness, Running},
};
use crate::{
    geometry::{hosts, network, sockets},
    launch::{
        Launch,
        launchers::{self, table::LIGHTNING},
    },
};

/// Lightning listens there, plus the last four digits of the job's id.
const LIGHTNINGS_PORTS: u32 = 15000;
/// The classes that start its ranks.
const LIGHTNINGS_RUNS: [&str; 3] = ["Fabric", "LightningCLI", "Trainer"];
/// In a job of such a name, Lightning starts its own ranks.
const SHELL_JOBS: [&str; 2] = ["bash", "interactive"];

#[derive(Clone)]
pub struct Watched {
    process: Running,
    /// Where it will listen, if it is a Lightning that leaves its ranks to Slurm and gets none.
    lightnings_port: Option<u16>,
    may_call_loopback: bool,
    forming: Option<Forming>,
    /// Its settings will go wrong if their library starts.
    network: Option<Network>,
    was_on_sockets: bool,
    idleness: Idleness,
    /// Its sockets at the last look, and whether one of them listens at Lightning's port.
    sockets: (Vec<u64>, bool),
    pub started: Instant,
}

impl Watched {
    /// `None` if nothing can be wrong with it.
    pub fn of(process: Running, is_python: bool, scene: &Scene) -> Option<Self> {
        let (environment, layout) = (&process.environment, &scene.layout);
        let has_launcher = environment.get("TORCHELASTIC_RUN_ID").is_some()
            || environment.get("LOCAL_WORLD_SIZE").is_some();
        let is_lone = is_python && !has_launcher;

        let is_shell_job = environment
            .text("SLURM_JOB_NAME")
            .is_some_and(|it| SHELL_JOBS.contains(&it.as_str()));
        let lacks_ranks = match environment.number("SLURM_NTASKS") {
            // Lightning itself refuses devices that differ from the tasks for each node.
            Some(1) => environment.number("SLURM_NTASKS_PER_NODE") != Some(1),
            Some(_) => layout.is_batch_step,
            None => false,
        };
        let port = environment
            .number("MASTER_PORT")
            .unwrap_or(LIGHTNINGS_PORTS + scene.step.job % 10000);
        let lightnings_port = u16::try_from(port)
            .ok()
            .filter(|_| is_lone && lacks_ranks && !is_shell_job);

        let may_call_loopback = is_lone
            && layout.node_index == 1
            && environment
                .text("MASTER_ADDR")
                .is_some_and(|it| hosts::is_loopback(&it))
            && environment.number("WORLD_SIZE").map_or_else(
                || {
                    let script = process.script();
                    runs_lightning(&script) && asks_for_nodes(&script)
                },
                |size| size > layout.tasks_here,
            );

        let forming = Forming::of(&process, scene).filter(|_| is_lone);

        let may_go_wrong = |network: &Network| {
            let gloo_is_cut_off = network
                .interfaces_of_gloo()
                .iter()
                .flatten()
                .any(|it| it.is_loopback);
            network.would_waste_rdma() || (network.spans_nodes && gloo_is_cut_off)
        };
        // Two nodes speak for a step of any size.
        let may_span = layout.job_nodes > 1 && layout.node_index <= 1;
        let network = may_span
            .then(|| network::of(&process.view, environment, layout))
            .filter(may_go_wrong);
        let watched = Self {
            process,
            lightnings_port,
            may_call_loopback,
            forming,
            network,
            was_on_sockets: false,
            idleness: Idleness::default(),
            sockets: Default::default(),
            started: Instant::now(),
        };
        watched.is_in_doubt().then_some(watched)
    }

    pub fn is_in_doubt(&self) -> bool {
        self.lightnings_port.is_some()
            || self.may_call_loopback
            || self.forming.is_some()
            || self.network.is_some()
    }

    /// Whether it shows a sign that the next look may confirm.
    pub fn is_suspect(&self) -> bool {
        self.network.is_some()
            || self.may_call_loopback
            || (self.sockets.1 && self.lightnings_port.is_some())
    }

    pub fn look(&mut self, scene: &Scene) -> Result<Geometry, String> {
        let idle_seconds = self.idleness.measure(self.process.pid).as_secs();
        let mut lone_rank = self.look_for_lightning(scene, idle_seconds >= SHORT_WAIT)?;
        if self.may_call_loopback && idle_seconds > SHORT_WAIT && self.calls_in_vain() {
            lone_rank = Some(LoneRank::CallsLoopback);
        }
        if let Some(forming) = &mut self.forming {
            lone_rank = lone_rank.or(forming.look(&self.process, scene, idle_seconds > SHORT_WAIT));
        }
        self.forming.take_if(|it| it.is_settled());
        Ok(Geometry {
            layout: scene.layout.clone(),
            world_size: self.process.environment.number("WORLD_SIZE"),
            lone_rank,
            network: self.look_at_network(idle_seconds > SHORT_WAIT),
            ..Geometry::default()
        })
    }

    /// The program may have set the address anew, so the variable alone proves nothing.
    fn calls_in_vain(&mut self) -> bool {
        let pid = self.process.pid;
        if !procfs::maps(pid).contains("/torch/") {
            return false;
        }
        self.may_call_loopback = !sockets::of_process(pid).iter().any(|it| it.leaves_node)
            && !sets_address(&self.process.script());
        self.may_call_loopback
    }

    fn look_for_lightning(
        &mut self,
        scene: &Scene,
        is_idle: bool,
    ) -> Result<Option<LoneRank>, String> {
        let Running {
            pid, environment, ..
        } = &self.process;
        let Some(port) = self.lightnings_port else {
            return Ok(None);
        };
        let own = sockets::inodes_of(*pid);
        if own != self.sockets.0 {
            let listens = sockets::all()
                .iter()
                .any(|it| it.listens_at(port) && own.contains(&it.inode));
            self.sockets = (own, listens);
        }
        if !self.sockets.1 {
            return Ok(None);
        }
        let tasks = environment.number("SLURM_NTASKS").unwrap_or(1);
        if tasks > 1 && (!is_idle || !scene.runs_only(&[*pid])) {
            return Ok(None);
        }
        // At a port that the job has named, any program may listen, with ranks of its own making.
        let script = self.process.script();
        let has_own_ranks =
            script.contains("SLURM_NTASKS") || script.contains("LightningEnvironment");
        let is_lightning =
            environment.get("MASTER_PORT").is_none() || (runs_lightning(&script) && !has_own_ranks);
        if !is_lightning {
            self.lightnings_port = None;
            return Ok(None);
        }
        let launch = Launch::read(&self.process.view, &self.process.words, environment);
        LIGHTNING
            .iter()
            .try_for_each(|package| launchers::vouch_for_release(&launch, package))?;
        if tasks > 1 {
            return Ok(Some(LoneRank::AwaitsTasks(tasks)));
        }
        let gpus = scene.layout.gpus_of_task;
        let all_gpus =
            || (gpus > 1 && procfs::maps(*pid).contains("/dev/nvidia-uvm")).then_some(gpus);
        Ok(devices_in(&script)
            .or_else(all_gpus)
            .filter(|count| *count > 1)
            .map(LoneRank::TrainsAlone))
    }

    fn look_at_network(&mut self, is_idle: bool) -> Option<Network> {
        let pid = self.process.pid;
        let mut network = self.network.clone()?;
        // gloo listens at its interface's address, and waits there for peers that cannot come.
        let is_gloos = |it: &sockets::Socket| it.is_on_loopback && it.listens();
        network.runs_gloo = network.gloo_interface.is_some()
            && is_idle
            && procfs::maps(pid).contains("/torch/")
            && sockets::of_process(pid).iter().any(is_gloos);
        if network.would_waste_rdma() {
            let maps = procfs::maps(pid);
            let has_nccl = maps.contains("/libnccl.so") || maps.contains("/libtorch_cuda.so");
            // NCCL loads libibverbs as it starts. Where it cannot, torch's watchdog is the sign.
            let has_started = if network.lacks_verbs {
                !maps.contains("/libibverbs") && process::has_thread(pid, "pt_nccl_")
            } else {
                maps.contains("/libibverbs")
            };
            let is_on_sockets = has_nccl && has_started && maps.contains("/dev/nvidia-uvm");
            let has_adapter = || {
                sockets::open_files(pid)
                    .iter()
                    .any(|it| it.starts_with("/dev/infiniband/"))
            };
            if maps.contains("/libnccl-net") || (is_on_sockets && has_adapter()) {
                self.network = None;
                return None;
            }
            // It opens its adapters a moment after it has loaded the library.
            network.runs_nccl_on_sockets =
                std::mem::replace(&mut self.was_on_sockets, is_on_sockets) && is_on_sockets;
        }
        if network.runs_nccl_on_sockets {
            self.network = None;
        }
        Some(network)
    }
}

/// Many a script imports it only to seed its random numbers.
fn runs_lightning(script: &str) -> bool {
    let modules = script.lines().filter_map(|line| {
        line.trim()
            .strip_prefix("import ")
            .or(line.trim().strip_prefix("from "))
    });
    let mut packages = modules.filter_map(|rest| rest.split([' ', '.', ',']).next());
    packages.any(|name| LIGHTNING.iter().any(|package| package.name == name))
        && LIGHTNINGS_RUNS.iter().any(|class| script.contains(class))
}

/// Without `num_nodes`, each node's Lightning is a run of its own.
fn asks_for_nodes(script: &str) -> bool {
    let is_one = |rest: &str| {
        rest.split([',', ')', '\n'])
            .next()
            .is_some_and(|it| it.trim() == "1")
    };
    script.split("num_nodes=").skip(1).any(|rest| !is_one(rest))
}

/// The number in the script's only `devices=N`.
fn devices_in(script: &str) -> Option<u32> {
    let mut values = script.split("devices=").skip(1);
    let value = values.next().filter(|_| values.next().is_none())?;
    value.split([',', ')', '\n']).next()?.trim().parse().ok()
}
