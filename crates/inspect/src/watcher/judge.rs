//! Checks the processes that are due, and decides when a finding is certain enough to be told.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use host::deadline;
use preflight_core::{
    code::{Code, Family},
    message,
    model::{
        environment::Environment,
        facts::{Allocation, Facts},
        finding::Finding,
        mask,
        record::Report,
        software::{Backend, Software},
    },
    moment::Moment,
};
use wire::{observation::Observation, option::Mode};

use super::process_table::{ProcessTable, Sweep};
use crate::{
    engine::{Engine, Subject},
    members,
    process::Process,
    view::View,
};

const PATIENCE: Duration = Duration::from_secs(4);
/// How long a process gets to load what else it has installed, before the framework that it has is
/// taken as its choice.
const FOR_RIVAL: Duration = Duration::from_secs(30);
/// The variables of a process that decide which GPUs it gets.
const DECIDING: [&str; 3] = [mask::VARIABLE, mask::ORDER, "CUDA_MPS_PIPE_DIRECTORY"];

/// The last look at one process.
struct Seen {
    /// Of all that its check depended on.
    digest: u64,
    can_use_gpu: bool,
    untold: Vec<Finding>,
    /// Until then, another framework may turn out to do the work.
    in_doubt_until: Option<Instant>,
}

pub struct Judge {
    engine: Engine,
    /// The step's first task's, as are the next two.
    cgroups: Option<String>,
    environment: Environment,
    observation: Observation,
    seen: HashMap<u32, Seen>,
    told: HashSet<String>,
    hasher: RandomState,
    /// Some process of the step could use the GPU, so one that cannot may be doing other work.
    had_gpu_user: bool,
}

impl Judge {
    pub fn new(
        engine: Engine,
        first_task: u32,
        environment: Environment,
        observation: Observation,
    ) -> Self {
        Self {
            engine,
            cgroups: members::cgroups_of(first_task),
            environment,
            observation,
            seen: HashMap::new(),
            told: HashSet::new(),
            hasher: RandomState::new(),
            had_gpu_user: false,
        }
    }

    /// What there is to record and to print after this sweep.
    pub fn consider(
        &mut self,
        sweep: &Sweep,
        processes: &ProcessTable,
    ) -> Option<(Report, String)> {
        self.seen.retain(|pid, _| processes.holds(*pid));
        for pid in &sweep.due {
            self.look_at(*pid);
        }
        self.had_gpu_user |= self.seen.values().any(|seen| seen.can_use_gpu);
        let has_gpu_user = self.had_gpu_user || processes.has_srun();
        let mut findings = Vec::new();
        for (pid, seen) in &mut self.seen {
            seen.untold
                .retain(|finding| finding.code != Code::FrameworkCpuOnly || !has_gpu_user);
            let in_doubt = seen
                .in_doubt_until
                .is_some_and(|until| Instant::now() < until || processes.is_loading(*pid));
            let is_certain =
                |finding: &mut Finding| !in_doubt || finding.code.rule().family != Family::Software;
            findings.extend(seen.untold.extract_if(.., is_certain));
        }
        self.news_among(findings)
    }

    fn look_at(&mut self, pid: u32) {
        // A process that is stuck on a file can block the reading of its memory map.
        let read = move || Process::read(pid).map_err(|error| error.to_string());
        let Ok(process) = deadline::within(PATIENCE, "reading a process", read) else {
            return;
        };
        if process.files.is_empty() || process.is_tensorboard() {
            self.seen.remove(&pid);
            return;
        }
        let mut environment = self.environment.clone();
        if let Some(own) = &process.environment {
            for name in DECIDING {
                environment.edit(name, own.get(name));
            }
        }
        // A launcher may hand a worker one of the GPUs that we gave the task.
        environment.edit(mask::WRITTEN, None);
        let mask = environment.get(mask::VARIABLE);
        let digest =
            self.hasher
                .hash_one((&process.executable, &process.files, mask, process.holds_gpu));
        if self
            .seen
            .get(&pid)
            .is_some_and(|seen| seen.digest == digest)
        {
            return;
        }
        let start = Instant::now();
        let outcome = self.engine.judge(&Subject {
            moment: Moment::Running,
            command: &[],
            process: Some(&process),
            environment: &environment,
            observation: &self.observation,
            view: View::default(),
            first_on_node: false,
            for_report: false,
            trial: None,
            deadline: start + PATIENCE,
        });

        // Launchers hide the GPUs from a worker with Slurm's word too.
        let is_hidden = mask.is_some_and(|mask| mask.eq_ignore_ascii_case("NoDevFiles"));
        let has_own_choice = DECIDING
            .iter()
            .any(|name| environment.get(name) != self.environment.get(name));
        let software = outcome.facts.software.known();
        let can_use_gpu = software.is_some_and(|software| {
            software.libcuda.is_some()
                || software.in_use().any(|build| build.backend != Backend::Cpu)
        });
        let mask_matters = has_own_choice
            && can_use_gpu
            && !process.holds_gpu
            && !is_hidden
            && self.has_our_gpus(pid, &outcome.facts);
        let is_news = |finding: &Finding| match finding.code.rule().family {
            Family::Software => finding.concerns_user(),
            Family::Mask => finding.concerns_user() && mask_matters,
            _ => finding.code == Code::CheckIncomplete,
        };
        let untold = outcome
            .decision
            .findings
            .iter()
            .filter(|finding| is_news(finding))
            .cloned()
            .collect();
        let in_doubt_until = software
            .is_some_and(may_only_help)
            .then(|| start + FOR_RIVAL);
        self.seen.insert(
            pid,
            Seen {
                digest,
                can_use_gpu,
                untold,
                in_doubt_until,
            },
        );
    }

    /// Where each task has a cgroup of its own, another task's mask cannot be judged by the first's
    /// GPUs.
    fn has_our_gpus(&self, pid: u32, facts: &Facts) -> bool {
        match facts.allocation() {
            Some(Allocation::Gpus {
                task, step_count, ..
            }) if task.len() < *step_count => {
                self.cgroups.is_some() && members::cgroups_of(pid) == self.cgroups
            }
            _ => true,
        }
    }

    /// Those that the step has not heard of, from here, from its start or from `run`.
    fn news_among(&mut self, mut findings: Vec<Finding>) -> Option<(Report, String)> {
        if findings.is_empty() {
            return None;
        }
        let Engine { step, policy, .. } = &self.engine;
        for record in host::step::records(step) {
            if record.step == Some(step.id.to_string()) {
                self.told.extend(
                    record
                        .findings
                        .iter()
                        .filter(|finding| finding.concerns_user())
                        .map(Finding::key),
                );
            }
        }
        findings.retain(|finding| self.told.insert(finding.key()));
        if findings.is_empty() {
            return None;
        }
        let is_shown = |finding: &&Finding| {
            policy.option.verbose || (finding.concerns_user() && policy.mode >= Mode::Warn)
        };
        let text = findings
            .iter()
            .filter(is_shown)
            .map(|finding| message::finding(finding, &step.node))
            .collect();
        Some((
            Report {
                stage: Moment::Running.stage(),
                gpus: Vec::new(),
                findings,
            },
            text,
        ))
    }
}

fn may_only_help(software: &Software) -> bool {
    let mut used = software.in_use().peekable();
    let all_help = used.peek().is_some()
        && used.all(|build| build.backend == Backend::Cpu || build.kind.is_often_a_helper());
    all_help && software.has_idle_rival()
}
