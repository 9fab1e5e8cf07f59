//! The check of a job's GPUs before its first step on a node, as root: `prolog`, `epilog`, and the part that does it.

use std::{
    io::{self, Read},
    path::Path,
    time::Duration,
};

use wire::{
    arguments::DEFAULT_TIMEOUT,
    cgroup,
    child::Program,
    exchange::{Reply, Request},
    option::Mode,
    prolog,
    state::{self, JobFolder},
    step::Step,
};

use super::{Status, node, print};
use crate::{
    gather::{self, numbering::Numbering, slurm::Files, snapshot, survey::Survey},
    model::{
        config::Annotate,
        finding::Finding,
        health::{Snapshot, Target},
        record::{Record, Stage},
    },
    output::{self, annotation, drain, syslog},
    policy::Policy,
};

/// For what is neither NVML nor the controller.
const SLACK: Duration = Duration::from_secs(2);
const FOR_CONTROLLER: Duration = Duration::from_secs(60);
const FOLLOWERS_LIFE: Duration = Duration::from_secs(600);
/// A requeued job comes back no sooner, so an older snapshot may be of its last run.
const SAME_RUN: Duration = Duration::from_secs(100);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    site: node::Site,
    /// Use this mode instead of the config's
    #[arg(long)]
    mode: Option<Mode>,
}

/// As Slurm's `Prolog`. It never fails, since Slurm would drain the node.
pub fn run(arguments: &Arguments) -> Status {
    let Some(step) = prolog::step_from_environment() else {
        return Ok(super::give_up("prolog runs as root before a job, as Slurm's Prolog"));
    };
    let step = Step {
        site_mode: arguments.mode,
        config: arguments.site.config.clone(),
        slurm_bin: arguments.site.slurm_bin.clone(),
        ..step
    };
    let step = gather::step::under_plugstack(step);
    let is_done = snapshot::load(&step)
        .is_some_and(|snapshot| snapshot.by_plugin || snapshot::age(&step).is_some_and(|age| age < SAME_RUN));
    if step.gpus.is_some()
        && !is_done
        && let Err(cause) = prolog::run(Path::new("/proc/self/exe"), &step, DEFAULT_TIMEOUT, false)
        && JobFolder::create(step.job, step.uid)
            .and_then(|folder| folder.claims())
            .map_or(true, |claims| claims.claim("trouble"))
    {
        syslog::trouble(Some(step.job), &format!("not checked in the prolog: {cause}"));
    }
    Ok(false)
}

/// As Slurm's `Epilog`, for a site without the plugin.
pub fn epilog() -> Status {
    prolog::step_from_environment().iter().for_each(|step| drop(JobFolder::of(step.job, step.uid).remove()));
    Ok(false)
}

pub fn part() -> Status {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    let trouble = Request::decode(&bytes).and_then(|request| check(&request.step, !request.task_prolog)).err();
    print(&Reply { trouble, ..Reply::default() }.encode()).map(|()| false)
}

fn check(step: &Step, by_plugin: bool) -> Result<(), String> {
    // The job's option has no say in what root does to the node.
    let policy = Policy::new(gather::config::load(step.config.as_deref(), &step.slurm_conf)?, Some(step));
    if policy.mode == Mode::Off {
        return Ok(());
    }
    let limit = Duration::from_millis(policy.config.node.timeout_ms);
    print(&prolog::more_time(limit + SLACK))?;
    let numbering = Numbering::read(&Files::read(&step.slurm_conf)?, &step.node)?;
    if !numbering.expects_nvidia() {
        return Ok(());
    }

    let (epoch, survey) = (snapshot::epoch(), Survey::new(limit)?);
    let mut cards = survey.cards();
    let targets = numbering.targets(step.gpus.as_deref().unwrap_or_default(), step.mask.as_deref(), &cards);
    if targets.as_ref().is_ok_and(Vec::is_empty) {
        return Ok(());
    }
    let health = node::examine(targets, &cards, |targets| survey.for_job(targets, step.uid));
    gather::cards::complete(&mut cards, &health.gpus);

    let is_registering = health.gpus.iter().any(|gpu| gpu.is_registering);
    let snapshot = Snapshot { epoch, by_plugin, order: numbering.detected_order(&cards), cards, health };
    JobFolder::create(step.job, step.uid).map_err(|error| format!("{}: {error}", snapshot::path(step).display()))?;
    // Saved before anything that can block.
    save(step, &snapshot)?;
    if is_registering {
        start_following_fabric(step).map_err(|error| format!("the fabric was not followed: {error}"))?;
    }
    act_on(snapshot, step, &policy, take_out)
}

