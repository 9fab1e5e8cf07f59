//! `check`: the report on this shell or a command, or on facts that were saved elsewhere. It changes nothing.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use wire::{code::Severity, step::Step};

use super::{Status, json, print, saved};
use crate::{
    gather::{
        self, Subject, deadline,
        jupyter::{self, Start},
        software::{Scope, Target},
    },
    model::{
        config::Config,
        environment::Environment,
        facts::Facts,
        finding::Finding,
        record::{Record, SCHEMA, Stage},
        software::Kernel,
    },
    output::message,
    pipeline::{self, Outcome},
    policy::Policy,
};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the record and its facts as JSON
    #[arg(long)]
    json: bool,
    /// Also call the real cuInit, in a child process
    #[arg(long)]
    deep: bool,
    /// Check this Jupyter kernel, as a server started from this shell would run it
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    kernel: Option<String>,
    /// Check the facts that `check --json` saved, instead of this machine; - is stdin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["deep", "kernel", "command", "config"])]
    from: Option<PathBuf>,
    /// Use this config instead of the site's
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The command to check. It is not run
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
struct Checked {
    #[serde(flatten)]
    record: Record,
    /// What the job's earlier checks found on this node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Finding>,
    facts: Facts,
}

pub fn run(arguments: &Arguments) -> Status {
    let checked = match &arguments.from {
        Some(path) => replay(path).map_err(|cause| format!("{}: {cause}", path.display()))?,
        None => look(arguments)?,
    };
    print(&if arguments.json { json(&checked, true)? } else { text(&checked) })?;
    Ok(checked.record.findings.iter().any(|finding| finding.stands_as(Severity::Error)))
}

fn look(arguments: &Arguments) -> Result<Checked, String> {
    let environment = Environment::of_this_process();
    let Aim { target, environment: its_environment, kernel, gap } = aim(arguments, &environment)?;
    let step = gather::step::current(&environment);
    let step = step.as_ref();
    let named = arguments.config.as_deref().or(step.and_then(|step| step.config.as_deref()));
    let mut policy = Policy::new(gather::config::load(named, &gather::step::slurm_conf(&environment))?, step);
    policy.option.deep = arguments.deep;
    let subject = Subject {
        step,
        environment: &its_environment,
        command: if let Target::Command(command, _) = &target { command } else { &[] },
        first_on_node: true,
        before_task_prolog: false,
        thorough: true,
        may_load_nvml: true,
        patience: PATIENCE,
    };
    let mut outcome = pipeline::run(&subject, &target, &policy, false);
    outcome.facts.kernel = kernel;
    if let Some(gap) = gap {
        outcome.facts.software.iter_mut().for_each(|software| _ = software.forget_search_results(false));
        outcome.facts.gaps.push(gap);
        outcome.decision = policy.decide(&outcome.facts, false);
    }
    if let gather::step::Place::Unknown(doubt) = gather::step::place(&environment) {
        outcome.facts.gaps.push(doubt.to_owned());
        outcome.decision = policy.decide(&outcome.facts, false);
    }
    Ok(Checked {
        record: gather::step::heading(step, policy.mode).with(outcome.report(Stage::Check)),
        earlier: step.map(earlier).unwrap_or_default(),
        facts: outcome.facts,
    })
}

/// What is to be checked.
struct Aim {
    target: Target,
    environment: Environment,
    kernel: Option<Kernel>,
    /// Why its library path is not known.
    gap: Option<String>,
}

fn aim(arguments: &Arguments, environment: &Environment) -> Result<Aim, String> {
    let (name, command, environment) = (arguments.kernel.clone(), arguments.command.clone(), environment.clone());
    let what = name.as_ref().map(|name| format!("looking for the kernel {name}"));
    let what = what.or(command.first().map(|name| format!("looking for {}", name.display()))).unwrap_or_default();
    let find = move || {
        if let Some(name) = name {
            let Start { command, environment, kernel, doubt } = jupyter::start_of(&name, &environment)?;
            return Ok(Aim {
                target: Target::Command(command, Scope::All),
                environment,
                kernel: Some(kernel),
                gap: doubt,
            });
        }
        if let Some(name) = command.first()
            && !gather::command::find(name, &environment).is_some_and(|path| path.is_file())
        {
            return Err(format!("{}: no such program", name.display()));
        }
        let (target, kernel) = match jupyter::enclosing(&environment).filter(|_| command.is_empty()) {
            Some((process, kernel)) => (Target::Process(Box::new(process), Scope::All), Some(kernel)),
            None => (Target::Command(command, Scope::All), None),
        };
        Ok(Aim { target, environment, kernel, gap: None })
    };
    deadline::within(PATIENCE, if what.is_empty() { "looking for this cell's kernel" } else { &what }, find)
}

fn earlier(step: &Step) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for finding in gather::step::records(step).into_iter().flat_map(|record| record.findings) {
        if finding.matters() && !findings.iter().any(|other| other.key() == finding.key()) {
            findings.push(finding);
        }
    }
    findings
}

/// With the default config, so that the answer is the same on every machine.
fn replay(path: &Path) -> Result<Checked, String> {
    let saved: Checked = saved(path, "check --json")?;
    if saved.record.schema > SCHEMA {
        return Err(format!("its schema is {}, and this gpu-preflight reads {SCHEMA}", saved.record.schema));
    }
    let decision = Policy::new(Config::default(), None).decide(&saved.facts, false);
    let outcome = Outcome { facts: saved.facts, decision };
    let record = Record { time: saved.record.time.clone(), ..saved.record.with(outcome.report(Stage::Check)) };
    Ok(Checked { record, earlier: saved.earlier, facts: outcome.facts })
}

fn text(Checked { record, earlier, facts }: &Checked) -> String {
    let listed = |findings: &[Finding]| {
        findings.iter().map(|finding| message::finding(finding, &record.node)).collect::<String>()
    };
    let now = message::summary(record, facts) + &listed(&record.findings);
    if earlier.is_empty() { now } else { format!("Found earlier in this job:\n{}\nNow:\n{now}", listed(earlier)) }
}
