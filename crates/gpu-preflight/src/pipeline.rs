//! From a task or a command to a decision.
#![forbid(unsafe_code)]

use std::{ffi::OsStr, time::Duration};

use wire::checker::DEEP_ALLOWANCE;

use crate::{
    checks::ownership::{self, Ownership},
    gather::{self, Subject},
    model::{
        facts::Facts,
        mask::Mask,
        record::{Report, Stage},
    },
    policy::{Decision, Policy},
};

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

pub fn run(subject: &Subject, policy: &Policy, may_repair: bool) -> Outcome {
    let mut facts = gather::facts(subject);
    let mut decision = policy.decide(&facts, may_repair);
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

fn cuda_should_work(facts: &Facts) -> bool {
    let is_other_vendors = facts.devices.other_vendor && !matches!(ownership::of(facts), Ownership::Own { .. });
    ownership::of(facts) != Ownership::NoGpus && facts.mask() != Some(Mask::Hidden) && !is_other_vendors
}