/// Drains where the site has asked for that, and logs.
fn act_on(mut snapshot: Snapshot, step: &Step, policy: &Policy, take_out: TakeOut) -> Result<(), String> {
    let (mut facts, findings) = node::judge(snapshot.health.clone(), policy);
    if let Some(fault) = node::to_drain_for(&findings, policy) {
        print(&prolog::more_time(FOR_CONTROLLER))?;
        snapshot.health.consequence = Some(take_out(step, policy, fault));
        let _ = save(step, &snapshot);
        facts.health = Some(snapshot.health);
    }
    // A healthy job's one record comes from its first task.
    if findings.iter().any(Finding::matters) {
        let heading = Record { step: None, ..gather::step::heading(Some(step), policy.mode) };
        output::log(&node::record(&heading, Stage::Prolog, &facts, policy), &policy.config.log);
    }
    Ok(())
}

/// srun gives up on a prolog that takes as long as CUDA waits, so the job starts, and another process does the waiting.
fn start_following_fabric(step: &Step) -> io::Result<()> {
    let follower = Program::new(Path::new("/proc/self/exe"), &["part", "fabric"]).input(serde_json::to_vec(step)?);
    follower.detach_with(&[], &cgroup::ways_out().map_err(io::Error::other)?, FOLLOWERS_LIFE)
}

/// Waits for the registrations that were under way in the prolog, and acts as the prolog would on one that lasts.
pub fn follow_fabric() -> Status {
    let step: Step = serde_json::from_reader(io::stdin().lock()).map_err(|error| error.to_string())?;
    let policy = Policy::new(gather::config::load(step.config.as_deref(), &step.slurm_conf)?, Some(&step));
    let Some(mut snapshot) = snapshot::load(&step) else { return Ok(false) };
    let registering = snapshot.health.gpus.iter().filter(|gpu| gpu.is_registering);
    let targets: Vec<Target> = registering.map(|gpu| gpu.target.clone()).collect();

    let limit = Duration::from_millis(policy.config.node.timeout_ms);
    let later = Survey::new(limit)?.examine(&targets, limit)?;
    let has_failed = later.gpus.iter().any(|gpu| gpu.fabric.is_some());
    // The prolog may have added a consequence since.
    snapshot = snapshot::load(&step).unwrap_or(snapshot);
    for gpu in &mut snapshot.health.gpus {
        if let Some(later) = later.gpus.iter().find(|later| later.target == gpu.target) {
            gpu.fabric = later.fabric.clone();
            (gpu.fabric_gave_up, gpu.is_registering) = (later.fabric_gave_up, later.is_registering);
        }
    }
    snapshot.health.is_old = false;
    // A job that has ended has no folder left.
    let _ = save(&step, &snapshot);
    if has_failed {
        // The job is running by now, and a requeue would repeat what it has done.
        act_on(snapshot, &step, &policy, drain_only)?;
    }
    Ok(false)
}

fn save(step: &Step, snapshot: &Snapshot) -> Result<(), String> {
    let for_user = Snapshot { health: snapshot.health.clone().for_user(), ..snapshot.clone() };
    let bytes = serde_json::to_vec(&for_user).map_err(|error| error.to_string())?;
    let path = snapshot::path(step);
    state::replace(&path, &bytes, 0o644).map_err(|error| format!("{}: {error}", path.display()))
}

type TakeOut = fn(&Step, &Policy, &Finding) -> String;

fn drain_only(step: &Step, _: &Policy, fault: &Finding) -> String {
    match drain::drain(step, fault) {
        Ok(()) => "the node is drained, and this job goes on here".to_owned(),
        Err(cause) => format!("the node could not be drained: {cause}"),
    }
}

/// Drains the node and requeues the job. Gives what came of it.
fn take_out(step: &Step, policy: &Policy, fault: &Finding) -> String {
    if let Err(cause) = drain::drain(step, fault) {
        return format!("the node could not be drained: {cause}");
    }
    // A requeued job runs no task here that could annotate it.
    if policy.config.annotate != Annotate::Off {
        let _ = annotation::annotate(step, policy.config.annotate, &[fault.code]);
    }
    match drain::requeue(step) {
        Ok(()) => "the node is drained, and the job was requeued".to_owned(),
        Err(_) => "the node is drained, and this job could not be requeued, so it goes on here".to_owned(),
    }
}
