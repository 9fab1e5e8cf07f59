//! The part that checks one task, as its user. It gets the job's environment as data, and does not run under it.

use std::{
    io::{self, Read},
    time::Duration,
};

use wire::{
    code::{Family, Severity},
    exchange::{Once, Reply, Request},
    option::Mode,
    state::JobFolder,
    step::StepId,
};

use super::{Status, print, watcher};
use crate::{
    gather::{
        self, Subject,
        software::{Scope, Target},
    },
    model::{
        config::Annotate,
        environment::Environment,
        finding::Finding,
        record::{Record, Stage},
    },
    output::message,
    pipeline::{self, Outcome},
    policy::Policy,
};

pub fn run() -> Status {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    let request = Request::decode(&bytes).map_err(|cause| format!("the plugin's request is invalid: {cause}"));
    let reply = request.and_then(answer).unwrap_or_else(|cause| Reply { trouble: Some(cause), ..Reply::default() });
    print(&reply.encode()).map(|()| false)
}

fn answer(mut request: Request) -> Result<Reply, String> {
    let environment = Environment::new(std::mem::take(&mut request.environment));
    let step = &request.step;
    let mut policy = Policy::new(gather::config::load(step.config.as_deref(), &step.slurm_conf)?, Some(step));
    if let Some(mode) = request.run {
        policy = policy.for_run(mode);
    }
    if request.may_watch {
        watcher::start_if_needed(step, &environment, &policy);
    }
    if policy.mode == Mode::Off {
        return Ok(Reply::default());
    }
    let first_on_node = request.local_task == 0;
    // After the plugin's check, a TaskProlog can only have changed the mask.
    let is_second_look = request.task_prolog && JobFolder::of(step.job, step.uid).step_file(step.id).exists();
    // A node knows only of its own reports, so the job's option is answered by its batch step, or else its first.
    let is_answered = step.option_inherited
        && (step.id != StepId::Srun(0) || environment.get("ENVIRONMENT").is_some_and(|kind| kind == "BATCH"));
    let summarises = policy.reports() && first_on_node && step.node_index == 0 && !is_answered && !is_second_look;
    let subject = Subject {
        step: (step.job != 0).then_some(step),
        environment: &environment,
        command: &request.command,
        first_on_node,
        before_task_prolog: !request.task_prolog && request.run.is_none(),
        thorough: summarises || policy.option.deep,
        may_load_nvml: false,
        patience: Duration::from_millis(request.timeout_ms),
    };
    let scope = if request.run.is_some() { Scope::Kernels } else { Scope::Used };
    let mut outcome = pipeline::run(&subject, &Target::Command(request.command.clone(), scope), &policy, true);
    if outcome.facts.software.as_ref().is_some_and(|software| software.listing) {
        // A kernel may never import what it has installed. It gets the repairs, and the watcher says the rest.
        outcome.decision.findings.retain(|finding| finding.applied || finding.code.entry().family != Family::Software);
    }
    if is_second_look {
        outcome.decision.findings.retain(|finding| finding.code.entry().family == Family::Mask);
    }
    Ok(reply(&request, &policy, &outcome, summarises))
}

fn reply(request: &Request, policy: &Policy, outcome: &Outcome, summarises: bool) -> Reply {
    let step = &request.step;
    let findings = &outcome.decision.findings;
    let mut report = outcome.report(match request {
        Request { run: Some(_), .. } => Stage::Run,
        Request { task_prolog: true, .. } => Stage::TaskProlog,
        _ => Stage::Task,
    });
    // What is true of every batch job on Slurm 26.05 is news only once it is repaired.
    report.findings.retain(|finding| finding.applied || !finding.needs_opt_in || finding.matters());
    let once = |key: String, text: String| Once { per_job: false, key, text };
    let stop = findings.iter().any(|finding| policy.stops(finding, step.id));

    let mut messages = Vec::new();
    if summarises {
        let record = Record::heading(step, policy.mode).with(report.clone());
        messages.push(Once {
            per_job: true,
            key: "summary".to_owned(),
            text: message::summary(&record, &outcome.facts),
        });
    }
    let is_shown = |finding: &&Finding| {
        // A TaskProlog can only print to stdout, which is left alone unless the job was bound to fail.
        let may_print = !request.task_prolog || finding.severity == Severity::Error;
        let is_told = may_print && finding.concerns_user() && (policy.mode >= Mode::Warn || policy.reports());
        (is_told && !finding.was_repaired_by_srun()) || policy.option.verbose || policy.stops(finding, step.id)
    };
    let shown = findings.iter().filter(is_shown);
    messages.extend(shown.map(|finding| Once {
        // The prolog looked once, and what it saw is no news at each later step.
        per_job: finding.code.entry().family == Family::Node && !stop,
        ..once(format!("say {}", finding.key()), message::finding(finding, &step.node))
    }));
    let stopped = || if request.run.is_some() { message::not_run() } else { message::stopped(&step.node) };
    messages.extend(stop.then(|| once("say stopped".to_owned(), stopped())));

    let keys: Vec<String> = findings.iter().filter(|finding| finding.matters()).map(Finding::key).collect();
    let may_annotate = policy.mode >= Mode::Warn && policy.config.annotate != Annotate::Off;
    Reply {
        edits: outcome
            .decision
            .edits
            .iter()
            .map(|(name, value)| ((*name).to_owned(), value.as_ref().map(Into::into)))
            .collect(),
        messages,
        report: report
            .is_worth_a_record()
            .then(|| once(format!("report {}", keys.join(" ")), serde_json::to_string(&report).unwrap_or_default())),
        annotates: may_annotate && findings.iter().any(Finding::concerns_user),
        stop,
        trouble: None,
    }
}
