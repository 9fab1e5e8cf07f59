//! The signs in a script that its tasks do not all do the same.

use std::{ffi::OsString, path::PathBuf};

use preflight_core::model::environment::Environment;

use crate::{
    launch::{Launch, launchers},
    python::exports::is_name,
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
const MEETING_OPTIONS: [&str; 4] = [
    "main_process_port",
    "master_port",
    "rdzv_endpoint",
    "rdzv_id",
];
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
            draws_meeting: draws_meeting(text),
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

/// Whether each task that runs the shell's `text` gives its launcher a port or an id of its own. With a
/// branch or a seed, they may all get the same.
fn draws_meeting(text: &str) -> bool {
    let lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#'));
    let may_agree = |line: &str| {
        ["if ", "case ", "RANDOM="]
            .iter()
            .any(|it| line.starts_with(it))
    };
    let uses = |value: &str, name: &str| {
        let mut words = value.split(|it: char| !it.is_alphanumeric() && it != '_');
        words.any(|word| word == name)
    };
    let mut drawn = vec!["RANDOM"];
    for (name, value) in lines
        .clone()
        .filter_map(|it| it.trim_start_matches("export ").split_once('='))
    {
        if is_name(name) && (uses(value, "RANDOM") || uses(value, "shuf")) && !value.contains(":-")
        {
            drawn.push(name);
        }
    }
    let words: Vec<&str> = lines
        .clone()
        .flat_map(|line| line.split([' ', '=']))
        .collect();
    let is_drawn = |pair: &[&str]| {
        MEETING_OPTIONS.contains(&pair[0].replace('-', "_").trim_start_matches('_'))
            && pair[1].contains('$')
            && drawn.iter().any(|name| uses(pair[1], name))
    };
    words.windows(2).any(is_drawn) && !lines.clone().any(may_agree)
}

#[cfg(test)]
mod tests {
    use super::draws_meeting;

    #[test]
    fn only_a_random_number_in_a_meeting_option_counts() {
        for (text, expected) in [
            ("torchrun --rdzv_id $RANDOM a.py", true),
            (
                "P=$(shuf -i 1-9 -n 1)\ntorchrun --rdzv-endpoint=$HOST:${P} a.py",
                true,
            ),
            (
                "torchrun --rdzv_id=$SLURM_JOB_ID a.py --seed $RANDOM",
                false,
            ),
            ("torchrun --rdzv_id=$RANDOM_SEED a.py", false),
            ("TB_PORT=$RANDOM\ntorchrun --master_port=$PORT a.py", false),
            (
                "RANDOM=$SLURM_JOB_ID\ntorchrun --master_port=$RANDOM a.py",
                false,
            ),
            (
                "if [ -z $P ]; then\nP=$RANDOM\nfi\ntorchrun --master_port=$P a.py",
                false,
            ),
            ("P=${P:-$RANDOM}\ntorchrun --master_port=$P a.py", false),
        ] {
            assert_eq!(draws_meeting(text), expected, "{text}");
        }
    }
}
