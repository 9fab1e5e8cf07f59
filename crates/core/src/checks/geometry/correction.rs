//! The corrected command line and `#SBATCH` line.

use crate::model::geometry::{Kind, Launcher, Layout, Meeting, Place};

pub const FIRST_NODE: &str = "$(scontrol show hostnames | head -n1)";
const USUAL_PORT: u16 = 29500;

/// A launch with one launcher on each node.
pub struct Correction<'a> {
    launcher: &'a Launcher,
    layout: &'a Layout,
    nodes: u32,
    workers: Option<u32>,
    port: String,
}

/// How the job is to ask for `options`.
pub fn request(layout: &Layout, options: &str) -> String {
    if layout.is_in_batch_job {
        format!("ask for `#SBATCH {options}`, with no other such count there or on srun's line")
    } else {
        format!("give srun `{options}` in place of its own such counts")
    }
}

/// The options for `tasks` tasks on each node, with the step's GPUs open to all of them.
pub fn tasks_on_each_node(layout: &Layout, tasks: u32) -> String {
    let mut options = format!(
        "--nodes={} --ntasks-per-node={tasks}",
        layout.nodes_to_use()
    );
    if layout.gpus_here > 0 {
        options += &format!(" --gpus-per-node={}", layout.gpus_here);
    }
    options
}

impl<'a> Correction<'a> {
    pub fn of(launcher: &'a Launcher, layout: &'a Layout) -> Self {
        let settings = &launcher.settings;
        let wants_others = settings.most > 1 || settings.lacks_hosts;
        let port = Some(settings.port).filter(|port| *port != 0);
        Self {
            launcher,
            layout,
            nodes: if (layout.nodes + 1..=layout.job_nodes).contains(&settings.least)
                && !layout.is_batch_step
            {
                // The step is one of several that were meant to make the run.
                settings.least
            } else if wants_others {
                layout.nodes_to_use()
            } else {
                layout.nodes
            },
            workers: settings.workers.filter(|count| *count > 0),
            port: port.unwrap_or(USUAL_PORT).to_string(),
        }
    }

    pub fn with_workers(self, workers: u32) -> Self {
        Self {
            workers: Some(workers),
            ..self
        }
    }

    /// Below the range that the kernel hands out, and unlike that of the node's other jobs.
    pub fn with_port_of_job(self) -> Self {
        Self {
            port: "$((20000 + SLURM_JOB_ID % 10000))".to_owned(),
            ..self
        }
    }

    pub fn help(&self) -> String {
        let Self {
            launcher, layout, ..
        } = self;
        let has_other_tasks = launcher.copies.here > 1 || (layout.is_batch_step && self.nodes > 1);
        let mut help = String::new();
        if has_other_tasks {
            let mut options = tasks_on_each_node(layout, 1);
            if launcher.copies.here > 1 && layout.cpus_here > 1 {
                options += &format!(" --cpus-per-task={}", layout.cpus_here);
            }
            help = format!("{}, and ", request(layout, &options));
        }
        let line = self.line();
        let needs_shell = line.contains("$SLURM_NODEID");
        let needs_srun = layout.is_batch_step && self.nodes > 1;
        let whole = if needs_shell {
            format!("bash -c '{line}'")
        } else {
            line.clone()
        };
        help += &match launcher.spelling.place {
            _ if needs_srun => format!("run `srun {whole}`"),
            Place::Command if layout.is_in_batch_job && !layout.is_batch_step => {
                format!("run `srun {whole}`")
            }
            Place::Command | Place::Wrapper => format!("start it as `{whole}`"),
            Place::Script if needs_shell => {
                format!("start it as `{line}`, quoted so that each task expands the variables")
            }
            Place::Script => format!("start it as `{line}`"),
        };
        if launcher.spelling.has_other_words {
            help += ", with your other options and arguments";
        }
        help
    }

    fn line(&self) -> String {
        let spelling = &self.launcher.spelling;
        let Self { nodes, port, .. } = self;
        let count = self.workers.unwrap_or(self.layout.gpus_here.max(1));
        let start = match self.launcher.kind {
            Kind::Accelerate => self.accelerate(count),
            Kind::Deepspeed if *nodes == 1 => {
                format!("deepspeed --num_gpus={count} --master_port={port}")
            }
            // DeepSpeed's own way to other nodes is ssh, which leaves the step.
            Kind::Deepspeed => self.torchrun("torchrun"),
            _ => self.torchrun(&spelling.name),
        };
        format!("{start} {}", spelling.script)
    }

    /// Releases before 2.0 take only underscores.
    fn torchrun(&self, name: &str) -> String {
        let workers = self.workers.map_or("gpu".to_owned(), |it| it.to_string());
        if self.nodes == 1 {
            return format!("{name} --standalone --nproc_per_node={workers}");
        }
        format!(
            "{name} --nnodes={} --nproc_per_node={workers} --rdzv_backend=c10d --rdzv_id=$SLURM_JOB_ID --rdzv_endpoint={FIRST_NODE}:{}",
            self.nodes, self.port
        )
    }

    fn accelerate(&self, workers: u32) -> String {
        let Self {
            nodes,
            port,
            launcher,
            ..
        } = self;
        let total = workers.saturating_mul(*nodes);
        let mut line = "accelerate launch".to_owned();
        match &launcher.spelling.config_file {
            Some(file) => line += &format!(" --config_file={file}"),
            None if total > 1 => line += " --multi_gpu",
            None => {}
        }
        line += &format!(" --num_machines={nodes} --num_processes={total}");
        if *nodes > 1 {
            line += &format!(" --machine_rank=$SLURM_NODEID --main_process_ip={FIRST_NODE}");
        } else if launcher.settings.meeting != Meeting::Ranked(0) {
            line += " --machine_rank=0";
        }
        format!("{line} --main_process_port={port}")
    }
}
