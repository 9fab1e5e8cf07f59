//! From a task or a command to a decision.
#![forbid(unsafe_code)]

use std::{
    ffi::OsStr,
    time::{Duration, Instant},
};

use wire::checker::DEEP_ALLOWANCE;

use crate::{
    checks::{
        self,
        ownership::{self, Ownership},
    },
    gather::{
        self, Subject, deadline,
        software::{Found, Scope, Target},
    },
    model::{
        environment::Environment,
        facts::Facts,
        mask::Mask,
        record::{Report, Stage},
    },
    policy::{Decision, Policy},
};

/// Each repair of the library path needs the software read once more.
const MOST_RETRIALS: usize = 4;

pub struct Outcome {
    /// As they were before any repair.
    pub facts: Facts,
    pub decision: Decision,
}

impl Outcome {
    pub fn report(&self, stage: Stage) -> Report {
        Report { stage, gpus: ownership::describe(&self.facts), findings: self.decision.findings.clone() }
    }
}

/// `target` is whose software to read.
pub fn run(subject: &Subject, target: &Target, policy: &Policy, may_repair: bool) -> Outcome {
    // The last tenth is for the reply.
    let end = Instant::now() + subject.patience * 9 / 10;
    let mut facts = gather::facts(subject);
    if subject.may_load_nvml {
        ask_nvml(&mut facts, subject.patience / 2);
    } else if checks::mask_needs_standings(&facts) {
        gather::cards::refresh_standings(&mut facts, subject.patience / 2);
    }
    let root_will_change = subject.before_task_prolog && subject.step.is_some_and(|step| step.container);
    if !root_will_change && (facts.has_gpu_to_use() || target.scope() == Scope::All) {
        let mut gaps = Vec::new();
        match read_software(target, subject.environment, end) {
            Ok(Some(found)) => (facts.software, gaps) = (Some(found.0), found.1),
            Ok(None) => {}
            Err(gap) => gaps.push(gap),
        }
        gaps.retain(|gap| !facts.gaps.contains(gap));
        facts.gaps.extend(gaps);
    }
    let mut decision = policy.decide(&facts, may_repair);
    while let (Some((name, value)), Target::Command(..), ..MOST_RETRIALS) =
        (&decision.untried, target, facts.retrials.len())
    {
        let mut environment = subject.environment.clone();
        environment.edit(name, value.as_ref().map(OsStr::new));
        // A command such as `env LD_LIBRARY_PATH=...` undoes the repair, and one with gaps is not known to work.
        match read_software(target, &environment, end) {
            Ok(Some((software, gaps))) if gaps.is_empty() && software.library_path == *value => {
                facts.retrials.push(software)
            }
            _ => break,
        }
        decision = policy.decide(&facts, may_repair);
    }
    if policy.option.deep && cuda_should_work(&facts) {
        // The driver is asked under the environment that the program will get.
        let mut environment = subject.environment.clone();
        decision.edits.iter().for_each(|(name, value)| environment.edit(name, value.as_ref().map(OsStr::new)));
        match gather::cuda::trial(&environment, DEEP_ALLOWANCE - Duration::from_secs(1)) {
            Ok(trial) => facts.cuda = Some(trial),
            Err(gap) => facts.gaps.push(gap),
        }
        decision = policy.decide(&facts, may_repair);
    }
    Outcome { facts, decision }
}

/// What the driver says now overrules the prolog's snapshot.
fn ask_nvml(facts: &mut Facts, limit: Duration) {
    let own = match ownership::of(facts) {
        Ownership::NoGpus => return,
        Ownership::Own { step, .. } => step,
        _ => facts.managed_and_reachable(),
    };
    gather::cards::examine_reachable(facts, &own, limit);
}

fn read_software(target: &Target, environment: &Environment, end: Instant) -> Result<Option<Found>, String> {
    let (limit, what) = (end.saturating_duration_since(Instant::now()), format!("reading {target}"));
    let (target, environment) = (target.clone(), environment.clone());
    deadline::within(limit, &what, move || gather::software::read(&target, &environment))
}

fn cuda_should_work(facts: &Facts) -> bool {
    let is_login_node = facts.task.is_none() && !facts.devices.has_nvidia();
    ownership::of(facts) != Ownership::NoGpus
        && facts.mask() != Some(Mask::Hidden)
        && !facts.may_hold_other_vendors_gpus()
        && !is_login_node
}
