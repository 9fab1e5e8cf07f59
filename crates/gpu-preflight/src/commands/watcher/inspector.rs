//! Checks the processes that are due, and decides when a finding is certain enough to be told.
#![forbid(unsafe_code)]

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    os::unix::net::UnixDatagram,
    time::{Duration, Instant},
};

use wire::{
    code::{Code, Family},
    exchange::Request,
    option::Mode,
    state::JobFolder,
    step::Step,
};

use super::roster::{Roster, Sweep};
use crate::{
    gather::{
        self, Subject, members,
        process::Process,
        software::{Scope, Target},
    },
    model::{
        environment::Environment,
        facts::{Allocation, Facts},
        finding::Finding,
        mask,
        record::{Report, Stage},
        software::{Backend, Software},
    },
    output::message,
    pipeline,
    policy::Policy,
};

const PATIENCE: Duration = Duration::from_secs(4);
/// How long a process gets to load what else it has installed, before the framework that it has is taken as its choice.
const FOR_RIVAL: Duration = Duration::from_secs(30);
/// Each check that times out leaves a thread behind.
const MOST_TIMEOUTS: usize = 16;

/// The last look at one process.
struct Seen {
    /// Of all that its check depended on.
    digest: u64,
    can_use_gpu: bool,
    untold: Vec<Finding>,
    /// Until then, another framework may turn out to do the work.
    in_doubt_until: Option<Instant>,
}

pub struct Inspector<'a> {
    step: Step,
    /// As the step's first task had it.
    environment: Environment,
    policy: Policy,
    say: &'a dyn Fn(String),
    seen: HashMap<u32, Seen>,
    told: HashSet<String>,
    hasher: RandomState,
    timeouts: usize,
    /// Some process of the step could use the GPU, so one that cannot may be doing other work.
    had_gpu_user: bool,
}

impl<'a> Inspector<'a> {
    pub fn new(request: Request, mut policy: Policy, say: &'a dyn Fn(String)) -> Self {
        policy.option.deep = false;
        let (step, environment) = (request.step, Environment::new(request.environment));
        let (seen, told, hasher) = Default::default();
        Self { step, environment, policy, say, seen, told, hasher, timeouts: 0, had_gpu_user: false }
    }

    pub fn consider(&mut self, sweep: &Sweep, roster: &Roster) {
        self.seen.retain(|pid, _| roster.holds(*pid));
        sweep.due.iter().for_each(|pid| self.look_at(*pid));

        self.had_gpu_user |= self.seen.values().any(|seen| seen.can_use_gpu);
        let has_gpu_user = self.had_gpu_user || roster.has_srun();
        let mut findings = Vec::new();
        for (pid, seen) in &mut self.seen {
            seen.untold.retain(|finding| finding.code != Code::FrameworkCpuOnly || !has_gpu_user);
            let in_doubt = seen.in_doubt_until.is_some_and(|until| Instant::now() < until || roster.is_loading(*pid));
            let is_certain = |finding: &mut Finding| !in_doubt || finding.code.entry().family != Family::Software;
            findings.extend(seen.untold.extract_if(.., is_certain));
        }
        if !findings.is_empty() {
            self.tell(findings);
        }
    }

    fn look_at(&mut self, pid: u32) {
        let Ok(process) = Process::read(pid) else { return };
        if process.files.is_empty() || process.is_tensorboard() || self.timeouts >= MOST_TIMEOUTS {
            self.seen.remove(&pid);
            return;
        }
        let mut environment = self.environment.clone();
        if let Some(own) = &process.environment {
            let deciding = [mask::VARIABLE, mask::ORDER, "CUDA_MPS_PIPE_DIRECTORY"];
            deciding.iter().for_each(|name| environment.edit(name, own.get(name)));
        }
        let mask = environment.get(mask::VARIABLE);
        let digest = self.hasher.hash_one((&process.executable, &process.files, mask, process.holds_gpu));
        if self.seen.get(&pid).is_some_and(|seen| seen.digest == digest) {
            return;
        }
        let subject = Subject {
            step: Some(&self.step),
            environment: &environment,
            command: &[],
            first_on_node: false,
            before_task_prolog: false,
            thorough: false,
            may_load_nvml: false,
            patience: PATIENCE,
        };
        // Launchers hide the GPUs from a worker with these words too.
        let is_hidden =
            mask.is_some_and(|mask| ["NoDevFiles", "none", "void"].iter().any(|word| mask.eq_ignore_ascii_case(word)));
        let has_new_mask = mask != self.environment.get(mask::VARIABLE) && !process.holds_gpu && !is_hidden;
        let start = Instant::now();
        let outcome = pipeline::run(&subject, &Target::Process(Box::new(process), Scope::Used), &self.policy, false);
        self.timeouts += usize::from(start.elapsed() >= PATIENCE / 4 && outcome.facts.software.is_none());

        let software = outcome.facts.software.as_ref();
        let can_use_gpu = software.is_some_and(|software| {
            software.libcuda.is_some() || software.in_use().any(|build| build.backend != Backend::Cpu)
        });
        let is_news = |finding: &Finding| match finding.code.entry().family {
            Family::Software => finding.concerns_user(),
            Family::Mask => finding.concerns_user() && has_new_mask && can_use_gpu && has_our_gpus(pid, &outcome.facts),
            _ => finding.code == Code::CheckIncomplete,
        };
        let untold = outcome.decision.findings.iter().filter(|finding| is_news(finding)).cloned().collect();
        let in_doubt_until = software.is_some_and(may_only_help).then(|| start + FOR_RIVAL);
        self.seen.insert(pid, Seen { digest, can_use_gpu, untold, in_doubt_until });
    }

    /// Those that the step has not heard of, from here, from its start or from `run`.
    fn tell(&mut self, mut findings: Vec<Finding>) {
        let id = self.step.id.to_string();
        let records = gather::step::records(&self.step).into_iter().filter(|record| record.step.as_ref() == Some(&id));
        let known = records.flat_map(|record| record.findings).filter(Finding::concerns_user);
        self.told.extend(known.map(|finding| finding.key()));
        findings.retain(|finding| self.told.insert(finding.key()));
        if findings.is_empty() {
            return;
        }
        let is_shown = |finding: &&Finding| {
            finding.concerns_user() && self.policy.mode >= Mode::Warn || self.policy.option.verbose
        };
        let text: String =
            findings.iter().filter(is_shown).map(|finding| message::finding(finding, &self.step.node)).collect();
        let report =
            serde_json::to_vec(&Report { stage: Stage::Watcher, gpus: Vec::new(), findings }).unwrap_or_default();
        let socket = JobFolder::of(self.step.job, self.step.uid).socket(self.step.id);
        let _ = UnixDatagram::unbound()
            .and_then(|sender| sender.set_nonblocking(true).and_then(|()| sender.send_to(&report, socket)));
        if !text.is_empty() {
            (self.say)(text);
        }
    }
}

/// Where each task has a cgroup of its own, another task's mask cannot be judged from here.
fn has_our_gpus(pid: u32, facts: &Facts) -> bool {
    let is_bound =
        matches!(facts.allocation(), Some(Allocation::Gpus { task, step_count, .. }) if task.len() < *step_count);
    !is_bound || members::shares_our_cgroups(pid)
}

fn may_only_help(software: &Software) -> bool {
    let mut used = software.in_use().peekable();
    let all_help =
        used.peek().is_some() && used.all(|build| build.backend == Backend::Cpu || build.kind.is_often_a_helper());
    all_help && software.has_idle_rival()
}
