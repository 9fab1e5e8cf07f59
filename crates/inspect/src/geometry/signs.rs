//! The signs in a script that its tasks do not all do the same.

use std::{ffi::OsString, path::PathBuf};

use preflight_core::model::environment::Environment;

use crate::{
    launch::{Launch, launchers},
    shell,
    view::View,
};

const OF_TASK: [&str; 8] = [
    "SLURM_PROCID",
    "SLURM_NODEID",
    "SLURM_LOCALID",
    "SLURM_GTIDS",
    "SLURM_TASK_PID",
    "PMI_RANK",
    "PMIX_RANK",
    "OMPI_COMM_WORLD_",
];
const OF_NODE: [&str; 3] = ["hostname", "HOSTNAME", "SLURMD_NODENAME"];
/// Copies of such a program draw different work from a shared study.
const OF_SWEEP: [&str; 3] = ["optuna", "wandb.agent", "filelock"];
/// The same for a shell, which may also take its work from a queue.
const OF_OWN_CHOICE: [&str; 6] = ["RANDOM", "$$", "mktemp", "uuidgen", "flock", "while "];
/// A script with none of these, in any case, may use its launcher only to start workers.
#[rustfmt::skip]
const OF_ONE_RUN: [&str; 7] = ["accelerat", "ddp", "deepspeed", "distributed", "lightning", "rank", "train"];
const WAYS_OUT: [&str; 4] = ["ssh ", "pdsh ", "clush ", "sbatch "];
const NODE_RANKS: [&str; 4] = ["node_rank", "node-rank", "machine_rank", "machine-rank"];
/// A file that is sourced may set anything, unless it is one of these.
#[rustfmt::skip]
const ACTIVATIONS: [&str; 8] = [
    ".bash_profile", ".bashrc", ".profile", "activate", "conda.sh", "lmod.sh", "modules.sh", "profile",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Signs {
    /// A launcher's own line was among what was read.
    pub has_launcher: bool,
    pub sets_node_rank: bool,
    pub asks_own_name: bool,
    pub draws_meeting: bool,
    /// It may start a launcher that is no process of the job on this node.
    pub leaves_step: bool,
    /// The tasks may differ in any other way.
    pub differs: bool,
}

impl Signs {
    /// Those of a shell's script, or `None` if `words` run no shell.
    pub fn of_command(view: &View, words: &[OsString], environment: &Environment) -> Option<Self> {
        Some(Self::of_shell(&shell::text_of(&Launch::read(
            view,
            words,
            environment,
        ))?))
    }

    pub fn of_shell(text: &str) -> Self {
        let mut signs = Self {
            draws_meeting: text.lines().any(draws_meeting),
            ..Self::default()
        };
        for line in text.lines().map(str::trim) {
            let only_prints = line.starts_with("echo ") && !line.contains([';', '&', '|', '>']);
            if line.starts_with('#') || only_prints {
                continue;
            }
            signs.has_launcher |= launchers::is_mentioned_in(&line.into());
            signs.leaves_step |= WAYS_OUT.iter().any(|it| line.contains(it));
            let mentions: usize = OF_TASK.iter().map(|name| line.matches(name).count()).sum();
            let is_node_rank =
                mentions == 1 && NODE_RANKS.iter().any(|it| line.to_lowercase().contains(it));
            signs.sets_node_rank |= is_node_rank;
            // `scontrol show hostnames` is the same everywhere.
            let own_words = line.replace("show hostname", "");
            signs.asks_own_name |= OF_NODE.iter().any(|name| own_words.contains(name));
            let sources_other = line.split([';', '&']).map(str::trim).any(|command| {
                (command.starts_with("source ") || command.starts_with(". "))
                    && !command
                        .split([' ', '/', '"', '\''])
                        .any(|word| ACTIVATIONS.contains(&word))
            });
            signs.differs |= (mentions > 0 && !is_node_rank)
                || OF_OWN_CHOICE.iter().any(|it| line.contains(it))
                || sources_other;
        }
        signs
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            has_launcher: self.has_launcher || other.has_launcher,
            sets_node_rank: self.sets_node_rank || other.sets_node_rank,
            asks_own_name: self.asks_own_name || other.asks_own_name,
            draws_meeting: self.draws_meeting || other.draws_meeting,
            leaves_step: self.leaves_step || other.leaves_step,
            differs: self.differs || other.differs,
        }
    }

    pub fn vary_only_node_rank(self) -> bool {
        self.has_launcher && !self.differs && !self.asks_own_name
    }

    pub fn vary_nothing(self) -> bool {
        self.vary_only_node_rank() && !self.sets_node_rank
    }
}

/// Whether the script in one of `sources` is made for one run of all its ranks, and does the same
/// in every task.
pub fn is_blind_to_task(view: &View, sources: &[PathBuf]) -> bool {
    let text = sources
        .iter()
        .find_map(|file| view.text(file).ok().flatten());
    sources.is_empty() || text.is_some_and(|text| is_text_blind_to_task(&text))
}

pub fn is_text_blind_to_task(text: &str) -> bool {
    let mut of_difference = OF_TASK.iter().chain(&OF_SWEEP);
    let in_lower_case = text.to_lowercase();
    !of_difference.any(|sign| text.contains(sign))
        && OF_ONE_RUN.iter().any(|sign| in_lower_case.contains(sign))
}

/// Whether the line gives each task that runs it a port or a run's id of its own. One that is
/// indented, has a default or writes a file may be the first node's alone.
fn draws_meeting(line: &str) -> bool {
    let in_lower_case = line.to_lowercase();
    let names = ["port=", "port $", "rdzv_id", "rdzv-id"];
    (line.contains("RANDOM") || line.contains("shuf "))
        && names.iter().any(|name| in_lower_case.contains(name))
        && !["RANDOM=", ":-", ">", "if ", "&&", "||"]
            .iter()
            .any(|it| line.contains(it))
        && (!line.starts_with([' ', '\t', '#']) || line.trim_start().starts_with("--"))
}
